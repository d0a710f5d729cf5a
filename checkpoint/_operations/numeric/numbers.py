"""Computes sums that neither overflow nor depend on the order in which chunks are merged.

A chunk is summed in float64. Sums of chunks are Python integers in fixed point, wide enough for any
float64 and its square, so adding them up is exact.
"""

from __future__ import annotations

from functools import cache
from math import inf, isqrt
from typing import Any

import numpy as np

from ..._engine.source import Array

POINT = 1100
"""Bits after the point of a value or a sum. Squares and products have twice as many."""
EXACT_INTEGERS = 2**53
"""Up to here float64 holds every integer."""
SAFE_EXPONENT = 400
"""Within 2**±this, squares and their sums are normal float64 numbers."""
LARGEST = float(np.finfo(np.float64).max)
BLOCK = 1 << 16
"""Elements that are widened at a time, so that they stay in a core's cache."""

# BLAS starts threads for a long dot product, and then its result depends on their number. Short
# rows avoid that, and NumPy lets other threads run if there are over 500 rows, as in a full block.
_ROW = 128
_ONES = np.ones(_ROW)


def fixed(value: float, point: int) -> int:
    numerator, denominator = value.as_integer_ratio()
    shift = point + 1 - denominator.bit_length()
    return numerator << shift if shift >= 0 else numerator >> -shift


def quotient(numerator: int, denominator: int) -> float:
    try:
        return numerator / denominator
    except OverflowError:
        return inf if numerator > 0 else -inf


def root(square: int, denominator: int = 1) -> float:
    """Return the square root of a fixed-point square, divided by `denominator`."""
    spare = max(square.bit_length() // 2 - 80, 0)  # Bits that no float would keep.
    return quotient(isqrt(max(square, 0) >> 2 * spare) << spare, denominator << POINT)


def safe_exponent(largest: Any) -> int:
    """Return the power of two to divide by so that values up to `largest` can be squared."""
    exponent = int(np.frexp(largest)[1])
    return exponent if abs(exponent) > SAFE_EXPONENT else 0


def dot(left: Array, right: Array | None = None) -> float:
    """Return the dot product of float64 vectors of at most a block, or the sum of one."""
    if left.size <= _ROW:
        return float(left.dot(_ONES[: left.size] if right is None else right))
    whole = left.size - left.size % _ROW
    rows = _ONES if right is None else right[:whole].reshape(-1, _ROW)
    total = float(np.add.reduce(np.vecdot(left[:whole].reshape(-1, _ROW), rows)))
    if whole < left.size:
        total += dot(left[whole:], None if right is None else right[whole:])
    return total


def native(values: Array) -> Array:
    """Return the numbers as a flat array of a type that NumPy computes with at full speed."""
    values = values.reshape(-1)
    dtype = values.dtype
    if dtype.kind == "b":
        return values.view(np.uint8).clip(0, 1)  # A file may spell true as any byte but zero.
    if dtype.itemsize > 2 or (dtype.kind in "iu" and dtype.type.__module__ == "numpy"):
        return values
    bits = values.view(f"u{dtype.itemsize}")
    if dtype.type.__name__ == "bfloat16":
        shifted: Array = np.left_shift(bits, 16, dtype=np.uint32)
        return shifted.view(np.float32)
    table, wide = _every_value(dtype), np.empty(values.size, np.float32)
    for start in range(0, values.size, BLOCK):  # `take` makes an int64 of each index.
        table.take(bits[start : start + BLOCK], out=wide[start : start + BLOCK], mode="wrap")
    return wide


def real(values: Array) -> Array:
    """Return a flat array's numbers as `native` does, and complex ones as their magnitudes."""
    if values.dtype.kind != "c":
        return native(values)
    magnitudes: Array = np.abs(values.astype(np.promote_types(values.dtype, np.complex128)))
    magnitudes[np.isfinite(values) & np.isinf(magnitudes)] = LARGEST
    magnitudes[np.isnan(values)] = np.nan  # The magnitude of inf + nan*j is inf.
    return magnitudes


@cache
def _every_value(dtype: np.dtype[Any]) -> Array:
    """Tabulate a small float type, since a look-up is quicker than its own conversion."""
    patterns = np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}")
    with np.errstate(invalid="ignore"):
        return patterns.view(dtype).astype(np.float32)
