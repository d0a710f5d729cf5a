"""Finds the variables that hold the same values under another name, or transposed.

Statistics, which no transposition changes, only suggest a pair. It stands once every element has
been compared.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from itertools import permutations
from typing import NamedTuple

from ..._model.listing import Listing
from ..._model.variable import Variable
from ..execution.chunks import UNREADABLE, map_chunks
from ..execution.executor import Executor
from ..numeric.comparison import Difference, Tolerance
from ..numeric.summary import merged, summarise
from .pairs import Axes, compare

# Variables with equal statistics and different values, such as one-hot vectors, would otherwise
# each be compared with all the others.
_MAX_TRIES = 32
_MAX_NEIGHBOURS = 256
_MAX_PERMUTED_RANK = 5
_ROUNDING = 1e-9


class Match(NamedTuple):
    axes: Axes
    difference: Difference


class _Profile(NamedTuple):
    kind: Hashable
    """What must be the same in a pair."""
    figures: tuple[float, ...]
    """What can differ by no more than the largest difference between two elements."""


def confirm(a: Variable, b: Variable, tolerance: Tolerance, as_stored: bool = True) -> Match | None:
    """Find the first way to lay B over A, if there is any, in which all elements are close."""
    for number, axes in enumerate(_alignments(a.shape, b.shape)):
        if as_stored or number or a.shape != b.shape:
            try:
                difference = compare(a, b, axes, tolerance, give_up=True)
            except UNREADABLE:
                return None
            if difference is not None:
                return Match(axes, difference)
    return None


def match_by_content(
    executor: Executor, removed: Listing, added: Listing, tolerance: Tolerance
) -> dict[str, tuple[str, Match]]:
    """Pair names of `removed` with names of `added`, each at most once."""
    shared = {_sides(x.shape) for x in removed.specs} & {_sides(x.shape) for x in added.specs}
    wanted, offered = (
        # An empty variable has no content to be matched by.
        _profiles(executor, side.where(x.size and _sides(x.shape) in shared for x in side.specs))
        for side in (removed, added)
    )
    # Variables with one profile, such as zeroed biases, wait in one line and pair off in order.
    lines: dict[_Profile, deque[str]] = defaultdict(deque)
    for name, profile in offered.items():
        lines[profile].append(name)
    by_kind: dict[Hashable, list[_Profile]] = defaultdict(list)
    for profile in sorted(lines, key=lambda profile: profile.figures):
        by_kind[profile.kind].append(profile)
    near = {each: _near(each, by_kind[each.kind], tolerance) for each in set(wanted.values())}

    matches: dict[str, tuple[str, Match]] = {}
    tried: dict[str, set[str]] = defaultdict(set)
    for _ in range(_MAX_TRIES):
        proposed: dict[str, str] = {}
        # Those with the closest candidate choose first.
        for name in sorted(wanted, key=lambda name: [gap for gap, _ in near[wanted[name]][:1]]):
            for _, profile in near[wanted[name]]:
                other = next((other for other in lines[profile] if other not in tried[name]), None)
                if other is not None:
                    lines[profile].remove(other)
                    tried[name].add(other)
                    proposed[name] = other
                    break
        if not proposed:
            break
        sides = removed.named(proposed), added.named(proposed.values())
        confirmed = executor.map(partial(confirm, tolerance=tolerance), *sides)
        for (name, other), match in zip(proposed.items(), confirmed, strict=True):
            if match is None:
                lines[offered[other]].append(other)
            else:
                matches[name] = other, match
                del wanted[name]
    return matches


def _sides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(size for size in shape if size != 1))


def _alignments(a: Sequence[int], b: Sequence[int]) -> Iterator[Axes]:
    """Yield the ways in which shape `b` can be turned into `a`, the least surprising first."""
    if _sides(a) != _sides(b):
        return
    long = tuple(axis for axis, size in enumerate(b) if size != 1)
    orders = permutations(long) if len(long) <= _MAX_PERMUTED_RANK else iter([long, long[::-1]])
    for order in orders:
        if [b[axis] for axis in order] == [size for size in a if size != 1]:
            remaining = iter(order)
            yield tuple(None if size == 1 else next(remaining) for size in a)


def _profiles(executor: Executor, listing: Listing) -> dict[str, _Profile]:
    found = zip(listing.names, executor.map(_profile, listing), strict=True)
    return {name: profile for name, profile in found if profile is not None}


def _profile(variable: Variable) -> _Profile | None:
    sides = _sides(variable.shape)
    if not variable.dtype._is_numeric:
        return _Profile((sides, variable.dtype.name), (0.0,))
    try:
        summary = merged(map_chunks(summarise, variable))
    except UNREADABLE:
        return None
    figures: tuple[float, ...] = (0.0,)
    if summary.finite:
        figures = (*summary.moments()[:2], float(summary.min), float(summary.max))
    return _Profile((sides, summary.nan, summary.inf), figures)


def _near(
    profile: _Profile, others: list[_Profile], tolerance: Tolerance
) -> list[tuple[float, _Profile]]:
    """Return those of `others`, which are sorted, that could be a match, the likeliest first."""
    place = bisect_left(others, profile.figures, key=lambda other: other.figures)
    found = []
    for other in others[max(place - _MAX_NEIGHBOURS, 0) : place + _MAX_NEIGHBOURS]:
        allowed = tolerance.atol + (tolerance.rtol + _ROUNDING) * max(map(abs, other.figures))
        if abs(profile.figures[0] - other.figures[0]) <= allowed:
            gaps = [abs(x - y) for x, y in zip(profile.figures, other.figures, strict=True)]
            if max(gaps) <= allowed:
                found.append((sum(gaps), other))
    return sorted(found, key=lambda entry: entry[0])
