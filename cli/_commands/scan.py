"""When did it go bad? Go through every checkpoint under a folder, in step order.

The exit status is 1 if a checkpoint is unreadable, or if --finite finds NaN or Inf. A mask that is
-inf from the first step is noted, not blamed.
"""

import argparse
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict

from ...checkpoint import ScannedCheckpoint, ScanResult, scan
from ...fs import Registry
from ...fs._internal import format_size
from .._options.common import add_view
from .._options.operation import add_operation, operation_keywords
from .._output.figures import STATS_HEADINGS, mention_skipped, stats_columns
from .._output.notes import concluded
from .._output.tables import print_table
from .._output.terminal import Cell, plural, print_json, say

EXAMPLES = """
ckptlens scan runs/42
ckptlens scan s3://bucket/runs/42 --finite
ckptlens scan runs/42 --name lm_head.weight
"""

_MAX_NAMED = 12


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="FOLDER", help="searched at any depth")
    parser.add_argument(
        "--finite", action="store_true", help="find the first checkpoint that holds NaN or Inf"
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
    return concluded(arguments, result.notes, found=found)


def _print(result: ScanResult, finite: bool) -> None:
    checkpoints = result.checkpoints
    prefix = f"{result.uri.rstrip('/')}/"

    def place(each: ScannedCheckpoint) -> list[Cell]:
        return ["-" if each.step is None else str(each.step), each.uri.removeprefix(prefix)]

    has_status = finite or any(each.error for each in checkpoints)
    headings = ("STEP", "CHECKPOINT", "FORMAT", "VARIABLES", "PARAMETERS", "SIZE", "STATUS")
    rows = (
        [*place(each), *_facts(each), *[_status(each, finite)] * has_status] for each in checkpoints
    )
    print_table(headings[: 6 + has_status], rows, "><<>>>" + "<" * has_status)

    followed: dict[str, list[list[Cell]]] = defaultdict(list)
    for each in checkpoints:
        for stats in each.stats:
            columns = stats_columns({field: [value] for field, value in asdict(stats).items()})
            cells = [cell for column in columns for cell in zip(*column, strict=False)]
            followed[stats.name].append([*place(each), *cells])
    for name, steps in followed.items():
        say()
        say((name, "bold"))
        print_table((*headings[:2], *STATS_HEADINGS), steps, "><" + ">" * len(STATS_HEADINGS))
    say()
    _print_findings(result)
    mention_skipped(list({x.name: x for each in checkpoints for x in each.skipped}.values()))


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
    if first := result.first_non_finite:
        step = "" if first.step is None else f" at step {first.step}"
        say(
            (f"{count}. ", "bold"), (f"NaN or Inf first appears{step}", "red"), f", in {first.uri}:"
        )
        _print_names(first.variables)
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
