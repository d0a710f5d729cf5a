"""The source for chunked datasets that the engine reads, once the child has found the chunks."""

import sys
import threading
from collections.abc import Iterator
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from ....fs import limits
from ..._engine.gridded import Gridded, chunks_touched
from ..._engine.source import Array, Decoded, Region, Source
from ..._engine.strided import Strided, c_strides
from ..._support.errors import CorruptCheckpoint, CutShort
from . import filters
from .dataset import Dataset, Filter, Layout
from .through_child import ThroughChild

_ENTRIES_PER_LOOKUP = 256
"""The number of table entries that cost as much as having HDF5 find and read one chunk."""


class _Table(NamedTuple):
    numbers: Array
    """The numbers of the stored chunks, ascending, counted across the grid in C order."""
    places: Array
    """The address and size of each, and a mask of the filters that it skipped."""
    fill: "Array | None"
    """The value in absent chunks, if there are any."""


class Chunked(Gridded):
    def __init__(self, dataset: Dataset, layout: Layout) -> None:
        file, _, shape, dtype, _, _ = dataset
        blob, sides = file.blob, layout.chunk_shape
        super().__init__(
            shape, dtype, sides, self._chunk_at, dataset.what, fill=0, is_local=blob.is_local
        )
        self._dataset = dataset
        self._layout = layout
        self._blob = blob
        self._child = ThroughChild(dataset, layout)
        self._chunk_bytes = prod(sides) * dtype.block_bytes
        self._grid = [-(-size // side) for size, side in zip(shape, sides, strict=True)]
        self._pitches = c_strides(self._grid, 1)
        self._lookups = 0
        self._loading = threading.Lock()  # So that threads share one load of the table.
        self._loaded: _Table | None = None

    @property
    def in_turn(self) -> bool:
        return self._blob._in_turn

    def read_into(self, region: Region, out: Array) -> None:
        # A few small slices are not worth the table of a dataset with thousands of chunks.
        self._lookups += chunks_touched(region, self._chunk_shape)
        if self._loaded is None and self._lookups * _ENTRIES_PER_LOOKUP < prod(self._grid):
            self._child.read_into(region, out)
            return
        if self._table.fill is not None:
            out[...] = self._fill = self._table.fill
        super().read_into(region, out)

    @property
    def _table(self) -> _Table:
        if self._loaded is None:
            with self._loading:
                self._loaded = self._loaded or self._load_table()
        return self._loaded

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

    def _chunk_at(self, position: tuple[int, ...]) -> Source | None:
        numbers, places, _ = self._table
        number = sum(at * pitch for at, pitch in zip(position, self._pitches, strict=True))
        row = numbers.searchsorted(number)
        if row == len(numbers) or numbers[row] != number:
            return None
        address, size, skipped = places[row].tolist()
        origin = self._origin(position)
        what = f"{self._what}: the chunk at {origin}"
        if address + size > self._blob.size:
            raise CutShort(f"{what} ends at byte {address + size:,} of {self._blob.size:,}.")
        pipeline = [step for bit, step in enumerate(self._layout.filters) if not skipped >> bit & 1]
        if size == self._chunk_bytes:
            if not pipeline:
                big = self._dataset.element.big_endian
                return Strided(self._blob, address, self._chunk_shape, self.dtype, big_endian=big)
            inside = tuple(
                range(at, min(at + side, whole))
                for at, side, whole in zip(origin, self._chunk_shape, self.shape, strict=True)
            )
            # A file can leave its edge chunks unfiltered, by a flag that h5py does not show.
            if prod(map(len, inside)) < prod(self._chunk_shape):
                load = partial(self._child.read, inside)
                return Decoded(list(map(len, inside)), self.dtype, load, what)
        checksummed = any(code != filters.SHUFFLE for code, _ in pipeline)  # zlib has Adler-32.
        load = partial(self._decode, address, size, pipeline, what)
        return Decoded(self._chunk_shape, self.dtype, load, what, checksummed=checksummed)

    def _decode(self, address: int, size: int, pipeline: list[Filter], what: str) -> Array:
        limits.check("decoded_bytes", size, f"{what}: its stored size")
        stored = np.empty(size, np.uint8)
        self._blob.read_into(address, stored.data)
        values = filters.undo(pipeline, stored, self._chunk_bytes, what).view(self.dtype.numpy)
        swapped = self._dataset.element.big_endian != (sys.byteorder == "big")
        return values.byteswap() if swapped and values.itemsize > 1 else values
