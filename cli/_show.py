"""Print a variable's values, or save them. Only the bytes that are needed are fetched."""

import argparse
import sys
from itertools import product
from math import prod

import numpy as np

from ..checkpoint import Variable
from ..checkpoint._documents import tensor_document
from ..checkpoint._engine.source import Array
from ..checkpoint._indexing import Selection, parse_slice, select
from ..fs import Registry
from ._arguments import add_checkpoint, add_json, opened
from ._terminal import format_shape, print_json, say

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
_MAX_CORNERS = 64


def configure(parser: argparse.ArgumentParser) -> None:
    add_checkpoint(parser)
    parser.add_argument("name", metavar="NAME", help="the variable, as `ls` names it")
    parser.add_argument("--slice", default="", help="a NumPy index, such as 0:2,::4 or -1,...")
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--all", action="store_true", help="print every value, however many")
    add_json(output)


def run(arguments: argparse.Namespace, registry: Registry) -> int:
    index = parse_slice(arguments.slice)
    with opened(arguments, registry) as checkpoint:
        variable = checkpoint[arguments.name]
        if arguments.json:
            print_json(tensor_document(variable, variable[index]))
        else:
            _print_values(variable, select(index, variable.shape, variable._what), arguments)
    return 0


def _print_values(variable: Variable, selection: Selection, arguments: argparse.Namespace) -> None:
    most = _MAX_UNABRIDGED_SLICE if arguments.slice else _MAX_UNABRIDGED
    abridged = not arguments.all and prod(selection.shape) > most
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
    """An array that prints abridged as the selection would, with only its corners filled."""
    is_long = [len(axis) > 2 * _EDGE for axis in selection.ranges]
    if prod(selection.shape) <= _MAX_READ_WHOLE or 2 ** sum(is_long) > _MAX_CORNERS:
        return variable._read(selection.ranges, selection.shape)
    ends = [[slice(_EDGE), slice(-_EDGE, None)] if long else [slice(None)] for long in is_long]
    sides = [min(len(axis), 2 * _EDGE + 1) for axis in selection.ranges]
    values = np.zeros(sides, variable.dtype.numpy)
    for corner in product(*ends):
        ranges = [axis[end] for axis, end in zip(selection.ranges, corner, strict=True)]
        values[corner] = variable._read(ranges, [len(axis) for axis in ranges])
    return values.reshape([min(size, 2 * _EDGE + 1) for size in selection.shape])
