"""The private names of `fs` that the layers above may use. They import nothing deeper."""

from importlib import import_module
from typing import TYPE_CHECKING

from ._backends.blob import BytesBlob, WrappingBlob
from ._paths.addresses import redact, split_scheme
from ._paths.location import LocationSpec
from ._registry.config import Config, load_config
from ._registry.default import registry_from
from ._registry.schemes import BUNDLED
from ._scheduler.io_profile import LOCAL_IO, REMOTE_IO, IoProfile, slowest_io
from ._scheduler.job import (
    BUDGET_BYTES,
    Cancelled,
    Job,
    Progress,
    add_progress,
    bytes_in_flight,
    cancelled_when,
    check_cancelled,
    computing,
    expect_progress,
    holding,
    progress_step,
    resize_budget,
)
from ._scheduler.parallel import parallel_each, parallel_map, parallel_stream
from ._scheduler.patience import announce_long_waits
from ._scheduler.watching import unpacking_watcher
from ._support.errors import (
    CUT_SHORT,
    ChecksumMismatch,
    CorruptCheckpoint,
    CutShort,
    NoRoom,
    UnsupportedFeature,
    check_checksum,
    translated,
)
from ._support.expiring_lru import ExpiringLRU
from ._support.fork import ForkSafeLock, cached_property
from ._support.heaps import share_heaps
from ._support.keeper import OnePass, Shelf, keeper
from ._support.text import printable
from ._support.units import format_size, parse_size
from ._support.version import VERSION

if TYPE_CHECKING:
    from ._backends.archive.backend import decompressed
    from ._backends.archive.checksum import Algorithm, ChecksummedBlob, crc
    from ._backends.archive.deflate import InflatedBlob, check_inflated_metadata
    from ._backends.archive.joined import JoinedBlob
    from ._backends.archive.kinds import ARCHIVES, has_archive_ending, packing_of, unpacked_name
    from ._backends.archive.members import Member, tar_members, zip_members
    from ._backends.archive.recent import browsing
    from ._backends.archive.unpacked import Declared, UnpackedBlob, Unpacking
    from ._backends.archive.zip import ZipMember, ZipReader
    from ._backends.neighbours import MAX_RUN_BYTES, Extent, read_together
    from ._paths.archive_root import ArchiveRoot
    from ._paths.glob import may_be_pattern
    from ._paths.transfer import carry_out, plan
    from ._paths.writing import require_writable, stream
    from ._registry.plugins import installed_plugins, not_installed
else:
    # Listing a checkpoint needs none of these, so each is imported when it is first asked for.
    _LAZY = {
        "Member": "._backends.archive.members",
        "tar_members": "._backends.archive.members",
        "zip_members": "._backends.archive.members",
        "Declared": "._backends.archive.unpacked",
        "ZipMember": "._backends.archive.zip",
        "UnpackedBlob": "._backends.archive.unpacked",
        "ARCHIVES": "._backends.archive.kinds",
        "packing_of": "._backends.archive.kinds",
        "unpacked_name": "._backends.archive.kinds",
        "has_archive_ending": "._backends.archive.kinds",
        "Unpacking": "._backends.archive.unpacked",
        "decompressed": "._backends.archive.backend",
        "Extent": "._backends.neighbours",
        "MAX_RUN_BYTES": "._backends.neighbours",
        "read_together": "._backends.neighbours",
        "ArchiveRoot": "._paths.archive_root",
        "Algorithm": "._backends.archive.checksum",
        "ChecksummedBlob": "._backends.archive.checksum",
        "crc": "._backends.archive.checksum",
        "InflatedBlob": "._backends.archive.deflate",
        "check_inflated_metadata": "._backends.archive.deflate",
        "JoinedBlob": "._backends.archive.joined",
        "ZipReader": "._backends.archive.zip",
        "browsing": "._backends.archive.recent",
        "carry_out": "._paths.transfer",
        "installed_plugins": "._registry.plugins",
        "may_be_pattern": "._paths.glob",
        "not_installed": "._registry.plugins",
        "plan": "._paths.transfer",
        "require_writable": "._paths.writing",
        "stream": "._paths.writing",
    }

    def __getattr__(name):
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_LAZY[name], __package__), name)


__all__ = [
    "ARCHIVES",
    "BUDGET_BYTES",
    "BUNDLED",
    "CUT_SHORT",
    "LOCAL_IO",
    "MAX_RUN_BYTES",
    "REMOTE_IO",
    "VERSION",
    "Algorithm",
    "ArchiveRoot",
    "BytesBlob",
    "Cancelled",
    "ChecksumMismatch",
    "ChecksummedBlob",
    "Config",
    "CorruptCheckpoint",
    "CutShort",
    "Declared",
    "ExpiringLRU",
    "Extent",
    "ForkSafeLock",
    "InflatedBlob",
    "IoProfile",
    "Job",
    "JoinedBlob",
    "LocationSpec",
    "Member",
    "NoRoom",
    "OnePass",
    "Progress",
    "Shelf",
    "UnpackedBlob",
    "Unpacking",
    "UnsupportedFeature",
    "WrappingBlob",
    "ZipMember",
    "ZipReader",
    "add_progress",
    "announce_long_waits",
    "browsing",
    "bytes_in_flight",
    "cached_property",
    "cancelled_when",
    "carry_out",
    "check_cancelled",
    "check_checksum",
    "check_inflated_metadata",
    "computing",
    "crc",
    "decompressed",
    "expect_progress",
    "format_size",
    "has_archive_ending",
    "holding",
    "installed_plugins",
    "keeper",
    "load_config",
    "may_be_pattern",
    "not_installed",
    "packing_of",
    "parallel_each",
    "parallel_map",
    "parallel_stream",
    "parse_size",
    "plan",
    "printable",
    "progress_step",
    "read_together",
    "redact",
    "registry_from",
    "require_writable",
    "resize_budget",
    "share_heaps",
    "slowest_io",
    "split_scheme",
    "stream",
    "tar_members",
    "translated",
    "unpacked_name",
    "unpacking_watcher",
    "zip_members",
]
