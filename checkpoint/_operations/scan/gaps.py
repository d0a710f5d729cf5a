"""Finds what a run lacks: a step's weights, or some of its shards."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from posixpath import basename, dirname

from ..._support.file_roles import is_training_state
from ..._support.names import some_names
from ..._support.notes import Caveat, Membership, Part
from .steps import series_of, step_candidates
from .walk import Candidate

Save = tuple[str, int]
"""The folder of a run, and a step of it."""


def save_of(candidate: Candidate) -> Save | None:
    if candidate.step is None:
        return None
    names = candidate.path.split("/")
    named = (at for at, name in enumerate(names) if candidate.step in step_candidates(name))
    return "/".join(names[: next(named, len(names) - 1)]), candidate.step


def saves_without_weights(root: str, candidates: Sequence[Candidate]) -> list[str]:
    """Return a caveat for each step that has only training state, such as an optimizer's."""
    names: dict[Save, list[str]] = defaultdict(list)
    for candidate in candidates:
        if save := save_of(candidate):
            names[save].append(candidate.path)
    return [
        Caveat(f"{root}: step {step} has no weights, only {some_names(paths)}.")
        for (_, step), paths in names.items()
        if all(is_training_state(basename(path)) and not _is_zero(path) for path in paths)
    ]


def empty_saves(root: str, candidates: Sequence[Candidate], folders: Iterable[str]) -> list[str]:
    """Return a caveat for each folder that is named like a step's, and holds no checkpoint."""
    filled: set[str] = set()
    for candidate in candidates:
        path = candidate.path
        while path and path not in filled:
            filled.add(path)
            path = dirname(path)
    usual = set(map(series_of, filled))
    return [
        Caveat(f"{root}: {path!r} has no weights, nor any other checkpoint.")
        for path in folders
        if path not in filled and dirname(path) in filled | {""} and series_of(path) in usual
        if step_candidates(basename(path))
    ]


def without_whole_parts(notes: Sequence[Sequence[str]]) -> tuple[list[list[str]], list[str]]:
    """Drop the caveats of files whose other parts are there too, and say which are not.

    `notes` has those of each file. Where names give no total, the fullest step sets it.
    """
    memberships = [_membership(each) for each in notes]
    present: dict[str, set[int]] = defaultdict(set)
    totals: dict[str, int] = defaultdict(int)
    for part in filter(None, memberships):
        present[part.whole].add(part.number)
        totals[_series(part)] = max(totals[_series(part)], part.total or 2, part.number + 1)
    gaps: dict[str, str] = {}
    kept = []
    for own, each in zip(notes, memberships, strict=True):
        is_whole = False
        if each:
            count, total = len(present[each.whole]), each.total or totals[_series(each)]
            if not (is_whole := count >= total):
                least = "" if each.total else "at least "
                message = f"{each.whole}: has {count:,} of {least}{total:,} parts."
                gaps[each.whole] = Caveat(f"{message} The others are missing.")
        kept.append([note for note in own if not (is_whole and isinstance(note, Part))])
    return kept, list(gaps.values())


def _membership(notes: Sequence[str]) -> Membership | None:
    return next((x.membership for x in notes if isinstance(x, Part) and x.membership), None)


def _series(membership: Membership) -> str:
    return series_of(membership.whole)


def _is_zero(path: str) -> bool:
    """Tell whether it is a ZeRO file, which has the weights among the optimizer's state."""
    return re.search(r"zero_pp_rank_\d+.*_optim_states", path) is not None
