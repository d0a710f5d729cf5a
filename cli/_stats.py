"""Is it healthy? Statistics of each numeric variable.

min, max, mean, std (population) and L2 are over the finite values. Booleans count as 0 and 1,
complex numbers by their magnitude, and quantised blocks by the floats that they stand for.
"""

import argparse
from collections.abc import Iterable
from itertools import pairwise
from math import ceil, hypot

from ..checkpoint import Histogram, StatsResult, VariableStats
from ..checkpoint._operations.stats.stats import stats_in_columns
from ..fs import Registry
from ._arguments import add_checkpoint, opened, positive_int
from ._terminal import Cell, can_print, format_shape, plural, print_json, print_table, say
from ._work import STATS_HEADINGS, add_work, figure, mention_skipped, share, stats_cells, working

EXAMPLES = """
ckptlens stats model.safetensors
ckptlens stats model.gguf --name output.weight --histogram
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
    parser.add_argument(
        "--histogram", action="store_true", help="also draw histograms, which reads values twice"
    )
    parser.add_argument("--bins", type=positive_int, metavar="N", help="bins of each (default 20)")
    parser.add_argument("--finite", action="store_true", help="exit with 1 if there is NaN or Inf")
    add_work(parser)


def run(arguments: argparse.Namespace, registry: Registry) -> int:
    options = {"bins": arguments.bins} if arguments.bins else {}
    with opened(arguments, registry) as checkpoint, working(arguments, registry, "stats") as work:
        del work["registry"]
        result = stats_in_columns(
            checkpoint,
            names=arguments.names + arguments.name,
            histogram=arguments.histogram or bool(options),
            **options,
            **work,
        )
    if arguments.json:
        print_json(result._lazy_json())
    else:
        _print(result)
    return int(arguments.finite and any(each.nan or each.inf for each in result.variables))


def _print(result: StatsResult) -> None:
    variables = result.variables
    has_lines = len(variables) > _MAX_CHARTS and next(iter(variables)).histogram is not None
    rows: Iterable[list[Cell]] = (
        [
            (each.name, "red" if each.nan or each.inf else ""),
            format_shape(each.shape),
            (each.dtype, "cyan"),
            *stats_cells(each),
            *(_line(each.histogram) if has_lines and each.histogram else []),
        ]
        for each in variables
    )
    if variables:
        headings = ("NAME", "SHAPE", "DTYPE", *STATS_HEADINGS, *["HISTOGRAM"] * has_lines)
        print_table(headings, rows, "<<<" + ">" * len(STATS_HEADINGS) + "<" * has_lines)
        say()
    for each in () if has_lines else variables:
        if each.histogram and each.histogram.counts:
            _print_chart(each, each.histogram)
    _print_totals(variables)
    mention_skipped(result.skipped)


def _print_totals(variables: tuple[VariableStats, ...]) -> None:
    values = plural(sum(each.size for each in variables), "value")
    l2 = figure(hypot(*(each.l2 for each in variables)))
    verdict: Cell = "all finite", "green"
    if bad := [each for each in variables if each.nan or each.inf]:
        nan, inf = sum(each.nan for each in bad), sum(each.inf for each in bad)
        verdict = f"{nan:,} NaN and {inf:,} Inf in {plural(len(bad), 'variable')}", "red"
    say((f"{plural(len(variables), 'variable')}, {values}, L2 {l2}: ", "bold"), verdict)


def _line(histogram: Histogram) -> list[Cell]:
    levels = _LEVELS if can_print(_LEVELS) else _PLAIN_LEVELS
    most = max(histogram.counts, default=1)
    return [("".join(levels[ceil(8 * count / most)] for count in histogram.counts), "blue")]


def _print_chart(variable: VariableStats, histogram: Histogram) -> None:
    most, total = max(histogram.counts), sum(histogram.counts)
    if isinstance(variable.min, int) and len(histogram.counts) == variable.max - variable.min + 1:
        spans = [[str(variable.min + step)] for step in range(len(histogram.counts))]
    else:
        spans = [[low, "to", high] for low, high in pairwise(_labels(histogram.edges))]
    rows: list[list[Cell]] = [
        [*span, f"{count:,}", (share(count, total), "dim"), (_bar(count / most), "blue")]
        for span, count in zip(spans, histogram.counts, strict=True)
    ]
    say((variable.name, "bold"))
    print_table(None, rows, ">" * (len(rows[0]) - 1) + "<", "  ")
    say()


def _labels(edges: tuple[float, ...]) -> list[str]:
    """With as few digits as tell them apart, and the points in line if their size allows."""
    step = min(high - low for low, high in pairwise(edges))
    if step >= 1e-5 and max(map(abs, edges)) < 1e9:
        places = next(places for places in range(8) if step * 10**places >= 10)
        return [f"{edge:.{places}f}" for edge in edges]
    spellings = ([f"{edge:.{digits}g}" for edge in edges] for digits in range(4, 18))
    return next(labels for labels in spellings if len(set(labels)) == len(set(edges)))


def _bar(fraction: float) -> str:
    """Any count above zero shows, since a lone outlier is often what is being looked for."""
    if not can_print(_EIGHTHS):
        return "#" * ceil(fraction * _BAR_WIDTH)
    whole, eighths = divmod(ceil(fraction * _BAR_WIDTH * 8), 8)
    return _EIGHTHS[-1] * whole + (_EIGHTHS[eighths - 1] if eighths else "")
