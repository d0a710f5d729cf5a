"""Is this tensor healthy?"""

from __future__ import annotations

from functools import partial
from math import nan
from typing import TYPE_CHECKING

from ...fs import InvalidArgument, Registry
from .._checkpoint import Checkpoint
from .._errors import UnsupportedFeature
from .._variable import Variable
from .chunks import is_numeric
from .crew import Crew, Progress
from .results import Histogram, Skipped, StatsResult, VariableStats
from .runner import Globs, Hand, Uri, as_list, opened, run_units, selected, units_of
from .summary import Summary, bin_edges, count_in_bins, merged, summarise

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
    """Statistics of the variables that are in `names` or match `include`, or else of all.

    A histogram reads the values a second time. With a Dask `client`, its workers do the reading.
    `progress(done, total)` is called often, on this thread, and cancels the work by raising.
    """
    if not 1 <= bins <= _MAX_BINS:
        raise InvalidArgument(f"A histogram has 1 to {_MAX_BINS:,} bins, not {bins:,}.")
    names, include = as_list(names), as_list(include)
    with opened(source, registry) as checkpoint:
        variables = {name: checkpoint[name] for name in names}
        if include or not names:
            variables |= {each.name: each for each in selected(checkpoint, include, exclude)}
        with Crew(workers, progress, is_local=checkpoint._location.is_local) as crew:
            work = partial(variable_stats, bins=bins if histogram else 0)
            outcomes = run_units(crew, client, work, [checkpoint], units_of(variables.values()))
    skipped = tuple(each for each in outcomes if isinstance(each, Skipped))
    for each in skipped:
        if each.name in names:
            raise UnsupportedFeature(f"{each.name!r} has no statistics: {each.reason}")
    measured = tuple(each for each in outcomes if isinstance(each, VariableStats))
    return StatsResult(checkpoint.uri, measured, skipped)


def variable_stats(hand: Hand, variable: Variable, bins: int = 0) -> VariableStats | Skipped:
    if not is_numeric(variable):
        return Skipped(variable.name, f"Its dtype, {variable.dtype}, is not numeric.")
    try:
        parts = hand.over(variable, summarise, 0.3 if bins else 1)
    except UnsupportedFeature as error:
        return Skipped(variable.name, str(error))
    summary = merged(parts)
    return VariableStats(
        variable.name,
        variable.shape,
        variable.dtype.name,
        variable.size,
        summary.min if summary.finite else nan,
        summary.max if summary.finite else nan,
        *summary.moments(),
        summary.nan,
        summary.inf,
        summary.zeros,
        _histogram(hand, variable, summary, bins) if bins else None,
    )


def _histogram(hand: Hand, variable: Variable, summary: Summary, bins: int) -> Histogram:
    if not summary.finite:
        return Histogram((), ())
    edges = bin_edges(summary, bins)
    parts = hand.over(variable, partial(count_in_bins, edges=edges))
    return Histogram(tuple(edges), tuple(map(sum, zip(*parts, strict=True))))
