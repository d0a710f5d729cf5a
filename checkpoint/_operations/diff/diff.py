"""The diff operation, which compares two checkpoints variable by variable."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from math import inf
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, get_args

from ....fs import InvalidArgument, Registry
from ....fs._internal import LOCAL_IO, Job, Progress, slowest_io
from ..._documents.diff import DiffResult, VariableDiff, Verdict
from ..._documents.results import Skipped
from ..._model.listing import Listing
from ..._model.variable import Variable
from ..._opening.checkpoint import Checkpoint
from ..._opening.request import Uri, Viewing, ViewName, located, viewings_to_compare
from ..._support.names import matcher
from ..._support.notes import Caveat, unmatched_patterns
from ..._support.order import natural_sorted
from ..._views.context import Context
from ..._views.parameters import recorded_ties
from ..._views.renaming import Rule, Rules, parse_rules
from ..._views.wrappers import unwrapped
from ..execution.chunks import UNREADABLE
from ..execution.executor import Executor
from ..inputs import Examination, Globs, as_list, nothing_selected
from ..numeric.comparison import Difference, Tolerance
from .groups import SAME, Judged, Order, arranged, grouped, packed
from .in_memory import MAPPING, listing_of
from .matching import Match, confirm, match_by_content
from .metadata import differing_metadata
from .pairs import compare, is_transposed
from .prefixes import PrefixHint, paired_names

if TYPE_CHECKING:
    from distributed import Client

ROUNDED = "only by rounding"

Side: TypeAlias = Uri | Checkpoint | Mapping[str, Any]


class _Pairs(NamedTuple):
    """The names that pair variables, and each variable's own on each side that has it."""

    names: list[str]
    in_a: list[str | None]
    in_b: list[str | None]


def diff(
    a: Side,
    b: Side,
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
    strip_prefix: Globs = None,
    sort: Order = "name",
    top: int | None = None,
    depth: int | None = None,
) -> DiffResult:
    """Give a verdict on each variable of two checkpoints, which may differ in format and dtypes.

    Either side may be a mapping of arrays or tensors, such as a state dict. Values are close if
    |a - b| <= atol + rtol * |b|. `strip_prefix` comes off the names of both sides. `rename` then
    maps text, or compiled patterns, in A's names to what B has in its place. `by_content` also
    pairs variables whose values are close under another name or transposed. The globs apply to the
    names on both sides.

    A group is a layer, or the names that share their first `depth` parts. `top` keeps only the
    variables and groups that changed most, and `sort="change"` puts those first.

    `base` is for whichever sides are adapters. Without it, in the model view, an adapter B gets A.
    """
    for name, value in ("rtol", rtol), ("atol", atol):
        if not 0 <= value < inf:
            raise InvalidArgument(f"{name} must be a finite number and not negative, not {value}.")
    if by_content and structure_only:
        raise InvalidArgument(
            "Pairing by content needs the values, so it cannot be structure only."
        )
    if sort not in get_args(Order):
        raise InvalidArgument(f"A diff is sorted by name or change, not by {sort!r}.")
    for name, count in ("top", top), ("depth", depth):
        if count is not None and count < 1:
            raise InvalidArgument(f"{name} must be at least 1, not {count}.")
    if client is not None and (_is_in_memory(a) or _is_in_memory(b)):
        raise InvalidArgument("A cluster cannot read a mapping in this process. Omit the client.")
    rules = parse_rules(rename)
    include, exclude = as_list(include), as_list(exclude)
    with Examination(registry, strict=strict, view=view, base=base) as examination:
        sides = _open_both(examination, a, b, registry)
        opened = [side for side in sides if isinstance(side, Checkpoint)]
        first, second = (x._listing if isinstance(x, Checkpoint) else x for x in sides)
        pairs, notes = _pairs(first, second, as_list(strip_prefix), rules, include, exclude)
        io = slowest_io([LOCAL_IO, *(side._opening.io for side in opened)])
        with Job(io, workers, progress):
            if structure_only:
                judged = {
                    x: _by_structure(first, second, *pair) for x, *pair in zip(*pairs, strict=True)
                }
            else:
                executor, tolerance = Executor(io, client), Tolerance(rtol, atol)
                judged = _by_values(executor, first, second, pairs, tolerance, by_content)
                for name, each in judged.items():
                    judged[name] = _with_scales(each, first, second)
        keys, metadata_notes = differing_metadata(*opened) if len(opened) == 2 else ([], [])
    ties = {"removed": recorded_ties(first), "added": recorded_ties(second)}
    entries = tuple(_with_tie(each.entry, ties) for each in judged.values())
    examination.notes += notes + metadata_notes
    examination.skip([Skipped(x.name, str(x.note)) for x in entries if x.verdict == "unreadable"])
    is_whole = not (first.problems or second.problems)
    same = is_whole and all(entry.verdict in SAME for entry in entries)
    groups = () if structure_only else grouped(judged.items(), depth)
    result = replace(
        DiffResult(first.origin.url, second.origin.url, same, structure_only, entries, ()),
        metadata_differs=tuple(keys),
        groups=groups,
        untouched=tuple(group.name for group in groups if not group.changed),
        suggested_prefixes=next(((*x.prefixes,) for x in notes if isinstance(x, PrefixHint)), ()),
        base_a=_base_of(sides[0]),
        base_b=_base_of(sides[1]),
    )
    return examination.concluded(arranged(result, sort, top))


