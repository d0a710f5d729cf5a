"""The tree that names make at each `.` and `/`, worked out one level at a time.

The names are kept in plain order, so that a branch is a run of them, and its totals are the
difference of two running totals.
"""

from __future__ import annotations

import re
from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate, compress, repeat
from operator import contains, itemgetter
from os.path import commonprefix
from typing import Literal, NamedTuple

from ...fs._internal import ExpiringLRU
from .._model.listing import Listing
from .._model.rows import TensorSpec
from .folding import NUMBER, spelled

Layout = Literal["steps", "joined", "folded", "flat"]

_STEP = re.compile(r"[./]*+[^./]++[./]")
_STEPS = re.compile(f"(?:{_STEP.pattern})*+")
_LEAST_REPEATS = 3
_WORTH_KEEPING = 2000
_KEPT_LEVELS = 6


class Node(NamedTuple):
    """A variable, a branch, or the first of several branches that are alike."""

    name: str
    start: int
    stop: int
    repeats: int = 1
    folded: str | None = None
    """The name of all the repeats, such as `layers.{0-3,5}.`."""

    @property
    def is_variable(self) -> bool:
        return self.stop == self.start + 1 and not self.folded


class Level(NamedTuple):
    prefix: str
    layout: Layout
    starts: Sequence[int]
    """Where each entry's run of names starts, in the order in which they are shown."""
    repeats: dict[int, Sequence[int]]
    """For the start of an entry that is folded, the starts of all that it stands for."""


