"""How the operations cut variables. It depends on no setting, so neither does any result."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from ...fs import NotFound
from .._engine.chunking import split
from .._engine.source import Array, Region
from .._errors import CorruptCheckpoint, UnknownFormat, UnsupportedFeature
from .._variable import Variable

CHUNK_BYTES = 2 << 20
"""Small enough that the budget covers dozens of remote reads, large enough to be worth one."""

DAMAGE = (CorruptCheckpoint, NotFound, UnknownFormat)
"""What reading raises if a variable's bytes are wrong, or their file is missing."""
UNREADABLE = (*DAMAGE, UnsupportedFeature)


class Chunks(NamedTuple):
    """Boxes that cover a variable once."""

    boxes: Sequence[Region]
    nbytes: int
    """The memory that the values of one box take, at most."""
    in_turn: bool = False
    """Whether reading them side by side would decode the same stream several times over."""


def is_numeric(variable: Variable) -> bool:
    return variable.dtype.kind not in ("string", "other")


def element_bytes(variable: Variable) -> int:
    """An element's size in memory. Raises if the variable claims more than its files could hold."""
    size = variable.size
    return max(variable._check_expansion(size), variable.nbytes // max(size, 1))


def chunks_of(variable: Variable) -> Chunks:
    """In the order of storage."""
    source, itemsize = variable._resolve(), element_bytes(variable)
    if (nbytes := variable.size * itemsize) <= CHUNK_BYTES:
        return Chunks([tuple(map(range, variable.shape))], nbytes)
    boxes = list(split(variable.shape, CHUNK_BYTES // itemsize, source.grain, source.axis_order))
    return Chunks(boxes, box_size(boxes[0]) * itemsize, source.in_turn)


def box_size(box: Region) -> int:
    return prod(map(len, box))


def read_box(variable: Variable, box: Region) -> Array:
    return variable._read(box, list(map(len, box)))
