"""The values that `convert` writes: read and cast on the crew's threads, handed over in order."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from .._engine.chunking import split_in_order
from .._engine.source import Array, Region, Source
from .chunks import CHUNK_BYTES, box_size, element_bytes, read_box, room_for
from .crew import BUDGET_BYTES, Crew, Job
from .encoding import as_bytes
from .restaging import CROSSED_BYTES, Restaged
from .runner import batch_length
from .summary import count_non_finite
from .writers import Entry


class _Piece(NamedTuple):
    entry: Entry
    box: Region
    nbytes: int
    in_turn: bool
    read_into: Callable[[Region, Array], object]


class ReadAhead:
    def __init__(self, crew: Crew, *, is_local: bool) -> None:
        self.overflowed: Counter[str] = Counter()
        self._crew = crew
        self._batch_length = batch_length(is_local)

    def __call__(self, entries: Sequence[Entry]) -> Iterator[tuple[Entry, Iterator[memoryview]]]:
        for entry, chunks in groupby(self._chunks(entries), itemgetter(0)):
            yield entry, as_bytes(map(itemgetter(1), chunks), entry.dtype)

    def _chunks(self, entries: Sequence[Entry]) -> Iterator[tuple[Entry, Array]]:
        pending: deque[tuple[list[_Piece], Job[list[tuple[Array, int]]]]] = deque()
        held = 0
        batches = _batches((piece for e in entries for piece in _pieces(e)), self._batch_length)
        for batch in batches:
            while pending and not self._has_room(pending[-1][0], batch, len(pending), held):
                held -= _nbytes(pending[0][0])
                yield from self._deliver(*pending.popleft())
            # Allocated here, since an allocator keeps freed memory for each thread that asked.
            arrays = [room_for(piece.entry.source, list(map(len, piece.box))) for piece in batch]
            pending.append((batch, self._crew.start(partial(self._read, batch), [arrays])))
            held += _nbytes(batch)
        while pending:
            yield from self._deliver(*pending.popleft())

    def _has_room(self, last: list[_Piece], batch: list[_Piece], count: int, held: int) -> bool:
        if batch[0].in_turn and batch[0].entry is last[-1].entry:
            return False
        return count < 2 * self._crew.width and held + _nbytes(batch) <= BUDGET_BYTES

    def _read(self, batch: list[_Piece], arrays: list[Array]) -> list[tuple[Array, int]]:
        entries = [piece.entry for piece in batch]
        for piece, array in zip(batch, arrays, strict=True):
            piece.read_into(piece.box, array)
        return self._crew.compute(lambda read: list(map(_cast, read, entries)), arrays)

    def _deliver(
        self, batch: list[_Piece], job: Job[list[tuple[Array, int]]]
    ) -> Iterator[tuple[Entry, Array]]:
        [results] = self._crew.finish(job)
        for (entry, *_), (values, overflowed) in zip(batch, results, strict=True):
            if overflowed:
                self.overflowed[entry.name] += overflowed
            yield entry, values
            self._crew.advance(entry.dtype.stored_bytes(values.size))
        self._crew.pulse()


def _pieces(entry: Entry) -> Iterator[_Piece]:
    variable = entry.source
    source = variable._resolve()
    itemsize = max(element_bytes(variable), entry.dtype.numpy.itemsize)
    boxes = [tuple(map(range, variable.shape))]
    read_into: Callable[[Region, Array], object] = partial(read_box, variable)
    if variable.size * itemsize > CHUNK_BYTES:
        boxes = list(split_in_order(variable.shape, CHUNK_BYTES // itemsize, source.grain))
        if _crosses(boxes[0], source) and not variable.dtype.numpy.hasobject:
            boxes = list(
                split_in_order(source.shape, CROSSED_BYTES // itemsize, [1] * variable.ndim)
            )
            if len(boxes) > 1:
                read_into = Restaged(variable, boxes).read_into
    return (
        _Piece(entry, box, box_size(box) * itemsize, source.in_turn, read_into) for box in boxes
    )


def _crosses(box: Region, source: Source) -> bool:
    """Whether boxes like this, in C order, are scattered in storage or cut its pieces up."""
    order = [axis for axis in source.axis_order if source.shape[axis] > 1]
    sides = zip(box, source.grain, source.shape, strict=True)
    return order != sorted(order) or any(len(side) < min(unit, size) for side, unit, size in sides)


def _batches(pieces: Iterable[_Piece], most: int) -> Iterator[list[_Piece]]:
    batch: list[_Piece] = []
    nbytes = 0
    for piece in pieces:
        if batch and (len(batch) == most or nbytes + piece.nbytes > CHUNK_BYTES):
            yield batch
            batch, nbytes = [], 0
        batch.append(piece)
        nbytes += piece.nbytes
    if batch:
        yield batch


def _nbytes(batch: list[_Piece]) -> int:
    return sum(piece.nbytes for piece in batch)


@np.errstate(all="ignore")
def _cast(values: Array, entry: Entry) -> tuple[Array, int]:
    """The values in the entry's dtype, and how many of them were too large for it."""
    dtype = entry.dtype.numpy
    if values.dtype == dtype:
        return values, 0
    if values.itemsize == 1 and entry.dtype.kind == "float":
        values = values.astype(np.float32)  # Not every small float can be cast to every other.
    cast = values.astype(dtype)
    non_finite = sum(count_non_finite(cast)[:2])
    return cast, non_finite and non_finite - sum(count_non_finite(values)[:2])
