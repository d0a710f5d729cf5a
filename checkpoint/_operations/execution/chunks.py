"""Cuts variables into chunks for the operations. No setting changes the cuts, or so any result."""

from __future__ import annotations

import mmap
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from math import prod
from typing import NamedTuple, TypeVar

import numpy as np

from ....fs import NotFound
from ....fs._internal import (
    BUDGET_BYTES,
    add_progress,
    check_cancelled,
    computing,
    holding,
    parallel_map,
)
from ..._engine.source import Array, Region, layout_of
from ..._model.batches import SMALL_BYTES
from ..._model.variable import Variable
from ..._support.errors import CorruptCheckpoint, UnknownFormat, UnsupportedFeature, parsing

Result = TypeVar("Result")
Values = TypeVar("Values")

CHUNK_BYTES = 2 << 20
"""The size of a chunk: worth a remote request, and small enough that dozens fit the budget."""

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
    decoding_bytes: int = 0
    """What it takes besides: a compressed piece, and its decoder."""


def map_chunks(work: Callable[[Array], Result], variable: Variable) -> list[Result]:
    """Return `work(values)` for each chunk of a variable."""
    return map_boxes(work, partial(read_box, variable), chunks_of(variable))


def map_boxes(
    work: Callable[[Values], Result], read: Callable[[Region], Values], chunks: Chunks
) -> list[Result]:
    """Return `work(read(box))` for each box, side by side and within the budget."""
    if chunks.nbytes <= SMALL_BYTES:
        return [work(read(box)) for box in chunks.boxes]

    def run(box: Region) -> Result:
        with holding(chunks.nbytes):
            values = read(box)
            with computing():
                result = work(values)
        add_progress(chunks.nbytes)
        return result

    # Decoders count against the budget only once they are at work, too late to hold back the rest.
    width = BUDGET_BYTES // (chunks.nbytes + chunks.decoding_bytes)
    return parallel_map(run, chunks.boxes, 1 if chunks.in_turn else max(width, 2))


def element_bytes(variable: Variable) -> int:
    """Return an element's size in memory, or raise if the files could not hold the variable."""
    size = variable.size
    return max(variable._check_expansion(size), variable.nbytes // max(size, 1))


def chunks_of(variable: Variable) -> Chunks:
    """Cut a variable into boxes, in the order of storage."""
    source, itemsize = variable._resolve(), element_bytes(variable)
    if (nbytes := variable.size * itemsize) <= CHUNK_BYTES:
        return Chunks([tuple(map(range, variable.shape))], nbytes)
    chunks = cut(layout_of(source).split(CHUNK_BYTES // itemsize), itemsize, source.in_turn)
    return chunks._replace(decoding_bytes=2 * min(prod(source.grain) * itemsize, chunks.nbytes))


def cut(boxes: Iterable[Region], itemsize: int, in_turn: bool) -> Chunks:
    listed, largest = [], 0
    for box in boxes:
        check_cancelled()  # Cutting a terabyte takes seconds.
        listed.append(box)
        largest = max(largest, box_size(box))
    return Chunks(listed, largest * itemsize, in_turn)


def box_size(box: Region) -> int:
    return prod(map(len, box))


def room_for(variable: Variable, shape: Sequence[int]) -> Array:
    """Allocate an array. A large one is mapped, or every thread's heap would keep room for one."""
    dtype = variable.dtype.numpy
    nbytes = prod(shape) * dtype.itemsize
    if nbytes <= CHUNK_BYTES or dtype.hasobject:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, mmap.mmap(-1, nbytes, access=mmap.ACCESS_COPY))


def read_box(variable: Variable, box: Region, out: Array | None = None) -> Array:
    """Read one box of a variable that `element_bytes` has accepted. `out` has any strides."""
    source = variable._resolve()
    with parsing(variable._origin.url, variable.name):
        out = room_for(variable, list(map(len, box))) if out is None else out
        if out.size:
            source.read_into(box, out)
    return out
