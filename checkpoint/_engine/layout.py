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
from collections.abc import Container, Iterator, Sequence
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
        seams = tuple(map(_seams_within, region, self.seams))
        return Layout([*map(len, region)], grain, seams, self.axis_order, self.in_turn)

    def reversed_along(self, axes: Container[int]) -> Layout:
        seams = tuple(
            [size - seam for seam in reversed(seams)] if axis in axes else seams
            for axis, (size, seams) in enumerate(zip(self.shape, self.seams, strict=True))
        )
        return Layout(self.shape, self.grain, seams, self.axis_order, self.in_turn)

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
        for span in self._spans(self.sides(max_elements)):
            shape = [*map(len, span)]
            # Each piece is cut by its own shape, or a narrow one would give tiny boxes.
            is_whole = prod(self.piece) <= max_elements
            sides = shape if is_whole else grown(shape, max_elements, self.grain, self.axis_order)
            yield from (part_of(span, place) for place in boxes_of(shape, sides, self.axis_order))

    def boxes(self, sides: Sequence[int]) -> Iterator[Box]:
        """Yield boxes of at most `sides` that cover the shape once, piece by piece."""
        for span in self._spans(sides):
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

        Reads of fewer than `min_elements` from each of several pieces cost more than their bytes.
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
        pieces = prod(self._pieces_in(sides))
        return pieces > 1 and prod(sides) < pieces * min_elements

    def is_like(self, other: Layout) -> bool:
        own, theirs = ([x for x in each.axis_order if each.shape[x] > 1] for each in (self, other))
        return (own, self.grain, self._edges) == (theirs, other.grain, other._edges)

    def _pieces_in(self, sides: Sequence[int]) -> list[int]:
        """Return how many pieces a box takes along each axis."""
        axes = zip(self.seams, sides, self.shape, self.piece, strict=True)
        return [
            len(seams) + 1 if side >= size else max(side // piece, 1)
            for seams, side, size, piece in axes
        ]

    def _spans(self, sides: Sequence[int]) -> Iterator[Box]:
        """Yield the pieces, with neighbours joined as far as `sides` holds them."""
        if 0 not in self.shape:
            counts = [len(seams) + 1 for seams in self.seams]
            for group in boxes_of(counts, self._pieces_in(sides), self.axis_order):
                axes = zip(self._edges, group, strict=True)
                yield tuple(range(edges[at.start], edges[at.stop]) for edges, at in axes)

    def _is_followed_by(self, walk: Layout) -> bool:
        """Tell whether `walk` goes through each piece from its start to its end, and only once."""
        own, theirs = ([x for x in each.axis_order if self.piece[x] > 1] for each in (self, walk))
        later = walk.axis_order[walk.axis_order.index(theirs[0]) + 1 :]
        is_uncut = not any(self.seams[axis] or walk.seams[axis] for axis in later)
        return own == theirs and (is_uncut or self._edges == walk._edges)


def part_of(region: Sequence[range], place: Box) -> Box:
    """Return the part of a region that lies at `place` in the array which the region selects."""
    return tuple(axis[at.start : at.stop] for axis, at in zip(region, place, strict=True))


def _seams_within(axis: range, seams: Sequence[int]) -> Sequence[int]:
    if len(axis) < 2:
        return ()
    inside = seams[bisect_right(seams, axis[0]) : bisect_right(seams, axis[-1])]
    return list(dict.fromkeys(-((axis.start - seam) // axis.step) for seam in inside))