def _with_tie(entry: VariableDiff, ties: Mapping[str, Mapping[str, str]]) -> VariableDiff:
    """Explain a name that one side lacks, as a format that saves tied weights once does."""
    original = ties.get(entry.verdict, {}).get(entry.name)
    return replace(entry, note=f"tied to {original}") if original else entry


def _base_of(side: Checkpoint | Listing) -> str | None:
    base = side._opening.base if isinstance(side, Checkpoint) else None
    return base.request.url if base else None


def _is_in_memory(side: Side) -> bool:
    return isinstance(side, Mapping) and not isinstance(side, Checkpoint)


def _open_both(
    examination: Examination, a: Any, b: Any, registry: Registry | None
) -> list[Checkpoint | Listing]:
    """Open each side, or list it if it is in memory."""
    for side in a, b:
        if hasattr(side, "state_dict"):
            raise InvalidArgument(f"A {type(side).__name__} is no mapping. Pass its state_dict().")
        if hasattr(side, "shape") or isinstance(side, Iterator | list):
            raise InvalidArgument(f"A {type(side).__name__} is no mapping. Make a dict of it.")
    asked = examination.viewing
    viewings: tuple[Viewing | None, ...] = (asked, asked)
    if asked and not _is_in_memory(a):
        location = a._location if isinstance(a, Checkpoint) else located(a, registry)
        viewings = viewings_to_compare(asked, location)
    sides: list[Checkpoint | Listing] = []
    for side, viewing in zip((a, b), viewings, strict=True):
        if _is_in_memory(side):
            listing = listing_of(side)
            if viewing and viewing.view == "model":
                listing = unwrapped(listing, Context(MAPPING, lambda name: None))
            examination.notes += listing.notes
            sides.append(listing)
        else:
            sides.append(examination.open(side, one_of_several=True, viewing=viewing))
    has_base = any(isinstance(side, Checkpoint) and side._opening.base for side in sides)
    if asked and asked.base is not None and not has_base:
        first, second = (side.uri if isinstance(side, Checkpoint) else MAPPING for side in sides)
        raise InvalidArgument(
            f"Neither {first} nor {second} is a PEFT adapter, so they take no base."
        )
    return sides


def _pairs(
    a: Listing,
    b: Listing,
    prefixes: list[str],
    rules: list[Rule],
    include: list[str],
    exclude: list[str],
) -> tuple[_Pairs, list[str]]:
    """Pair the variables, in the natural order of the names that pair them, and give notes."""
    names_a, names_b, notes = paired_names(a, b, prefixes, rules)
    included: Callable[[str], bool] = matcher(include) if include else lambda name: True
    excluded = matcher(exclude)
    pairs = _Pairs([], [], [])
    for name in natural_sorted([*(names_a | names_b)]):
        in_a, in_b = names_a.get(name), names_b.get(name)
        names = {name, in_a or name, in_b or name}
        if any(map(included, names)) and not any(map(excluded, names)):
            pairs.names.append(name)
            pairs.in_a.append(in_a)
            pairs.in_b.append(in_b)
    if include or exclude:
        if not pairs.names:
            both = f"{a.origin.url} and {b.origin.url}"
            raise nothing_selected(both, [*a.names, *b.names], include, exclude)
        notes += unmatched_patterns({*a.names, *b.names, *names_a, *names_b}, include, exclude)
    if not pairs.names:
        notes.append(Caveat("Neither checkpoint holds a variable to compare."))
    return pairs, notes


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


