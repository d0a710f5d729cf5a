"""The scan operation, which goes through the checkpoints of a run to find where it went bad."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from itertools import groupby
from math import prod
from posixpath import dirname
from typing import TYPE_CHECKING, NamedTuple

from ....fs import CkptlensError, NotFound, Registry
from ....fs._internal import Job, Progress, expect_progress, parallel_map, progress_step
from ..._documents.results import Skipped
from ..._documents.scan import FirstJump, FirstNonFinite, ScannedCheckpoint, ScanResult
from ..._documents.verify import Problem
from ..._model.listing import Listing
from ..._model.variable import Variable
from ..._opening.checkpoint import Checkpoint
from ..._opening.provenance import open_listing
from ..._opening.request import OpenRequest, Uri, Viewing, ViewName, located
from ..._support.errors import UnknownVariable, UnsupportedFeature
from ..._support.names import matcher, near_names, series_of, some_names, suggestion
from ..._support.notes import Caveat, about, is_complete, unmatched_patterns
from ..._support.whole_parts import without_whole_parts
from ..execution.executor import Executor
from ..finite import NonFinite, can_be_non_finite, non_finite
from ..inputs import Examination, Globs, as_list, nothing_selected
from ..numeric.movement import Movement
from ..stats.measure import measure
from .drift import Trail, weights_of
from .gaps import empty_saves, save_of, saves_without_weights, shrunken_saves
from .live import unfinished_notes
from .series import breaks_between, run_of, series_of_weights
from .training_state import parameters_of, recorded_loss
from .walk import Candidate, checkpoints_below, is_about_storage

if TYPE_CHECKING:
    from distributed import Client

_MAX_OPEN = 8  # Each open checkpoint holds its listing, and perhaps a child process.


class _Question(NamedTuple):
    viewing: Viewing
    finite: bool
    follows: Callable[[str], bool]
    include: list[str]
    exclude: list[str]
    layouts: dict[frozenset[_Key], frozenset[_Key]]
    """One copy of each set of keys, since a run's checkpoints have the same variables."""


class _Key(NamedTuple):
    name: str
    shape: tuple[int, ...]


class _Reading(NamedTuple):
    entry: ScannedCheckpoint
    suspects: list[tuple[_Key, NonFinite]]
    keys: frozenset[_Key]
    """The keys of all its variables."""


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
    strict: bool = False,
    view: ViewName | None = None,
    base: Uri | None = None,
    drift: bool = False,
) -> ScanResult:
    """List every checkpoint below `folder` in step order, an unreadable one with its error.

    `finite` looks for the first NaN or Inf. `names`, which may be globs, are variables to give the
    statistics of at each step. `drift` measures how far each step's weights moved from the step
    before, and looks for the first jump. `progress` counts checkpoints, and fractions of them.
    """
    root, names = located(folder, registry), as_list(names)
    examination = Examination(registry, strict=strict, view=view, base=base)
    viewing = (examination.viewing or Viewing())._replace(needs_adapter=False)
    question = _Question(viewing, finite, matcher(names), as_list(include), as_list(exclude), {})
    with Job(root._io, workers, progress):
        if viewing.base is not None:  # A fault of the base must not be blamed on each adapter.
            wanted = OpenRequest(viewing.base, viewing.base.url, viewing=Viewing("model"))
            open_listing(wanted)[0].close()
        candidates, folders = checkpoints_below(
            root, examination.notes, joins_ranks=viewing.view == "model"
        )
        if not candidates:
            raise NotFound(f"{root.url}: there is no checkpoint in this folder or below it.")
        expect_progress(len(candidates))
        executor = Executor(root._io, client)
        read = partial(_read, executor, question, root.url)
        done: dict[str, _Reading] = {}
        alone: list[str] = []
        followed: list[list[Candidate]] = []
        all_series = series_of_weights(candidates)
        for series in all_series if drift else ():
            with closing(Trail(executor)) as trail:
                done |= {candidate.path: read(candidate, trail) for candidate in series}
                if any(done[x.path].entry.drift for x in series):
                    followed.append(series)
                elif trail.last_step is not None:
                    alone.append(series[0].path)
        rest = [candidate for candidate in candidates if candidate.path not in done]
        readings = parallel_map(read, rest, min(2 * root._io.small_width, _MAX_OPEN))
        done |= {x.path: reading for x, reading in zip(rest, readings, strict=True)}
        pairs = [(candidate, done[candidate.path]) for candidate in candidates]
        unfinished = unfinished_notes([(x, y.entry.error.code) for x, y in pairs if y.entry.error])
    examination.notes += unfinished.values()
    examination.notes += saves_without_weights(
        root.url, {x: x.path in unfinished or bool(y.keys or y.entry.error) for x, y in pairs}
    )
    examination.notes += empty_saves(root.url, candidates, folders)
    candidates, readings = _without_sidecars([x for x in pairs if x[0].path not in unfinished])
    _check_something_matched(root.url, readings, names, question)
    entries = [reading.entry for reading in readings]
    masks: list[str] = []
    if finite:
        entries, masks = _blame(candidates, readings)
    entries = _with_runs(candidates, entries, all_series)
    entries = _with_notes(examination, question, candidates, entries)
    first = next((entry for entry in entries if entry.non_finite), None)
    culprit = FirstNonFinite(first.uri, first.step, first.non_finite or ()) if first else None
    jumps = (FirstJump(x.uri, x.step, x.drift.leapt) for x in entries if x.drift and x.drift.leapt)
    if drift and not any(entry.drift for entry in entries):
        message = "no two steps have a weight in common, so there is no drift to measure."
        examination.notes.append(Caveat(f"{root.url}: {message}"))
    elif alone:
        message = f"there is no other step to compare {some_names(alone)} with."
        examination.notes.append(Caveat(f"{root.url}: {message}"))
    examination.notes += breaks_between(followed)
    result = ScanResult(root.url, (*entries,), culprit, (*masks,), first_jump=next(jumps, None))
    return examination.concluded(result)


