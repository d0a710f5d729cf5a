"""One level of the tree that a checkpoint's names make."""

import re
from array import array
from bisect import bisect_left
from functools import lru_cache
from itertools import accumulate
from typing import Annotated, TypedDict

from .._model.listing import Listing
from .._model.metadata import to_json
from .._support.notes import Caveat
from .listing import NextPage, Notes

_BRANCH = re.compile(r"[./]*+[^./]++[./]")


class TreeEntry(TypedDict):
    name: Annotated[str, "A variable's whole name, or a branch's, which is the next `prefix`."]
    variables: Annotated[int, "1 for a variable. A branch has more."]
    parameters: int
    nbytes: int
    shape: Annotated[tuple[int, ...] | None, "Null for a branch, as is `dtype`."]
    dtype: str | None


class TreePage(TypedDict):
    prefix: str
    total: Annotated[int, "How many entries this level has, on all pages."]
    next: NextPage
    entries: list[TreeEntry]
    notes: Notes


class NameTree:
    """Names in plain order with running totals, so that a branch costs the same at any size."""

    def __init__(self, listing: Listing) -> None:
        self._listing = listing
        rows = sorted(range(len(listing)), key=listing.names.__getitem__)
        self._rows = array("q", rows)
        self._names = [*map(listing.names.__getitem__, rows)]
        specs = [*map(listing.specs.__getitem__, rows)]
        counts = {spec: spec.parameters for spec in listing.spec_counts()}
        self._parameters = [0, *accumulate(map(counts.__getitem__, specs))]
        self._nbytes = [0, *accumulate(spec.nbytes for spec in specs)]
        self._level = lru_cache(maxsize=2)(self._find_level)

    def page(self, prefix: str, page: slice, notes: list[str]) -> TreePage:
        level = self._level(prefix)
        if prefix and not level:
            notes = [*notes, Caveat(f"No variable's name starts with {prefix!r}.")]
        return TreePage(
            prefix=to_json(prefix),
            total=len(level),
            next=None,
            entries=[self._entry(start, prefix) for start in level[page]],
            notes=to_json(notes),
        )

    def _find_level(self, prefix: str) -> "array[int]":
        """Return where each entry starts, in the listing's order."""
        names, starts = self._names, []
        at = bisect_left(names, prefix)
        while at < len(names) and names[at].startswith(prefix):
            starts.append(at)
            at = self._extent(at, prefix)[1]
        return array("q", sorted(starts, key=self._rows.__getitem__))

    def _extent(self, start: int, prefix: str) -> tuple[str, int]:
        """Return the name of the entry that starts at `start`, and where it ends."""
        name = self._names[start]
        if not (step := _BRANCH.match(name, len(prefix))):
            return name, start + 1
        branch = name[: step.end()]
        stop = bisect_left(self._names, branch[:-1] + chr(ord(branch[-1]) + 1), start)
        return branch if stop > start + 1 else name, stop

    def _entry(self, start: int, prefix: str) -> TreeEntry:
        name, stop = self._extent(start, prefix)
        spec = self._listing.specs[self._rows[start]] if stop == start + 1 else None
        return TreeEntry(
            name=to_json(name),
            variables=stop - start,
            parameters=self._parameters[stop] - self._parameters[start],
            nbytes=self._nbytes[stop] - self._nbytes[start],
            shape=spec.shape if spec else None,
            dtype=to_json(spec.dtype.name) if spec else None,
        )
