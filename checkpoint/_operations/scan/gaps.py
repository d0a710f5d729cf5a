"""Finds what a run lacks: a step's weights, or some of its files."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from posixpath import basename, dirname

from ..._opening.ranks.zero_files import has_weights_in_state
from ..._support.file_roles import is_training_state
from ..._support.names import series_of, some_names
from ..._support.notes import Caveat
from .steps import step_candidates
from .walk import Candidate

Save = tuple[str, int]
"""The folder of a run, and a step of it."""


def save_of(candidate: Candidate) -> Save | None:
    if candidate.step is None:
        return None
    names = candidate.path.split("/")
    named = (at for at, name in enumerate(names) if candidate.step in step_candidates(name))
    return "/".join(names[: next(named, len(names) - 1)]), candidate.step


def saves_without_weights(root: str, may_have_tensors: Mapping[Candidate, bool]) -> list[str]:
    """Return a caveat for each step that has only training state, such as an optimizer's."""
    saves: dict[Save | str, list[Candidate]] = defaultdict(list)
    for candidate in may_have_tensors:
        saves[save_of(candidate) or ""].append(candidate)
    notes: list[str] = []
    for save, files in saves.items():
        # Files without a step, such as a shared scaler, need weights only if they are all there is.
        if (save or len(saves) == 1) and not any(
            may_have_tensors[each] and _may_be_weights(each.path) for each in files
        ):
            what = f"step {save[1]} has" if save else "there are"
            names = some_names([each.path for each in files])
            notes.append(Caveat(f"{root}: {what} no weights, only {names}."))
    return notes


def shrunken_saves(candidates: Sequence[Candidate]) -> list[str]:
    """Return a caveat for each step's folder with fewer files of weights than the last."""
    saves: dict[Save, list[Candidate]] = defaultdict(list)
    for each in candidates:
        is_in_a_step = each.step in step_candidates(dirname(each.path))
        if is_in_a_step and _may_be_weights(each.path) and (save := save_of(each)):
            saves[save].append(each)
    notes: list[str] = []
    latest: dict[str, tuple[int, Counter[str]]] = {}
    for (run, step), files in saves.items():
        kinds = Counter(series_of(each.path) for each in files)
        earlier, expected = latest.get(run, (step, kinds))
        if kinds < expected:
            lacking = some_names([basename(kind) for kind in expected - kinds])
            message = f"step {step} lacks weights that step {earlier} has: {lacking}."
            notes.append(Caveat(f"{files[0].location.parent.url}: {message}"))
        else:
            latest[run] = step, kinds
    return notes


def _may_be_weights(path: str) -> bool:
    return not is_training_state(basename(path)) or has_weights_in_state(path)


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
