"""Looks for NaN and Inf, and for nothing else."""

from __future__ import annotations

from typing import NamedTuple

from .._variable import Variable
from .runner import Hand
from .summary import count_non_finite


class NonFinite(NamedTuple):
    nan: int = 0
    inf: int = 0
    negative_inf: int = 0


def can_be_non_finite(variable: Variable) -> bool:
    return variable.dtype.kind in ("float", "complex")


def non_finite(hand: Hand, variable: Variable) -> NonFinite:
    parts = hand.over(variable, count_non_finite)
    return NonFinite(*map(sum, zip(*parts, strict=True)))
