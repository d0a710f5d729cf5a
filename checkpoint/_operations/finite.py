"""Looks for NaN and Inf, and for nothing else."""

from __future__ import annotations

from typing import NamedTuple

from .._engine.dtypes import DType
from .._model.variable import Variable
from .execution.chunks import map_chunks
from .numeric.summary import count_non_finite


class NonFinite(NamedTuple):
    nan: int = 0
    inf: int = 0
    negative_inf: int = 0


def can_be_non_finite(dtype: DType) -> bool:
    return dtype.kind in ("float", "complex")


def non_finite(variable: Variable) -> NonFinite:
    parts = map_chunks(count_non_finite, variable)
    return NonFinite(*map(sum, zip(*parts, strict=True)))
