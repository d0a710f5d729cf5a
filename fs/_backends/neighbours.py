"""Lets pieces that lie side by side in a remote file, such as chunks, share one request.

A run of neighbours is fetched once, and each piece is then read in its usual way, through whatever
windows, checksums and decoders it has. Those reads end at the file's blob, which answers them from
the run. So where a piece is said to lie decides only what it costs, never which bytes it gets.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Generic, NamedTuple, Protocol, TypeVar

from .._scheduler.io_profile import IoProfile
from .._scheduler.job import holding
from .._scheduler.parallel import parallel_each
from .._support.errors import CkptlensError, StorageError
from .blob import Blob, fetched_run

Piece = TypeVar("Piece")

MAX_RUN_BYTES = 4 << 20
_SORTED_AT_ONCE = 4096
# The holes in a run may add up to a block of the cache, and this share of its pieces.
_FREE_HOLES = 16 << 10
_HOLE_SHARE = 1 / 12


class Unopened(Protocol):
    """A file that may take a request to open."""

    @property
    def blob(self) -> Blob: ...


class Extent(NamedTuple):
    """Where a piece is stored."""

    file: Blob | Unopened
    offset: int
    length: int
    is_wanted_whole: bool = True
    """If not, later reads may want the rest, so its run goes through the block cache."""
    has_framing: bool = False
    """Whether it takes several reads, as of a header or a trailer, and so gains even alone."""


class _Run(Generic[Piece]):
    def __init__(self, piece: Piece, extent: Extent | None) -> None:
        self.pieces, self.extent = [piece], extent
        self._holes = 0

    def takes(self, piece: Piece, extent: Extent, max_gap: int) -> bool:
        """Add a piece that starts no earlier than the others, unless that would be wasteful."""
        own = self.extent
        assert own is not None
        gap = max(extent.offset - own.offset - own.length, 0)
        length = max(own.length, extent.offset + extent.length - own.offset)
        holes = self._holes + gap
        if gap > max_gap or length > MAX_RUN_BYTES or holes > _FREE_HOLES + length * _HOLE_SHARE:
            return False
        is_wanted_whole = own.is_wanted_whole and extent.is_wanted_whole
        self.extent, self._holes = Extent(own.file, own.offset, length, is_wanted_whole), holes
        self.pieces.append(piece)
        return True

    def read(self, work: Callable[[Piece], object]) -> None:
        extent = self.extent
        if extent is None or not (
            len(self.pieces) > 1 or (extent.has_framing and extent.is_wanted_whole)
        ):
            work(self.pieces[0])
            return
        with holding(extent.length):
            token = fetched_run.set(_fetch(extent))
            try:
                parallel_each(work, self.pieces, 1)
            finally:
                fetched_run.reset(token)


def read_together(
    work: Callable[[Piece], object],
    pieces: Iterable[Piece],
    locate: Callable[[Piece], Extent | None],
    io: IoProfile,
    width: int,
) -> None:
    """Call `work` on every piece, up to `width` at once, with one request for each run of them.

    `locate` makes no request. It gives None for a piece that is to be left to itself.
    """
    if io.small_width == 1:  # Requests cost next to nothing.
        parallel_each(work, pieces, width)
        return
    remaining = iter(pieces)
    while some := list(islice(remaining, _SORTED_AT_ONCE)):
        parallel_each(lambda run: run.read(work), list(_runs(some, locate, io.max_gap)), width)


def _runs(
    pieces: list[Piece], locate: Callable[[Piece], Extent | None], max_gap: int
) -> Iterator[_Run[Piece]]:
    by_file: dict[object, list[tuple[Piece, Extent]]] = defaultdict(list)
    for piece in pieces:
        extent = locate(piece)
        # What is not wanted of a piece is a hole like any other.
        if extent and extent.length <= (MAX_RUN_BYTES if extent.is_wanted_whole else max_gap):
            by_file[extent.file].append((piece, extent))
        else:
            yield _Run(piece, None)
    for located in by_file.values():
        run = None
        for piece, extent in sorted(located, key=lambda each: each[1].offset):
            if run is None or not run.takes(piece, extent, max_gap):
                yield (run := _Run(piece, extent))


def _fetch(extent: Extent) -> tuple[Blob, int, memoryview] | None:
    """Fetch a run. If it is not all there, reading its pieces will say which is at fault."""
    try:
        file = extent.file if isinstance(extent.file, Blob) else extent.file.blob
        file._check_range(extent.offset, extent.length)
    except StorageError:
        raise
    except CkptlensError:
        return None
    file, offset = file._in_file(extent.offset)
    if file._in_turn or file._io.small_width == 1:  # It is decoded from another, not fetched.
        return None
    if not extent.is_wanted_whole:
        return file, offset, memoryview(file.read(offset, extent.length))
    file.read_into(offset, data := memoryview(bytearray(extent.length)))
    return file, offset, data
