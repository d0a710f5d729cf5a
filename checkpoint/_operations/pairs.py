"""Reads two variables side by side, however each is stored, and compares them."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import numpy as np

from .._engine.chunking import split
from .._engine.source import Array, Region
from .._variable import Variable
from .chunks import CHUNK_BYTES, Chunks, box_size, element_bytes, is_numeric, read_box, room_for
from .comparison import Difference, Tolerance, combined, compare_numbers, compare_opaque
from .crew import BUDGET_BYTES
from .runner import Hand

Axes = tuple[int | None, ...]
"""For each axis of A, the axis of B that runs along it. None where only A has one, of length 1."""

# Where the two are stored in different orders, a box is many short runs in one of them.
_CROSSED_BYTES = 16 << 20


class _Mismatch(Exception):
    pass


def compare(
    hand: Hand, a: Variable, b: Variable, axes: Axes, tolerance: Tolerance, *, give_up: bool = False
) -> Difference | None:
    """With `give_up`, None as soon as any two elements are not close."""
    numeric = is_numeric(a) and is_numeric(b)
    is_cast = a.dtype.kind == b.dtype.kind == "float" and a.dtype.numpy != b.dtype.numpy

    def read(box: Region) -> tuple[Array, Array]:
        return read_box(a, box), _read_turned(b, box, axes)

    def compare_chunks(sides: tuple[Array, Array]) -> Difference:
        if numeric:
            found = compare_numbers(*sides, tolerance, is_cast=is_cast)
        else:
            found = compare_opaque(*sides)
        if give_up and found.beyond:
            raise _Mismatch
        return found

    try:
        return combined(hand.map(read, compare_chunks, _chunks(a, b, axes)))
    except _Mismatch:
        return None


def is_transposed(axes: Axes) -> bool:
    used = [axis for axis in axes if axis is not None]
    return used != sorted(used)


def _read_turned(b: Variable, box: Region, axes: Axes) -> Array:
    region = [range(1)] * b.ndim
    for along, axis in zip(box, axes, strict=True):
        if axis is not None:
            region[axis] = along
    used = [axis for axis in axes if axis is not None]
    spare = [axis for axis in range(b.ndim) if axis not in used]
    values = room_for(b, [len(region[axis]) for axis in used + spare])
    read_box(b, tuple(region), values.transpose(np.argsort(used + spare)))
    return values


def _chunks(a: Variable, b: Variable, axes: Axes) -> Chunks:
    first, second = a._resolve(), b._resolve()
    itemsize = element_bytes(a) + element_bytes(b)
    if a.size * itemsize <= CHUNK_BYTES:
        return Chunks([tuple(map(range, a.shape))], a.size * itemsize)

    grain = [
        own if axis is None else max(own, second.grain[axis])
        for own, axis in zip(first.grain, axes, strict=True)
    ]
    orders = [
        [axis for axis in first.axis_order if a.shape[axis] > 1],
        [axes.index(axis) for axis in second.axis_order if b.shape[axis] > 1],
    ]
    elements = CHUNK_BYTES // itemsize
    if orders[0] != orders[1]:
        elements = _CROSSED_BYTES // itemsize
        grain = _squarish(a.shape, grain, orders, elements)
    # Two grains that cross can span far more than either. Decoding twice is the lesser evil.
    most = max(_CROSSED_BYTES // itemsize, prod(first.grain), prod(second.grain))
    while prod(grain) > most:
        longest = grain.index(max(grain))
        grain[longest] = -(-grain[longest] // 2)
    order = orders[second.in_turn]
    order = [axis for axis in range(a.ndim) if axis not in order] + order
    boxes = list(split(a.shape, elements, grain, order))
    nbytes = box_size(boxes[0]) * itemsize
    if orders[0] != orders[1]:  # Those runs are fetched many at once, with the gaps between them.
        nbytes = max(nbytes, min(a.size * itemsize, BUDGET_BYTES))
    return Chunks(boxes, nbytes, first.in_turn or second.in_turn)


def _squarish(
    shape: Sequence[int], grain: list[int], orders: list[list[int]], elements: int
) -> list[int]:
    """A box that is grown in turns along whichever axis is contiguous in each variable."""
    box = [min(side, size) for side, size in zip(grain, shape, strict=True)]
    while 4 * prod(box) <= elements and box != list(shape):
        for order in orders:
            axis = next((axis for axis in order[::-1] if box[axis] < shape[axis]), order[0])
            box[axis] = min(2 * box[axis], shape[axis])
    return box
