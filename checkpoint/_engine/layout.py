"""Describes how values lie in storage, and cuts them into boxes that are cheap to read.

Pure arithmetic: nothing is read. A piece is what lies between seams, such as one rank's shard:

        seams[1]:   3     6              Boxes that follow the storage take whole pieces, or
              +-----+-----+---+          finish one piece before they start the next. A band
              |     |     |   |          of rows has a little of every piece: it crosses them.
    seams[0]: +-----+-----+---+
           2  |     |     |   |
              +-----+-----+---+
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import prod

from ...fs._internal import cached_property
from .chunking import boxes_of, grown

Box = tuple[range, ...]
Seams = tuple[Sequence[int], ...]
"""For each axis, the ascending positions, other than 0, at which stored pieces start."""


class Layout:
    """The `grain`, `axis_order` and `in_turn` of a source, and its seams. Grains start at seams."""

    def __init__(
        self,
        shape: Sequence[int],
        grain: Sequence[int],
        seams: Seams,
        axis_order: Sequence[int],
        in_turn: bool = False,
    ) -> None:
        self.shape = tuple(shape)
        self.grain = tuple(grain)
        self.seams = seams
        self.axis_order = tuple(axis_order)
        self.in_turn = in_turn

    @classmethod
    def row_major(cls, shape: Sequence[int]) -> Layout:
        return cls(shape, [1] * len(shape), ((),) * len(shape), range(len(shape)))

    @cached_property
    def piece(self) -> list[int]:
        """The longest side that a piece has along each axis."""
        return [max(stop - start for start, stop in pairwise(each)) for each in self._edges]

    @cached_property
    def _edges(self) -> list[list[int]]:
        return [[0, *seams, size] for seams, size in zip(self.seams, self.shape, strict=True)]

    def within(self, region: Box) -> Layout:
        """Return the layout of the array that `region` selects."""
        grain = [-(-side // axis.step) for side, axis in zip(self.grain, region, strict=True)]
        seams = tuple(map(_seams_within, region, self.seams, self.grain))
        return Layout([*map(len, region)], grain, seams, self.axis_order, self.in_turn)

    def transposed(self, axes: Sequence[int | None]) -> Layout:
        """Return the layout whose axis `i` is `axes[i]`. None adds an axis of length 1."""
        own = [
            (1, 1, ()) if x is None else (self.shape[x], self.grain[x], self.seams[x]) for x in axes
        ]
        shape, grain, seams = zip(*own, strict=True)
        order = [at for at, axis in enumerate(axes) if axis is None]
        order += [axes.index(axis) for axis in self.axis_order if axis in axes]
        return Layout(shape, grain, seams, order, self.in_turn)

    def sides(self, max_elements: int) -> list[int]:
        """Return the shape of boxes that follow the storage. It is no smaller than the grain."""
        if prod(self.piece) > max_elements:
            return grown(self.piece, max_elements, self.grain, self.axis_order)
        return grown(self.shape, max_elements, self.piece, self.axis_order)

    def split(self, max_elements: int) -> Iterator[Box]:
        """Yield boxes that cover the shape once, in the order of storage."""
        return self.boxes(self.sides(max_elements))

    def boxes(self, sides: Sequence[int]) -> Iterator[Box]:
        """Yield boxes of at most `sides` that cover the shape once, piece by piece."""
        if 0 in self.shape:
            return
        counts = [len(seams) + 1 for seams in self.seams]
        together = [
            count if side >= size else max(side // piece, 1)
            for count, side, size, piece in zip(counts, sides, self.shape, self.piece, strict=True)
        ]
        for group in boxes_of(counts, together, self.axis_order):
            span = tuple(
                range(x[at.start], x[at.stop]) for x, at in zip(self._edges, group, strict=True)
            )
            for place in boxes_of([*map(len, span)], sides, self.axis_order):
                yield part_of(span, place)

    def band(self, max_elements: int) -> list[int]:
        """Return the shape of boxes that are runs in C order, and cut as little as they can."""
        sides = grown(self.shape, max_elements, [1] * len(self.shape), range(len(self.shape)))
        for axis, (side, size) in enumerate(zip(sides, self.shape, strict=True)):
            if side < size:
                units = self.piece[axis], self.grain[axis], 1
                sides[axis] -= side % next(unit for unit in units if 0 < unit <= side)
        return sides

    def bands(self, sides: Sequence[int]) -> Iterator[Box]:
        """Yield boxes of at most a `band`, which end to end are the whole array in C order."""
        cut = max((at for at, size in enumerate(self.shape) if sides[at] < size), default=0)
        along, rest = self.transposed([cut]), [*map(range, self.shape[cut + 1 :])]
        for outer in boxes_of(self.shape[:cut], sides[:cut], range(cut)):
            yield from ((*outer, span, *rest) for (span,) in along.boxes([sides[cut]]))

    def is_crossed_by(self, walk: Layout, sides: Sequence[int], min_elements: int) -> bool:
        """Tell whether boxes of `sides`, taken in the order of `walk`, cost much more than a pass.

        A read of fewer than `min_elements` from one piece costs more than its bytes do.
        """
        part = list(map(min, sides, self.piece))
        if part == self.piece:
            return False
        if any(side < min(both) for side, *both in zip(part, self.grain, self.piece, strict=True)):
            return True
        first = next((at for at, axis in enumerate(self.axis_order) if part[axis] > 1), len(part))
        if any(part[axis] < self.piece[axis] for axis in self.axis_order[first + 1 :]):
            return True  # The elements are scattered over the piece.
        if self.in_turn:
            return not self._is_followed_by(walk)
        return prod(part) < min(prod(sides), min_elements)

    def is_like(self, other: Layout) -> bool:
        own, theirs = ([x for x in each.axis_order if each.shape[x] > 1] for each in (self, other))
        return (own, self.grain, self._edges) == (theirs, other.grain, other._edges)

    def _is_followed_by(self, walk: Layout) -> bool:
        """Tell whether `walk` goes through each piece from its start to its end, and only once."""
        own, theirs = ([x for x in each.axis_order if self.piece[x] > 1] for each in (self, walk))
        later = walk.axis_order[walk.axis_order.index(theirs[0]) + 1 :]
        is_uncut = not any(self.seams[axis] or walk.seams[axis] for axis in later)
        return own == theirs and (is_uncut or self._edges == walk._edges)


def part_of(region: Sequence[range], place: Box) -> Box:
    """Return the part of a region that lies at `place` in the array which the region selects."""
    return tuple(axis[at.start : at.stop] for axis, at in zip(region, place, strict=True))


def _seams_within(axis: range, seams: Sequence[int], grain: int) -> Sequence[int]:
    if len(axis) < 2:
        return ()
    first, last = bisect_right(seams, axis[0]), bisect_right(seams, axis[-1])
    inside = list(seams[first:last])
    # A region that starts inside a grain gets a seam where the next one starts.
    next_grain = axis[0] + ((seams[first - 1] if first else 0) - axis[0]) % max(grain, 1)
    if axis[0] < next_grain <= (inside[0] if inside else axis[-1]):
        inside.insert(0, next_grain)
    return list(dict.fromkeys(-((axis.start - seam) // axis.step) for seam in inside))
