"""Is it healthy? Statistics of each numeric variable.

min, max, mean, std (population) and L2 are over the finite values. Booleans count as 0 and 1,
complex numbers by their magnitude, and quantised blocks by the floats that they stand for.
"""

import argparse
from functools import lru_cache
from itertools import filterfalse, pairwise, repeat
from math import ceil, hypot, isnan, nan

from ...checkpoint import Histogram, VariableStats
from ...checkpoint._documents.results import RecordTable
from ...checkpoint._documents.table import Columns
from ...checkpoint._operations.stats.stats import stats_in_columns
from ...fs import Registry
from .._options.common import add_checkpoint, opened, positive_int
from .._options.operation import add_allow_masks, add_operation, operation_keywords
from .._output.figures import STATS_HEADINGS, figure, mention_skipped, share, stats_columns
from .._output.notes import concluded
from .._output.tables import Column, print_pages, print_table
from .._output.terminal import Cell, can_print, format_shape, plural, print_json, say

EXAMPLES = """
ckptlens stats model.safetensors
ckptlens stats model.gguf --name output.weight --histogram
ckptlens stats model.safetensors wte.weight --slice 50000:
ckptlens stats s3://bucket/run/ckpt-900 --include '*attention*' --histogram
"""

_MAX_CHARTS = 4  # With more variables, each histogram is one line of the table.
_BAR_WIDTH = 48
_EIGHTHS = "▏▎▍▌▋▊▉█"
_LEVELS = " ▁▂▃▄▅▆▇█"
_PLAIN_LEVELS = " .:-=+*#@"


def configure(parser: argparse.ArgumentParser) -> None:
    add_checkpoint(parser)
    parser.add_argument("names", nargs="*", metavar="NAME", help="variables; by default, all")
    parser.add_argument("--name", action="append", default=[], help="the same as NAME")
    parser.add_argument("--slice", help="measure only this part of each, such as 0:2,::4")
    parser.add_argument(
        "--histogram", action="store_true", help="also draw histograms, which reads values twice"
    )
    parser.add_argument("--bins", type=positive_int, metavar="N", help="bins of each (default 20)")
    parser.add_argument("--finite", action="store_true", help="exit with 1 if there is NaN or Inf")
    add_allow_masks(parser)
    add_operation(parser)


def run(arguments: argparse.Namespace, registry: Registry) -> int:
    options = {"bins": arguments.bins} if arguments.bins else {}
    with opened(arguments, registry) as checkpoint, operation_keywords(arguments, "stats") as work:
        result = stats_in_columns(
            checkpoint,
            names=arguments.names + arguments.name,
            histogram=arguments.histogram or bool(options),
            finite=arguments.finite,
            allow_masks=arguments.allow_masks,
            slice=arguments.slice,
            whole_bins=not arguments.json,
            **options,
            **work,
        )
    variables = result.variables
    assert isinstance(variables, RecordTable)
    if arguments.json:
        print_json(result._lazy_json())
    else:
        _print_variables(variables)
        _print_totals(variables, result.complete, result.slice)
        mention_skipped(result.skipped)
    return concluded(arguments, result.notes, found=arguments.finite and bool(result.non_finite))


def _print_variables(variables: RecordTable[VariableStats]) -> None:
    if not variables:
        return
    has_lines = len(variables) > _MAX_CHARTS and variables[0].histogram is not None
    shape_text = lru_cache(format_shape)

    def columns(page: Columns) -> list[Column]:
        counts = zip(page["nan"], page["inf"], strict=True)
        return [
            Column(page["name"], ("red" if nan or inf else "" for nan, inf in counts)),
            Column([*map(shape_text, page["shape"])]),
            Column(page["dtype"], repeat("cyan")),
            *stats_columns(page),
            *([Column.of(map(_line, page["histogram"]))] if has_lines else []),
        ]

    headings = ("NAME", "SHAPE", "DTYPE", *STATS_HEADINGS, *["HISTOGRAM"] * has_lines)
    alignment = "<<<" + ">" * len(STATS_HEADINGS) + "<" * has_lines
    print_pages(headings, lambda: map(columns, variables.column_pages()), alignment)
    say()
    for each in variables if len(variables) <= _MAX_CHARTS else ():
        if each.histogram and each.histogram.counts:
            _print_chart(each, each.histogram)


