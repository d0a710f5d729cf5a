"""List a checkpoint's variables. Only metadata is read."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from typing import get_args

from ..checkpoint import InvalidArgument
from ..checkpoint._documents.listing import variables_document
from ..checkpoint._model.listing import Listing
from ..checkpoint._views.sorting import SortKey, sorted_by
from ..fs import Registry
from ..fs._internal import format_size, printable
from ._arguments import add_checkpoint, add_json, add_selection, opened, positive_int
from ._terminal import Cell, complain, format_shape, plural, print_json, print_table, say

EXAMPLES = """
ckptlens ls model.safetensors
ckptlens ls train/ckpt-900 --include '*attention*' --exclude '*optimizer*' --sort size
ckptlens ls hf://openai-community/gpt2 --depth 2
"""


def configure(parser: argparse.ArgumentParser) -> None:
    add_checkpoint(parser)
    add_selection(parser)
    parser.add_argument(
        "--sort",
        choices=get_args(SortKey),
        default="name",
        metavar="KEY",
        help="name (the default), size (largest first), nbytes or dtype; -KEY reverses",
    )
    parser.add_argument(
        "--depth", type=positive_int, metavar="N", help="a tree that sums up what is below level N"
    )
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--tree", action="store_true", help="group names at their / or .")
    output.add_argument("--csv", action="store_true", help="print CSV")
    add_json(output)


def run(arguments: argparse.Namespace, registry: Registry) -> int:
    if arguments.depth and (arguments.json or arguments.csv):
        raise InvalidArgument("--depth draws a tree, so it does not go with --json or --csv.")
    with opened(arguments, registry) as checkpoint:
        variables = checkpoint._listing.select(arguments.include, arguments.exclude)
    variables = sorted_by(variables, arguments.sort)
    if arguments.json:
        print_json(variables_document(variables, len(variables)))
    elif arguments.csv:
        _print_csv(variables)
    else:
        if arguments.tree or arguments.depth:
            from ._tree import print_tree

            print_tree(variables, arguments.depth, arguments.sort)
        else:
            _print_rows(variables)
        _print_totals(variables, len(checkpoint))
        if arguments.include and len(checkpoint) and not variables:
            complain("A glob must match the whole name, so put * around a part of one.", "note")
        for note in checkpoint.notes:
            complain(note, "note")
    return 0


def _print_rows(variables: Listing) -> None:
    rows: Iterator[Sequence[Cell]] = (
        (name, format_shape(spec.shape), (spec.dtype.name, "cyan"), format_size(spec.nbytes))
        for name, spec, *_ in variables
    )
    print_table(("NAME", "SHAPE", "DTYPE", "SIZE"), rows, "<<<>")


def _print_totals(variables: Listing, out_of: int) -> None:
    chosen = "" if len(variables) == out_of else f"{len(variables):,} of "
    totals = (
        f"{chosen}{plural(out_of, 'variable')}",
        plural(variables.totals().parameters, "parameter"),
        format_size(variables.totals().nbytes),
    )
    say()
    say((", ".join(totals), "bold"))


def _print_csv(variables: Listing) -> None:
    import csv

    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["name", "shape", "dtype", "nbytes"])
    writer.writerows(
        (_csv_text(name), format_shape(spec.shape), _csv_text(spec.dtype.name), spec.nbytes)
        for name, spec, *_ in variables
    )


def _csv_text(text: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
