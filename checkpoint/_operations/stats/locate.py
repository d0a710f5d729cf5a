"""Finds where a variable's NaN and Inf are, in the order of their indexes."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal, TypeAlias

import numpy as np

from ....fs._internal import Job, Progress, expect_progress
from ..._documents.results import Real, Result, _Record
from ..._engine.indexing import Index, select
from ..._engine.source import Array, Region
from ..._engine.strided import c_strides
from ..._model.variable import Variable
from ..._opening.checkpoint import Checkpoint
from ..execution.chunks import chunks_of, element_bytes, map_boxes, read_box
from ..finite import can_be_non_finite, check_searchable
from ..inputs import Examination
from ..numeric.numbers import BLOCK, real
from .sliced import forwards, sliced

Sought: TypeAlias = Literal["any", "nan", "inf"]

_TESTS: dict[Sought, Callable[[Array], Array]] = {
    "any": lambda values: ~np.isfinite(values),
    "nan": np.isnan,
    "inf": np.isinf,
}

_Hit: TypeAlias = tuple[int, float]
"""How many elements come before a value in C order, and the value."""


@dataclass(frozen=True, slots=True)
class NonFiniteValue(_Record):
    """`index` is into the whole variable. A complex `value` is given by its magnitude."""

    index: tuple[int, ...]
    value: Real


@dataclass(frozen=True, slots=True)
class NonFinitePage(Result):
    """Some of a variable's NaN and Inf. If there are more, `next_start` is the `start` of those."""

    name: str
    found: tuple[NonFiniteValue, ...]
    next_start: int | None
    notes: tuple[str, ...] = ()
    complete: bool = True
    caveats: tuple[str, ...] = field(default=(), kw_only=True, repr=False)


def locate_non_finite(
    checkpoint: Checkpoint,
    name: str,
    index: Index,
    *,
    sought: Sought,
    start: int,
    limit: int,
    progress: Progress | None = None,
    strict: bool = False,
) -> NonFinitePage:
    """Find the first `limit` in `checkpoint[name][index]`, past its first `start` elements."""
    examination = Examination(strict=strict)
    whole = examination.open(checkpoint)[name]
    check_searchable(whole)
    part = sliced(checkpoint._listing.named([name]), index).variable(0)
    hits: list[_Hit] = []
    if start < part.size and can_be_non_finite(part.dtype):
        with Job(checkpoint._opening.io, None, progress):
            hits = _first_hits(part, sought, start, limit + 1)
    ranges = forwards(select(index, whole.shape, whole._what))
    pitches = c_strides([len(axis) for axis in ranges], 1)

    def index_of(position: int) -> tuple[int, ...]:
        return tuple(
            x[position // pitch % len(x)] for x, pitch in zip(ranges, pitches, strict=True)
        )

    found = tuple(NonFiniteValue(index_of(position), value) for position, value in hits[:limit])
    next_start = hits[limit][0] if len(hits) > limit else None
    return examination.concluded(NonFinitePage(name, found, next_start))


def _first_hits(variable: Variable, sought: Sought, start: int, count: int) -> list[_Hit]:
    """Chunks come in the order of storage. One that cannot hold an earlier hit is not read."""
    pitches = c_strides(variable.shape, 1)
    lock = threading.Lock()  # Makes merging into `hits` one step. Readers see a whole list.
    hits: list[_Hit] = []

    def read(box: Region) -> tuple[Region, Array] | None:
        first, last = (
            sum(x[end] * n for x, n in zip(box, pitches, strict=True)) for end in (0, -1)
        )
        is_too_late = len(known := hits) == count and first > known[-1][0]
        return None if last < start or is_too_late else (box, read_box(variable, box))

    def search(chunk: tuple[Region, Array] | None) -> None:
        nonlocal hits
        if chunk:
            with np.errstate(all="ignore"):
                own = list(islice(_hits_in(*chunk, pitches, sought, start), count))
            with lock:
                hits = sorted(hits + own)[:count]

    expect_progress(variable.size * element_bytes(variable))
    map_boxes(search, read, chunks_of(variable))
    return hits


def _hits_in(
    box: Region, values: Array, pitches: Sequence[int], sought: Sought, start: int
) -> Iterator[_Hit]:
    flat, own_pitches = values.reshape(-1), c_strides(values.shape, 1)
    for offset in range(0, flat.size, BLOCK):
        block = real(flat[offset : offset + BLOCK])
        if (at := np.flatnonzero(_TESTS[sought](block))).size:
            positions = np.zeros_like(at)
            for axis, own, pitch in zip(box, own_pitches, pitches, strict=True):
                positions += (axis.start + (offset + at) // own % len(axis)) * pitch
            kept = positions >= start
            yield from zip(positions[kept].tolist(), map(float, block[at[kept]]), strict=True)
