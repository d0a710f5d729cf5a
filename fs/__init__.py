"""Storage: schemes, mounts, and reads that give the right bytes or an error."""

from ._backends.base import FileInfo
from ._blob import Blob
from ._errors import (
    AccessDenied,
    AlreadyExists,
    CkptlensError,
    FailedPrecondition,
    FileChanged,
    InvalidArgument,
    IsAFolder,
    LimitExceeded,
    NotAFolder,
    NotFound,
    OutOfRange,
    StorageError,
    UnknownScheme,
)
from ._limits import limits
from ._location import Location
from ._registry import Registry, default_registry

__all__ = [
    "AccessDenied",
    "AlreadyExists",
    "Blob",
    "CkptlensError",
    "FailedPrecondition",
    "FileChanged",
    "FileInfo",
    "InvalidArgument",
    "IsAFolder",
    "LimitExceeded",
    "Location",
    "NotAFolder",
    "NotFound",
    "OutOfRange",
    "Registry",
    "StorageError",
    "UnknownScheme",
    "default_registry",
    "limits",
]
