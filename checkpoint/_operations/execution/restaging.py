"""Reads a large variable in boxes that run across the way it is stored, in linear time.

A band of rows is scattered over all of a column-major tensor, or cuts through all of its shards or
compressed chunks, so reading each band from the source would read the whole tensor for each.
Instead the source is read once, in its own order, which also lets its checksum be checked. What
each chunk has of each box is a tile, and goes to a temporary file:

    | box 0: tile of chunk 0, of chunk 1, ... | box 1: tile of chunk 0, of chunk 1, ... | ...
"""

from __future__ import annotations

import tempfile
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from math import prod

import numpy as np

from ....fs import StorageError
from ....fs._internal import IoProfile, OnePass, holding, parallel_each
from ..._engine.layout import part_of
from ..._engine.source import Array, Region, as_slices, layout_of
from ..._engine.tiled import overlap_of
from ..._model.variable import Variable
from .chunks import box_size, read_box, room_for

CROSSED_BYTES = 16 << 20
"""The size of chunks and boxes that cross. There is a tile for each pair, so they are large."""

_CHUNKS_AT_ONCE = 2  # One is fetched while another is written.
_Tiles = list[tuple[Region, int]]
"""Where each tile is in its chunk, and in the file."""


def min_read_bytes(io: IoProfile) -> int:
    """Return the size below which reading from every piece in turn costs more than a copy does."""
    return 8 * io.max_gap


class Restaged:
    """A copy of a region that has no objects in it, from which threads may read `boxes`."""

    def __init__(self, variable: Variable, region: Region, boxes: Sequence[Region]) -> None:
        layout = layout_of(variable._resolve()).within(region)
        order, itemsize = layout.axis_order, variable.dtype.numpy.itemsize
        self._what = variable._what
        # Compressed pieces are decoded side by side, with buffers of a few times their size.
        is_decoded = prod(layout.grain) > 1
        self._chunks = list(layout.split(CROSSED_BYTES // (2 if is_decoded else 1) // itemsize))
        starts = accumulate((box_size(box) * itemsize for box in boxes), initial=0)
        self._starts = dict(zip(boxes, starts, strict=False))
        self._lock = threading.Lock()  # Guards the file's position.
        with self._explained():
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.raw.close)  # After Ctrl-C, nobody waits for its readers.

        one_pass = OnePass()

        def copy(entry: tuple[Region, _Tiles]) -> None:
            chunk, tiles = entry
            with holding(box_size(chunk) * itemsize), one_pass.step():
                as_stored = room_for(variable, [len(chunk[axis]) for axis in order])
                values = as_stored.transpose(np.argsort(order))
                read_box(variable, part_of(region, chunk), values)
                for place, offset in tiles:
                    self._write(offset, np.ascontiguousarray(values[as_slices(place)]))

        parallel_each(
            copy, self._tiles(itemsize), 1 if layout.in_turn or is_decoded else _CHUNKS_AT_ONCE
        )

    def read_into(self, box: Region, out: Array) -> None:
        offset = self._starts[box]
        for chunk in self._chunks:
            if place := _place_in(box, chunk):
                tile = np.empty([*map(len, place)], out.dtype)
                with self._lock, self._explained():
                    self._file.seek(offset)
                    offset += self._file.readinto(_bytes_of(tile))
                out[as_slices(place)] = tile

    def _tiles(self, itemsize: int) -> Iterator[tuple[Region, _Tiles]]:
        ends = dict(self._starts)
        for chunk in self._chunks:
            tiles = []
            for box, end in ends.items():
                if place := _place_in(chunk, box):
                    tiles.append((place, end))
                    ends[box] += box_size(place) * itemsize
            yield chunk, tiles

    def _write(self, offset: int, tile: Array) -> None:
        with self._lock, self._explained():
            self._file.seek(offset)
            self._file.write(_bytes_of(tile))
            self._file.flush()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StorageError(
                f"{self._what} is stored in another order, and its temporary copy failed: "
                f"{error.strerror}. Set TMPDIR to a folder with room for it."
            ) from None


def _place_in(box: Region, other: Region) -> Region | None:
    """Return where in `box` the elements lie that `other` has too."""
    overlap = overlap_of(box, [axis.start for axis in other], [*map(len, other)])
    return overlap and overlap[1]


def _bytes_of(tile: Array) -> memoryview:
    return tile.reshape(-1).view(np.uint8).data