def _print_totals(variables: RecordTable[VariableStats], complete: bool, slice: str | None) -> None:
    values = nans = inf = bad = 0
    has_complex = False
    l2 = 0.0  # Of the finite values.
    for page in variables.column_pages():
        values += sum(page["size"])
        has_complex |= any(dtype.startswith("complex") for dtype in set(page["dtype"]))
        nans += sum(page["nan"])
        inf += sum(page["inf"])
        bad += sum(map(any, zip(page["nan"], page["inf"], strict=True)))
        l2 = hypot(l2, *filterfalse(isnan, page["l2"]))
    verdict: Cell = "all finite", "green"
    if not values:
        verdict = "nothing was measured", "yellow"
    elif not complete:
        verdict = "finite, but not everything was examined", "yellow"
    if bad:
        verdict = f"{nans:,} NaN and {inf:,} Inf in {plural(bad, 'variable')}", "red"
    l2 = nan if bad and nans + inf == values else l2
    if has_complex:
        say(("Complex numbers are measured by their magnitude.", "dim"))
    part = f" sliced [{slice.strip('[] ')}]" if slice else ""
    totals = (
        f"{plural(len(variables), 'variable')}{part}, {plural(values, 'value')}, L2 {figure(l2)}: "
    )
    say((totals, "bold"), verdict)


def _line(histogram: Histogram) -> Cell:
    levels = _LEVELS if can_print(_LEVELS) else _PLAIN_LEVELS
    most = max(histogram.counts, default=1)
    return "".join(levels[ceil(8 * count / most)] for count in histogram.counts), "blue"


def _print_chart(variable: VariableStats, histogram: Histogram) -> None:
    most, total = max(histogram.counts), sum(histogram.counts)
    if isinstance(variable.min, int):
        ends = [(str(low), str(stop - 1)) for low, stop in pairwise(map(int, histogram.edges))]
    else:
        ends = list(pairwise(_labels(histogram.edges)))
    is_single = all(low == high for low, high in ends)
    spans = [[low] if is_single else [low, "to", high] for low, high in ends]
    rows: list[list[Cell]] = [
        [*span, f"{count:,}", (share(count, total), "dim"), (_bar(count / most), "blue")]
        for span, count in zip(spans, histogram.counts, strict=True)
    ]
    say((variable.name, "bold"))
    print_table(None, rows, ">" * (len(rows[0]) - 1) + "<", "  ")
    say()


def _labels(edges: tuple[float, ...]) -> list[str]:
    """Spell edges with as few digits as tell them apart, and in line if their size allows."""
    step = min(high - low for low, high in pairwise(edges))
    if step >= 1e-5 and max(map(abs, edges)) < 1e9:
        places = next(places for places in range(8) if step * 10**places >= 10)
        return [f"{edge:z.{places}f}" for edge in edges]
    spellings = ([f"{edge:.{digits}g}" for edge in edges] for digits in range(4, 18))
    return next(labels for labels in spellings if len(set(labels)) == len(set(edges)))


def _bar(fraction: float) -> str:
    """Draw a bar. Any count above zero shows, since a lone outlier is often what is sought."""
    if not can_print(_EIGHTHS):
        return "#" * ceil(fraction * _BAR_WIDTH)
    whole, eighths = divmod(ceil(fraction * _BAR_WIDTH * 8), 8)
    return _EIGHTHS[-1] * whole + (_EIGHTHS[eighths - 1] if eighths else "")
