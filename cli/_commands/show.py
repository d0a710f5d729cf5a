"""Print a variable's values, or save them. Only the rows that are needed are fetched."""

import argparse
import sys
from itertools import product, takewhile
from math import prod

import numpy as np

from ...checkpoint import Checkpoint, Incomplete, InvalidArgument, Variable
from ...checkpoint._documents.listing import tensor_document
from ...checkpoint._engine.indexing import Index, Selection, parse_slice, select
from ...checkpoint._engine.source import Array
from ...checkpoint._support.notes import is_complete
from ...fs import Location, Registry, limits
from ...fs._internal import format_size
from .._options.common import add_checkpoint, add_json, add_strict, opened
from .._output.notes import print_notes
from .._output.progress import progress_bar
from .._output.terminal import complain, format_shape, print_json, say

EXAMPLES = """
ckptlens show model.safetensors lm_head.weight
ckptlens show train/ckpt-900 dense/kernel --slice 0:2,::4
ckptlens show hf://openai-community/gpt2 wte.weight --slice 50256 --out eot.npy
"""

_MAX_UNABRIDGED = 1000
_MAX_UNABRIDGED_SLICE = 10_000
_EDGE = 3
# Up to here one read is quicker than a read for each corner, and checks the checksum too.
_MAX_READ_WHOLE = 1 << 18
_MAX_ABRIDGED = 100_000
_BYTES_PER_PRINTED_VALUE = 128  # As a Python object, and then as text.


def configure(parser: argparse.ArgumentParser) -> None:
    add_checkpoint(parser)
    parser.add_argument("name", metavar="NAME", help="the variable, as `ls` names it")
    parser.add_argument("--slice", default="", help="a NumPy index, such as 0:2,::4 or -1,...")
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--all", action="store_true", help="print every value, however many")
    add_json(output)
    output.add_argument("--out", metavar="FILE.npy", help="save the values, on any writable scheme")
    parser.add_argument("--force", action="store_true", help="let --out replace a file")
    add_strict(parser, "refuse")


def run(arguments: argparse.Namespace, registry: Registry) -> int:
    index = parse_slice(arguments.slice)
    with opened(arguments, registry) as checkpoint:
        variable = checkpoint[arguments.name]
        notes = checkpoint._notes_and_problems
        if arguments.strict and not is_complete(notes):
            raise Incomplete(notes)
        if arguments.out:
            _save(checkpoint, variable, index, registry.locate(arguments.out), arguments.force)
        elif arguments.json:
            _check_printable(variable, select(index, variable.shape, variable._what).shape)
            print_json(tensor_document(checkpoint, variable, variable[index]))
        else:
            _print_values(variable, select(index, variable.shape, variable._what), arguments)
    print_notes(notes, in_json=arguments.json)
    return 0


def _save(
    checkpoint: Checkpoint, variable: Variable, index: Index, out: Location, overwrite: bool
) -> None:
    from ...checkpoint._operations.convert.encoding import encode_tensor
    from ...checkpoint._operations.convert.output import refuse_to_replace

    size, pieces = encode_tensor(variable, index, "npy")
    refuse_to_replace([out] if out._stat_before_writing() else [], checkpoint, overwrite)
    with out.create(overwrite=overwrite) as file, progress_bar(variable.name) as report:
        for piece in pieces:
            file.write(piece)
            report(file.tell(), size)
    say(f"Wrote {format_size(size)} to {out.url}")
    if not out.name.endswith(".npy"):
        complain("It is an .npy file despite its name. `convert` writes other formats.", "note")


def _check_printable(variable: Variable, shape: tuple[int, ...]) -> None:
    count = prod(takewhile(bool, shape))  # An empty array can still be a great many empty lists.
    what = f"{variable._what}, as text,"
    limits.check_expansion(count * _BYTES_PER_PRINTED_VALUE, variable._origin.stored_bytes, what)


def _print_values(variable: Variable, selection: Selection, arguments: argparse.Namespace) -> None:
    most = _MAX_UNABRIDGED_SLICE if arguments.slice else _MAX_UNABRIDGED
    abridged = not arguments.all and prod(selection.shape) > most
    if not abridged and 0 not in selection.shape:
        _check_printable(variable, selection.shape)
    values = _edges(variable, selection) if abridged else variable._read(*selection[:2])
    if values.dtype.type.__module__ != "numpy":  # ml_dtypes' types print unaligned.
        values = values.astype(np.float32 if variable.dtype.kind == "float" else np.int8)

    heading = f"  {format_shape(variable.shape)}"
    if arguments.slice:
        heading += f"  sliced [{arguments.slice.strip('[]')}] to {format_shape(selection.shape)}"
    say((variable.name, "bold"), "  ", (variable.dtype.name, "cyan"), heading)
    text = np.array2string(
        values, max_line_width=100, threshold=0 if abridged else sys.maxsize, edgeitems=_EDGE
    )
    for line in text.split("\n"):
        say(line)


def _edges(variable: Variable, selection: Selection) -> Array:
    """Read the corners into a small array, which prints abridged as the selection would."""
    if prod(min(size, 2 * _EDGE) for size in selection.shape) > _MAX_ABRIDGED:
        raise InvalidArgument(
            f"{variable._what}: shape {list(selection.shape)} has too many axes to abridge. "
            "Choose a part with --slice, or print it whole with --all."
        )
    if prod(selection.shape) <= _MAX_READ_WHOLE:
        return variable._read(selection.ranges, selection.shape)
    is_long = [len(axis) > 2 * _EDGE for axis in selection.ranges]
    ends = [[slice(_EDGE), slice(-_EDGE, None)] if long else [slice(None)] for long in is_long]
    sides = [min(len(axis), 2 * _EDGE + 1) for axis in selection.ranges]
    values = np.zeros(sides, variable.dtype.numpy)
    for corner in product(*ends):
        ranges = [axis[end] for axis, end in zip(selection.ranges, corner, strict=True)]
        values[corner] = variable._read(ranges, [len(axis) for axis in ranges])
    return values.reshape([min(size, 2 * _EDGE + 1) for size in selection.shape])
