"""When did this run go bad?"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import groupby
from math import prod
from posixpath import dirname
from typing import TYPE_CHECKING, NamedTuple

from ...fs import CkptlensError, NotFound, Registry
from .._checkpoint import open_checkpoint
from .._documents import count_parameters
from .._errors import UnknownVariable, UnsupportedFeature
from .._names import matcher, near_names
from .._variable import Variable
from .crew import Crew, Progress
from .finite import NonFinite, can_be_non_finite, non_finite
from .results import FirstNonFinite, Problem, ScannedCheckpoint, ScanResult, Skipped, VariableStats
from .runner import Globs, Hand, Unit, Uri, as_list, located, nothing_selected, run_units
from .stats import variable_stats
from .steps import series_of
from .walk import Stop, checkpoints_below, is_about_storage

if TYPE_CHECKING:
    from distributed import Client

# Each open checkpoint holds its listing, and perhaps a child process.
_OPEN_AT_ONCE_LOCAL = 2
_OPEN_AT_ONCE_REMOTE = 8


class _Question(NamedTuple):
    finite: bool
    follows: Callable[[str], bool]
    include: list[str]
    exclude: list[str]
    layouts: dict[frozenset[_Key], frozenset[_Key]]
    """A run's checkpoints have the same variables, so one copy of their keys is kept."""


class _Key(NamedTuple):
    name: str
    shape: tuple[int, ...]


class _Reading(NamedTuple):
    entry: ScannedCheckpoint
    suspects: list[tuple[_Key, NonFinite]]
    keys: frozenset[_Key]
    """Of all its variables."""


def scan(
    folder: Uri,
    *,
    finite: bool = False,
    names: Globs = None,
    include: Globs = None,
    exclude: Globs = None,
    registry: Registry | None = None,
    workers: int | None = None,
    client: Client | None = None,
    progress: Progress | None = None,
) -> ScanResult:
    """Every checkpoint below `folder`, in step order. An unreadable one is listed with its error.

    `finite` looks for the first NaN or Inf. `names`, which may be globs, are variables to give the
    statistics of at each step. `progress` counts checkpoints, and fractions of them.
    """
    root, names = located(folder, registry), as_list(names)
    question = _Question(finite, matcher(names), as_list(include), as_list(exclude), {})
    with Crew(workers, progress, is_local=root.is_local) as crew:
        stops = checkpoints_below(crew, root)
        if not stops:
            raise NotFound(f"{root.url}: there is no checkpoint in this folder or below it.")
        crew.expect(len(stops))
        width = _OPEN_AT_ONCE_LOCAL if root.is_local else _OPEN_AT_ONCE_REMOTE
        readings = crew.map(partial(_read, crew, client, question, root.url), stops, width)
    stops, readings = _without_sidecars(stops, readings)
    _check_something_matched(root.url, readings, names, question)
    entries = [reading.entry for reading in readings]
    masks: list[str] = []
    if finite:
        entries, masks = _blame(stops, readings)
    first = next((entry for entry in entries if entry.non_finite), None)
    culprit = FirstNonFinite(first.uri, first.step, first.non_finite or ()) if first else None
    return ScanResult(root.url, tuple(entries), culprit, tuple(masks))


def _read(
    crew: Crew, client: Client | None, question: _Question, root_url: str, stop: Stop
) -> _Reading:
    entry = ScannedCheckpoint(stop.location.url, stop.format, stop.step)
    try:
        if stop.error is not None:
            raise stop.error
        with open_checkpoint(stop.location) as checkpoint:
            variables = checkpoint.select(question.include, question.exclude)
            entry = replace(
                entry,
                format=checkpoint.format,
                variables=len(variables),
                parameters=count_parameters(variables),
                nbytes=sum(variable.nbytes for variable in variables),
            )
            checked = {v.name for v in variables if question.finite and can_be_non_finite(v)}
            read = [v for v in checkpoint.select() if v.name in checked or question.follows(v.name)]
            checkpoint._check_expansion(read)
            units = [
                Unit((v.name,), v.nbytes, (v.name in checked, question.follows(v.name)))
                for v in read
            ]
            outcomes = run_units(crew, client, _measure, [checkpoint], units, weight=1)
    except CkptlensError as error:
        is_the_path_given = stop.location.url == root_url and stop.format is None
        if is_about_storage(error) or is_the_path_given:
            raise
        crew.advance(1)
        return _Reading(replace(entry, error=Problem(error.code, str(error))), [], frozenset())
    entry = replace(
        entry,
        stats=tuple(other for _, other in outcomes if isinstance(other, VariableStats)),
        skipped=tuple(other for _, other in outcomes if isinstance(other, Skipped)),
    )
    suspects = [
        (_Key(variable.name, variable.shape), counts)
        for variable, (counts, _) in zip(read, outcomes, strict=True)
        if any(counts)
    ]
    keys = frozenset(_Key(v.name, v.shape) for v in checkpoint._variables.values())
    return _Reading(entry, suspects, question.layouts.setdefault(keys, keys))


