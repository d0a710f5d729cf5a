"""Measures how far a chunk of floats has moved, and counts its NaN and Inf on the way."""

from __future__ import annotations

from collections.abc import Iterable
from math import nan, sqrt
from typing import NamedTuple

import numpy as np

from ..._engine.source import Array
from .comparison import relative_norm, sum_of_squares
from .numbers import BLOCK, native, root
from .summary import count_non_finite


class Movement(NamedTuple):
    distance: int = 0
    """Squared and in fixed point, as is `size`. Both leave out NaN and Inf."""
    size: int = 0
    """The norm before."""
    elements: int = 0
    spoilt: int = 0
    """How many places hold NaN on either side, or an infinity that the other side lacks."""
    nan: int = 0
    """These three count the values after."""
    inf: int = 0
    negative_inf: int = 0

    @property
    def relative_l2(self) -> float:
        return nan if self.spoilt else relative_norm(self.distance, self.size)

    @property
    def rms_distance(self) -> float:
        return root(self.distance) / sqrt(self.elements)

    @property
    def rms_size(self) -> float:
        return root(self.size) / sqrt(self.elements)


def together(parts: Iterable[Movement]) -> Movement:
    return Movement(*map(sum, zip(*parts, strict=True)))


@np.errstate(all="ignore")
def movement(sides: tuple[Array, Array]) -> Movement:
    before, after = (side.reshape(-1) for side in sides)
    blocks = (slice(start, start + BLOCK) for start in range(0, before.size, BLOCK))
    return together(_of_block(native(before[at]), native(after[at])) for at in blocks)


def _of_block(before: Array, after: Array) -> Movement:
    wide = before.astype(np.result_type(np.float64, before, after))
    gap, odd = after - wide, (0, 0, 0, 0)
    if not (finite := np.isfinite(gap)).all():
        odd = int(np.count_nonzero(~finite & (before != after))), *count_non_finite(after)
    return Movement(sum_of_squares(gap), sum_of_squares(wide), before.size, *odd)
