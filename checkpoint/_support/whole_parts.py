"""Weighs the caveats that files are only parts against each other: together they may be whole."""

from collections import defaultdict
from collections.abc import Sequence

from .names import series_of
from .notes import Caveat, Membership, Part


def without_whole_parts(notes: Sequence[Sequence[str]]) -> tuple[list[list[str]], list[str]]:
    """Drop the caveats of files whose other parts are there too, and say which are not.

    `notes` has those of each file. Where names give no total, the fullest step sets it.
    """
    memberships = [_membership(each) for each in notes]
    present: dict[str, set[int]] = defaultdict(set)
    totals: dict[str, int] = defaultdict(int)
    for part in filter(None, memberships):
        present[part.whole].add(part.number)
        series = series_of(part.whole)
        totals[series] = max(totals[series], part.total or 2, part.number + 1)
    gaps: dict[str, str] = {}
    kept = []
    for own, each in zip(notes, memberships, strict=True):
        is_whole = False
        if each:
            count, total = len(present[each.whole]), each.total or totals[series_of(each.whole)]
            if not (is_whole := count >= total):
                least = "" if each.total else "at least "
                message = f"{each.whole}: has {count:,} of {least}{total:,} parts."
                gaps[each.whole] = Caveat(f"{message} The others are missing.")
        kept.append([note for note in own if not (is_whole and isinstance(note, Part))])
    return kept, list(gaps.values())


def _membership(notes: Sequence[str]) -> Membership | None:
    return next((x.membership for x in notes if isinstance(x, Part) and x.membership), None)
