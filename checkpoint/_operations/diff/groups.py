"""Sums the changes of variables by layer, and orders both by how much they changed."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice
from math import inf
from struct import Struct
from typing import Literal, NamedTuple, TypeAlias, TypeVar

from ..._documents.diff import DiffResult, GroupDiff, VariableDiff
from ..numeric.comparison import Difference, relative_norm

SAME = ("equal", "close", "moved")
Order: TypeAlias = Literal["name", "change"]

_Entry = TypeVar("_Entry", VariableDiff, GroupDiff)
_SEPARATOR = re.compile("[./]")
_NUMBERED = re.compile(r"(?<![^./])([A-Za-z_-]*[_-])?\d+(?=[./])")
_SQUARES = Struct("<QHQH")
_TENSORFLOW_SUFFIX = "/.ATTRIBUTES/VARIABLE_VALUE"


class Judged(NamedTuple):
    entry: VariableDiff
    squares: bytes = b""
    """What a group's `relative_l2` needs, as `packed` gives it, if they are numbers."""
    is_float: bool = False


def packed(difference: Difference) -> bytes:
    """Keep the leading bits of the squared distance and norm, which whole take 300 bytes each."""
    shifts = [(x, max(x.bit_length() - 64, 0)) for x in (difference.dd, difference.aa)]
    return _SQUARES.pack(*(part for x, shift in shifts for part in (x >> shift, shift)))


def group_of(name: str, depth: int | None) -> str:
    """Return a name's first `depth` parts. Without one: its numbered layer, or else its module."""
    name = name.removesuffix(_TENSORFLOW_SUFFIX)
    if depth is None and (layer := _NUMBERED.search(name)):
        return name[: layer.end()]
    cuts = [cut.start() for cut in islice(_SEPARATOR.finditer(name), depth and min(depth, 1000))]
    return name[: cuts[-1]] if cuts and depth in (None, len(cuts)) else name


def grouped(named: Iterable[tuple[str, Judged]], depth: int | None) -> tuple[GroupDiff, ...]:
    members: dict[str, list[Judged]] = defaultdict(list)
    for name, judged in named:
        members[group_of(name, depth)].append(judged)
    return tuple(_group(name, group) for name, group in members.items())


def _group(name: str, members: list[Judged]) -> GroupDiff:
    # A counter such as `num_batches_tracked` would drown the weights beside it.
    measured = [x for x in members if x.is_float] or [x for x in members if x.squares]
    distance = size = 0
    for each in measured:
        dd, dd_shift, aa, aa_shift = _SQUARES.unpack(each.squares)
        distance, size = distance + (dd << dd_shift), size + (aa << aa_shift)
    is_infinite = any(each.entry.max_abs == inf for each in measured)
    relative_l2 = inf if is_infinite else relative_norm(distance, size)
    changed = sum(each.entry.verdict not in SAME for each in members)
    return GroupDiff(name, len(members), changed, relative_l2 if measured else None)


def arranged(result: DiffResult, sort: Order, top: int | None) -> DiffResult:
    """Keep the `top` variables and groups that changed most, in the order that `sort` names."""
    if sort == "name" and top is None:
        return result
    variables, groups = _chosen(result.variables, sort, top), _chosen(result.groups, sort, top)
    notes = []
    if len(variables) < len(result.variables):
        notes.append(f"Only the top {top:,} are listed. The verdict covers all.")
    return replace(result, variables=variables, groups=groups)._with_notes(notes)


def _chosen(entries: Sequence[_Entry], sort: Order, top: int | None) -> tuple[_Entry, ...]:
    def change(at: int) -> tuple[bool, float]:
        entry = entries[at]
        is_same = not entry.changed if isinstance(entry, GroupDiff) else entry.verdict in SAME
        return is_same, -(entry.relative_l2 or 0)

    ranked = sorted(range(len(entries)), key=change)[:top]
    return tuple(entries[at] for at in (ranked if sort == "change" else sorted(ranked)))
