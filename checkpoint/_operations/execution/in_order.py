"""Cuts a variable into runs in C order, for one pass over its storage, however that is laid out.

The values are cut into the thinnest bands that do not cross the storage. For most variables those
are small, and are read as they are. A large one is first brought within reach: its packed inputs
are held in memory if they fit, and otherwise its values are copied to a temporary file.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

from ..._engine.chunking import split_in_order
from ..._engine.computed import Computed, input_bytes, preloaded
from ..._engine.layout import Layout, part_of
from ..._engine.source import Array, Region, layout_of
from ..._model.variable import Variable
from ..._support.errors import parsing
from .chunks import box_size, read_box, room_for
from .restaging import CROSSED_BYTES, Restaged, min_read_bytes

_MAX_RESTAGED_RUNS = 128  # Until they are CROSSED_BYTES each. More would make the tiles small.


class Run(NamedTuple):
    """Values that follow one another in C order."""

    variable: Variable
    box: Region
    fill: Callable[[Region, Array], object]
    in_turn: bool = False
    """Whether it comes out of one stream or one copy, so that reading side by side only costs."""
    flips: tuple[slice, ...] = ()

    @property
    def size(self) -> int:
        return box_size(self.box)

    def allocate(self) -> Array:
        return room_for(self.variable, [*map(len, self.box)])

    def read(self, out: Array | None = None) -> Array:
        out = self.allocate() if out is None else out
        index: Any = (*self.flips, ...)
        self.fill(self.box, out[index])
        return out


def runs_of(
    variable: Variable,
    max_elements: int,
    ranges: Sequence[range] | None = None,
    max_preloaded: int = 0,
) -> Iterator[Run]:
    """Yield runs that, end to end, are the elements which `ranges` select, or else all of them.

    A run has about `max_elements`, or up to `CROSSED_BYTES` or one stored chunk if that spares a
    copy. `max_preloaded` is the bytes of packed inputs that may be held in place of a copy.
    """
    whole = tuple(map(range, variable.shape))
    ranges = whole if ranges is None else tuple(ranges)
    region = tuple(axis if axis.step > 0 else axis[::-1] for axis in ranges)
    flips = tuple(slice(None, None, -1 if axis.step < 0 else 1) for axis in ranges)
    read = partial(read_box, variable)
    if box_size(region) <= max_elements:
        yield Run(variable, region, read, flips=flips)
        return

    source, dtype = variable._resolve(), variable.dtype.numpy
    backward = [at for at, axis in enumerate(ranges) if axis.step < 0 and len(axis) > 1]
    layout = layout_of(source).within(region).reversed_along(backward)
    if dtype.hasobject:  # They have no bytes to copy.
        for box in split_in_order(layout.shape, max_elements, layout.grain):
            yield Run(variable, part_of(region, _mirrored(box, region, flips)), read, True, flips)
        return

    min_elements = min_read_bytes(source._storage_io) // dtype.itemsize
    sides = _band(layout, max_elements, min_elements, bool(backward))
    size, crossed = prod(sides), CROSSED_BYTES // dtype.itemsize
    preloads = (
        isinstance(source, Computed)
        and ranges == whole
        and size > max_elements
        and input_bytes(source) * size <= max_preloaded * variable.size
    )
    bands = (part_of(region, _mirrored(box, region, flips)) for box in layout.bands(sides))
    fill: Callable[[Region, Array], object]
    for band in bands:
        shape = [*map(len, band)]
        if preloads:
            with parsing(variable._origin.url, variable.name):
                fill = preloaded(source, band).read_into
            for box in split_in_order(shape, max_elements, [1] * len(shape)):
                yield Run(variable, part_of(band, box), fill)
        elif size <= max(max_elements, crossed, prod(map(min, layout.grain, layout.piece))):
            yield Run(variable, band, read, layout.in_turn, flips)
        else:
            most = max(max_elements, min(size // _MAX_RESTAGED_RUNS, crossed))
            boxes = [
                _mirrored(x, band, flips) for x in split_in_order(shape, most, [1] * len(shape))
            ]
            fill = Restaged(variable, band, boxes).read_into
            yield from (Run(variable, box, fill, True, flips) for box in boxes)


def _band(layout: Layout, elements: int, min_elements: int, is_backward: bool) -> list[int]:
    """Return the shape of a band of about `elements`, doubled until it does not cross `layout`."""
    if is_backward and layout.in_turn:
        return list(layout.shape)
    walk = Layout.row_major(layout.shape)
    while layout.is_crossed_by(walk, sides := layout.band(elements), min_elements):
        elements *= 2
    return sides


def _mirrored(box: Region, region: Region, flips: Sequence[slice]) -> Region:
    """Return where a box of the result lies in `region`, which is read forwards."""
    return tuple(
        at if flip.step > 0 else range(len(axis) - at.stop, len(axis) - at.start)
        for at, axis, flip in zip(box, region, flips, strict=True)
    )
