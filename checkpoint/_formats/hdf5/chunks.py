"""The source for chunked datasets that the engine reads, once the child has found the chunks."""

import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from math import prod

import numpy as np

from ....fs import limits
from ....fs._internal import Extent, holding, keeper
from ..._engine.gridded import Gridded, chunks_touched
from ..._engine.source import Array, Decoded, Region, Source
from ..._engine.strided import Strided, c_strides
from ..._support.errors import CorruptCheckpoint, CutShort
from . import filters
from .dataset import Dataset, Filter, Layout
from .through_child import ThroughChild

_MIN_COUNTED_BYTES = 64 << 10  # Counting a smaller chunk would take a good part of its time.
_ENTRIES_PER_LOOKUP = 256
"""The number of table entries that cost as much as having HDF5 find and read one chunk."""


@dataclass
class _Table:
    numbers: Array
    """The numbers of the stored chunks, ascending, counted across the grid in C order."""
    places: Array
    """The address and size of each, and a mask of the filters that it skipped."""
    fill: "Array | None"
    """The value in absent chunks, if there are any."""

    @property
    def nbytes(self) -> int:
        return self.numbers.nbytes + self.places.nbytes


class _Chunk(Decoded):
    """A filtered chunk. Undoing a filter takes room for its input and its output."""

    def read_into(self, region: Region, out: Array) -> None:
        with self._room():
            super().read_into(region, out)

    def verify(self) -> bool:
        with self._room():
            return super().verify()

    def _room(self) -> AbstractContextManager[None]:
        nbytes = prod(self.shape) * self.dtype.block_bytes
        return holding(2 * nbytes) if nbytes >= _MIN_COUNTED_BYTES else nullcontext()


