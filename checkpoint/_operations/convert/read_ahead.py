"""Reads and casts the values that `convert` writes, ahead of the writer and side by side."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from math import prod
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from ....fs._internal import IoProfile, Job, add_progress, computing, parallel_stream
from ..._engine.chunking import split, split_in_order
from ..._engine.computed import Computed, input_bytes, preloaded
from ..._engine.source import Array, Region, Source
from ..._support.errors import parsing
from ..execution.chunks import CHUNK_BYTES, box_size, element_bytes, read_box, room_for
from ..execution.restaging import CROSSED_BYTES, Restaged
from ..numeric.summary import count_non_finite
from .encoding import as_bytes
from .writers import Entry

_MAX_BATCH_LENGTH = 128
_MAX_PRELOADED_BYTES = 64 << 20


class _Piece(NamedTuple):
    entry: Entry
    box: Region
    nbytes: int
    in_turn: bool
    read_into: Callable[[Region, Array], object]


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
        for in_turn, run in groupby(pieces, lambda piece: piece.in_turn):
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
    arrays = [(piece, room_for(piece.entry.source, list(map(len, piece.box)))) for piece in batch]
    return arrays, sum(piece.nbytes for piece in batch)


def _read(batch: list[tuple[_Piece, Array]]) -> list[tuple[Entry, Array, int]]:
    for piece, array in batch:
        piece.read_into(piece.box, array)
    with computing():
        return [(piece.entry, *_cast(array, piece.entry)) for piece, array in batch]


def _pieces(entry: Entry) -> Iterator[_Piece]:
    variable = entry.source
    source = variable._resolve()
    itemsize = max(element_bytes(variable), entry.dtype.numpy.itemsize)
    boxes = [tuple(map(range, variable.shape))]
    read_into: Callable[[Region, Array], object] = partial(read_box, variable)
    if variable.size * itemsize > CHUNK_BYTES:
        boxes = list(split_in_order(variable.shape, CHUNK_BYTES // itemsize, source.grain))
        if _crosses(boxes[0], source) and not variable.dtype.numpy.hasobject:
            if bands := _bands(source):
                return (piece for band in bands for piece in _pieces_in(band, entry, itemsize))
            boxes = list(
                split_in_order(source.shape, CROSSED_BYTES // itemsize, [1] * variable.ndim)
            )
            if len(boxes) > 1:
                read_into = Restaged(variable, boxes).read_into
    in_turn = source.in_turn and len(boxes) > 1
    return (_Piece(entry, box, box_size(box) * itemsize, in_turn, read_into) for box in boxes)


def _bands(source: Source) -> list[Region]:
    """Cut computed values into boxes whose inputs fit in memory, and lie together in storage.

    Packed weights are a fraction of their values' size, so this spares most a temporary copy.
    There are no such boxes if storage would give them in another order than they are written in.
    """
    if not isinstance(source, Computed):
        return []
    most = prod(source.shape) * _MAX_PRELOADED_BYTES // input_bytes(source)
    bands = list(split(source.shape, most, source.grain, source.axis_order))
    in_order = split_in_order(source.shape, most, [1] * len(source.shape))
    return bands if bands == list(in_order) else []


def _pieces_in(band: Region, entry: Entry, itemsize: int) -> Iterator[_Piece]:
    variable = entry.source
    with parsing(variable._origin.url, variable.name):
        source = preloaded(variable._resolve(), band)
    for place in split_in_order([*map(len, band)], CHUNK_BYTES // itemsize, [1] * len(band)):
        box = tuple(axis[at.start : at.stop] for axis, at in zip(band, place, strict=True))
        yield _Piece(entry, box, box_size(box) * itemsize, False, source.read_into)


def _crosses(box: Region, source: Source) -> bool:
    """Tell whether boxes like this, in C order, are scattered in storage or cut its pieces up."""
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
