"""Reads sparse tensors as dense ones.

    COO        indices [sparse axes, n]                 values [n, *dense]
    CSR, CSC   starts [*batch, lines + 1], others [*batch, n]   values [*batch, n, *dense]
    BSR, BSC   the same, counting blocks                values [*batch, n, height, width, *dense]

Entries are taken a run at a time, and the box that each run lies in is remembered. So a slice
takes memory only for itself, and a pass over sorted entries reads each run about once.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from itertools import product
from math import prod

import numpy as np

from ....fs import limits
from ....fs._internal import IoProfile
from ..._engine.source import Array, Region, Source
from ..._model.rows import Row
from ..._support.errors import CorruptCheckpoint

_RUN_ELEMENTS = 1 << 18


def sparse_source(
    layout: str, shape: tuple[int, ...], parts: list[Row], what: str, stored_bytes: int
) -> Source:
    """Return the source for a layout such as "csr". `parts` are its indices and then its values."""
    # Each entry takes work, even one that repeats another through a stride of 0.
    entries = max(part.spec.size for part in parts) + sum(parts[-2].spec.shape[-1:])
    limits.check_expansion(64 * entries, stored_bytes, what)
    *indices, values = (part.source() for part in parts)
    return (_Coordinates if layout == "coo" else _Compressed)(layout, shape, indices, values, what)


class _Sparse(Source):
    """A tensor whose axes are those of the batch, then the sparse ones, then the dense ones."""

    def __init__(
        self, layout: str, shape: tuple[int, ...], indices: list[Source], values: Source, what: str
    ) -> None:
        super().__init__(shape, values.dtype)
        self._indices, self._values, self._what = indices, values, what
        self._by_column, blocked = layout in ("csc", "bsc"), layout in ("bsr", "bsc")
        first = indices[0].shape
        self._require(all(part.shape and part.dtype.kind == "int" for part in indices))
        batch_rank, sparse_rank = (0, first[0]) if layout == "coo" else (len(first) - 1, 2)
        self._batch = shape[:batch_rank]
        self._sparse = slice(batch_rank, batch_rank + sparse_rank)
        self._block = block = values.shape[batch_rank + 1 : batch_rank + 3] if blocked else ()
        self._count = indices[-1].shape[-1]
        dense = shape[self._sparse.stop :]
        self._require(values.shape == (*self._batch, self._count, *block, *dense))
        self._require(len(shape) >= self._sparse.stop and len(block) == 2 * blocked and all(block))
        self._require(self._indices_fit())
        self._run = max(_RUN_ELEMENTS // max(prod((*block, *dense)), 1), 1)
        self._boxes: dict[tuple[int, ...], list[tuple[int, int]]] = {}

    @property
    def in_turn(self) -> bool:
        return self._values.in_turn

    @property
    def _storage_io(self) -> IoProfile:
        return self._values._storage_io

    @abstractmethod
    def _indices_fit(self) -> bool:
        """Tell whether the indices have the shapes that the layout asks for."""

    @abstractmethod
    def _positions(self, batch: Region, run: range) -> list[Array]:
        """Return where the entries in `run` are along each sparse axis, in blocks if any."""

    def read_into(self, region: Region, out: Array) -> None:
        out[...] = 0
        batches, wanted = region[: len(self._batch)], region[self._sparse]
        dense = region[self._sparse.stop :]
        for batch, run in self._runs(batches):
            box = self._boxes.get(_run_key(batch, run))
            if box is not None and any(
                high < axis[0] or low > axis[-1]
                for (low, high), axis in zip(box, wanted, strict=True)
            ):
                continue
            places, chosen = [], np.ones(len(run) * prod(self._block), bool)
            for along, axis in zip(self._coordinates(batch, run), wanted, strict=True):
                place, remainder = np.divmod(along - axis.start, axis.step if axis[1:] else 1)
                chosen &= (remainder == 0) & (place >= 0) & (place < len(axis))
                places.append(place)
            if chosen.any():
                values = self._values.read((*batch, run, *map(range, self._block), *dense))
                values = values.reshape(len(chosen), *map(len, dense))[chosen]
                at = [axis.index(one[0]) for axis, one in zip(batches, batch, strict=True)]
                # The extra axis serves a tensor with no sparse ones. Repeated indices add up.
                index = (np.zeros(len(values), np.intp), *(place[chosen] for place in places))
                with np.errstate(all="ignore"):
                    np.add.at(out[(*at, None, ...)], index, values)

    def verify(self) -> bool:
        checksummed = [part.verify() for part in (*self._indices, self._values)]
        for batch, run in self._runs(tuple(map(range, self._batch))):
            self._coordinates(batch, run)
        return all(checksummed)

    def _runs(self, batches: Region) -> Iterator[tuple[Region, range]]:
        if self._count and all(batches):
            for batch in product(*batches):
                for start in range(0, self._count, self._run):
                    run = range(start, min(start + self._run, self._count))
                    yield tuple(range(at, at + 1) for at in batch), run

    def _coordinates(self, batch: Region, run: range) -> list[Array]:
        """Return the index of each element in `run`, for each sparse axis."""
        positions, sizes = self._positions(batch, run), self.shape[self._sparse]
        box = []
        for along, size, side in zip(
            positions, sizes, self._block or [1] * len(sizes), strict=True
        ):
            low, high = int(along.min()) * side, (int(along.max()) + 1) * side - 1
            if low < 0 or high >= size:
                raise CorruptCheckpoint(
                    f"{self._what} has the sparse index {low if low < 0 else high:,} "
                    f"on an axis of size {size:,}."
                )
            box.append((low, high))
        self._boxes[_run_key(batch, run)] = box
        if not self._block:
            return positions
        return [
            (along[:, None, None] * side + within).ravel()
            for along, side, within in zip(
                positions, self._block, np.indices(self._block), strict=True
            )
        ]

    def _require(self, fits: bool) -> None:
        if not fits:
            parts = [f"{part.dtype} {list(part.shape)}" for part in (*self._indices, self._values)]
            raise CorruptCheckpoint(
                f"{self._what} has shape {list(self.shape)}, which its sparse indices and values "
                f"({', '.join(parts)}) do not fit."
            )


def _run_key(batch: Region, run: range) -> tuple[int, ...]:
    return tuple(axis.start for axis in (*batch, run))


class _Coordinates(_Sparse):
    def _indices_fit(self) -> bool:
        return len(self._indices[0].shape) == 2

    def _positions(self, batch: Region, run: range) -> list[Array]:
        [indices] = self._indices
        axes = range(indices.shape[0])
        return list(indices.read((axes, run)).astype(np.int64)) if axes else []


class _Compressed(_Sparse):
    _latest: tuple[Region, Array] | None = None

    def _indices_fit(self) -> bool:
        starts, others = self._indices
        lines = (
            self.shape[self._sparse][self._by_column] // (self._block or (1, 1))[self._by_column]
        )
        return starts.shape == (*self._batch, lines + 1) and others.shape[:-1] == self._batch

    @property
    def axis_order(self) -> tuple[int, ...]:
        order = list(range(len(self.shape)))
        if self._by_column:
            order[self._sparse] = order[self._sparse][::-1]
        return tuple(order)

    def _positions(self, batch: Region, run: range) -> list[Array]:
        lines = np.searchsorted(self._starts(batch), np.arange(run.start, run.stop), "right") - 1
        others = self._indices[1].read((*batch, run)).ravel().astype(np.int64)
        return [others, lines] if self._by_column else [lines, others]

    def _starts(self, batch: Region) -> Array:
        latest = self._latest
        if latest is None or latest[0] != batch:
            source = self._indices[0]
            starts = source.read((*batch, range(source.shape[-1]))).ravel().astype(np.int64)
            if starts[0] or starts[-1] != self._count or (starts[1:] < starts[:-1]).any():
                raise CorruptCheckpoint(
                    f"{self._what}: its compressed indices do not rise from 0 to {self._count:,}."
                )
            latest = self._latest = batch, starts
        return latest[1]