class NameTree:
    def __init__(self, listing: Listing, rows: Iterable[int] | None = None) -> None:
        """`rows`, if given, are those to keep, in the plain order of their names."""
        if rows is None:
            rows = sorted(range(len(listing)), key=listing.names.__getitem__)
        self._listing = listing
        self._rows = array("q", rows)
        self.names = [*map(listing.names.__getitem__, self._rows)]
        # Specs that are alike become one, so that branches can be compared by them.
        first: dict[str, TensorSpec] = {}
        alike = {
            spec: first.setdefault(f"{spec.dtype.name} {spec.shape} {spec.nbytes}", spec)
            for spec in listing.spec_counts()
        }
        self.specs = [*map(alike.__getitem__, map(listing.specs.__getitem__, self._rows))]
        self._parameters = _running({x: x.parameters for x in first.values()}, self.specs)
        self._nbytes = _running({x: x.nbytes for x in first.values()}, self.specs)
        self._kept: ExpiringLRU[tuple[str, str, str], Level] = ExpiringLRU(None, _KEPT_LEVELS)

    def matching(self, search: str) -> NameTree:
        """Keep the names that hold every word, in either case. `*` stands for anything."""
        rows, names = self._rows, [*map(str.lower, self.names)]
        for word in dict.fromkeys(search.lower().split()):
            pieces = [*filter(None, word.split("*"))] or [""]
            if pieces[1:]:
                # Atomic groups never go back, so many stars cost no more than one.
                pattern = re.compile("".join(f"(?>.*?{re.escape(x)})" for x in pieces), re.DOTALL)
                found = [*map(bool, map(pattern.match, names))]
            else:
                found = [*map(contains, names, repeat(pieces[0]))]
            rows, names = array("q", compress(rows, found)), [*compress(names, found)]
        return NameTree(self._listing, rows)

    def branch(self, prefix: str) -> Node:
        """Return the run of the names that start with `prefix`."""
        start = bisect_left(self.names, prefix)
        stop = bisect_left(self.names, True, start, key=lambda name: not name.startswith(prefix))
        return Node(prefix, start, stop)

    def level(self, prefix: str, layout: Layout, sort: str) -> Level:
        """Return the entries under `prefix`, in the order of a `SortKey`."""
        if (level := self._kept.get((prefix, layout, sort))) is None:
            branch = self.branch(prefix)
            level = self._find_level(branch, layout, sort)
            if branch.stop - branch.start >= _WORTH_KEEPING:
                self._kept.put((prefix, layout, sort), level)
        return level

    def node(self, level: Level, start: int) -> Node:
        """Return the entry of a level that starts at `start`."""
        prefix, name = level.prefix, self.names[start]
        step, stop = (None, start + 1) if level.layout == "flat" else self._step(prefix, start)
        if step and start in level.repeats and (place := _numbered(step[len(prefix) :])):
            before, _, after = place
            at = len(prefix) + len(before)
            numbers = [int(self.names[x][at:].partition(after)[0]) for x in level.repeats[start]]
            folded = f"{prefix}{before}{spelled(numbers)}{after}"
            return Node(step, start, stop, len(numbers), folded)
        if not step or stop == start + 1:
            return Node(name, start, stop)
        if level.layout != "steps":
            shared = commonprefix([name, self.names[stop - 1]])  # noqa: RUF071
            if steps := _STEPS.match(shared, len(prefix)):
                step = shared[: steps.end()]
        return Node(step, start, stop)

    def towards(self, level: Level, name: str) -> tuple[int, str | None] | None:
        """Return the position of the entry that holds `name`, and the prefix of the next level."""
        start = self.branch(name).start
        if not name.startswith(level.prefix) or self.names[start : start + 1] != [name]:
            return None
        if level.layout != "flat" and (step := _STEP.match(name, len(level.prefix))):
            start = self.branch(name[: step.end()]).start
            for first, repeats in level.repeats.items():
                if start in repeats:
                    return level.starts.index(first), name[: step.end()]
        node = self.node(level, start)
        return level.starts.index(start), None if node.is_variable else node.name

    def nbytes(self, node: Node) -> int:
        return node.repeats * (self._nbytes[node.stop] - self._nbytes[node.start])

    def parameters(self, node: Node) -> int:
        return node.repeats * (self._parameters[node.stop] - self._parameters[node.start])

    def dtypes(self, node: Node) -> list[str]:
        return sorted({spec.dtype.name for spec in set(self.specs[node.start : node.stop])})

    def _step(self, prefix: str, start: int) -> tuple[str | None, int]:
        """Return the branch, one step past `prefix`, that starts at `start`, and where it ends."""
        name = self.names[start]
        if not (step := _STEP.match(name, len(prefix))):
            return None, start + 1
        branch = name[: step.end()]
        return branch, bisect_left(self.names, branch[:-1] + chr(ord(branch[-1]) + 1), start)

    def _find_level(self, branch: Node, layout: Layout, sort: str) -> Level:
        prefix, start, stop = branch[:3]
        stops: dict[int, int] = {}  # By each entry's start. A flat level needs none.
        while layout != "flat" and start < stop:
            stops[start] = self._step(prefix, start)[1]
            start = stops[start]
        repeats = self._repeats(prefix, stops) if layout == "folded" else {}
        for others in repeats.values():
            for other in others[1:]:
                del stops[other]
        starts = sorted(stops or range(start, stop), key=self._rows.__getitem__)

        def nbytes(at: int) -> int:
            one = self._nbytes[stops.get(at, at + 1)] - self._nbytes[at]
            return one * len(repeats[at]) if at in repeats else one

        def dtype(at: int) -> str:
            if stops.get(at, at + 1) == at + 1:
                return self.specs[at].dtype.name
            first, *others = self.dtypes(Node("", at, stops[at]))
            return "mixed" if others else first

        if (key := sort.removeprefix("-")) != "name":
            starts.sort(key=dtype if key == "dtype" else nbytes, reverse=key == "size")
        return Level(prefix, layout, array("q", starts[:: -1 if sort[0] == "-" else 1]), repeats)

    def _repeats(self, prefix: str, stops: dict[int, int]) -> dict[int, Sequence[int]]:
        """Find the numbered branches that hold the same names, shapes and dtypes as each other."""
        if len(stops) < _LEAST_REPEATS:
            return {}
        groups: dict[object, list[tuple[int, int]]] = defaultdict(list)
        for start, stop in stops.items():
            step = _STEP.match(self.names[start], len(prefix))
            if step and (place := _numbered(step[0])):
                before, number, after = place
                rests = map(itemgetter(slice(step.end(), None)), self.names[start:stop])
                groups[before, after, *rests, *self.specs[start:stop]].append((number, start))
        large = (sorted(group) for group in groups.values() if len(group) >= _LEAST_REPEATS)
        return {group[0][1]: array("q", map(itemgetter(1), group)) for group in large}


def _numbered(step: str) -> tuple[str, int, str] | None:
    """Split a step such as `layer_3/` at the number that counts its repeats."""
    found = NUMBER.search(step)
    return (step[: found.start()], int(found[0]), step[found.end() :]) if found else None


def _running(amounts: dict[TensorSpec, int], specs: list[TensorSpec]) -> Sequence[int]:
    totals = accumulate(map(amounts.__getitem__, specs), initial=0)
    fits = max(amounts.values(), default=0) * len(specs) < 2**63
    return array("q", totals) if fits else [*totals]
