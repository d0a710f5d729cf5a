"""The diff operation, which compares two checkpoints variable by variable."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import inf
from typing import TYPE_CHECKING, Any

from ....fs import InvalidArgument, Registry
from ....fs._internal import Job, Progress, slowest_io
from ..._documents.results import DiffResult, Skipped, VariableDiff, Verdict
from ..._model.listing import Listing
from ..._model.variable import Variable
from ..._opening.checkpoint import Checkpoint
from ..._opening.request import Uri, ViewName, located, viewings_to_compare
from ..._support.names import matcher
from ..._support.notes import Caveat, unmatched_patterns
from ..._support.order import natural_sorted
from ..._views.renaming import Rules, parse_rules, renamed
from ..execution.chunks import UNREADABLE
from ..execution.executor import Executor
from ..inputs import Examination, Globs, as_list, nothing_selected
from ..numeric.comparison import Difference, Tolerance
from .matching import Match, confirm, match_by_content
from .metadata import differing_metadata
from .pairs import compare, is_transposed

if TYPE_CHECKING:
    from distributed import Client

SAME = ("equal", "close", "moved")
ROUNDED = "only by rounding"

_Pair = tuple[Variable | None, Variable | None]


def diff(
    a: Uri | Checkpoint,
    b: Uri | Checkpoint,
    *,
    rtol: float = 0.0,
    atol: float = 0.0,
    rename: Rules = None,
    by_content: bool = False,
    structure_only: bool = False,
    include: Globs = None,
    exclude: Globs = None,
    registry: Registry | None = None,
    workers: int | None = None,
    client: Client | None = None,
    progress: Progress | None = None,
    strict: bool = False,
    view: ViewName | None = None,
    base: Uri | None = None,
) -> DiffResult:
    """Give a verdict on each variable of two checkpoints, which may differ in format and dtypes.

    Values are close if |a - b| <= atol + rtol * |b|. `rename` maps text, or compiled patterns, in
    A's names to what B has in its place. `by_content` also pairs variables whose values are close
    under another name or transposed. The globs apply to the names on both sides.

    `base` is for whichever sides are adapters. Without it, in the model view, an adapter B gets A.
    """
    for name, value in ("rtol", rtol), ("atol", atol):
        if not 0 <= value < inf:
            raise InvalidArgument(f"{name} must be a finite number and not negative, not {value}.")
    if by_content and structure_only:
        raise InvalidArgument(
            "Pairing by content needs the values, so it cannot be structure only."
        )
    rules = parse_rules(rename)
    include, exclude = as_list(include), as_list(exclude)
    with Examination(registry, strict=strict, view=view, base=base) as examination:
        first, second = _open_both(examination, a, b, registry)
        origins, notes = renamed(first, rules, first.uri)
        pairs = _pairs(first, second, origins, include, exclude)
        if include or exclude:
            notes += unmatched_patterns({*first, *origins, *second}, include, exclude)
        if not pairs:
            notes.append(Caveat("Neither checkpoint holds a variable to compare."))
        io = slowest_io([first._opening.io, second._opening.io])
        with Job(io, workers, progress):
            if structure_only:
                entries = [_by_structure(*pair) for pair in pairs]
            else:
                sides, tolerance = (first._listing, second._listing), Tolerance(rtol, atol)
                entries = _by_values(Executor(io, client), *sides, pairs, tolerance, by_content)
                entries = [_with_scales(entry, first, second) for entry in entries]
        keys, metadata_notes = differing_metadata(first, second)
    examination.notes += notes + metadata_notes
    examination.skip([Skipped(x.name, str(x.note)) for x in entries if x.verdict == "unreadable"])
    is_whole = not (first.problems or second.problems)
    same = is_whole and all(entry.verdict in SAME for entry in entries)
    result = DiffResult(first.uri, second.uri, same, structure_only, (*entries,), ())
    return examination.concluded(replace(result, metadata_differs=tuple(keys)))


def _open_both(
    examination: Examination, a: Uri | Checkpoint, b: Uri | Checkpoint, registry: Registry | None
) -> tuple[Checkpoint, Checkpoint]:
    asked, location = (
        examination.viewing,
        a._location if isinstance(a, Checkpoint) else located(a, registry),
    )
    viewings = viewings_to_compare(asked, location) if asked else (None, None)
    first, second = (
        examination.open(side, one_of_several=True, viewing=viewing)
        for side, viewing in zip((a, b), viewings, strict=True)
    )
    if asked and asked.base is not None and not (first._opening.base or second._opening.base):
        raise InvalidArgument(
            f"Neither {first.uri} nor {second.uri} is a PEFT adapter, so they take no base."
        )
    return first, second


def _pairs(
    a: Checkpoint, b: Checkpoint, origins: dict[str, str], include: list[str], exclude: list[str]
) -> list[_Pair]:
    """Pair the variables by name, in the natural order of the names that they have in B."""
    included: Callable[[str], bool] = matcher(include) if include else lambda name: True
    excluded = matcher(exclude)
    pairs = []
    for name in natural_sorted([*origins, *(name for name in b if name not in origins)]):
        old = origins.get(name)
        names = (name,) if old in (None, name) else (name, str(old))
        if any(map(included, names)) and not any(map(excluded, names)):
            pairs.append((None if old is None else a[old], b.get(name)))
    if not pairs and (include or exclude):
        raise nothing_selected(f"{a.uri} and {b.uri}", [*a, *b], include, exclude)
    return pairs


def _entry(a: Variable | None, b: Variable | None, verdict: Verdict, **more: Any) -> VariableDiff:
    return VariableDiff(
        next(side.name for side in (a, b) if side is not None),
        verdict,
        None if b is None else b.name,
        None if a is None else a.shape,
        None if b is None else b.shape,
        None if a is None else a.dtype.name,
        None if b is None else b.dtype.name,
        **more,
    )


def _by_structure(a: Variable | None, b: Variable | None) -> VariableDiff:
    if a is None or b is None:
        return _entry(a, b, "added" if a is None else "removed")
    if a.shape != b.shape:
        return _entry(a, b, "reshaped")
    return _entry(a, b, "equal" if a.dtype == b.dtype else "differs")


def _by_values(
    executor: Executor,
    first: Listing,
    second: Listing,
    pairs: list[_Pair],
    tolerance: Tolerance,
    by_content: bool,
) -> list[VariableDiff]:
    first.named(a.name for a, b in pairs if a and (b or by_content)).check_expansion()
    second.named(b.name for a, b in pairs if b and (a or by_content)).check_expansion()
    both = [(a.name, b.name) for a, b in pairs if a and b]
    work = partial(_judge, tolerance=tolerance, by_content=by_content)
    judged = iter(
        executor.map(work, first.named(a for a, _ in both), second.named(b for _, b in both))
    )
    entries = [next(judged) if a and b else _by_structure(a, b) for a, b in pairs]
    if not by_content:
        return entries

    removed, added = ([x.name for x in entries if x.verdict == v] for v in ("removed", "added"))
    matches = match_by_content(executor, first.named(removed), second.named(added), tolerance)
    taken = {other for other, _ in matches.values()}
    return [
        _moved(first[entry.name], second[found[0]], found[1])
        if entry.verdict == "removed" and (found := matches.get(entry.name))
        else entry
        for entry in entries
        if not (entry.verdict == "added" and entry.name in taken)
    ]


def _with_scales(entry: VariableDiff, first: Checkpoint, second: Checkpoint) -> VariableDiff:
    if entry.verdict in SAME and entry.name_b is not None:
        a = first._listing.traits(entry.name).quantization
        b = second._listing.traits(entry.name_b).quantization
        if a and b and a != b:
            return replace(entry, verdict="differs", note="in its scale or zero point")
    return entry


def _judge(a: Variable, b: Variable, tolerance: Tolerance, by_content: bool) -> VariableDiff:
    entry = _entry(a, b, "reshaped")
    if a.shape == b.shape:
        try:
            found = compare(a, b, tuple(range(a.ndim)), tolerance)
        except UNREADABLE as error:
            return _entry(a, b, "unreadable", note=str(error))
        assert found is not None
        verdict: Verdict = "differs" if found.beyond else "close" if found.differing else "equal"
        entry = _measured(a, b, verdict, found)
    if by_content and entry.verdict in ("differs", "reshaped"):
        match = confirm(a, b, tolerance, as_stored=False)
        return entry if match is None else _moved(a, b, match)
    return entry


def _moved(a: Variable, b: Variable, match: Match) -> VariableDiff:
    entry = _measured(a, b, "moved", match.difference)
    return replace(entry, transposed=is_transposed(match.axes))


def _measured(a: Variable, b: Variable, verdict: Verdict, found: Difference) -> VariableDiff:
    if not (a.dtype._is_numeric and b.dtype._is_numeric):
        return _entry(a, b, verdict, differing=found.differing)
    return _entry(
        a,
        b,
        verdict,
        differing=found.differing,
        max_abs=found.max_abs,
        max_rel=found.max_rel,
        cosine=found.cosine,
        note=ROUNDED if found.differing and found.rounded else None,
    )
