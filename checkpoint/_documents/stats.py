"""The result of `stats`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from .results import Real, Result, Skipped, _Record


@dataclass(frozen=True, slots=True)
class Histogram(_Record):
    """Counts of finite values. A bin holds its lower edge, and the last one its upper edge too."""

    edges: tuple[int | Real, ...]
    counts: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class VariableStats(_Record):
    """The statistics of one variable.

    min, max, mean, std (population) and l2 are over the finite values. With no finite value they
    are NaN, but an empty variable's l2 is 0. Booleans count as 0 and 1, and complex numbers by
    their magnitude. The min and max of integers are exact.
    """

    name: str
    shape: tuple[int, ...]
    dtype: str
    size: int
    min: int | Real
    max: int | Real
    mean: Real
    std: Real
    l2: Real
    nan: int
    inf: int
    zeros: int
    histogram: Histogram | None


@dataclass(frozen=True, slots=True)
class StatsResult(Result):
    """Statistics of each numeric variable, in natural order after any that were named.

    `non_finite` names the variables that are blamed for NaN or Inf, and `masks` those that look
    like masks. Both are null unless that was asked for. With a `slice`, everything is of that part
    of each variable, its shape included.
    """

    uri: str
    variables: Sequence[VariableStats]
    skipped: tuple[Skipped, ...]
    notes: tuple[str, ...] = ()
    complete: bool = True
    caveats: tuple[str, ...] = field(default=(), kw_only=True, repr=False)
    non_finite: tuple[str, ...] | None = None
    masks: tuple[str, ...] | None = None
    slice: str | None = None
