"""The storage layer: schemes, mounts, and reads that give the right bytes or an error."""

from ._backends.base import FileInfo
from ._backends.blob import Blob
from ._cache.block_cache import BlockCache, CacheStats
from ._paths.location import Location
from ._registry.default import (
    configured_registry,
    default_registry,
    mount,
    publish_mounts,
    register,
    unmount,
)
from ._registry.mounts import MountInfo
from ._registry.registry import Registry
from ._support.errors import (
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
from ._support.limits import limits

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
