"""Arrays that are stored in pieces of any shape, such as shards."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from ...fs import NotFound, limits
from ...fs._internal import LOCAL_IO, REMOTE_IO, IoProfile, parallel_each
from .._support.errors import CorruptCheckpoint, UnsupportedFeature
from .dtypes import DType
from .source import Array, LazySource, Region, Source, as_slices, resolve

_MAX_STREAM_BYTES = 16 << 20
_MIN_THREADED_BYTES = 2 << 20  # Below this, starting a thread costs about what a local copy does.


class Tile(NamedTuple):
    origin: tuple[int, ...]
    shape: tuple[int, ...]
    source: LazySource


class Tiled(Source):
    """Tiles that must cover the array exactly once. `what` names the file and the variable."""

    def __init__(
        self,
        shape: Sequence[int],
        dtype: DType,
        tiles: Sequence[Tile],
        what: str,
        *,
        is_local: bool,
    ) -> None:
        super().__init__(shape, dtype)
        limits.check("chunks", len(tiles), f"{what}: the number of its pieces")
        self._tiles = [tile for tile in tiles if 0 not in tile.shape]
        self._sources = [tile.source for tile in self._tiles]
        self._what = what
        self._storage = LOCAL_IO if is_local else REMOTE_IO
        check_cover(self.shape, self._tiles, what)

    @property
    def grain(self) -> tuple[int, ...]:
        if (first := self._typical()) is None:
            return super().grain
        return first.shape if first.in_turn and _is_small(first) else first.grain

    @property
    def axis_order(self) -> tuple[int, ...]:
        return super().axis_order if (first := self._typical()) is None else first.axis_order

    @property
    def in_turn(self) -> bool:
        return (first := self._typical()) is not None and first.in_turn and not _is_small(first)

    @property
    def _storage_io(self) -> IoProfile:
        return self._storage

    def read_into(self, region: Region, out: Array) -> None:
        overlaps = [
            (number, overlap)
            for number, tile in enumerate(self._tiles)
            if (overlap := overlap_of(region, tile.origin, tile.shape))
        ]

        def read_tile(entry: tuple[int, tuple[Region, Region]]) -> None:
            number, (within, place) = entry
            self._source(number).read_into(within, out[as_slices(place)])

        io = self._storage_io
        is_small = out.nbytes < _MIN_THREADED_BYTES and all(side == 1 for side in self.grain)
        parallel_each(read_tile, overlaps, io.small_width if is_small else io.bulk_width)

    def verify(self) -> bool:
        # A list, so that a tile without a checksum does not hide damage in a later one.
        checksummed = [self._source(number).verify() for number in range(len(self._tiles))]
        return all(checksummed)

    def _typical(self) -> Source | None:
        """Return the first tile's source, whose layout stands for that of all."""
        try:
            return self._source(0) if self._tiles else None
        except (CorruptCheckpoint, NotFound, UnsupportedFeature):
            return None  # Regions that do not touch that tile can still be read.

    def _source(self, number: int) -> Source:
        source = self._sources[number] = resolve(self._sources[number])
        tile = self._tiles[number]
        if source.shape != tuple(tile.shape) or source.dtype != self.dtype:
            raise CorruptCheckpoint(
                f"{self._what}: the piece at {list(tile.origin)} should be {self.dtype} "
                f"{list(tile.shape)}, but it is {source.dtype} {list(source.shape)}."
            )
        return source


def _is_small(stream: Source) -> bool:
    """Tell whether a tile that is one stream is better decoded whole, side by side with others."""
    return stream.dtype.stored_bytes(prod(stream.shape)) <= _MAX_STREAM_BYTES


def overlap_of(
    region: Region, origin: Sequence[int], shape: Sequence[int]
) -> tuple[Region, Region] | None:
    """Return the part of `region` in a box: in the box's coordinates, and in the result's."""
    within, place = [], []
    for axis, start, size in zip(region, origin, shape, strict=True):
        first = max(-((axis.start - start) // axis.step), 0)
        stop = max(-((axis.start - start - size) // axis.step), 0)
        shared = axis[first:stop]
        if not shared:
            return None
        within.append(range(shared[0] - start, shared[-1] - start + 1, axis.step))
        place.append(range(first, first + len(shared)))
    return tuple(within), tuple(place)


def check_cover(shape: tuple[int, ...], tiles: Sequence[Tile], what: str) -> None:
    """Raise unless `tiles`, of which none is empty, hold every element of `shape` once."""
    for tile in tiles:
        if not len(tile.origin) == len(tile.shape) == len(shape) or not all(
            0 <= start < start + size <= whole
            for start, size, whole in zip(tile.origin, tile.shape, shape, strict=True)
        ):
            raise CorruptCheckpoint(
                f"{what}: the piece of shape {list(tile.shape)} at {list(tile.origin)} "
                f"lies outside shape {list(shape)}."
            )
    covered = sum(prod(tile.shape) for tile in tiles)
    if covered != prod(shape):
        raise CorruptCheckpoint(
            f"{what}: its pieces hold {covered:,} elements, "
            f"but shape {list(shape)} has {prod(shape):,}."
        )
    if _fingerprint([(tile.origin, tile.shape) for tile in tiles]) != _fingerprint(
        [((0,) * len(shape), shape)]
    ):
        raise CorruptCheckpoint(f"{what}: its pieces overlap, and leave a part of it empty.")


def _fingerprint(boxes: Sequence[tuple[Sequence[int], Sequence[int]]]) -> int:
    """Compute, in linear time, a number that depends only on how often each element is covered.

    An interval weighs the difference between keyed hashes of its ends, so the weights of
    neighbours add up to that of their union. A box weighs the product of its intervals.
    """
    return sum(
        prod(
            hash(f"{axis},{start + size}") - hash(f"{axis},{start}")
            for axis, (start, size) in enumerate(zip(origin, sides, strict=True))
        )
        for origin, sides in boxes
    )
