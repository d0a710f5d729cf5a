"""Arrays that are stored in pieces of any shape, such as shards."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, chain
from math import prod
from typing import NamedTuple

from ...fs import NotFound, limits
from ...fs._internal import (
    LOCAL_IO,
    MAX_RUN_BYTES,
    REMOTE_IO,
    Extent,
    IoProfile,
    cached_property,
    parallel_each,
    read_together,
)
from .._support.errors import CorruptCheckpoint, UnsupportedFeature
from .dtypes import DType
from .layout import Seams
from .source import Array, LazySource, Region, Source, as_slices, resolve

_MAX_STREAM_BYTES = 16 << 20
_MIN_THREADED_BYTES = 2 << 20  # Below this, starting a thread costs about what a local copy does.


class Tile(NamedTuple):
    origin: tuple[int, ...]
    shape: tuple[int, ...]
    source: LazySource


class Located:
    """A lazy source that reads a header where its values lie, and can say where that is."""

    def __init__(self, build: Callable[[], Source], locate: Callable[[], Extent | None]) -> None:
        self._build = build
        self.locate = locate

    def __call__(self) -> Source:
        return self._build()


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
        self._sources: dict[int, Source] = {}
        self._what = what
        self._storage = LOCAL_IO if is_local else REMOTE_IO
        check_cover(self.shape, self._tiles, what)

    @property
    def grain(self) -> tuple[int, ...]:
        if (first := self._typical()) is None:
            return super().grain
        if first.in_turn and self._has_small_tiles:
            return self._longest
        sides = zip(first.grain, first.shape, self._longest, strict=True)
        return tuple(longest if side >= size > 1 else side for side, size, longest in sides)

    @property
    def axis_order(self) -> tuple[int, ...]:
        return super().axis_order if (first := self._typical()) is None else first.axis_order

    @property
    def in_turn(self) -> bool:
        return (
            (first := self._typical()) is not None and first.in_turn and not self._has_small_tiles
        )

    @cached_property
    def _seams(self) -> Seams:
        return tuple(_seams_along(axis, self._tiles) for axis in range(len(self.shape)))

    @property
    def _storage_io(self) -> IoProfile:
        return self._storage

    def read_into(self, region: Region, out: Array) -> None:
        overlaps = [
            (number, overlap)
            for number in self._near(region)
            if (overlap := overlap_of(region, *self._tiles[number][:2]))
        ]

        def read_tile(entry: tuple[int, tuple[Region, Region]]) -> None:
            number, (within, place) = entry
            self._source(number).read_into(within, out[as_slices(place)])

        io = self._storage_io
        is_small = out.nbytes < _MIN_THREADED_BYTES and all(side == 1 for side in self.grain)
        if io.small_width > 1 and len(overlaps) > 1:
            unplaced = [number for number, _ in overlaps if self._must_be_built_to_locate(number)]
            parallel_each(self._source, unplaced, io.small_width)
        width = io.small_width if is_small else io.bulk_width
        read_together(read_tile, overlaps, self._locate, io, width)

    def verify(self) -> bool:
        # A list, so that a tile without a checksum does not hide damage in a later one.
        checksummed = [self._source(number).verify() for number in range(len(self._tiles))]
        return all(checksummed)

    @cached_property
    def _longest(self) -> tuple[int, ...]:
        return tuple(map(max, zip(*(tile.shape for tile in self._tiles), strict=True)))

    @property
    def _has_small_tiles(self) -> bool:
        """Whether tiles that are streams are better decoded whole, side by side."""
        return self.dtype.stored_bytes(prod(self._longest)) <= _MAX_STREAM_BYTES

    @cached_property
    def _strips(self) -> tuple[int, list[list[int]]]:
        """The axis that has most seams, and the numbers of the tiles between each two of those."""
        axis = max(range(len(self.shape)), key=lambda axis: len(self._seams[axis]))
        strips: list[list[int]] = [[] for _ in range(len(self._seams[axis]) + 1)]
        for number, tile in enumerate(self._tiles):
            strips[bisect_right(self._seams[axis], tile.origin[axis])].append(number)
        return axis, strips

    def _near(self, region: Region) -> Iterator[int]:
        """Yield the numbers of the tiles that may have a part of `region`."""
        if len(self._tiles) < 2:
            return iter(range(len(self._tiles)))
        axis, strips = self._strips
        first, last = (bisect_right(self._seams[axis], region[axis][end]) for end in (0, -1))
        return chain.from_iterable(strips[first : last + 1])

    def _must_be_built_to_locate(self, number: int) -> bool:
        is_small = self.dtype.stored_bytes(prod(self._tiles[number].shape)) <= MAX_RUN_BYTES
        return is_small and not isinstance(self._tiles[number].source, Source | Located)

    def _locate(self, entry: tuple[int, tuple[Region, Region]]) -> Extent | None:
        number, (within, _) = entry
        tile = self._tiles[number]
        source, count = self._sources.get(number, tile.source), prod(tile.shape)
        extent = source.locate() if isinstance(source, Located) else None
        if isinstance(source, Source) and (stored := source._stored_extent()):
            # A tile that is cut out of a larger array gives the extent of all that.
            extent = Extent(*stored) if stored[2] <= self.dtype.stored_bytes(count) else None
        return extent and extent._replace(is_wanted_whole=prod(map(len, within)) == count)

    def _typical(self) -> Source | None:
        """Return the first tile's source, whose layout stands for that of all."""
        try:
            return self._source(0) if self._tiles else None
        except (CorruptCheckpoint, NotFound, UnsupportedFeature):
            return None  # Regions that do not touch that tile can still be read.

    def _source(self, number: int) -> Source:
        tile = self._tiles[number]
        if (source := self._sources.get(number)) is None:
            # Threads that race must end up with one source, as it sums the CRC of what they read.
            source = self._sources.setdefault(number, resolve(tile.source))
        if source.shape != tuple(tile.shape) or source.dtype != self.dtype:
            raise CorruptCheckpoint(
                f"{self._what}: the piece at {list(tile.origin)} should be {self.dtype} "
                f"{list(tile.shape)}, but it is {source.dtype} {list(source.shape)}."
            )
        return source


def _seams_along(axis: int, tiles: Sequence[Tile]) -> list[int]:
    """Return where tiles start along an axis, except where that would cut another in two."""
    spans = sorted({(tile.origin[axis], tile.origin[axis] + tile.shape[axis]) for tile in tiles})
    reached = accumulate((stop for _, stop in spans), max)
    return [start for (start, _), end in zip(spans[1:], reached, strict=False) if start >= end]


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