def _with_runs(
    candidates: list[Candidate], entries: list[ScannedCheckpoint], series: list[list[Candidate]]
) -> list[ScannedCheckpoint]:
    listed = set(candidates)
    series = [[x for x in each if x in listed] for each in series]
    starts = {x.path: each[0].location.url for each in series for x in each}
    pairs = zip(candidates, entries, strict=True)
    return [replace(entry, run=run_of(x), series=starts.get(x.path)) for x, entry in pairs]


def _with_notes(
    examination: Examination,
    question: _Question,
    candidates: list[Candidate],
    entries: list[ScannedCheckpoint],
) -> list[ScannedCheckpoint]:
    """Settle each entry's notes, and give the examination those and the run's own."""
    each_notes, gaps = without_whole_parts([entry.notes for entry in entries])
    examination.notes += gaps or shrunken_saves(candidates)
    if question.layouts and (question.include or question.exclude):
        known = {key.name for keys in question.layouts for key in keys}
        examination.notes += unmatched_patterns(known, question.include, question.exclude)
    saves = [save_of(candidate) or candidate.path for candidate in candidates]
    examined = {save for save, x in zip(saves, entries, strict=True) if x.variables or x.error}
    settled = []
    for save, entry, notes in zip(saves, entries, each_notes, strict=True):
        if save not in examined and (question.finite or question.include or question.exclude):
            notes.append(Caveat("No variable was selected, here or elsewhere at this step."))
        for note in notes:  # One about the archive around them all is said once.
            is_about_archive = entry.uri.startswith(f"{note.partition(': ')[0]}/")
            examination.notes.append(note if is_about_archive else about(entry.uri, note))
        complete = is_complete(notes) and not (entry.skipped or entry.error)
        settled.append(replace(entry, notes=tuple(notes), complete=complete))
    examination.skip([each for entry in entries for each in entry.skipped])
    return settled


def _read(
    executor: Executor,
    question: _Question,
    root_url: str,
    candidate: Candidate,
    trail: Trail | None = None,
) -> _Reading:
    entry = ScannedCheckpoint(candidate.location.url, candidate.format, candidate.step)
    with progress_step(1, 1):
        try:
            if candidate.error is not None:
                raise candidate.error
            request = OpenRequest(candidate.location, entry.uri, viewing=question.viewing)
            with ExitStack() as opened:
                checkpoint = opened.enter_context(Checkpoint(*open_listing(request)))
                listing = checkpoint._listing
                chosen = listing.select(question.include, question.exclude)
                entry = replace(entry, format=checkpoint.format, **chosen.totals()._asdict())
                notes, target = checkpoint._notes_and_problems, checkpoint._opening.target
                if target._is_folder and target.entries is None:
                    notes.append(
                        Caveat(f"{target.url}: cannot be listed, to find its other files.")
                    )
                entry = replace(entry, notes=tuple(notes))
                weights, step = weights_of(listing, chosen) if trail else None, entry.step or 0
                if trail and weights:
                    loss, notes = recorded_loss(checkpoint, step, trail.last_step)
                    entry = replace(entry, loss=loss, notes=(*entry.notes, *notes))
                    entry, suspects, weights = _follow(
                        executor, question, trail, entry, listing, weights
                    )
                else:
                    entry, suspects = _measure(executor, question, entry, listing, chosen, {})
                named = [*(key.name for key, _ in suspects), *(each.name for each in entry.stats)]
                state = parameters_of(checkpoint, dict.fromkeys(named))
                entry = replace(entry, optimizer_state=state)
                if trail and weights:
                    trail.keep(weights, step, opened)
        except CkptlensError as error:
            is_the_path_given = candidate.location.url == root_url and candidate.format is None
            if is_about_storage(error) or is_the_path_given:
                raise
            return _Reading(replace(entry, error=Problem(error.code, str(error))), [], frozenset())
    keys = frozenset(_Key(row.name, row.spec.shape) for row in listing)
    return _Reading(entry, suspects, question.layouts.setdefault(keys, keys))


