"""Reads and casts the values that `convert` writes, ahead of the writer and side by side."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from ....fs._internal import IoProfile, Job, add_progress, computing, parallel_stream
from ..._engine.source import Array
from ..execution.chunks import CHUNK_BYTES, element_bytes
from ..execution.in_order import Run, runs_of
from ..numeric.summary import count_non_finite
from .encoding import as_bytes
from .writers import Entry

_MAX_BATCH_LENGTH = 128
_MAX_PRELOADED_BYTES = 64 << 20
"""Packed weights are a fraction of their values' size, so this spares most a temporary copy."""


class _Piece(NamedTuple):
    entry: Entry
    run: Run
    nbytes: int


class ReadAhead:
    """Gives a writer the stored bytes of its entries, and counts the values that overflow."""

    def __init__(self, job: Job, io: IoProfile) -> None:
        self.overflowed: Counter[str] = Counter()
        self._job = job
        self._batch_length = _MAX_BATCH_LENGTH // io.small_width  # Each may cost a round trip.

    def __call__(self, entries: Sequence[Entry]) -> Iterator[tuple[Entry, Iterator[memoryview]]]:
        for entry, chunks in groupby(self._chunks(entries), itemgetter(0)):
            yield entry, as_bytes(map(itemgetter(1), chunks), entry.dtype)

    def _chunks(self, entries: Sequence[Entry]) -> Iterator[tuple[Entry, Array]]:
        pieces = (piece for entry in entries for piece in _pieces(entry))
        for in_turn, run in groupby(pieces, lambda piece: piece.run.in_turn):
            batches = map(_allocated, _batches(run, self._batch_length))
            ahead = 1 if in_turn else 2 * self._job.workers.limit
            for results in parallel_stream(self._job, _read, batches, ahead):
                for entry, values, overflowed in results:
                    if overflowed:
                        self.overflowed[entry.name] += overflowed
                    yield entry, values
                    add_progress(entry.dtype.stored_bytes(values.size))


def _allocated(batch: list[_Piece]) -> tuple[list[tuple[_Piece, Array]], int]:
    """Give each piece its array, on this thread: an allocator keeps freed memory per thread."""
    arrays = [(piece, piece.run.allocate()) for piece in batch]
    return arrays, sum(piece.nbytes for piece in batch)


def _read(batch: list[tuple[_Piece, Array]]) -> list[tuple[Entry, Array, int]]:
    for piece, array in batch:
        piece.run.read(array)
    with computing():
        return [(piece.entry, *_cast(array, piece.entry)) for piece, array in batch]


def _pieces(entry: Entry) -> Iterator[_Piece]:
    variable = entry.source
    variable._resolve()
    itemsize = max(element_bytes(variable), entry.dtype.numpy.itemsize)
    runs = runs_of(variable, max(CHUNK_BYTES // itemsize, 1), None, _MAX_PRELOADED_BYTES)
    return (_Piece(entry, run, run.size * itemsize) for run in runs)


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


@np.errstate(all="ignore")
def _cast(values: Array, entry: Entry) -> tuple[Array, int]:
    """Return the values in the entry's dtype, and how many of them were too large for it."""
    dtype = entry.dtype.numpy
    if values.dtype == dtype:
        return values, 0
    if values.itemsize == 1 and entry.dtype.kind == "float":
        values = values.astype(np.float32)  # Not every small float can be cast to every other.
    cast = values.astype(dtype)
    non_finite = sum(count_non_finite(cast)[:2])
    return cast, non_finite and non_finite - sum(count_non_finite(values)[:2])
