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
from ._engine.dtypes import DType
from ._model.variable import Variable
from ._opening.checkpoint import Checkpoint, open_checkpoint
from ._support.errors import (
    CorruptCheckpoint,
    Incomplete,
    InvalidSlice,
    UnknownFormat,
    UnknownVariable,
    UnsupportedFeature,
)

if TYPE_CHECKING:
    from ._documents.convert import ConvertedVariable, ConvertResult
    from ._documents.diff import DiffResult, GroupDiff, VariableDiff
    from ._documents.results import Skipped
    from ._documents.scan import (
        Drift,
        FirstJump,
        FirstNonFinite,
        OptimizerState,
        ScannedCheckpoint,
        ScanResult,
        VariableDrift,
    )
    from ._documents.stats import Histogram, StatsResult, VariableStats
    from ._documents.trust import (
        AuditedFile,
        AuditFinding,
        AuditResult,
        FingerprintResult,
        VariableDigest,
    )
    from ._documents.verify import (
        LockComparison,
        OtherCheckpoint,
        Problem,
        PublishedChecksum,
        VerifyResult,
    )
    from ._operations.audit.audit import audit
    from ._operations.convert.convert import convert
    from ._operations.diff.diff import diff
    from ._operations.fingerprint.fingerprint import fingerprint
    from ._operations.scan.scan import scan
    from ._operations.stats.stats import stats
    from ._operations.verify.verify import verify

__all__ = [
    "AccessDenied",
    "AlreadyExists",
    "AuditFinding",
    "AuditResult",
    "AuditedFile",
    "Checkpoint",
    "CkptlensError",
    "ConvertResult",
    "ConvertedVariable",
    "CorruptCheckpoint",
    "DType",
    "DiffResult",
    "Drift",
    "FileChanged",
    "FingerprintResult",
    "FirstJump",
    "FirstNonFinite",
    "GroupDiff",
    "Histogram",
    "Incomplete",
    "InvalidArgument",
    "InvalidSlice",
    "LimitExceeded",
    "LockComparison",
    "NotFound",
    "OptimizerState",
    "OtherCheckpoint",
    "Problem",
    "PublishedChecksum",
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
    "VariableDigest",
    "VariableDrift",
    "VariableStats",
    "VerifyResult",
    "audit",
    "convert",
    "diff",
    "fingerprint",
    "limits",
    "open_checkpoint",
    "scan",
    "stats",
    "verify",
]

_LAZY = {
    "_documents.convert": "ConvertedVariable ConvertResult",
    "_documents.diff": "DiffResult GroupDiff VariableDiff",
    "_documents.results": "Skipped",
    "_documents.scan": "Drift FirstJump FirstNonFinite OptimizerState ScannedCheckpoint ScanResult "
    "VariableDrift",
    "_documents.stats": "Histogram StatsResult VariableStats",
    "_documents.trust": "AuditedFile AuditFinding AuditResult FingerprintResult VariableDigest",
    "_documents.verify": "LockComparison OtherCheckpoint Problem PublishedChecksum VerifyResult",
    **{
        f"_operations.{name}.{name}": name
        for name in ("audit", "convert", "diff", "fingerprint", "scan", "stats", "verify")
    },
}

if not TYPE_CHECKING:  # Or a type checker would take any misspelt name for one of these.

    def __getattr__(name):
        """The operations need NumPy, so they are imported when they are first asked for."""
        from importlib import import_module

        for module, names in _LAZY.items():
            if name in names.split():
                return getattr(import_module(f".{module}", __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})
