"""Storage: schemes, mounts, and reads that give the right bytes or an error."""

from ._backends.base import FileInfo
from ._blob import Blob
from ._block_cache import BlockCache, CacheStats
from ._default import (
    configured_registry,
    default_registry,
    mount,
    publish_mounts,
    register,
    unmount,
)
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
from ._mounts import MountInfo
from ._registry import Registry

__all__ = [
    "AccessDenied",
    "AlreadyExists",
    "Blob",
    "BlockCache",
    "CacheStats",
    "CkptlensError",
    "FailedPrecondition",
    "FileChanged",
    "FileInfo",
    "InvalidArgument",
    "IsAFolder",
    "LimitExceeded",
    "Location",
    "MountInfo",
    "NotAFolder",
    "NotFound",
    "OutOfRange",
    "Registry",
    "StorageError",
    "UnknownScheme",
    "configured_registry",
    "default_registry",
    "limits",
    "mount",
    "publish_mounts",
    "register",
    "unmount",
]