def _measure(
    hand: Hand, variable: Variable, check: bool, follow: bool
) -> tuple[NonFinite, VariableStats | Skipped | None]:
    followed = variable_stats(hand, variable) if follow else None
    if not check or (isinstance(followed, VariableStats) and not followed.nan + followed.inf):
        return NonFinite(), followed
    try:
        return non_finite(hand, variable), followed
    except UnsupportedFeature as error:
        return NonFinite(), Skipped(variable.name, str(error))


def _without_sidecars(
    stops: list[Stop], readings: list[_Reading]
) -> tuple[list[Stop], list[_Reading]]:
    """A file with no tensors, such as `scheduler.pt`, is no checkpoint if one lies beside it."""
    pairs = list(zip(stops, readings, strict=True))
    filled = {(dirname(stop.path), stop.step) for stop, reading in pairs if reading.keys}
    kept = [
        (stop, reading)
        for stop, reading in pairs
        if reading.keys or reading.entry.error or (dirname(stop.path), stop.step) not in filled
    ]
    return [stop for stop, _ in kept], [reading for _, reading in kept]


def _check_something_matched(
    url: str, readings: list[_Reading], names: list[str], question: _Question
) -> None:
    entries = [reading.entry for reading in readings if reading.entry.error is None]
    if not entries:
        return
    known = {key.name for keys in question.layouts for key in keys}
    if (question.include or question.exclude) and not any(entry.variables for entry in entries):
        raise nothing_selected(url, sorted(known), question.include, question.exclude)
    followed = {each.name for entry in entries for each in entry.stats}
    followed |= {each.name for entry in entries for each in entry.skipped}
    for name in names:
        if not any(map(matcher(name), followed)):
            near = near_names(name, sorted(known))
            hint = f" Did you mean {', '.join(map(repr, near))}?" if near else ""
            raise UnknownVariable(f"{url}: no checkpoint has a variable {name!r}.{hint}", near)


def _blame(
    stops: list[Stop], readings: list[_Reading]
) -> tuple[list[ScannedCheckpoint], list[str]]:
    """The entries with their culprits, and the names of the masks.

    A mask is there from the first checkpoint of its series, such as `#/model.pt`, and was not seen
    finite at an earlier step. It is blamed only if it spreads.
    """
    masks: dict[_Key, int] = {}
    begun: set[str] = set()
    earlier: set[_Key] = set()
    entries = []
    for _, group in groupby(zip(stops, readings, strict=True), lambda pair: pair[1].entry.step):
        at_step = list(group)
        for stop, (entry, suspects, _) in at_step:
            if entry.error is None:
                series = series_of(stop.path)
                blamed = []
                for key, counts in suspects:
                    if not _is_like_a_mask(key, counts):
                        blamed.append(key.name)
                    elif series not in begun and key not in earlier:
                        masks[key] = max(masks.get(key, 0), counts.inf)
                    elif counts.inf > masks.get(key, 0):
                        blamed.append(key.name)
                begun.add(series)
                entry = replace(entry, non_finite=tuple(blamed))
            entries.append(entry)
        earlier.update(*(reading.keys for _, reading in at_step))
    return entries, list(dict.fromkeys(key.name for key in masks))


def _is_like_a_mask(key: _Key, counts: NonFinite) -> bool:
    """Only -inf, or a lone infinite number, such as the best loss so far."""
    return not counts.nan and (counts.inf == counts.negative_inf or prod(key.shape) == 1)
