"""List a checkpoint's variables. Only metadata is read."""

import argparse
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, repeat
from operator import add
from typing import get_args

from ...checkpoint import InvalidArgument
from ...checkpoint._documents.listing import selection_notes, variables_document
from ...checkpoint._documents.table import pages
from ...checkpoint._model.listing import Listing
from ...checkpoint._model.rows import TensorSpec
from ...checkpoint._views.sorting import SortKey, sorted_by
from ...fs import Registry
from ...fs._internal import format_size, printable
from .._options.common import add_checkpoint, add_json, add_selection, opened, positive_int
from .._output.notes import print_notes
from .._output.tables import Column, padded, table_lines, width_of
from .._output.terminal import complain, format_shape, plural, print_json, say

EXAMPLES = """
ckptlens ls model.safetensors
ckptlens ls train/ckpt-900 --include '*attention*' --exclude '*optimizer*' --sort size
ckptlens ls hf://openai-community/gpt2 --depth 2
ckptlens ls hf://openai-community/gpt2 --fold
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
    parser.add_argument(
        "--fold", action="store_true", help="show repeated layers and experts as one row"
    )
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--tree", action="store_true", help="group names at their / or .")
    output.add_argument("--csv", action="store_true", help="print CSV")
    add_json(output)


def run(arguments: argparse.Namespace, registry: Registry) -> int:
    if arguments.depth and (arguments.json or arguments.csv):
        raise InvalidArgument("--depth draws a tree, so it does not go with --json or --csv.")
    if arguments.fold and (arguments.tree or arguments.depth or arguments.csv):
        raise InvalidArgument("--fold does not go with --tree, --depth or --csv.")
    with opened(arguments, registry) as checkpoint:
        variables = checkpoint._listing.select(arguments.include, arguments.exclude)
    variables = sorted_by(variables, arguments.sort)
    notes = selection_notes(checkpoint, arguments.include or (), arguments.exclude or ())
    if arguments.json and arguments.fold:
        from ...checkpoint._documents.folded import folded_document

        print_json(folded_document(variables, notes))
    elif arguments.json:
        print_json(variables_document(variables, len(variables), notes))
    elif arguments.csv:
        _print_csv(variables)
    else:
        if arguments.tree or arguments.depth:
            from .._output.tree import print_tree

            print_tree(variables, arguments.depth, arguments.sort)
        elif arguments.fold:
            from .._output.tree import print_folded

            print_folded(variables)
        else:
            _print_table(variables)
        _print_totals(variables, len(checkpoint))
        if arguments.include and len(checkpoint) and not variables:
            complain("A glob must match the whole name, so put * around a part of one.", "note")
    print_notes(notes, in_json=arguments.json)
    return 0


def _print_table(variables: Listing) -> None:
    """Print the names, each followed by a line of a table that has one row for each spec."""
    specs = list(variables.spec_counts())

    def columns() -> Iterator[list[Column]]:
        for page in pages(len(specs)):
            yield [
                Column([format_shape(spec.shape) for spec in specs[page]]),
                Column([spec.dtype.name for spec in specs[page]], repeat("cyan")),
                Column([format_size(spec.nbytes) for spec in specs[page]]),
            ]

    lines = table_lines(("SHAPE", "DTYPE", "SIZE"), columns, "<<>")
    names = (variables.names[page] for page in pages(len(variables)))
    width = max(map(width_of, chain([["NAME"]], names)))
    print(*padded(Column(["NAME"], ["bold"]), width, "<"), next(lines), sep="  ")
    endings = {spec: f"  {line}\n" for spec, line in zip(specs, lines, strict=True)}
    _print_rows(variables, lambda names: padded(Column(names), width, "<"), endings)


def _print_csv(variables: Listing) -> None:
    def ending(spec: TensorSpec) -> str:
        return (
            f",{_csv_cell(format_shape(spec.shape))},{_csv_cell(spec.dtype.name)},{spec.nbytes}\n"
        )

    print("name,shape,dtype,nbytes")
    endings = {spec: ending(spec) for spec in variables.spec_counts()}
    _print_rows(variables, lambda names: map(_csv_cell, names), endings)


def _print_rows(
    variables: Listing,
    spell: Callable[[Sequence[str]], Iterable[str]],
    endings: Mapping[TensorSpec, str],
) -> None:
    """Print each name as `spell` gives it, and then the text that its spec's rows share."""
    for page in pages(len(variables)):
        shared = map(endings.__getitem__, variables.specs[page])
        sys.stdout.write("".join(map(add, spell(variables.names[page]), shared)))


def _csv_cell(text: str) -> str:
    """Spell a cell so that it is one line, and no spreadsheet runs it as a formula."""
    text = printable(text)
    if text.lstrip().startswith(("=", "+", "-", "@")):
        text = f"'{text}"
    return '"{}"'.format(text.replace('"', '""')) if "," in text or '"' in text else text


def _print_totals(variables: Listing, out_of: int) -> None:
    chosen = "" if len(variables) == out_of else f"{len(variables):,} of "
    totals = (
        f"{chosen}{plural(out_of, 'variable')}",
        plural(variables.totals().parameters, "element"),
        format_size(variables.totals().nbytes),
    )
    say()
    say((", ".join(totals), "bold"))
