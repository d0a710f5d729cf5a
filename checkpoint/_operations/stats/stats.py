"""The stats operation, which summarises the values of each numeric variable."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from ....fs import InvalidArgument, Registry
from ....fs._internal import Job, Progress
from ..._documents.results import RecordTable
from ..._documents.stats import StatsResult, VariableStats
from ..._engine.indexing import parse_slice
from ..._model.listing import Listing
from ..._opening.checkpoint import Checkpoint
from ..._opening.request import Uri, ViewName
from ..._support.errors import UnsupportedFeature
from ..._support.notes import Caveat
from ..execution.executor import Executor
from ..finite import mask_notes, non_finite
from ..inputs import Examination, Globs, as_list
from ..numeric.summary import bin_edges
from .measure import measure
from .sliced import sliced

if TYPE_CHECKING:
    from distributed import Client

_MAX_BINS = 1000


def stats(
    source: Uri | Checkpoint,
    *,
    names: Globs = None,
    include: Globs = None,
    exclude: Globs = None,
    histogram: bool = False,
    bins: int = 20,
    registry: Registry | None = None,
    workers: int | None = None,
    client: Client | None = None,
    progress: Progress | None = None,
    finite: bool = False,
    allow_masks: bool = False,
    strict: bool = False,
    view: ViewName | None = None,
    base: Uri | None = None,
    slice: str | None = None,
    whole_bins: bool = False,
) -> StatsResult:
    """Compute statistics of the variables that are in `names` or match `include`, or else of all.

    A histogram reads the values a second time. `finite` names the variables with NaN or Inf, and
    `allow_masks` does too but spares masks. With a Dask `client`, its workers do the reading.
    `progress(done, total)` is called often, on this thread, and cancels the work by raising.
    With a `slice`, such as `"0:2,::4"`, only that part of each variable is read and measured.
    `whole_bins` puts the edges of a histogram of integers on integers, in at most `bins` bins.
    """
    with Examination(registry, strict=strict, view=view, base=base) as examination:
        result = stats_in_columns(
            examination.open(source),
            names=names,
            include=include,
            exclude=exclude,
            histogram=histogram,
            bins=bins,
            finite=finite,
            allow_masks=allow_masks,
            workers=workers,
            client=client,
            progress=progress,
            slice=slice,
            whole_bins=whole_bins,
        )
    return examination.concluded(replace(result, variables=tuple(result.variables)))


def stats_in_columns(
    checkpoint: Checkpoint,
    *,
    names: Globs = None,
    include: Globs = None,
    exclude: Globs = None,
    histogram: bool = False,
    bins: int = 20,
    finite: bool = False,
    allow_masks: bool = False,
    workers: int | None = None,
    client: Client | None = None,
    progress: Progress | None = None,
    strict: bool = False,
    slice: str | None = None,
    whole_bins: bool = False,
) -> StatsResult:
    """Do what `stats` does, but leave `variables` a `RecordTable`, at a fifth of the memory."""
    if not 1 <= bins <= _MAX_BINS:
        raise InvalidArgument(f"A histogram has 1 to {_MAX_BINS:,} bins, not {bins:,}.")
    examination = Examination(strict=strict)
    examination.open(checkpoint)
    named, include = dict.fromkeys(as_list(names)), as_list(include)
    listing = checkpoint._listing.named(named)
    if not named:
        listing = examination.select(checkpoint, include, exclude)
    elif include:
        others = dict.fromkeys(examination.select(checkpoint, include, exclude).names)
        listing = checkpoint._listing.named(named | others)
    if not listing:
        examination.notes.append(Caveat(f"{checkpoint.uri}: holds no variable to measure."))
    if slice:
        if client is not None:
            raise InvalidArgument("A slice cannot be measured on Dask, only by threads.")
        listing = sliced(listing, parse_slice(slice))
    io = checkpoint._opening.io
    executor = Executor(io, client)
    with Job(io, workers, progress):
        binning = partial(bin_edges, bins=bins, whole_bins=whole_bins) if histogram else None
        measured, skipped = measure(executor, listing, binning)
        result = StatsResult(checkpoint.uri, measured, skipped, slice=slice or None)
        if finite or allow_masks:
            suspects, masks = _non_finite_and_masks(executor, listing, measured)
            spared = set(masks if allow_masks else ())
            blamed = tuple(name for name in suspects if name not in spared)
            result = replace(result, non_finite=blamed, masks=tuple(masks))
            examination.notes += mask_notes(masks, allow_masks)
    for each in skipped:
        if each.name in named:
            raise UnsupportedFeature(f"{each.name!r} has no statistics: {each.reason}")
    examination.skip(skipped)
    return examination.concluded(result)


def _non_finite_and_masks(
    executor: Executor, listing: Listing, measured: RecordTable[VariableStats]
) -> tuple[list[str], list[str]]:
    """Name the variables with NaN or Inf, and the masks among them, which takes the signs."""
    has_nan = {
        name: nan > 0
        for page in measured.column_pages()
        for name, nan, inf in zip(page["name"], page["nan"], page["inf"], strict=True)
        if nan or inf
    }
    infinite = listing.named(name for name, nan in has_nan.items() if not nan)
    counts = zip(infinite, executor.map(non_finite, infinite), strict=True)
    return list(has_nan), [row.name for row, each in counts if each.is_like_a_mask(row.spec.size)]
