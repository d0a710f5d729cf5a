"""Measures how two chunks differ. No conversion may make different values look alike."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf, isqrt
from typing import Any, NamedTuple

import numpy as np

from ..._engine.source import Array
from .numbers import BLOCK, EXACT_INTEGERS, POINT, dot, fixed, native, root, safe_exponent

_LOW_BITS = 2048  # Without these, any 64-bit integer is exact in float64.
_ORDINARY = (2.0**-700, 2.0**700)  # Sums of squares that nothing was lost from.


class Tolerance(NamedTuple):
    """The bound on closeness, as in `numpy.isclose`: |a - b| <= atol + rtol * |b|."""

    rtol: float
    atol: float


class Difference(NamedTuple):
    differing: int = 0
    beyond: int = 0
    """How many of those are not even close."""
    max_abs: float = 0.0
    max_rel: float = 0.0
    ab: int = 0
    """The dot product in fixed point, as are `aa` and `bb`."""
    aa: int = 0
    bb: int = 0
    rounded: bool = True
    """Whether one side is the other, cast to a narrower float."""
    dd: int = 0
    """The squared distance. It is summed itself, since `aa - 2ab + bb` loses a small one."""

    @property
    def relative_l2(self) -> float:
        return inf if self.max_abs == inf else relative_norm(self.dd, self.aa)

    @property
    def cosine(self) -> float | None:
        if not self.differing:
            return 1.0
        norms = isqrt(self.aa * self.bb)
        return max(-1.0, min(self.ab / norms, 1.0)) if norms else None


def relative_norm(squares: int, reference: int) -> float:
    """Return the ratio of two norms from their squares. Any change from zero is infinite."""
    if not (squares and reference):
        return inf if squares else 0.0
    return root((squares << 2 * POINT) // reference)


def combined(parts: Sequence[Difference]) -> Difference:
    if len(parts) == 1:
        return parts[0]
    return Difference(
        sum(part.differing for part in parts),
        sum(part.beyond for part in parts),
        max((part.max_abs for part in parts), default=0.0),
        max((part.max_rel for part in parts), default=0.0),
        sum(part.ab for part in parts),
        sum(part.aa for part in parts),
        sum(part.bb for part in parts),
        all(part.rounded for part in parts),
        sum(part.dd for part in parts),
    )


def compare_opaque(a: Array, b: Array) -> Difference:
    """Compare strings, dates or records, which are never close, nor equal to another kind."""
    a, b = a.reshape(-1), b.reshape(-1)
    if a.dtype.kind in "OS" and b.dtype.kind in "OS":
        differing = int(np.count_nonzero(a.astype(object) != b.astype(object)))
    elif a.dtype != b.dtype:
        differing = a.size
    else:
        unequal = a != b
        if not a.dtype.hasobject:  # NaN in a record, like NaT, is unequal to itself.
            unequal &= a.view(f"V{a.itemsize}") != b.view(f"V{b.itemsize}")
        differing = int(np.count_nonzero(unequal))
    return Difference(differing, differing)


@np.errstate(all="ignore")
def compare_numbers(a: Array, b: Array, tolerance: Tolerance, *, is_cast: bool) -> Difference:
    """Compare numbers. With `is_cast` they are floats of two types, so rounding is looked for."""
    a, b = a.reshape(-1), b.reshape(-1)
    parts = []
    for start in range(0, a.size, BLOCK):
        left, right = a[start : start + BLOCK], b[start : start + BLOCK]
        part = _compare(native(left), native(right), tolerance)
        if part.differing:
            is_cast = is_cast and part.max_abs < inf
            is_cast = is_cast and any(
                wide.itemsize >= narrow.itemsize and _is_rounded(wide, narrow)
                for wide, narrow in ((left, right), (right, left))
            )
            part = part._replace(rounded=is_cast)
        parts.append(part)
    return combined(parts)


def _is_rounded(wide: Array, narrow: Array) -> bool:
    cast, bits = native(wide).astype(narrow.dtype), f"u{min(narrow.itemsize, 8)}"
    unlike = cast.view(bits) != narrow.view(bits)
    return not unlike.any() or np.array_equal(native(cast), native(narrow), equal_nan=True)


def _compare(a: Array, b: Array, tolerance: Tolerance) -> Difference:
    wide = np.result_type(np.float64, a, b)
    if a.dtype == b.dtype and not np.count_nonzero(a != b):
        x = a.astype(wide)
        return Difference(0, 0, 0.0, 0.0, *_products(x, x))

    (x, x_rest), (y, y_rest) = _split(a, wide), _split(b, wide)
    is_split = x_rest is not None or y_rest is not None
    products = _products(a.astype(wide), b.astype(wide)) if is_split else _products(x, y)
    # Arrays are reused, since with more of them the heap would grow and shrink for each block.
    is_real = wide.kind == "f"
    gap = np.subtract(x, y, out=x)
    if x_rest is not None:
        gap += x_rest
    if y_rest is not None:
        gap -= y_rest
    gap = np.abs(gap, out=gap if is_real else None)
    size = np.abs(y if y_rest is None else y + y_rest, out=y if is_real else None)
    largest = gap.max()
    if not largest < inf:
        odd = ~(np.isfinite(a) & np.isfinite(b))
        gap[odd] = np.where(_alike(a[odd].astype(wide), b[odd].astype(wide)), 0, inf)
        size[odd] = 0
        largest = gap.max()
    differing = int(np.count_nonzero(gap != 0))
    beyond = differing
    if any(tolerance):
        allowed = np.minimum(size * tolerance.rtol + tolerance.atol, np.finfo(gap.dtype).max)
        beyond = int(np.count_nonzero(gap > allowed))
    relative = np.fmax.reduce(np.divide(gap, size, out=size), initial=0)  # Passes over 0 / 0.
    measures = float(largest), float(relative), *products
    return Difference(differing, beyond, *measures, dd=sum_of_squares(gap))


def sum_of_squares(values: Array) -> int:
    """Return the sum of the finite values' squares, in fixed point. They are a block at most."""
    return _products(values, values)[0]


