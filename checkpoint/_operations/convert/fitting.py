"""Makes variables fit another program: transposed, or named, shaped and typed as a reference is."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from ....fs import InvalidArgument
from ..._engine.dtypes import DType
from ..._engine.packed import Mislabelled
from ..._engine.reshaped import Reshaped
from ..._engine.source import Source
from ..._engine.wrappers import Transposed
from ..._model.listing import Listing
from ..._model.rows import Row, TensorSpec
from ..._support.names import matcher, some_names
from ..._support.notes import Caveat
from ..._views.parameters import recorded_ties, without_buffers

Origins = dict[str, str]
"""The source's name for each name that is written."""

_MAX_LISTED = 20
_MAX_PREFIXES = 16


def transposed(
    listing: Listing, origins: Origins, globs: Sequence[str]
) -> tuple[Listing, list[str]]:
    """Swap the last two axes of the variables that a glob matches, by their old name or new."""
    chosen: set[str] = set()
    notes: list[str] = []
    for glob in globs:
        matches = matcher(glob)
        named = (old for new, old in origins.items() if matches(old) or matches(new))
        found = {name for name in named if len(listing.row(name).spec.shape) > 1}
        if not found:
            notes.append(Caveat(f"The transpose pattern {glob!r} matches no matrix."))
        chosen |= found
    if chosen:
        listing = listing.with_rows(_swapped(x) if x.name in chosen else x for x in listing)
    return listing, notes


def fitted(
    listing: Listing, origins: Origins, reference: Listing, ties: Mapping[str, str]
) -> tuple[Listing, Origins, list[str]]:
    """Give the variables the reference's names and shapes, or raise with all that does not fit.

    A name that is missing may take the values of one that `ties`, or the reference, ties it to.
    """
    origins, notes = _aligned(origins, reference)
    ties = {**ties, **recorded_ties(reference)}
    twins = {original: copy for copy, original in ties.items()} | ties
    kept: Origins = {}
    rows: dict[str, Row] = {}
    misfits = []
    for name, wanted, *_ in reference:
        old = origins.get(name) or origins.get(twins.get(name, name))
        if old is None:
            misfits.append(f"{name!r} is missing")
        elif why := _misfit(listing.row(old).spec, wanted):
            misfits.append(f"{name!r} {why}")
        else:
            kept[name], row = old, listing.row(old)
            if name not in origins:
                notes.append(f"{name!r} is a copy of {old!r}, as the reference ties them.")
            if row.spec.shape != wanted.shape:
                rows[old] = _viewed(row, wanted.shape, partial(Reshaped, shape=wanted.shape))
    extra = [name for name in origins if name not in reference]
    if misfits:
        more = f"; and {len(misfits) - _MAX_LISTED:,} more" if misfits[_MAX_LISTED:] else ""
        spare = f" Only the source has {some_names(extra)}; --rename pairs names." if extra else ""
        raise InvalidArgument(
            f"{listing.origin.url}: {len(misfits):,} of the {len(reference):,} variables of "
            f"{reference.origin.url} do not fit: {'; '.join(misfits[:_MAX_LISTED])}{more}.{spare}"
        )
    if extra:
        copies = recorded_ties(listing)
        weights = without_buffers(listing)
        written = set(kept.values())
        dropped = (origins[name] for name in extra)
        is_loss = any(x in weights and copies.get(x) not in written for x in dropped)
        note = f"Left out, as {reference.origin.url} has no such names: {some_names(extra)}."
        notes.append(Caveat(note) if is_loss else note)
    return listing.with_rows(rows.get(row.name, row) for row in listing), kept, notes


def _aligned(origins: Origins, reference: Listing) -> tuple[Origins, list[str]]:
    """Strip or add a prefix, if one prefix pairs more names than none or any other does."""
    missing = [name for name in reference.names if name not in origins]
    if not missing:
        return origins, []
    sample, changes = max(missing, key=len), []
    for name in origins:
        if name.endswith((f".{sample}", f"/{sample}")):
            changes.append((name.removesuffix(sample), ""))
        elif sample.endswith((f".{name}", f"/{name}")):
            changes.append(("", sample.removesuffix(name)))

    def changed(old: str, new: str) -> Origins:
        moved = {new + x.removeprefix(old): x for x in origins if x.startswith(old)}
        moved = {name: was for name, was in moved.items() if name in reference}
        used = set(moved.values())
        rest = {name: source for name, source in origins.items() if name not in used}
        return rest | {name: origins[was] for name, was in moved.items()}

    options = {change: changed(*change) for change in changes[:_MAX_PREFIXES]}
    paired = {change: sum(x in reference for x in names) for change, names in options.items()}
    most = max(paired.values(), default=0)
    best = [change for change, count in paired.items() if count == most]
    # A prefix that is on a few names only, such as a layer's, pairs them by accident.
    if len(best) != 1 or 2 * (most - len(reference) + len(missing)) <= len(reference):
        return origins, []
    [(old, new)] = best
    did = f"Stripped {old!r} from" if old else f"Put {new!r} before"
    return options[old, new], [f"{did} the names, to match {reference.origin.url}."]


def _misfit(own: TensorSpec, wanted: TensorSpec) -> str | None:
    if [x for x in own.shape if x != 1] != [x for x in wanted.shape if x != 1]:
        hint = ", which --transpose gives" if _swap(own.shape) == wanted.shape else ""
        return f"is {list(own.shape)}, not {list(wanted.shape)}{hint}"
    if wanted.dtype.block_elements > 1 or not _can_cast(own.dtype, wanted.dtype):
        return f"is {own.dtype}, and is not cast to {wanted.dtype}"
    return None


def _can_cast(own: DType, wanted: DType) -> bool:
    """Allow rounding a float, and else only what keeps every value and needs no scale."""
    if own == wanted:
        return True
    if isinstance(own, Mislabelled) or isinstance(wanted, Mislabelled):
        return False
    if "float" in (own.kind, wanted.kind):
        return own.kind == wanted.kind and wanted.block_bytes > 1
    return own._is_numeric and wanted._is_numeric and np.can_cast(own.numpy, wanted.numpy)


def _swap(values: Sequence[int]) -> tuple[int, ...]:
    return *values[:-2], *reversed(values[-2:])


def _swapped(row: Row) -> Row:
    axes = _swap(range(len(row.spec.shape)))
    return _viewed(row, _swap(row.spec.shape), partial(Transposed, axes=axes))


def _viewed(row: Row, shape: Sequence[int], view: Callable[[Source], Source]) -> Row:
    spec = TensorSpec(shape, row.spec.dtype, row.spec.nbytes, row.spec.traits._replace(tie=None))
    return Row(row.name, spec, lambda: view(row.source()))
