"""Looks inside checkpoints, with no framework installed and none of their code run."""

from typing import TYPE_CHECKING

from ..fs import (
    AccessDenied,
    AlreadyExists,
    CkptlensError,
    FileChanged,
    InvalidArgument,
    LimitExceeded,
    NotFound,
    StorageError,
    UnknownScheme,
    limits,
)
from ._checkpoint import Checkpoint, open_checkpoint
from ._dtypes import DType
from ._errors import (
    CorruptCheckpoint,
    InvalidSlice,
    UnknownFormat,
    UnknownVariable,
    UnsupportedFeature,
)
from ._variable import Variable

if TYPE_CHECKING:
    from ._operations.convert import convert
    from ._operations.diff import diff
    from ._operations.results import (
        ConvertedVariable,
        ConvertResult,
        DiffResult,
        FirstNonFinite,
        Histogram,
        Problem,
        ScannedCheckpoint,
        ScanResult,
        Skipped,
        StatsResult,
        VariableDiff,
        VariableStats,
        VerifyResult,
    )
    from ._operations.scan import scan
    from ._operations.stats import stats
    from ._operations.verify import verify

__all__ = [
    "AccessDenied",
    "AlreadyExists",
    "Checkpoint",
    "CkptlensError",
    "ConvertResult",
    "ConvertedVariable",
    "CorruptCheckpoint",
    "DType",
    "DiffResult",
    "FileChanged",
    "FirstNonFinite",
    "Histogram",
    "InvalidArgument",
    "InvalidSlice",
    "LimitExceeded",
    "NotFound",
    "Problem",
    "ScanResult",
    "ScannedCheckpoint",
    "Skipped",
    "StatsResult",
    "StorageError",
    "UnknownFormat",
    "UnknownScheme",
    "UnknownVariable",
    "UnsupportedFeature",
    "Variable",
    "VariableDiff",
    "VariableStats",
    "VerifyResult",
    "convert",
    "diff",
    "limits",
    "open_checkpoint",
    "scan",
    "stats",
    "verify",
]

if not TYPE_CHECKING:  # Or a type checker would take any misspelt name for one of these.

    def __getattr__(name):
        """The operations need NumPy, so they are imported when they are first asked for."""
        from importlib import import_module

        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = import_module(f"._operations.{name if name.islower() else 'results'}", __name__)
        return getattr(module, name)

    def __dir__():
        return sorted({*globals(), *__all__})
