"""What changed? Compare two checkpoints, variable by variable, in any formats.

REL L2 is the norm of B - A over the norm of A. Values are close if |a - b| <= atol + rtol * |b|.
NaN in the same place is equal. The exit status is 0 if every variable is equal, close or moved,
and 1 if there is a difference.
"""

import argparse
import re
from collections import Counter
from collections.abc import Sequence
from math import inf, prod

from ...checkpoint import DiffResult, GroupDiff, VariableDiff, diff
from ...checkpoint._operations.diff.diff import ROUNDED
from ...checkpoint._operations.diff.groups import SAME, arranged
from ...checkpoint._operations.diff.prefixes import PrefixHint
from ...fs import Registry
from .._options.common import add_view, positive_int
from .._options.operation import add_operation, add_renaming, operation_keywords
from .._output.figures import arrow, figure, share
from .._output.notes import concluded
from .._output.tables import print_table
from .._output.terminal import Cell, Style, complain, format_shape, print_json, say

EXAMPLES = """
ckptlens diff base.safetensors tuned/ --sort change --top 10
ckptlens diff base.safetensors tuned/ --depth 2
ckptlens diff fp32.pt bf16.safetensors --rtol 0.004 --strip-prefix module.
ckptlens diff model.safetensors model.onnx --by-content
"""

_STYLES: dict[str, Style] = {
    "equal": "green",
    "close": "cyan",
    "moved": "blue",
    "differs": "red",
    "reshaped": "magenta",
    "added": "yellow",
    "removed": "yellow",
    "unreadable": "red",
}
_HEADINGS = (
    "VERDICT",
    "NAME",
    "REL L2",
    "SHAPE",
    "DTYPE",
    "DIFFERING",
    "MAX ABS",
    "COSINE",
    "NOTE",
)
_ALIGNMENT = "<<><<>>><"
_MAX_UNTOUCHED = 20


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="A", help="a checkpoint's file, index, prefix or folder")
    parser.add_argument("b", metavar="B", help="the one to compare it with")
    parser.add_argument("--rtol", type=float, default=0.0, help="relative tolerance (default 0)")
    parser.add_argument("--atol", type=float, default=0.0, help="absolute tolerance (default 0)")
    parser.add_argument(
        "--strip-prefix",
        action="append",
        metavar="TEXT",
        help="remove this from the start of either side's names",
    )
    add_renaming(parser, "A's")
    depth = parser.add_mutually_exclusive_group()
    depth.add_argument(
        "--by-content", action="store_true", help="pair variables that were renamed or transposed"
    )
    depth.add_argument(
        "--structure-only", action="store_true", help="compare names, shapes and dtypes, no values"
    )
    parser.add_argument("--all", action="store_true", help="list the equal variables too")
    parser.add_argument(
        "--sort", choices=("name", "change"), default="name", help="the order (default name)"
    )
    parser.add_argument(
        "--top", type=positive_int, metavar="N", help="list only the N that changed most"
    )
    parser.add_argument(
        "--depth",
        type=positive_int,
        metavar="N",
        help="list groups of the names' first N parts, in place of variables and layers",
    )
    add_view(parser)
    add_operation(parser)


def run(arguments: argparse.Namespace, registry: Registry) -> int:
    with operation_keywords(arguments, "diff") as work:
        result = diff(
            arguments.a,
            arguments.b,
            rtol=arguments.rtol,
            atol=arguments.atol,
            strip_prefix=arguments.strip_prefix,
            rename=arguments.rename,
            depth=arguments.depth,
            by_content=arguments.by_content,
            structure_only=arguments.structure_only,
            view=arguments.view,
            base=arguments.base,
            registry=registry,
            **work,
        )
    counts = Counter[str](each.verdict for each in result.variables)
    is_undecided = not result.same and counts.keys() <= {*SAME, "unreadable"}
    shown = arranged(result, arguments.sort, arguments.top)  # The totals are of all variables.
    if arguments.json:
        print_json(shown._lazy_json())
    else:
        is_selection = bool(arguments.include or arguments.exclude)
        if not (arguments.depth and result.groups):
            listed = [x for x in shown.variables if arguments.all or x.verdict != "equal"]
            _print_table(listed, arguments.strip_prefix or ())
        if arguments.depth or _groups_say_more(result):
            _print_groups([x for x in shown.groups if arguments.all or x.changed or x.relative_l2])
        if result.untouched and not result.same:
            label = f"Untouched{', of those chosen' * is_selection}: "
            say((label, "green"), _in_ranges(result.untouched))
        _print_totals(result, counts, is_undecided, is_selection)
    notes = *result.notes, *_hints(result, counts, arguments)
    status = concluded(arguments, notes, found=not (result.same or is_undecided))
    if is_undecided:
        complain("some variables cannot be read, so they were not compared. --exclude omits them.")
        return 2
    return status


