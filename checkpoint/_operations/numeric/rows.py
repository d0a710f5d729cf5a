"""Computes the statistics of many small variables at once, each a row of one array.

A row's figures do not depend on the rows beside it, so batching changes no result.
"""

from __future__ import annotations

import numpy as np

from ..._engine.source import Array
from .numbers import BLOCK, EXACT_INTEGERS, SAFE_EXPONENT, real

MAX_ROW_LENGTH = 4096
"""Above this, `summarise` is as quick for one variable, and BLAS may start threads."""
FIGURES = ("min", "max", "mean", "std", "l2", "nan", "inf", "zeros")


def summarise_rows(values: Array) -> tuple[Array, Array]:
    """Return the `FIGURES` of each row as float64, and whether float64 was enough for the row."""
    figures = np.empty((len(values), len(FIGURES)))
    step = BLOCK // values.shape[1]
    with np.errstate(all="ignore"):
        for start in range(0, len(values), step):
            block = values[start : start + step]
            numbers = real(block.reshape(-1)).reshape(block.shape)
            figures[start : start + step] = _figures(numbers.astype(np.float64))
    largest = np.nan_to_num(np.abs(figures[:, :2]).max(axis=1))
    if numbers.dtype.kind != "f":
        return figures, largest < EXACT_INTEGERS
    return figures, (np.abs(np.frexp(largest)[1]) <= SAFE_EXPONENT) & (numbers.itemsize <= 8)


def _figures(wide: Array) -> Array:
    length, ones = wide.shape[1], np.ones(wide.shape[1])
    zeros, nans = np.vecdot(wide == 0, ones), np.vecdot(np.isnan(wide), ones)
    odd = ~np.isfinite(wide)
    count = length - np.vecdot(odd, ones)
    wide[odd] = np.nan  # Which fmin and fmax pass over.
    # Adding zero settles which of 0.0 and -0.0 is reported.
    low, high = np.fmin.reduce(wide, axis=1) + 0.0, np.fmax.reduce(wide, axis=1) + 0.0
    wide[odd] = 0
    mean = np.clip(np.vecdot(wide, ones) / count, low, high) + 0.0
    l2 = np.where(count, np.sqrt(np.vecdot(wide, wide)), np.nan)
    wide -= mean[:, None]
    wide[odd] = 0
    residue = np.vecdot(wide, ones) / count  # What rounding left in the mean.
    std = np.sqrt(np.maximum(np.vecdot(wide, wide) / count - residue**2, 0))
    return np.stack([low, high, mean, std, l2, nans, length - count - nans, zeros], axis=1)
