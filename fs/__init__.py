"""Storage: schemes, mounts, and reads that give the right bytes or an error."""

from ._backends.base import FileInfo
from ._blob import Blob
from ._block_cache import BlockCache, CacheStats
from ._config import Config, load_config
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
from ._expiring_lru import ExpiringLRU
from ._limits import limits
from ._location import Location, LocationSpec
from ._mounts import MountInfo
from ._registry import Registry
from ._remote import TrafficStats

__all__ = [
    "AccessDenied",
    "AlreadyExists",
    "Blob",
    "BlockCache",
    "CacheStats",
    "CkptlensError",
    "Config",
    "ExpiringLRU",
    "FailedPrecondition",
    "FileChanged",
    "FileInfo",
    "InvalidArgument",
    "IsAFolder",
    "LimitExceeded",
    "Location",
    "LocationSpec",
    "MountInfo",
    "NotAFolder",
    "NotFound",
    "OutOfRange",
    "Registry",
    "StorageError",
    "TrafficStats",
    "UnknownScheme",
    "configured_registry",
    "default_registry",
    "limits",
    "load_config",
    "mount",
    "publish_mounts",
    "register",
    "unmount",
]