def _groups_say_more(result: DiffResult) -> bool:
    return any(
        group.relative_l2 and group.changed and group.variables > 1 for group in result.groups
    )


def _print_groups(groups: list[GroupDiff]) -> None:
    if groups:
        rows = (
            [x.name, figure(x.relative_l2), f"{x.changed:,} of {x.variables:,}"] for x in groups
        )
        print_table(("GROUP", "REL L2", "CHANGED"), rows, "<>>")
        say()


def _in_ranges(names: Sequence[str]) -> str:
    """Join names, with a long run of numbered layers as its first and last."""
    runs: list[list[str]] = []
    following = None
    for name in names:
        if name != following:
            runs.append([])
        runs[-1].append(name)
        following = re.sub(r"\d{1,9}$", lambda number: str(int(number[0]) + 1), name)
    texts = [x for run in runs for x in (run if len(run) < 4 else [f"{run[0]} to {run[-1]}"])]
    more = " and more, which --json lists" * (len(texts) > _MAX_UNTOUCHED)
    return ", ".join(texts[:_MAX_UNTOUCHED]) + more


def _print_table(entries: list[VariableDiff], prefixes: Sequence[str]) -> None:
    if rows := [_row(entry, prefixes) for entry in entries]:
        used = [at for at in range(len(_HEADINGS)) if any(row[at] for row in rows)]
        print_table(
            [_HEADINGS[at] for at in used],
            ([row[at] for at in used] for row in rows),
            "".join(_ALIGNMENT[at] for at in used),
        )
        say()


def _row(entry: VariableDiff, prefixes: Sequence[str]) -> list[Cell]:
    shapes = [None if x is None else format_shape(x) for x in (entry.shape_a, entry.shape_b)]
    measures = ["", "", ""]
    if entry.differing:
        measures = [
            f"{entry.differing:,} ({share(entry.differing, prod(entry.shape_a or ()))})",
            figure(entry.max_abs),
            "-" if entry.cosine is None else f"{entry.cosine:.6f}",
        ]
    notes = ["transposed" if entry.transposed else None, entry.note]
    if entry.relative_l2 == inf and entry.max_abs != inf:
        notes.append("was all zeros")
    name, name_b = entry.name, entry.name_b or entry.name
    for prefix in prefixes:
        name, name_b = name.removeprefix(prefix), name_b.removeprefix(prefix)
    if name != name_b:
        notes.insert(0, f"{arrow()} {entry.name_b}")
    return [
        (entry.verdict, _STYLES[entry.verdict]),
        entry.name,
        (figure(entry.relative_l2) if entry.differing else "", "bold"),
        _change(*shapes),
        (_change(entry.dtype_a, entry.dtype_b), "cyan"),
        *measures,
        ", ".join(filter(None, notes)),
    ]


def _change(*sides: str | None) -> str:
    return f" {arrow()} ".join(dict.fromkeys(filter(None, sides)))


def _print_totals(
    result: DiffResult, counts: Counter[str], is_undecided: bool, is_selection: bool
) -> None:
    what = "Same" if result.same else "Undecided" if is_undecided else "Different"
    if result.structure_only:
        what += " structure"
    elif result.same and result.metadata_differs:
        what += " tensors"
    is_partial = result.same and not result.complete
    cells: list[Cell] = [(f"{what} in part", "yellow") if is_partial else (what, "bold")]
    for verdict, style in _STYLES.items():
        if counts[verdict]:
            word = "differ" if verdict == "differs" and counts[verdict] > 1 else verdict
            cells += [", " if cells[1:] else ": ", (f"{counts[verdict]:,} {word}", style)]
    limits = ["no values were read"] * result.structure_only
    limits += ["only the chosen variables"] * (is_selection and result.same)
    say(*cells, (f" ({'; '.join(limits)})" if limits else "", "dim"))


def _hints(result: DiffResult, counts: Counter[str], arguments: argparse.Namespace) -> list[str]:
    hints = []
    is_explained = arguments.by_content or any(isinstance(x, PrefixHint) for x in result.notes)
    if counts["added"] and counts["removed"] and not is_explained:
        hints.append("If variables were renamed, --rename or --by-content pairs them.")
    if any(each.verdict == "differs" and each.note == ROUNDED for each in result.variables):
        hints.append(
            "To accept rounding, give --rtol 0.004 for bfloat16, or --rtol 0.0005 --atol 3e-8 "
            "for float16."
        )
    return hints
