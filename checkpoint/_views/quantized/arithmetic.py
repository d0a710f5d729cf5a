"""The one formula behind every scheme: `(level[code] - zero) * scale + bias`, group by group.

It is computed in float32 and rounded once. Rounding to 16 bits costs NumPy more than all the rest,
so where a group has many more elements than there are codes, the formula is applied to each
possible code, and the elements are looked up in that table. The values are the same either way.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from ..._engine.computed import Computed, Operand
from ..._engine.dtypes import DType
from ..._engine.reshaped import Reshaped
from ..._engine.source import Array, Region, Source
from ..._engine.wrappers import Converted

E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6], np.float32)
"""The values of 4-bit floats."""

_PIECE_ELEMENTS = 1 << 16  # With its temporaries, a piece stays in a core's cache.


def integers(bits: int, lowest: int = 0) -> Array:
    """Return the levels of codes that count up from `lowest`."""
    return np.arange(lowest, lowest + (1 << bits), dtype=np.float32)


def as_grid(source: Source, grid: Sequence[int]) -> Source:
    """Give a tensor's one scale, which may be stored as a scalar, the axes of its weight."""
    return source if source.shape == tuple(grid) else Reshaped(source, grid)


def powers_of_two(exponents: Source) -> Source:
    """Return the scales of the MX formats, which are stored as a byte: the exponent, plus 127."""
    e8m0 = DType.named("float8_e8m0fnu")
    return Converted(exponents, e8m0, lambda stored: stored.view(e8m0.numpy))


def dequantized(
    dtype: DType,
    codes: Source,
    levels: Array | None,
    scales: Source,
    blocks: Sequence[int],
    *,
    zeros: Source | None = None,
    biases: Source | None = None,
    groups: Array | None = None,
    constants: Sequence[Source] = (),
) -> Source:
    """Return the source of the formula's values. Without `levels`, codes stand for themselves.

    `scales`, `zeros` and `biases` have an element for each box of `blocks` codes. If `groups` is
    given, it says instead which of their columns each column of codes takes.
    """
    if levels is None and codes.dtype.numpy.itemsize == 1:
        with np.errstate(invalid="ignore"):
            levels = np.arange(256, dtype=np.uint8).view(codes.dtype.numpy).astype(np.float32)
    every_axis = range(len(codes.shape))
    axes = every_axis if groups is None else [*every_axis[:-1], None]
    terms = {"scale": scales, "zero": zeros, "bias": biases}
    present = {name: source for name, source in terms.items() if source is not None}
    operands = [Operand(source, axes, blocks, whole_blocks=False) for source in present.values()]
    compute = partial(_compute, dtype, levels, blocks, groups, list(present))
    return Computed(codes.shape, dtype, [Operand(codes, every_axis), *operands], compute, constants)


@np.errstate(all="ignore")  # Damaged scales give NaN and Inf, which is for `stats` to report.
def _compute(
    dtype: DType,
    levels: Array | None,
    blocks: Sequence[int],
    groups: Array | None,
    names: Sequence[str],
    box: Region,
    codes: Array,
    *arrays: Array,
) -> Array:
    # From here on everything is a matrix, whose rows are all the axes but the last.
    *outer, columns = [*map(_blocks_of, box, blocks)] or [np.zeros(1, np.intp)]
    if groups is not None:
        columns = groups[box[-1].start : box[-1].stop : box[-1].step]
    rows = np.zeros(1, np.intp)
    for axis, size in zip(outer, arrays[0].shape, strict=False):
        rows = np.add.outer(rows * size, axis).reshape(-1)
    width = arrays[0].shape[-1] if box else 1
    terms = {
        name: array.astype(np.float32).reshape(-1, width)
        for name, array in zip(names, arrays, strict=True)
    }
    matrix = codes.reshape(len(rows), len(columns))
    out = np.empty(matrix.shape, dtype.numpy)
    height = max(_PIECE_ELEMENTS // len(columns), 1)
    places: dict[bytes, Array] = {}  # Most pieces have their groups in the same pattern.
    for top in range(0, len(rows), height):
        piece = slice(top, top + height)
        first, last = rows[piece][[0, -1]]
        own = {name: term[first : last + 1] for name, term in terms.items()}
        own_rows, count = rows[piece] - first, own["scale"].size
        if levels is None or 2 * count * len(levels) > matrix[piece].size:
            out[piece] = _one_by_one(matrix[piece], levels, own, own_rows, columns)
            continue
        if (pattern := own_rows.tobytes()) not in places:
            small = np.min_scalar_type(count * len(levels))
            places[pattern] = np.add.outer((own_rows * width).astype(small), columns.astype(small))
        _look_up(out[piece], matrix[piece], levels, own, places[pattern])
    return out.reshape(codes.shape)


def _blocks_of(axis: range, block: int) -> Array:
    """Return where each element's block is among those that were read for it."""
    if block == 1:
        return np.arange(len(axis))
    return np.arange(axis.start, axis.stop, axis.step) // block - axis.start // block


def _look_up(
    out: Array, codes: Array, levels: Array, terms: dict[str, Array], groups: Array
) -> None:
    """Fill `out` from a table of every code's value in every group. `groups` has each one's."""
    scale = terms["scale"]
    table = _formula(levels.repeat(scale.size).reshape(-1, *scale.shape), **terms).astype(out.dtype)
    index = codes.view(np.uint8).astype(groups.dtype)
    index *= scale.size
    index += groups
    # Every index is in range. Any mode but the default spares `take` a copy of its result.
    unsigned = f"u{out.itemsize}"
    table.view(unsigned).take(index, out=out.view(unsigned), mode="wrap")


def _one_by_one(
    codes: Array, levels: Array | None, terms: dict[str, Array], rows: Array, columns: Array
) -> Array:
    values = codes.astype(np.float32) if levels is None else levels.take(codes.view(np.uint8))
    spread = {
        name: term[rows].take(columns, axis=1) if term.shape[1] > 1 else term[rows]
        for name, term in terms.items()
    }
    return _formula(values, **spread)


def _formula(
    values: Array, scale: Array, zero: Array | None = None, bias: Array | None = None
) -> Array:
    if zero is not None:
        values -= zero
    values *= scale
    if bias is not None:
        values += bias
    return values
