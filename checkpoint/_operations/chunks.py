"""How the operations cut variables. It depends on no setting, so neither does any result."""

from __future__ import annotations

import mmap
from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from ...fs import NotFound
from .._engine.chunking import split
from .._engine.source import Array, Region
from .._errors import CorruptCheckpoint, UnknownFormat, UnsupportedFeature, parsing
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
    """The memory that reading one box takes, at most."""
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


def room_for(variable: Variable, shape: Sequence[int]) -> Array:
    """An empty array. A large one is mapped, or every thread's heap would keep room for one."""
    dtype = variable.dtype.numpy
    nbytes = prod(shape) * dtype.itemsize
    if nbytes <= CHUNK_BYTES or dtype.hasobject:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, mmap.mmap(-1, nbytes, access=mmap.ACCESS_COPY))


def read_box(variable: Variable, box: Region, out: Array | None = None) -> Array:
    """`element_bytes` must have accepted the variable. `out` has its shape, and any strides."""
    source = variable._resolve()
    with parsing(variable._origin.url, variable.name):
        out = room_for(variable, list(map(len, box))) if out is None else out
        if out.size:
            source.read_into(box, out)
    return out
