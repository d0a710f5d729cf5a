"""Cuts a shape into boxes of bounded size, for work that must not hold a whole variable."""

from collections.abc import Iterator, Sequence
from math import prod

CHUNK_BYTES = 8 << 20

_BAND_ALLOWANCE = 8
"""How far past its bound an in-order box may go to avoid decoding stored chunks repeatedly."""


def split(
    shape: Sequence[int], max_elements: int, grain: Sequence[int], axis_order: Sequence[int]
) -> Iterator[tuple[range, ...]]:
    """Yield boxes that cover `shape` once, in storage order. None is smaller than `grain`."""
    return boxes_of(shape, grown(shape, max_elements, grain, axis_order), axis_order)


def split_in_order(
    shape: Sequence[int], max_elements: int, grain: Sequence[int]
) -> Iterator[tuple[range, ...]]:
    """Yield boxes whose elements, joined end to end, are the whole array in C order."""
    order = range(len(shape))
    box = grown(shape, max_elements, grain, order)
    first_wide = next((axis for axis in order if box[axis] > 1), len(shape))
    band = [*box[: first_wide + 1], *shape[first_wide + 1 :]]
    if band != box and prod(band) > _BAND_ALLOWANCE * max_elements:
        band = grown(shape, _BAND_ALLOWANCE * max_elements, [1] * len(shape), order)
    return boxes_of(shape, band, order)


def grown(
    shape: Sequence[int], max_elements: int, grain: Sequence[int], axis_order: Sequence[int]
) -> list[int]:
    """Return the shape of a box of whole grains, grown from the fastest axis outwards."""
    box = [max(min(unit, size), 1) for unit, size in zip(grain, shape, strict=True)]
    for axis in reversed(axis_order):
        box[axis] = max(min(box[axis] * max(max_elements // prod(box), 1), shape[axis]), 1)
        if box[axis] < shape[axis]:
            break
    return box


def boxes_of(
    shape: Sequence[int], box: Sequence[int], axis_order: Sequence[int]
) -> Iterator[tuple[range, ...]]:
    """Yield the boxes of a grid over `shape`."""
    counts = [-(-size // max(side, 1)) for size, side in zip(shape, box, strict=True)]
    region = [range(0)] * len(shape)
    for number in range(prod(counts)):
        for axis in reversed(axis_order):
            number, step = divmod(number, counts[axis])
            region[axis] = range(step * box[axis], min((step + 1) * box[axis], shape[axis]))
        yield tuple(region)
