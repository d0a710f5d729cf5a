"""Looks inside checkpoints, with no framework installed and none of their code run."""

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

__all__ = [
    "AccessDenied",
    "AlreadyExists",
    "Checkpoint",
    "CkptlensError",
    "CorruptCheckpoint",
    "DType",
    "FileChanged",
    "InvalidArgument",
    "InvalidSlice",
    "LimitExceeded",
    "NotFound",
    "StorageError",
    "UnknownFormat",
    "UnknownScheme",
    "UnknownVariable",
    "UnsupportedFeature",
    "Variable",
    "limits",
    "open_checkpoint",
]