class Chunked(Gridded):
    def __init__(self, dataset: Dataset, layout: Layout) -> None:
        file, _, shape, dtype, _, _ = dataset
        blob, sides = file.blob, layout.chunk_shape
        super().__init__(
            shape, dtype, sides, self._chunk_at, dataset.what, fill=0, is_local=blob.is_local
        )
        self._dataset = dataset
        self._layout = layout
        self._fetches_whole_chunks = bool(layout.filters)
        self._blob = blob
        self._child = ThroughChild(dataset, layout)
        self._chunk_bytes = prod(sides) * dtype.block_bytes
        self._grid = [-(-size // side) for size, side in zip(shape, sides, strict=True)]
        self._pitches = c_strides(self._grid, 1)
        self._lookups = 0
        self._kept = file.kept
        self._loaded: Callable[[], _Table | None] = lambda: None
        """The table, for as long as it is kept or a read holds on to it."""

    @property
    def in_turn(self) -> bool:
        return self._blob._in_turn

    def read_into(self, region: Region, out: Array) -> None:
        # A few small slices are not worth the table of a dataset with thousands of chunks.
        self._lookups += chunks_touched(region, self._chunk_shape)
        if self._loaded() is None and self._lookups * _ENTRIES_PER_LOOKUP < prod(self._grid):
            self._child.read_into(region, out)
            return
        table = self._use_table()
        if table.fill is not None:
            out[...] = self._fill = table.fill
        super().read_into(region, out)

    def verify(self) -> bool:
        _held = self._use_table()
        return super().verify()

    @property
    def _table(self) -> _Table:
        return self._loaded() or self._use_table()

    def _use_table(self) -> _Table:
        table: _Table = self._kept.get_or_load(
            (self._dataset.name, "table"),
            lambda: self._loaded() or self._load_table(),
            lambda table: table.nbytes,
        )
        self._loaded = weakref.ref(table)
        return table

    def _load_table(self) -> _Table:
        _, payload = self._dataset.file.survey(
            "chunks",
            self._what,
            self._layout.header,
            name=self._dataset.name,
            max_count=limits.chunks,
        )
        rows = np.frombuffer(payload, np.uint64).reshape(-1, 3 + len(self.shape))
        # A chunk is decoded whole, however little of it lies within the dataset.
        self._dataset.file.charge(self._dataset.name, len(rows) * self._chunk_bytes)
        positions, misalignment = np.divmod(rows[:, 3:], np.array(self._chunk_shape, np.uint64))
        if misalignment.any() or (positions >= np.array(self._grid, np.uint64)).any():
            raise CorruptCheckpoint(f"{self._what} has a chunk that is off its grid.")
        numbers, order = np.unique(positions.astype(np.int64) @ self._pitches, return_index=True)
        if len(numbers) < len(rows):
            raise CorruptCheckpoint(f"{self._what} has two chunks in one place.")
        fill = None
        if len(numbers) < prod(self._grid):
            # Several settings decide what an absent chunk holds, so HDF5 is asked to read one.
            first_absent = np.count_nonzero(numbers == np.arange(len(numbers)))
            origin = self._origin(tuple(map(int, np.unravel_index(first_absent, self._grid))))
            fill = self._child.read(tuple(range(at, at + 1) for at in origin)).reshape(())
        return _Table(numbers, rows[order, :3], fill)

    def _positions(self, region: Region) -> tuple[int, Iterator[tuple[int, ...]]]:
        """Return only the stored chunks where they are fewer, so that absent ones cost no time."""
        if chunks_touched(region, self._chunk_shape) <= len(self._table.numbers):
            return super()._positions(region)
        stored = np.stack(np.unravel_index(self._table.numbers, self._grid), axis=1)
        for number, (axis, side) in enumerate(zip(region, self._chunk_shape, strict=True)):
            start, step = stored[:, number] * side, axis.step if len(axis) > 1 else 1
            first = axis.start + np.maximum(-((axis.start - start) // step), 0) * step
            stored = stored[(first < start + side) & (first <= axis[-1])]
        return len(stored), map(tuple, stored.tolist())

    def _origin(self, position: tuple[int, ...]) -> list[int]:
        return [at * side for at, side in zip(position, self._chunk_shape, strict=True)]

    def _place_of(self, position: tuple[int, ...]) -> list[int] | None:
        table = self._table
        number = sum(at * pitch for at, pitch in zip(position, self._pitches, strict=True))
        row = table.numbers.searchsorted(number)
        is_stored = row < len(table.numbers) and table.numbers[row] == number
        return table.places[row].tolist() if is_stored else None

    def _extent_at(self, position: tuple[int, ...]) -> Extent | None:
        place = self._place_of(position)
        is_kept = self._kept.get((self._dataset.name, position)) is not None
        return None if place is None or is_kept else Extent(self._blob, place[0], place[1])

    def _chunk_for(self, region: Region, position: tuple[int, ...]) -> Source | None:
        """Keep a chunk that is decoded for only a part of it, as the next row needs it too."""
        key = self._dataset.name, position
        if (values := self._kept.get(key)) is not None:
            return Decoded(values.shape, self.dtype, lambda: values, self._what)
        chunk = self._chunk_at(position)
        if (
            not isinstance(chunk, _Chunk)
            or self._chunk_bytes > keeper.max_bytes // 2
            or self._covers(region, position)
        ):
            return chunk
        load = partial(self._kept.get_or_load, key, chunk._values, lambda each: each.nbytes)
        return _Chunk(chunk.shape, self.dtype, load, self._what)

    def _chunk_at(self, position: tuple[int, ...]) -> Source | None:
        if (place := self._place_of(position)) is None:
            return None
        address, size, skipped = place
        origin = self._origin(position)
        what = f"{self._what}: the chunk at {origin}"
        if address + size > self._blob.size:
            raise CutShort(f"{what} ends at byte {address + size:,} of {self._blob.size:,}.")
        pipeline = [step for bit, step in enumerate(self._layout.filters) if not skipped >> bit & 1]
        is_full_size, is_foreign = size == self._chunk_bytes, not filters.can_undo(pipeline)
        if is_full_size and not pipeline:
            big = self._dataset.element.big_endian
            return Strided(self._blob, address, self._chunk_shape, self.dtype, big_endian=big)
        if is_full_size or is_foreign:
            inside = tuple(
                range(at, min(at + side, whole))
                for at, side, whole in zip(origin, self._chunk_shape, self.shape, strict=True)
            )
            sides, load = list(map(len, inside)), partial(self._child.read, inside)
            # A file can leave its edge chunks unfiltered, by a flag that h5py does not show.
            if is_foreign or prod(sides) < prod(self._chunk_shape):
                checksummed = not is_full_size and filters.FLETCHER32 in dict(pipeline)
                return _Chunk(sides, self.dtype, load, what, checksummed=checksummed)
        checksummed = any(code != filters.SHUFFLE for code, _ in pipeline)  # zlib has Adler-32.
        load = partial(self._decode, address, size, pipeline, what)
        return _Chunk(self._chunk_shape, self.dtype, load, what, checksummed=checksummed)

    def _decode(self, address: int, size: int, pipeline: list[Filter], what: str) -> Array:
        limits.check("decoded_bytes", size, f"{what}: its stored size")
        stored = np.empty(size, np.uint8)
        self._blob.read_into(address, stored.data)
        values = filters.undo(pipeline, stored, self._chunk_bytes, what).view(self.dtype.numpy)
        swapped = self._dataset.element.big_endian != (sys.byteorder == "big")
        return values.byteswap() if swapped and values.itemsize > 1 else values
