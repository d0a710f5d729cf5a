"""The stats operation, which summarises the values of each numeric variable."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from ....fs import InvalidArgument, Registry
from ....fs._internal import Job, Progress
from ..._documents.results import StatsResult
from ..._opening.checkpoint import Checkpoint
from ..._support.errors import UnsupportedFeature
from ..execution.executor import Executor
from ..inputs import Globs, Uri, as_list, opened, selected
from .measure import measure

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
) -> StatsResult:
    """Compute statistics of the variables that are in `names` or match `include`, or else of all.

    A histogram reads the values a second time. With a Dask `client`, its workers do the reading.
    `progress(done, total)` is called often, on this thread, and cancels the work by raising.
    """
    with opened(source, registry) as checkpoint:
        result = stats_in_columns(
            checkpoint, names, include, exclude, histogram, bins, workers, client, progress
        )
    return replace(result, variables=tuple(result.variables))


def stats_in_columns(
    checkpoint: Checkpoint,
    names: Globs = None,
    include: Globs = None,
    exclude: Globs = None,
    histogram: bool = False,
    bins: int = 20,
    workers: int | None = None,
    client: Client | None = None,
    progress: Progress | None = None,
) -> StatsResult:
    """Do what `stats` does, but leave `variables` a `RecordTable`, at a fifth of the memory."""
    if not 1 <= bins <= _MAX_BINS:
        raise InvalidArgument(f"A histogram has 1 to {_MAX_BINS:,} bins, not {bins:,}.")
    named, include = dict.fromkeys(as_list(names)), as_list(include)
    listing = checkpoint._listing.named(named)
    if not named:
        listing = selected(checkpoint, include, exclude)
    elif include:
        others = dict.fromkeys(selected(checkpoint, include, exclude).names)
        listing = checkpoint._listing.named(named | others)
    io = checkpoint._location._io
    with Job(io, workers, progress):
        measured, skipped = measure(Executor(io, client), listing, bins if histogram else 0)
    for each in skipped:
        if each.name in named:
            raise UnsupportedFeature(f"{each.name!r} has no statistics: {each.reason}")
    return StatsResult(checkpoint.uri, measured, skipped)
