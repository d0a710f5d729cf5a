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
    from ._documents.results import (
        ConvertedVariable,
        ConvertResult,
        DiffResult,
        Drift,
        FirstJump,
        FirstNonFinite,
        GroupDiff,
        Histogram,
        LockComparison,
        OptimizerState,
        OtherCheckpoint,
        Problem,
        PublishedChecksum,
        ScannedCheckpoint,
        ScanResult,
        Skipped,
        StatsResult,
        VariableDiff,
        VariableDrift,
        VariableStats,
        VerifyResult,
    )
    from ._documents.trust import (
        AuditedFile,
        AuditFinding,
        AuditResult,
        FingerprintResult,
        VariableDigest,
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

_OPERATIONS = {
    "AuditedFile": "._documents.trust",
    "AuditFinding": "._documents.trust",
    "AuditResult": "._documents.trust",
    "FingerprintResult": "._documents.trust",
    "VariableDigest": "._documents.trust",
    "audit": "._operations.audit.audit",
    "convert": "._operations.convert.convert",
    "diff": "._operations.diff.diff",
    "fingerprint": "._operations.fingerprint.fingerprint",
    "scan": "._operations.scan.scan",
    "stats": "._operations.stats.stats",
    "verify": "._operations.verify.verify",
}

if not TYPE_CHECKING:  # Or a type checker would take any misspelt name for one of these.

    def __getattr__(name):
        """The operations need NumPy, so they are imported when they are first asked for."""
        from importlib import import_module

        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_OPERATIONS.get(name, "._documents.results"), __name__), name)

    def __dir__():
        return sorted({*globals(), *__all__})