def _follow(
    executor: Executor,
    question: _Question,
    trail: Trail,
    entry: ScannedCheckpoint,
    listing: Listing,
    weights: Listing,
) -> tuple[ScannedCheckpoint, list[tuple[_Key, NonFinite]], Listing]:
    """Do what `_measure` does, and add the drift. Also return the weights, as they are held."""
    weights.check_expansion()
    with progress_step(1, 3 * weights.totals().nbytes):
        listing = trail.held(listing, weights, question.follows)
        weights = listing.named(weights.names)
        drift, moves, skipped, notes = trail.compare(weights, entry.step or 0)
        chosen = listing.select(question.include, question.exclude)
        entry, suspects = _measure(executor, question, entry, listing, chosen, moves)
    skipped = tuple({each.name: each for each in (*entry.skipped, *skipped)}.values())
    entry = replace(entry, drift=drift, skipped=skipped, notes=(*entry.notes, *notes))
    return entry, suspects, weights


def _measure(
    executor: Executor,
    question: _Question,
    entry: ScannedCheckpoint,
    listing: Listing,
    chosen: Listing,
    moves: Mapping[str, Movement],
) -> tuple[ScannedCheckpoint, list[tuple[_Key, NonFinite]]]:
    """Add the followed variables' statistics to `entry`, and find the chosen ones' NaN and Inf.

    Those of the variables in `moves` have been counted already.
    """
    followed = listing.where(map(question.follows, listing.names))
    checked = chosen.where(question.finite and can_be_non_finite(x.dtype) for x in chosen.specs)
    read = listing.where(name in followed or name in checked for name in listing.names)
    read.check_expansion()
    with progress_step(1, read.totals().nbytes):
        stats, skipped = measure(executor, followed)
        settled = {each.name for each in stats if not each.nan + each.inf}
        settled.update(each.name for each in skipped)
        checked = checked.where(name not in settled for name in checked.names)
        unread = checked.where(name not in moves for name in checked.names)
        counted = iter(executor.map(_non_finite_or_skipped, unread))
    outcomes = [
        NonFinite(x.nan, x.inf, x.negative_inf) if (x := moves.get(name)) else next(counted)
        for name in checked.names
    ]
    skipped += tuple(each for each in outcomes if isinstance(each, Skipped))
    suspects = [
        (_Key(row.name, row.spec.shape), counts)
        for row, counts in zip(checked, outcomes, strict=True)
        if isinstance(counts, NonFinite) and any(counts)
    ]
    in_order = sorted(skipped, key=lambda each: read.find(each.name))
    return replace(entry, stats=tuple(stats), skipped=tuple(in_order)), suspects


def _non_finite_or_skipped(variable: Variable) -> NonFinite | Skipped:
    try:
        return non_finite(variable)
    except UnsupportedFeature as error:
        return Skipped(variable.name, str(error))


def _without_sidecars(
    pairs: list[tuple[Candidate, _Reading]],
) -> tuple[list[Candidate], list[_Reading]]:
    """Drop files with no tensors, such as `scheduler.pt`, that lie beside a checkpoint."""
    filled = {
        (dirname(candidate.path), candidate.step) for candidate, reading in pairs if reading.keys
    }
    kept = [
        (candidate, reading)
        for candidate, reading in pairs
        if reading.keys
        or reading.entry.error
        or (dirname(candidate.path), candidate.step) not in filled
    ]
    return [candidate for candidate, _ in kept], [reading for _, reading in kept]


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
            hint = suggestion(near)
            raise UnknownVariable(f"{url}: no checkpoint has a variable {name!r}.{hint}", near)


def _blame(
    candidates: list[Candidate], readings: list[_Reading]
) -> tuple[list[ScannedCheckpoint], list[str]]:
    """Return the entries with their culprits, and the names of the masks.

    A mask is there from the first checkpoint of its series, such as `#/model.pt`, and was not seen
    finite at an earlier step. It is blamed only if it spreads.
    """
    masks: dict[_Key, int] = {}
    begun: set[str] = set()
    earlier: set[_Key] = set()
    entries = []
    for _, group in groupby(
        zip(candidates, readings, strict=True), lambda pair: pair[1].entry.step
    ):
        at_step = list(group)
        for candidate, (entry, suspects, _) in at_step:
            if entry.error is None:
                series = series_of(candidate.path)
                blamed = []
                for key, counts in suspects:
                    if not counts.is_like_a_mask(prod(key.shape)):
                        blamed.append(key.name)
                    elif series not in begun and key not in earlier:
                        masks[key] = max(masks.get(key, 0), counts.inf)
                    elif counts.inf > masks.get(key, 0):
                        blamed.append(key.name)
                begun.add(series)
                entry = replace(entry, non_finite=tuple(blamed) if entry.variables else None)
            entries.append(entry)
        earlier.update(*(reading.keys for _, reading in at_step))
    return entries, list(dict.fromkeys(key.name for key in masks))
