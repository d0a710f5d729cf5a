"""Measures the rows of a listing: small ones thousands at a time, large ones chunk by chunk."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from math import nan
from typing import Any, NamedTuple

import numpy as np

from ....fs._internal import check_cancelled, computing, holding
from ..._documents.results import RecordTable, Skipped
from ..._documents.stats import Histogram, VariableStats
from ..._engine.packed import Mislabelled
from ..._engine.source import Array
from ..._model.batches import Batch
from ..._model.listing import Listing
from ..._model.variable import Variable
from ..._support.errors import UnsupportedFeature
from ..execution.chunks import map_chunks
from ..execution.executor import Executor
from ..numeric.rows import FIGURES, MAX_ROW_LENGTH, summarise_rows
from ..numeric.summary import Summary, count_in_bins, merged, summarise

Binning = Callable[[Summary], list[float]]
"""Gives the edges of a variable's histogram."""


class _Findings(NamedTuple):
    """What is known of some rows, by their position."""

    figures: Array
    """The `FIGURES` of each, as float64."""
    integers: dict[int, tuple[int, int]]
    """The min and max, where float64 may not hold them."""
    histograms: dict[int, Histogram]
    skipped: dict[int, str]

    @classmethod
    def blank(cls, count: int) -> _Findings:
        return cls(np.zeros((count, len(FIGURES))), {}, {}, {})


def measure(
    executor: Executor, listing: Listing, binning: Binning | None = None
) -> tuple[RecordTable[VariableStats], tuple[Skipped, ...]]:
    """Return the statistics of the numeric rows, and why the others have none."""
    found = _Findings.blank(len(listing))
    work = partial(_measure_batch, binning)
    for rows, part in executor.map_batches(work, listing, passes=2 if binning else 1):
        found.figures[rows] = part.figures
        found.integers.update((int(rows[at]), x) for at, x in part.integers.items())
        found.histograms.update((int(rows[at]), x) for at, x in part.histograms.items())
        found.skipped.update((int(rows[at]), x) for at, x in part.skipped.items())
    skipped = [Skipped(listing.names[row], why) for row, why in sorted(found.skipped.items())]
    measured = np.delete(np.arange(len(listing)), list(found.skipped))
    table = RecordTable(
        VariableStats,
        listing.take(measured.tolist()) if skipped else listing,
        lambda spec: (spec.shape, spec.dtype.name, spec.size),
        lambda page: _columns(listing, found, measured[page]),
    )
    return table, tuple(skipped)


def _columns(listing: Listing, found: _Findings, numbers: Array) -> list[Sequence[Any]]:
    """Return the fields of `VariableStats` from `min` on, for the rows with these numbers."""
    rows, figures = numbers.tolist(), found.figures[numbers].T
    specs = [*map(listing.specs.__getitem__, rows)]
    exact = {
        spec for spec in set(specs) if spec.dtype.kind in ("int", "uint", "bool") and spec.size
    }
    low, high, *moments = figures[:5].tolist()
    for at, spec in enumerate(specs if exact else ()):
        if spec in exact:
            low[at], high[at] = found.integers.get(rows[at]) or (int(low[at]), int(high[at]))
    counts = figures[5:].astype(np.int64).tolist()
    return [low, high, *moments, *counts, [*map(found.histograms.get, rows)]]


def _measure_batch(binning: Binning | None, batch: Batch, listing: Listing) -> _Findings:
    found = _Findings.blank(len(batch.rows))
    if batch.is_plain:
        with holding(2 * batch.nbytes):
            for positions, values in batch.stacks(listing):
                _measure_stack(found, positions, values.reshape(len(values), -1), binning)
        return found

    batch.read_ahead()
    alike: dict[object, dict[int, Array]] = defaultdict(dict)
    for position, variable in enumerate(map(listing.variable, batch.rows.tolist())):
        check_cancelled()
        try:
            if not variable.dtype._is_numeric:
                found.skipped[position] = f"Its dtype, {variable.dtype}, is not numeric."
            elif isinstance(variable.dtype, Mislabelled):
                found.skipped[position] = f"It {Mislabelled.REASON}"
            elif 0 < variable.size <= MAX_ROW_LENGTH:
                alike[variable.dtype.numpy, variable.size][position] = variable.read().reshape(-1)
            else:
                _measure_one(found, position, variable, binning)
        except UnsupportedFeature as error:
            found.skipped[position] = str(error)
    for group in alike.values():
        _measure_stack(found, np.array(list(group)), np.stack(list(group.values())), binning)
    return found


def _measure_stack(
    found: _Findings, positions: Array, values: Array, binning: Binning | None
) -> None:
    is_done = np.zeros(len(values), bool)
    with computing():
        if values.shape[1] <= MAX_ROW_LENGTH:
            found.figures[positions], is_done = summarise_rows(values)
        for at in range(len(values)) if binning else np.flatnonzero(~is_done):
            _measure_one(found, int(positions[at]), values[at], binning, has_figures=is_done[at])


def _measure_one(
    found: _Findings,
    position: int,
    values: Variable | Array,
    binning: Binning | None,
    has_figures: bool = False,
) -> None:
    def over_chunks(work: Callable[[Array], Any]) -> list[Any]:
        return map_chunks(work, values) if isinstance(values, Variable) else [work(values)]

    summary = merged(over_chunks(summarise))
    if not has_figures:
        ends = (summary.min, summary.max) if summary.finite else (nan, nan)
        found.figures[position] = *ends, *summary.moments(), summary.nan, summary.inf, summary.zeros
        if isinstance(summary.min, int):
            found.integers[position] = summary.min, summary.max
    if binning:
        edges = binning(summary) if summary.finite else []
        parts = over_chunks(partial(count_in_bins, edges=edges)) if edges else []
        counts = map(sum, zip(*parts, strict=True))
        found.histograms[position] = Histogram(tuple(edges), tuple(counts))