def _split(values: Array, wide: np.dtype[Any]) -> tuple[Array, Array | None]:
    """Return `values` as `wide`, and what must be added to large integers to make that exact."""
    is_long = values.dtype.kind in "iu" and values.itemsize == 8
    if is_long and max(-int(values.min()), int(values.max())) > EXACT_INTEGERS:
        rest = np.fmod(values, _LOW_BITS)
        return (values - rest).astype(wide), rest.astype(wide)
    return values.astype(wide), None


def _alike(x: Array, y: Array) -> Array:
    if x.dtype.kind == "c":
        both: Array = _alike(x.real, y.real) & _alike(x.imag, y.imag)
        return both
    same: Array = (x == y) | (np.isnan(x) & np.isnan(y))
    return same


def _products(x: Array, y: Array) -> tuple[int, int, int]:
    """Return x.y, x.x and y.y over the places where both are finite. Complex numbers are pairs."""
    if x.dtype == np.float64:
        xx = dot(x, x)
        yy, xy = (xx, xx) if y is x else (dot(y, y), dot(x, y))
        if _is_exact_enough(xx, x) and (y is x or _is_exact_enough(yy, y)):
            return fixed(xy, 2 * POINT), fixed(xx, 2 * POINT), fixed(yy, 2 * POINT)
    finite = np.isfinite(x) & np.isfinite(y)
    (x, x_point), (y, y_point) = _scaled(x[finite]), _scaled(y[finite])
    return (
        fixed(dot(x, y), x_point + y_point),
        fixed(dot(x, x), 2 * x_point),
        fixed(dot(y, y), 2 * y_point),
    )


def _is_exact_enough(squares: float, values: Array) -> bool:
    return _ORDINARY[0] < squares < _ORDINARY[1] or not (values != 0).any()


def _scaled(values: Array) -> tuple[Array, int]:
    values = values.view(values.real.dtype)
    exponent = safe_exponent(np.abs(values).max(initial=0))
    return np.ldexp(values, -exponent).astype(np.float64), POINT + exponent
