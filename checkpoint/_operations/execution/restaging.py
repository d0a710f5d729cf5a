"""Reads a large variable in boxes that run across the way it is stored, in linear time.

A band of rows is scattered over all of a column-major tensor, or cuts through all of its compressed
chunks, so reading each band from the source would read the whole tensor for each. Instead the
source is read once, in its own order, which also lets its checksum be checked. What each chunk has
of each box is a tile, and goes to a temporary file:

    | box 0: tile of chunk 0, of chunk 1, ... | box 1: tile of chunk 0, of chunk 1, ... | ...
"""

from __future__ import annotations

import tempfile
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate

import numpy as np

from ....fs import StorageError
from ....fs._internal import check_cancelled
from ..._engine.chunking import split
from ..._engine.source import Array, Region
from ..._model.variable import Variable
from .chunks import box_size, read_box, room_for

CROSSED_BYTES = 16 << 20
"""The size of chunks and boxes that cross. There is a tile for each pair, so they are large."""


class Restaged:
    """A copy of a variable, from which threads may read `boxes`. It has no objects for elements."""

    def __init__(self, variable: Variable, boxes: Sequence[Region]) -> None:
        source, itemsize = variable._resolve(), variable.dtype.numpy.itemsize
        order = source.axis_order
        self._what = variable._what
        self._chunks = list(split(variable.shape, CROSSED_BYTES // itemsize, source.grain, order))
        starts = accumulate((box_size(box) * itemsize for box in boxes), initial=0)
        self._starts = dict(zip(boxes, starts, strict=False))
        self._lock = threading.Lock()  # Guards the file's position.
        with self._explained():
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.raw.close)  # After Ctrl-C, nobody waits for its readers.

        ends = dict(self._starts)
        for chunk in self._chunks:
            check_cancelled()
            as_stored = room_for(variable, [len(chunk[axis]) for axis in order])
            values = read_box(variable, chunk, as_stored.transpose(np.argsort(order)))
            for box in boxes:
                if place := _overlap(chunk, box):
                    ends[box] = self._write(ends[box], np.ascontiguousarray(values[place]))

    def read_into(self, box: Region, out: Array) -> None:
        with self._lock, self._explained():
            self._file.seek(self._starts[box])
            for chunk in self._chunks:
                if place := _overlap(box, chunk):
                    tile = np.empty(out[place].shape, out.dtype)
                    self._file.readinto(_bytes_of(tile))
                    out[place] = tile

    def _write(self, offset: int, tile: Array) -> int:
        with self._explained():
            self._file.seek(offset)
            self._file.write(_bytes_of(tile))
            self._file.flush()
        return offset + tile.nbytes

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StorageError(
                f"{self._what} is stored in another order, and its temporary copy failed: "
                f"{error.strerror}. Set TMPDIR to a folder with room for it."
            ) from None


def _overlap(box: Region, other: Region) -> tuple[slice, ...] | None:
    """Return where in `box` the elements lie that `other` has too."""
    place = []
    for own, theirs in zip(box, other, strict=True):
        start, stop = max(own.start, theirs.start), min(own.stop, theirs.stop)
        if start >= stop:
            return None
        place.append(slice(start - own.start, stop - own.start))
    return tuple(place)


def _bytes_of(tile: Array) -> memoryview:
    return tile.reshape(-1).view(np.uint8).data
