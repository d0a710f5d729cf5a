"""When did it go bad? Go through every checkpoint under a folder, in step order.

The exit status is 1 if a checkpoint is unreadable, if --finite finds NaN or Inf, or if --drift
finds a jump. A mask that is -inf from the first step is noted, not blamed.
"""

import argparse
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from math import isnan

from ...checkpoint import ScannedCheckpoint, ScanResult, scan
from ...fs import Registry
from ...fs._internal import format_size
from .._options.common import add_view
from .._options.operation import add_operation, operation_keywords
from .._output.figures import STATS_HEADINGS, figure, mention_skipped, stats_columns
from .._output.notes import concluded
from .._output.tables import print_table
from .._output.terminal import Cell, plural, print_json, say

EXAMPLES = """
ckptlens scan runs/42
ckptlens scan s3://bucket/runs/42 --finite
ckptlens scan runs/42 --drift --finite
ckptlens scan runs/42 --name lm_head.weight
"""

_MAX_NAMED = 12


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="FOLDER", help="searched at any depth")
    parser.add_argument(
        "--finite", action="store_true", help="find the first checkpoint that holds NaN or Inf"
    )
    parser.add_argument(
        "--drift",
        action="store_true",
        help="measure how far the weights move from step to step, and find the first jump",
    )
    parser.add_argument(
        "--name",
        action="append",
        help="follow this variable's statistics over the steps; can be a glob, and repeated",
    )
    add_view(parser)
    add_operation(parser)


def run(arguments: argparse.Namespace, registry: Registry) -> int:
    with operation_keywords(arguments, "scan", in_bytes=False) as work:
        result = scan(
            arguments.folder,
            finite=arguments.finite,
            drift=arguments.drift,
            names=arguments.name,
            view=arguments.view,
            base=arguments.base,
            registry=registry,
            **work,
        )
    if arguments.json:
        print_json(result.to_json())
    else:
        _print(result, arguments.finite)
    found = any(each.error or each.non_finite for each in result.checkpoints)
    return concluded(arguments, result.notes, found=found or bool(result.first_jump))


def _print(result: ScanResult, finite: bool) -> None:
    checkpoints = result.checkpoints
    prefix = f"{result.uri.rstrip('/')}/"

    def place(each: ScannedCheckpoint) -> list[Cell]:
        return ["-" if each.step is None else str(each.step), each.uri.removeprefix(prefix)]

    has_status = finite or any(each.error for each in checkpoints)
    headings = ("STEP", "CHECKPOINT", "FORMAT", "VARIABLES", "ELEMENTS", "SIZE", "STATUS")
    rows = (
        [*place(each), *_facts(each), *[_status(each, finite)] * has_status] for each in checkpoints
    )
    series = _series(checkpoints)
    if not series:
        print_table(headings[: 6 + has_status], rows, "><<>>>" + "<" * has_status)
    for number, weights in enumerate(series):
        if number:
            say()
        _print_drift(weights, [*map(place, weights)], finite)
    # Beside the drift, other files are listed only if there is something to say about them.
    shown = {each.uri for weights in series for each in weights}
    others = [
        x for x in checkpoints if x.uri not in shown and (x.error or x.non_finite or x.skipped)
    ]
    if series and others:
        say()
        print_table(
            (*headings[:2], "STATUS"), ([*place(x), _status(x, finite)] for x in others), "><<"
        )

    followed: dict[str, list[list[Cell]]] = defaultdict(list)
    for each in checkpoints:
        labels = _labels(each)
        for stats in each.stats:
            columns = stats_columns({field: [value] for field, value in asdict(stats).items()})
            cells = [cell for column in columns for cell in zip(*column, strict=False)]
            followed[labels.get(stats.name, stats.name)].append([*place(each), *cells])
    for name, steps in followed.items():
        say()
        say((name, "bold"))
        print_table((*headings[:2], *STATS_HEADINGS), steps, "><" + ">" * len(STATS_HEADINGS))
    say()
    _print_findings(result)
    mention_skipped(list({x.name: x for each in checkpoints for x in each.skipped}.values()))


def _series(checkpoints: Sequence[ScannedCheckpoint]) -> list[list[ScannedCheckpoint]]:
    """Return the chains of checkpoints that were compared, each with the one before."""
    ending_at: dict[str, list[ScannedCheckpoint]] = {}
    for each in checkpoints:
        chain = ending_at.pop(each.drift.previous, []) if each.drift else []
        chain.append(each)
        ending_at[each.uri] = chain
    return sorted((x for x in ending_at.values() if len(x) > 1), key=lambda chain: chain[0].uri)


