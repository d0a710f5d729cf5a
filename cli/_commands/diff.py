"""What changed? Compare two checkpoints, variable by variable, in any formats.

Values are close if |a - b| <= atol + rtol * |b|. NaN in the same place is equal. The exit status
is 0 if every variable is equal, close or moved, and 1 if there is a difference.
"""

import argparse
from collections import Counter
from math import prod

from ...checkpoint import DiffResult, VariableDiff, diff
from ...checkpoint._operations.diff.diff import ROUNDED, SAME
from ...fs import Registry
from .._options.common import add_view
from .._options.operation import add_operation, add_renaming, operation_keywords
from .._output.figures import arrow, figure, share
from .._output.notes import concluded
from .._output.tables import print_table
from .._output.terminal import Cell, Style, complain, format_shape, print_json, say

EXAMPLES = """
ckptlens diff base.safetensors tuned/ --include 'encoder.*'
ckptlens diff fp32.pt bf16.safetensors --rtol 0.004 --rename module.=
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
    "SHAPE",
    "DTYPE",
    "DIFFERING",
    "MAX ABS",
    "MAX REL",
    "COSINE",
    "NOTE",
)
_ALIGNMENT = "<<<<>>>><"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="A", help="a checkpoint's file, index, prefix or folder")
    parser.add_argument("b", metavar="B", help="the one to compare it with")
    parser.add_argument("--rtol", type=float, default=0.0, help="relative tolerance (default 0)")
    parser.add_argument("--atol", type=float, default=0.0, help="absolute tolerance (default 0)")
    add_renaming(parser, "A's")
    depth = parser.add_mutually_exclusive_group()
    depth.add_argument(
        "--by-content", action="store_true", help="pair variables that were renamed or transposed"
    )
    depth.add_argument(
        "--structure-only", action="store_true", help="compare names, shapes and dtypes, no values"
    )
    parser.add_argument("--all", action="store_true", help="list the equal variables too")
    add_view(parser)
    add_operation(parser)


def run(arguments: argparse.Namespace, registry: Registry) -> int:
    with operation_keywords(arguments, "diff") as work:
        result = diff(
            arguments.a,
            arguments.b,
            rtol=arguments.rtol,
            atol=arguments.atol,
            rename=arguments.rename,
            by_content=arguments.by_content,
            structure_only=arguments.structure_only,
            view=arguments.view,
            base=arguments.base,
            registry=registry,
            **work,
        )
    counts = Counter[str](each.verdict for each in result.variables)
    is_undecided = not result.same and counts.keys() <= {*SAME, "unreadable"}
    if arguments.json:
        print_json(result._lazy_json())
    else:
        _print_table([x for x in result.variables if arguments.all or x.verdict != "equal"])
        _print_totals(result, counts, is_undecided, bool(arguments.include or arguments.exclude))
    notes = *result.notes, *_hints(result, counts, arguments)
    status = concluded(arguments, notes, found=not (result.same or is_undecided))
    if is_undecided:
        complain("some variables cannot be read, so they were not compared. --exclude omits them.")
        return 2
    return status


def _print_table(entries: list[VariableDiff]) -> None:
    if rows := list(map(_row, entries)):
        used = [at for at in range(len(_HEADINGS)) if any(row[at] for row in rows)]
        print_table(
            [_HEADINGS[at] for at in used],
            ([row[at] for at in used] for row in rows),
            "".join(_ALIGNMENT[at] for at in used),
        )
        say()


def _row(entry: VariableDiff) -> list[Cell]:
    shapes = [None if x is None else format_shape(x) for x in (entry.shape_a, entry.shape_b)]
    measures = ["", "", "", ""]
    if entry.differing:
        measures = [
            f"{entry.differing:,} ({share(entry.differing, prod(entry.shape_a or ()))})",
            figure(entry.max_abs),
            figure(entry.max_rel),
            "-" if entry.cosine is None else f"{entry.cosine:.6f}",
        ]
    notes = ["transposed" if entry.transposed else None, entry.note]
    if entry.name_b not in (None, entry.name):
        notes.insert(0, f"{arrow()} {entry.name_b}")
    return [
        (entry.verdict, _STYLES[entry.verdict]),
        entry.name,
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
    if counts["added"] and counts["removed"] and not arguments.by_content:
        hints.append("If variables were renamed, --rename or --by-content pairs them.")
    if any(each.verdict == "differs" and each.note == ROUNDED for each in result.variables):
        hints.append(
            "To accept rounding, give --rtol 0.004 for bfloat16, or --rtol 0.0005 --atol 3e-8 "
            "for float16."
        )
    return hints