def _by_structure(first: Listing, second: Listing, *pair: str | None) -> Judged:
    a, b = (None if x is None else side[x] for side, x in zip((first, second), pair, strict=True))
    if a is None or b is None:
        return Judged(_entry(a, b, "added" if a is None else "removed"))
    if a.shape != b.shape:
        return Judged(_entry(a, b, "reshaped"))
    return Judged(_entry(a, b, "equal" if a.dtype == b.dtype else "differs"))


def _by_values(
    executor: Executor,
    first: Listing,
    second: Listing,
    pairs: _Pairs,
    tolerance: Tolerance,
    by_content: bool,
) -> dict[str, Judged]:
    def rows(side: int, *, alone_too: bool) -> Listing:
        names = (
            pair[side] for _, *pair in zip(*pairs, strict=True) if alone_too or None not in pair
        )
        return (first, second)[side].named(name for name in names if name is not None)

    paired = [rows(side, alone_too=False) for side in (0, 1)]
    for side, listing in enumerate(paired):
        (rows(side, alone_too=True) if by_content else listing).check_expansion()
    work = partial(_judge, tolerance=tolerance, by_content=by_content)
    compared = iter(executor.map(work, *paired))
    judged = {
        name: _by_structure(first, second, *pair) if None in pair else next(compared)
        for name, *pair in zip(*pairs, strict=True)
    }
    if not by_content:
        return judged

    removed, added = (
        {x.entry.name: name for name, x in judged.items() if x.entry.verdict == verdict}
        for verdict in ("removed", "added")
    )
    matches = match_by_content(executor, first.named(removed), second.named(added), tolerance)
    for name, (other, match) in matches.items():
        judged[removed[name]] = _moved(first[name], second[other], match)
        del judged[added[other]]
    return judged


def _with_scales(judged: Judged, first: Listing, second: Listing) -> Judged:
    entry = judged.entry
    if entry.differing is not None and entry.name_b is not None:
        a, b = first.traits(entry.name).quantization, second.traits(entry.name_b).quantization
        if a and b and a != b:
            if entry.verdict in SAME:
                entry = replace(entry, verdict="differs", note="in its scale or zero point")
            return Judged(replace(entry, relative_l2=None))  # The integers have other units.
    return judged


def _judge(a: Variable, b: Variable, tolerance: Tolerance, by_content: bool) -> Judged:
    if a.shape != b.shape:
        judged = Judged(_entry(a, b, "reshaped"))
    else:
        try:
            found = compare(a, b, tuple(range(a.ndim)), tolerance)
        except UNREADABLE as error:
            return Judged(_entry(a, b, "unreadable", note=str(error)))
        assert found is not None
        verdict: Verdict = "differs" if found.beyond else "close" if found.differing else "equal"
        judged = _measured(a, b, verdict, found)
    if by_content and judged.entry.verdict in ("differs", "reshaped"):
        match = confirm(a, b, tolerance, as_stored=False)
        return judged if match is None else _moved(a, b, match)
    return judged


def _moved(a: Variable, b: Variable, match: Match) -> Judged:
    return _measured(a, b, "moved", match.difference, transposed=is_transposed(match.axes))


def _measured(
    a: Variable, b: Variable, verdict: Verdict, found: Difference, *, transposed: bool = False
) -> Judged:
    if not (a.dtype._is_numeric and b.dtype._is_numeric):
        return Judged(_entry(a, b, verdict, differing=found.differing, transposed=transposed))
    entry = _entry(
        a,
        b,
        verdict,
        differing=found.differing,
        max_abs=found.max_abs,
        max_rel=found.max_rel,
        cosine=found.cosine,
        transposed=transposed,
        note=ROUNDED if found.differing and found.rounded else None,
        relative_l2=found.relative_l2,
    )
    return Judged(entry, packed(found), a.dtype.kind in ("float", "complex"))
