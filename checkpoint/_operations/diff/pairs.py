"""Reads two variables side by side, however each is stored, and compares them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import product
from math import prod
from typing import TypeVar

from ....fs._internal import REMOTE_IO, holding
from ..._engine.chunking import split
from ..._engine.source import Array, Region, layout_of
from ..._model.variable import Variable
from ..execution.chunks import (
    CHUNK_BYTES,
    Chunks,
    cut,
    element_bytes,
    map_boxes,
    read_box,
    room_for,
)
from ..execution.restaging import CROSSED_BYTES, Restaged, min_read_bytes
from ..numeric.comparison import Difference, Tolerance, combined, compare_numbers, compare_opaque

Axes = tuple[int | None, ...]
"""For each axis of A, the axis of B that runs along it. None where only A has one, of length 1."""

Part = TypeVar("Part")

_GLANCE_ELEMENTS = 64


class _Mismatch(Exception):
    pass


def compare(
    a: Variable, b: Variable, axes: Axes, tolerance: Tolerance, *, give_up: bool = False
) -> Difference | None:
    """Compare all elements. With `give_up`, return None at the first pair that is not close."""
    numeric = a.dtype._is_numeric and b.dtype._is_numeric
    is_cast = a.dtype.kind == b.dtype.kind == "float" and a.dtype.numpy != b.dtype.numpy

    def compare_chunks(sides: tuple[Array, Array]) -> Difference:
        if numeric:
            found = compare_numbers(*sides, tolerance, is_cast=is_cast)
        else:
            found = compare_opaque(*sides)
        if give_up and found.beyond:
            raise _Mismatch
        return found

    try:
        return combined(map_side_by_side(compare_chunks, a, b, axes, glance=give_up))
    except _Mismatch:
        return None


def map_side_by_side(
    work: Callable[[tuple[Array, Array]], Part],
    a: Variable,
    b: Variable,
    axes: Axes,
    *,
    glance: bool = False,
) -> list[Part]:
    """Return `work` of each chunk of A with the part of B that lies over it.

    With `glance`, `work` sees a corner before all of B is copied, and may raise to stop there.
    """
    chunks, is_crossed = _chunks(a, b, axes)
    read_b: Callable[[Region, Array], object] = partial(read_box, b)

    def read(box: Region) -> tuple[Array, Array]:
        region = _turned(box, axes, b.ndim)
        used = [axis for axis in axes if axis is not None]
        order = used + [axis for axis in range(b.ndim) if axis not in used]
        turned = room_for(b, [len(region[axis]) for axis in order])
        read_b(region, turned.transpose([order.index(axis) for axis in range(b.ndim)]))
        return read_box(a, box), turned

    if is_crossed and len(chunks.boxes) > 1 and not b.dtype.numpy.hasobject:
        with holding(chunks.nbytes):
            if glance:
                work(read(next(split(a.shape, _GLANCE_ELEMENTS, [1] * a.ndim, range(a.ndim)))))
            boxes = [_turned(box, axes, b.ndim) for box in chunks.boxes]
            read_b = Restaged(b, tuple(map(range, b.shape)), boxes).read_into
    return map_boxes(work, read, chunks)


def is_transposed(axes: Axes) -> bool:
    used = [axis for axis in axes if axis is not None]
    return used != sorted(used)


def _turned(box: Region, axes: Axes, rank: int) -> Region:
    """Return the part of B that lies over a box of A."""
    along = dict(zip(axes, box, strict=True))
    return tuple(along.get(axis, range(1)) for axis in range(rank))


def _chunks(a: Variable, b: Variable, axes: Axes) -> tuple[Chunks, bool]:
    """Return boxes of A, and whether they run across the way that B is stored."""
    first, second = a._resolve(), b._resolve()
    itemsize = element_bytes(a) + element_bytes(b)
    if a.size * itemsize <= CHUNK_BYTES:
        return Chunks([tuple(map(range, a.shape))], a.size * itemsize), False

    own, theirs = layout_of(first), layout_of(second).transposed(axes)
    in_turn = own.in_turn or theirs.in_turn
    if own.is_like(theirs):
        return cut(own.split(CHUNK_BYTES // itemsize), itemsize, in_turn), False
    # The boxes are the same on any storage, so that the sums are too.
    min_elements = min_read_bytes(REMOTE_IO) // itemsize
    # The side with the larger chunks goes first, as it loses more when they are cut.
    turns = sorted([(own, theirs), (theirs, own)], key=lambda pair: -prod(pair[0].grain))
    for nbytes, (walk, other) in product((CHUNK_BYTES, CROSSED_BYTES), turns):
        sides = walk.sides(nbytes // itemsize)
        if not other.is_crossed_by(walk, sides, min_elements):
            return cut(walk.boxes(sides), itemsize, in_turn), False
    return cut(own.split(CROSSED_BYTES // itemsize), itemsize, own.in_turn), True
