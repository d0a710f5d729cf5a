"""The public face of the block cache: its settings and its counts."""

import os
import time
from collections.abc import Callable

from .._support.errors import InvalidArgument
from .._support.options import non_negative
from .._support.units import parse_size
from .block_store import BlockStore, CacheStats

__all__ = ["BlockCache", "CacheStats"]


class BlockCache:
    """A cache of the small reads of remote files. Threads may share it.

    Sizes are bytes, or text such as "512MiB". A `max_bytes` or `block_size` of 0 turns it off.
    Once a block is over `max_staleness` seconds old its file is fetched anew; 0 means never.
    With `disk_path`, a folder, blocks are also kept there for other processes.
    """

    def __init__(
        self,
        max_bytes: int | str = 256 << 20,
        block_size: int | str = 16 << 10,
        max_staleness: float = 0,
        clock: Callable[[], float] = time.monotonic,
        *,
        disk_path: str | os.PathLike[str] | None = None,
        disk_max_bytes: int | str = 1 << 30,
    ) -> None:
        self.max_bytes = parse_size(max_bytes)
        self.block_size = parse_size(block_size)
        self.max_staleness = non_negative("max_staleness", max_staleness)
        disk_max_bytes, disk = parse_size(disk_max_bytes), None
        if disk_path is not None:
            from .disk_tier import DiskTier

            if not isinstance(disk_path, str | os.PathLike) or not disk_path:
                raise InvalidArgument("disk_path must be the path of a folder.")
            disk = DiskTier(os.path.abspath(os.path.expanduser(disk_path)), disk_max_bytes)
        self._store = BlockStore(self.max_bytes, self.block_size, self.max_staleness, clock, disk)

    def stats(self) -> CacheStats:
        return self._store.stats()

    def clear(self) -> None:
        """Forget every block, on disk too."""
        self._store.clear()
