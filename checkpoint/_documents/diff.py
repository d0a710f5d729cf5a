"""The result of `diff`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from .results import Real, Result, _Record

Verdict: TypeAlias = Literal[
    "equal", "close", "differs", "added", "removed", "reshaped", "moved", "unreadable"
]


@dataclass(frozen=True, slots=True)
class VariableDiff(_Record):
    """The comparison of one variable or pair. `name` is as in A, or as in B if it was added.

    `relative_l2` is the norm of B - A over the norm of A. `differing` counts the elements that
    are not exactly equal. `max_rel` is relative to B. A NaN or infinity that the other side lacks
    is infinitely far from it, and is left out of `cosine`. Whatever was not measured is null.
    """

    name: str
    verdict: Verdict
    name_b: str | None
    shape_a: tuple[int, ...] | None
    shape_b: tuple[int, ...] | None
    dtype_a: str | None
    dtype_b: str | None
    differing: int | None = None
    max_abs: Real | None = None
    max_rel: Real | None = None
    cosine: Real | None = None
    transposed: bool = False
    note: str | None = None
    relative_l2: Real | None = None


@dataclass(frozen=True, slots=True)
class GroupDiff(_Record):
    """The variables whose names start alike, such as a layer's, taken together.

    `changed` counts those that are not equal, close or moved. `relative_l2` covers the floats that
    were compared, or the integers if there are no floats.
    """

    name: str
    variables: int
    changed: int
    relative_l2: Real | None


@dataclass(frozen=True, slots=True)
class DiffResult(Result):
    """The comparison of two checkpoints. `same` holds if all is equal, close or moved.

    `metadata_differs` has the keys of the metadata that differ, which `same` leaves aside.
    `untouched` names the groups in which no chosen variable changed. `suggested_prefixes` are those
    without which most names would pair. `base_a` and `base_b` are what an adapter was applied to.
    """

    a: str
    b: str
    same: bool
    structure_only: bool
    variables: tuple[VariableDiff, ...]
    notes: tuple[str, ...]
    complete: bool = True
    caveats: tuple[str, ...] = field(default=(), kw_only=True, repr=False)
    metadata_differs: tuple[str, ...] = ()
    groups: tuple[GroupDiff, ...] = ()
    untouched: tuple[str, ...] = ()
    suggested_prefixes: tuple[str, ...] = ()
    base_a: str | None = None
    base_b: str | None = None
