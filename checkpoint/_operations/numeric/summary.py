"""Computes the statistics of a chunk, and of chunks together."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from math import ceil, isfinite, nan
from typing import Any, NamedTuple

import numpy as np

from ..._engine.source import Array
from .numbers import (
    BLOCK,
    EXACT_INTEGERS,
    LARGEST,
    POINT,
    dot,
    fixed,
    quotient,
    real,
    root,
    safe_exponent,
)

_PIECE = 1 << 19  # Bounds the temporaries, however large a chunk the file forces on us.
_MAX_CANCELLED = 0.99  # The share of the squares that the mean may explain before digits are lost.


class Summary(NamedTuple):
    nan: int = 0
    inf: int = 0
    zeros: int = 0
    finite: int = 0
    min: Any = None
    max: Any = None
    total: int = 0
    """In fixed point, as is `squares`."""
    squares: int = 0

    def moments(self) -> tuple[float, float, float]:
        """Return the mean, the population standard deviation and the L2 norm."""
        if not self.finite:
            return nan, nan, nan if self.nan or self.inf else 0.0
        mean = quotient(self.total, self.finite << POINT)
        std = root(self.finite * self.squares - self.total**2, self.finite)
        return mean, std, root(self.squares)


def merged(parts: Sequence[Summary]) -> Summary:
    if len(parts) == 1:
        return parts[0]
    return Summary(
        sum(part.nan for part in parts),
        sum(part.inf for part in parts),
        sum(part.zeros for part in parts),
        sum(part.finite for part in parts),
        min((part.min for part in parts if part.finite), default=None),
        max((part.max for part in parts if part.finite), default=None),
        sum(part.total for part in parts),
        sum(part.squares for part in parts),
    )


@np.errstate(all="ignore")
def summarise(values: Array) -> Summary:
    return merged([_summarise(real(piece)) for piece in _pieces(values)])


@np.errstate(all="ignore")
def count_non_finite(values: Array) -> tuple[int, int, int]:
    """Count the values that are NaN, that are infinite, and that are negative infinity."""
    nans = infinite = negative = 0
    for piece in map(real, _pieces(values)):
        if not np.isfinite(piece).all():
            nans += int(np.count_nonzero(np.isnan(piece)))
            infinite += int(np.count_nonzero(np.isinf(piece)))
            negative += int(np.count_nonzero(piece == -np.inf))
    return nans, infinite, negative


def _pieces(values: Array) -> list[Array]:
    flat = values.reshape(-1)
    return [flat[start : start + _PIECE] for start in range(0, flat.size, _PIECE)]


def _summarise(values: Array) -> Summary:
    low, high = np.minimum.reduce(values), np.maximum.reduce(values)
    nans = infinite = 0
    if not -np.inf < low <= high < np.inf:
        nans = int(np.count_nonzero(np.isnan(values)))
        finite = values[np.isfinite(values)]
        infinite = values.size - finite.size - nans
        if not finite.size:
            return Summary(nans, infinite)
        values, low, high = finite, finite.min(), finite.max()
    zeros = int(np.count_nonzero(values == 0)) if low <= 0 <= high else 0
    total, squares = _sums(values, low, high)
    number = float if values.dtype.kind == "f" else int
    # Adding zero settles which of 0.0 and -0.0 is reported.
    return Summary(
        nans, infinite, zeros, values.size, number(low) + 0, number(high) + 0, total, squares
    )


def _sums(values: Array, low: Any, high: Any) -> tuple[int, int]:
    """Return the sum and the sum of squares, taken about a centre and moved back exactly."""
    count, centre, exponent = values.size, 0, 0
    if values.dtype.kind != "f":
        if max(-int(low), int(high)) > EXACT_INTEGERS:
            centre, values = int(low) << POINT, (values - low).view(np.uint64)
    elif values.itemsize > 4 and (exponent := safe_exponent(max(-low, high))):
        values = np.ldexp(values, -exponent)
    point = POINT + exponent
    total, squares = _sums_about(values, 0.0)
    if total * total > _MAX_CANCELLED * count * squares:
        mean = float(values[0]) if low == high else total / count
        centre += fixed(mean, point)
        total, squares = _sums_about(values, mean)
    exact = fixed(total, point)
    return exact + count * centre, fixed(squares, 2 * point) + centre * (2 * exact + count * centre)


def _sums_about(values: Array, centre: float) -> tuple[float, float]:
    total = squares = 0.0
    scratch = np.empty(min(values.size, BLOCK))
    for start in range(0, values.size, BLOCK):
        wide = scratch[: values.size - start]
        wide[...] = values[start : start + BLOCK]
        if centre:
            wide -= centre
        total += dot(wide)
        squares += dot(wide, wide)
    return total, squares


def bin_edges(summary: Summary, bins: int, *, whole_bins: bool = False) -> list[float]:
    """Return the edges of equal bins from min to max, fewer if the values are too close.

    Integers get a bin each if there are bins enough, and with `whole_bins` always a whole number
    of them to a bin. The last edge is then one past the max.
    """
    if isinstance(summary.min, int) and (whole_bins or summary.max - summary.min < bins):
        stop = summary.max + 1
        whole = [*range(summary.min, stop, -((summary.min - stop) // bins)), stop]
        return [edge if abs(edge) > EXACT_INTEGERS else float(edge) for edge in whole]
    low, high = (min(max(float(end), -LARGEST), LARGEST) for end in (summary.min, summary.max))
    if isfinite(high - low):
        edges = np.linspace(low, high, bins + 1)
    else:
        edges = np.linspace(low / 2, high / 2, bins + 1) * 2
    return [low, high] if low == high else np.unique(edges).tolist()


@np.errstate(all="ignore")
def count_in_bins(values: Array, edges: Sequence[float]) -> list[int]:
    below = np.zeros(len(edges), np.int64)
    for piece in map(real, _pieces(values)):
        inner: Any = edges[1:-1]
        if piece.dtype.kind != "f":  # As floats, integers past 2**53 would fall in the wrong bins.
            inner = np.array([*map(ceil, inner)], piece.dtype)
        for start in range(0, piece.size, BLOCK):
            ordered = np.sort(piece[start : start + BLOCK])
            below[0] += ordered.searchsorted(-np.inf, "right")
            below[1:-1] += ordered.searchsorted(inner)
            below[-1] += ordered.searchsorted(np.inf)
    return [after - before for before, after in pairwise(below.tolist())]
