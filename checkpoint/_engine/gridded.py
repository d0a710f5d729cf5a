"""Arrays that are stored as chunks on a regular grid."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import product
from math import prod

from ...fs import limits
from ...fs._internal import LOCAL_IO, REMOTE_IO, Extent, IoProfile, read_together
from .._support.errors import CorruptCheckpoint
from .dtypes import DType
from .layout import Seams
from .source import Array, Region, Source, as_slices
from .tiled import overlap_of

_MAX_SEAMS = 1 << 16  # Along an axis that has more, the grain alone says where chunks start.
_MAX_VERIFIED = 1 << 17  # It bounds their record. Further chunks are left to `verify`.
_is_verifying = ContextVar("is_verifying", default=False)


@contextmanager
def verifying_on_the_way() -> Iterator[None]:
    """A context in which chunks that are read whole are verified, so that `verify` need not."""
    token = _is_verifying.set(True)
    try:
        yield
    finally:
        _is_verifying.reset(token)


class Gridded(Source):
    """Chunks of one shape. `chunk` gives the one at a grid position, or None if it is absent.

    Chunks at the edge are stored full size. Absent ones hold `fill`.
    """

    _fetches_whole_chunks = False
    """Whether any part of a chunk takes all of its stored bytes."""

    def __init__(
        self,
        shape: Sequence[int],
        dtype: DType,
        chunk_shape: Sequence[int],
        chunk: Callable[[tuple[int, ...]], Source | None],
        what: str,
        *,
        fill: object,
        is_local: bool,
    ) -> None:
        super().__init__(shape, dtype)
        if len(chunk_shape) != len(shape) or min(chunk_shape, default=1) < 1:
            raise CorruptCheckpoint(
                f"{what}: chunks of shape {list(chunk_shape)} cannot make up shape {list(shape)}."
            )
        self._chunk_shape = tuple(chunk_shape)
        self._chunk = chunk
        self._what = what
        self._fill = fill
        self._verified: dict[tuple[int, ...], bool] = {}  # What `verify` gave for each chunk.
        self._storage = LOCAL_IO if is_local else REMOTE_IO

    @property
    def grain(self) -> tuple[int, ...]:
        return self._chunk_shape

    @property
    def _seams(self) -> Seams:
        starts = map(range, self._chunk_shape, self.shape, self._chunk_shape)
        return tuple(() if each[_MAX_SEAMS:] else each for each in starts)

    @property
    def _storage_io(self) -> IoProfile:
        return self._storage

    def read_into(self, region: Region, out: Array) -> None:
        def read_chunk(position: tuple[int, ...]) -> None:
            origin = [at * side for at, side in zip(position, self._chunk_shape, strict=True)]
            overlap = overlap_of(region, origin, self._chunk_shape)
            assert overlap is not None
            within, place = overlap
            has_room = _is_verifying.get() and len(self._verified) < _MAX_VERIFIED
            verifies = has_room and self._covers(region, position)
            source = self._chunk(position) if verifies else self._chunk_for(region, position)
            if source is None:
                out[as_slices(place)] = self._fill
                return
            source.read_into(within, out[as_slices(place)])
            if verifies:
                self._verified[position] = source.verify()

        self._each_chunk(read_chunk, region, *self._positions(region))

    def verify(self) -> bool:
        verified, self._verified = self._verified, {}
        checksummed = set(verified.values())

        def verify_chunk(position: tuple[int, ...]) -> None:
            if (source := self._chunk(position)) is not None:
                checksummed.add(source.verify())

        count, positions = self._positions(whole := tuple(map(range, self.shape)))
        self._each_chunk(verify_chunk, whole, count, (at for at in positions if at not in verified))
        return checksummed == {True}

    def _chunk_for(self, region: Region, position: tuple[int, ...]) -> Source | None:
        """Return the chunk to read a part of `region` from. What is kept of it will do."""
        return self._chunk(position)

    def _extent_at(self, position: tuple[int, ...]) -> Extent | None:
        """Say where a chunk is stored, if that is known without a request."""
        return None

    def _each_chunk(
        self,
        work: Callable[[tuple[int, ...]], None],
        region: Region,
        count: int,
        positions: Iterator[tuple[int, ...]],
    ) -> None:
        def locate(position: tuple[int, ...]) -> Extent | None:
            extent = self._extent_at(position)
            is_whole = self._fetches_whole_chunks or self._covers(region, position)
            return extent and extent._replace(is_wanted_whole=is_whole)

        io = self._storage_io
        read_together(work, positions, locate, io, min(io.bulk_width, count))

    def _covers(self, region: Region, position: tuple[int, ...]) -> bool:
        """Tell whether `region` has all that a chunk holds of the array."""
        for axis, at, side, size in zip(
            region, position, self._chunk_shape, self.shape, strict=True
        ):
            first, last = at * side, min((at + 1) * side, size) - 1
            if first not in axis or last not in axis or (axis.step > 1 and first < last):
                return False
        return True

    def _positions(self, region: Region) -> tuple[int, Iterator[tuple[int, ...]]]:
        """Return how many chunks `region` touches, and where on the grid they are."""
        if not all(region):
            return 0, iter(())
        count = chunks_touched(region, self._chunk_shape)
        limits.check("chunks", count, f"{self._what}: the number of chunks to read")
        return count, product(
            *(
                [at // side for at in axis]
                if axis.step > side
                else range(axis[0] // side, axis[-1] // side + 1)
                for axis, side in zip(region, self._chunk_shape, strict=True)
            )
        )


def chunks_touched(region: Region, chunk_shape: Sequence[int]) -> int:
    return prod(
        min(len(axis), axis[-1] // side - axis[0] // side + 1)
        for axis, side in zip(region, chunk_shape, strict=True)
    )