def _print_drift(weights: list[ScannedCheckpoint], places: list[list[Cell]], finite: bool) -> None:
    has_loss = any(each.loss is not None for each in weights)
    rows = []
    for each, place in zip(weights, places, strict=True):
        cells: list[Cell] = ["-", "", "", ""]
        if drift := each.drift:
            cells[0] = (_number(drift.relative_l2), "bold")
            if drift.top:
                cells[1:3] = drift.top[0].name, _number(drift.top[0].relative_l2)
        if each.drift and each.drift.leapt:
            cells[3] = f"jump in {plural(len(each.drift.leapt), 'variable')}", "red"
        elif finite:
            cells[3] = _status(each, finite)
        elif each.drift and isnan(each.drift.relative_l2):
            cells[3] = "NaN or Inf", "red"
        rows.append([*place, *[_number(each.loss)] * has_loss, *cells])
    status = "STATUS" * any(row[-1] for row in rows)
    headings = "STEP", "CHECKPOINT", *["LOSS"] * has_loss, "DRIFT", "MOVED MOST", "BY", status
    print_table(headings, rows, "><" + ">" * has_loss + "><><")


def _number(value: float | None) -> str:
    return "NaN" if value is not None and isnan(value) else figure(value)


def _labels(each: ScannedCheckpoint) -> dict[str, str]:
    return {x.name: f"{x.name} (of {x.parameter})" for x in each.optimizer_state}


def _facts(each: ScannedCheckpoint) -> list[Cell]:
    if each.variables is None:
        return [(each.format or "-", "dim"), "-", "-", "-"]
    sizes = f"{each.variables:,}", f"{each.parameters:,}", format_size(each.nbytes or 0)
    return [(each.format or "-", "cyan"), *sizes]


def _status(each: ScannedCheckpoint, finite: bool) -> Cell:
    if each.error:
        return "unreadable", "yellow"
    if each.non_finite:
        return f"NaN or Inf in {plural(len(each.non_finite), 'variable')}", "red"
    if each.non_finite is None:
        return "nothing to examine" * finite, "dim"
    if len(each.skipped) == each.variables:
        return "skipped", "yellow"
    if each.skipped:
        return f"{len(each.skipped):,} skipped, the rest finite", "yellow"
    return ("finite", "green") if each.complete else ("finite in part", "yellow")


def _print_findings(result: ScanResult) -> None:
    errors = [each.error for each in result.checkpoints if each.error]
    for error in errors:
        say(("unreadable: ", "yellow"), error.message)
    if result.masks:
        say(("Infinite from the start, like a mask, and not blamed:", "dim"))
        _print_names(result.masks)
    if errors or result.masks:
        say()
    count = plural(len(result.checkpoints), "checkpoint")
    steps = {each.step for each in result.checkpoints}
    if None not in steps and len(steps) < len(result.checkpoints):
        count += f" at {plural(len(steps), 'step')}"
    count += f", {len(errors):,} unreadable" * bool(errors)
    if jump := result.first_jump:
        say((f"The first jump is at step {jump.step}", "red"), f", in {jump.uri}:")
        _print_names(jump.variables)
    elif drifts := [each.drift.relative_l2 for each in result.checkpoints if each.drift]:
        where = " before NaN or Inf appears" * any(map(isnan, drifts))
        where += " in what was examined" * bool(errors or not result.complete)
        say((f"No jump{where}", "yellow" if where else "green"))
    if first := result.first_non_finite:
        step = "" if first.step is None else f" at step {first.step}"
        say(
            (f"{count}. ", "bold"), (f"NaN or Inf first appears{step}", "red"), f", in {first.uri}:"
        )
        labels = _labels(next(each for each in result.checkpoints if each.uri == first.uri))
        _print_names([labels.get(name, name) for name in first.variables])
    elif any(each.non_finite is not None for each in result.checkpoints):
        where = " in the others" * bool(errors) if result.complete else " in what was examined"
        verdict = f"No {'new ' * bool(result.masks)}NaN or Inf{where}"
        say((f"{count}. ", "bold"), (verdict, "yellow" if where else "green"))
    else:
        say((count, "bold"))


def _print_names(names: Sequence[str]) -> None:
    for name in names[:_MAX_NAMED]:
        say(f"  {name}")
    if len(names) > _MAX_NAMED:
        say((f"  and {len(names) - _MAX_NAMED:,} more, which --json lists", "dim"))
