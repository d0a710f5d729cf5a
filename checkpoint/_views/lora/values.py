"""The sources of merged weights.

BLAS adds in an order that depends on the shapes, the threads and the processor, so its rounding
would make a value depend on the slice that it was read in. The factors are therefore put on a grid
on which their product is exact in float64, whatever the order. The grid is about as fine as
float32 is for the largest of the r numbers that one output takes from each factor.
"""

from __future__ import annotations

from functools import partial
from math import prod

from ....fs._internal import ForkSafeLock
from ..._engine.computed import Computed, Operand
from ..._engine.dtypes import DType
from ..._engine.reshaped import Reshaped
from ..._engine.source import Array, Region, Source, as_slices, layout_of
from ..._engine.wrappers import Converted, Transposed
from ..._model.rows import Row

_FLOAT64 = DType.named("float64")
_CACHED_ELEMENTS = 1 << 15
_BAND_ELEMENTS = 1 << 20


def cast(row: Row, dtype: DType) -> Source:
    return Converted(row.source(), dtype, lambda values: values)


def bias(base: Row, extra: Row, scale: float, dtype: DType) -> Source:
    def add(box: Region, own: Array, more: Array) -> Array:
        total: Array = own.astype("float64") + scale * more.astype("float64")
        return total

    operands = [Operand(row.source(), [0]) for row in (base, extra)]
    return Computed(base.spec.shape, dtype, operands, add)


def weight(
    base: Row,
    a: Row,
    b: Row,
    magnitude: Row | None,
    scale: float,
    is_transposed: bool,
    dtype: DType,
) -> Source:
    """Return `base + scale * b @ a`, with each output scaled to its `magnitude` if there is one."""
    shape, axes = base.spec.shape, range(len(base.spec.shape))
    left, right = b.source(), a.source()
    if is_transposed:
        left, right = Transposed(right, (1, 0)), Transposed(left, (1, 0))
    elif len(shape) > 2:
        left = Reshaped(left, left.shape[:2])
    operands = [
        Operand(base.source(), axes),
        Operand(left, (0, None)),
        Operand(right, (None, *axes[1:])),
    ]
    if magnitude and is_transposed:
        unscaled = Computed(shape, _FLOAT64, operands, partial(_merged, scale, _FLOAT64))
        factors = _ColumnFactors(unscaled, Reshaped(magnitude.source(), shape[1:]))
        return Computed(
            shape, dtype, [*operands, Operand(factors, [1])], partial(_by_columns, scale, dtype)
        )
    if magnitude:
        # One magnitude covers a whole row, so every box is widened to whole rows.
        lengths = Reshaped(magnitude.source(), (shape[0], *[1] * len(axes[1:])))
        operands.append(Operand(lengths, axes, (1, *(max(size, 1) for size in shape[1:]))))
    return Computed(shape, dtype, operands, partial(_merged, scale, dtype))


def _by_columns(scale: float, dtype: DType, box: Region, *arrays: Array) -> Array:
    base, left, right, factors = arrays
    return _merged(scale, dtype, box, base, left, right, column_factors=factors)


def _merged(
    scale: float,
    dtype: DType,
    box: Region,
    base: Array,
    left: Array,
    right: Array,
    row_lengths: Array | None = None,
    column_factors: Array | None = None,
) -> Array:
    import numpy as np

    rows, width = len(base), prod(base.shape[1:])
    flat, out = base.reshape(rows, width), np.empty((rows, width), dtype.numpy)
    step = max(_CACHED_ELEMENTS // width, 16)
    sums = np.empty((min(step, rows), width))
    with np.errstate(all="ignore"):
        left = _on_grid(left.astype(np.float64) * scale, 1)
        right = _on_grid(right.reshape(len(right), width).astype(np.float64), 0)
        for start in range(0, rows, step):
            band = slice(start, start + step)
            part = np.matmul(left[band], right, out=sums[: min(step, rows - start)])
            part += flat[band]
            if row_lengths is not None:
                norms = np.sqrt(np.square(part).sum(axis=1, keepdims=True))
                part *= row_lengths[band].reshape(-1, 1).astype(np.float64) / norms
            if column_factors is not None:
                part *= column_factors
            out[band] = part
    return out.reshape(base.shape)


def _on_grid(factor: Array, rank_axis: int) -> Array:
    """Round to few enough bits that a sum of products along `rank_axis` fits float64's 53."""
    import numpy as np

    bits = (53 - (factor.shape[rank_axis] - 1).bit_length()) // 2
    _, exponents = np.frexp(np.abs(factor).max(rank_axis, keepdims=True))
    unit = np.ldexp(1.0, np.maximum(exponents - bits, -500))
    on_grid: Array = np.rint(factor / unit) * unit
    return on_grid


class _ColumnFactors(Source):
    """What DoRA multiplies each column of a transposed weight by. One pass finds them all."""

    def __init__(self, unscaled: Source, lengths: Source) -> None:
        super().__init__(lengths.shape, _FLOAT64)
        self._unscaled = unscaled
        self._lengths = lengths
        self._lock = ForkSafeLock()  # Held for the pass, so that readers share it.
        self._factors: Array | None = None

    def read_into(self, region: Region, out: Array) -> None:
        with self._lock:
            if self._factors is None:
                self._factors = self._measure()
        out[...] = self._factors[as_slices(region)]

    def verify(self) -> bool:
        return self._lengths.verify()

    def _measure(self) -> Array:
        import numpy as np

        weight, squares = self._unscaled, np.zeros(self.shape)
        with np.errstate(all="ignore"):
            for box in layout_of(weight).split(_BAND_ELEMENTS):
                squares[box[1].start : box[1].stop] += np.square(weight.read(box)).sum(axis=0)
            lengths = self._lengths.read((range(len(squares)),)).astype(np.float64)
            factors: Array = lengths / np.sqrt(squares)
        return factors
