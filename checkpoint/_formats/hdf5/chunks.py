"""Chunked datasets that the engine reads, given the child's table of where the chunks are."""

import sys
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from math import prod

import numpy as np

from ....fs import limits
from ..._dtypes import DType
from ..._engine.source import Array, Decoded, Region, Source
from ..._engine.strided import Strided, c_strides
from ..._engine.tiled import Gridded
from ..._errors import CUT_SHORT, CorruptCheckpoint
from . import filters
from .dataset import Dataset, ThroughChild


class Chunked(Gridded):
    """`table` has a row for each stored chunk: address, size, mask of skipped filters, origin."""

    def __init__(
        self,
        dataset: Dataset,
        dtype: DType,
        chunk_shape: Sequence[int],
        pipeline: Sequence[filters.Filter],
        table: Array,
        fallback: ThroughChild,
    ) -> None:
        blob, shape = dataset.file.blob, dataset.shape
        super().__init__(
            shape, dtype, chunk_shape, self._chunk_at, dataset.what, fill=0, is_local=blob.is_local
        )
        self._blob = blob
        self._big_endian = dataset.element.big_endian
        self._pipeline = pipeline
        self._fallback = fallback
        self._chunk_bytes = prod(chunk_shape) * dtype.block_bytes
        self._grid = [-(-size // side) for size, side in zip(shape, chunk_shape, strict=True)]
        self._pitches = c_strides(self._grid, 1)

        positions, misalignment = np.divmod(table[:, 3:], np.array(chunk_shape, np.uint64))
        if misalignment.any() or (positions >= np.array(self._grid, np.uint64)).any():
            raise CorruptCheckpoint(f"{self._what} has a chunk that is off its grid.")
        numbers = positions.astype(np.int64) @ np.array(self._pitches, np.int64)
        self._numbers, order = np.unique(numbers, return_index=True)
        if len(self._numbers) < len(table):
            raise CorruptCheckpoint(f"{self._what} has two chunks in one place.")
        self._places = table[order, :3]
        self._is_sparse = len(table) < prod(self._grid)

    def read_into(self, region: Region, out: Array) -> None:
        if self._is_sparse:
            self._fill = self._fill_value
            out[...] = self._fill
        super().read_into(region, out)

    @cached_property
    def _fill_value(self) -> Array:
        """What HDF5 gives for an absent chunk, which more settings than one decide."""
        gaps = np.flatnonzero(self._numbers != np.arange(len(self._numbers)))
        absent = np.unravel_index(gaps[0] if len(gaps) else len(self._numbers), self._grid)
        origin = [int(at) * side for at, side in zip(absent, self._chunk_shape, strict=True)]
        return self._fallback.read(tuple(range(at, at + 1) for at in origin)).reshape(())

    def _positions(self, region: Region) -> tuple[int, Iterator[tuple[int, ...]]]:
        """Goes by the stored chunks where they are fewer, so that absent ones cost no time."""
        count, positions = super()._positions(region)
        if count <= len(self._numbers):
            return count, positions
        stored = np.stack(np.unravel_index(self._numbers, self._grid), axis=1)
        for number, (axis, side) in enumerate(zip(region, self._chunk_shape, strict=True)):
            start = stored[:, number] * side
            first = axis.start + np.maximum(-((axis.start - start) // axis.step), 0) * axis.step
            stored = stored[(first < start + side) & (first <= axis[-1])]
        return len(stored), map(tuple, stored.tolist())

    def _chunk_at(self, position: tuple[int, ...]) -> Source | None:
        number = sum(at * pitch for at, pitch in zip(position, self._pitches, strict=True))
        row = self._numbers.searchsorted(number)
        if row == len(self._numbers) or self._numbers[row] != number:
            return None
        address, size, skipped = self._places[row].tolist()
        origin = [at * side for at, side in zip(position, self._chunk_shape, strict=True)]
        what = f"{self._what}: the chunk at {origin}"
        if address + size > self._blob.size:
            raise CorruptCheckpoint(
                f"{what} ends at byte {address + size:,} of {self._blob.size:,}. {CUT_SHORT}"
            )
        pipeline = [step for bit, step in enumerate(self._pipeline) if not skipped >> bit & 1]
        if size == self._chunk_bytes:
            if not pipeline:
                return Strided(
                    self._blob, address, self._chunk_shape, self.dtype, big_endian=self._big_endian
                )
            inside = tuple(
                range(at, min(at + side, whole))
                for at, side, whole in zip(origin, self._chunk_shape, self.shape, strict=True)
            )
            # A file can leave its edge chunks unfiltered, by a flag that h5py does not show.
            if prod(map(len, inside)) < prod(self._chunk_shape):
                load = partial(self._fallback.read, inside)
                return Decoded(list(map(len, inside)), self.dtype, load, what)
        checksummed = any(code != filters.SHUFFLE for code, _ in pipeline)  # zlib has Adler-32.
        load = partial(self._decode, address, size, pipeline, what)
        return Decoded(self._chunk_shape, self.dtype, load, what, checksummed=checksummed)

    def _decode(
        self, address: int, size: int, pipeline: Sequence[filters.Filter], what: str
    ) -> Array:
        limits.check("decoded_bytes", size, f"{what}: its stored size")
        stored = np.empty(size, np.uint8)
        self._blob.read_into(address, stored.data)
        data = filters.undo(pipeline, stored, self._chunk_bytes, what)
        values = data.view(self.dtype.numpy)
        return values if self._big_endian == (sys.byteorder == "big") else values.byteswap()
