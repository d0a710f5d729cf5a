"""What the layers above may use of `fs` besides its public names. They import nothing deeper."""

from ._backends.blob import BytesBlob, WrappingBlob
from ._scheduler.io_profile import LOCAL_IO, REMOTE_IO, IoProfile, slowest_io
from ._scheduler.job import (
    Cancelled,
    Job,
    Progress,
    add_progress,
    check_cancelled,
    computing,
    expect_progress,
    holding,
    progress_step,
)
from ._scheduler.parallel import parallel_each, parallel_map, parallel_stream
from ._support.expiring_lru import ExpiringLRU
from ._support.text import printable
from ._support.units import format_size, parse_size
from ._support.version import VERSION

__all__ = [
    "LOCAL_IO",
    "REMOTE_IO",
    "VERSION",
    "BytesBlob",
    "Cancelled",
    "ExpiringLRU",
    "IoProfile",
    "Job",
    "Progress",
    "WrappingBlob",
    "add_progress",
    "check_cancelled",
    "computing",
    "expect_progress",
    "format_size",
    "holding",
    "parallel_each",
    "parallel_map",
    "parallel_stream",
    "parse_size",
    "printable",
    "progress_step",
    "slowest_io",
]
