"""Runs work on batches of rows, on the threads of the current job."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from ....fs._internal import IoProfile, parallel_map, progress_step
from ..._engine.source import Array
from ..._model.batches import Batch, batches_of, column, for_each_batch
from ..._model.listing import Listing

Part = TypeVar("Part")


class Done(NamedTuple, Generic[Part]):
    """What the work on one batch gave, and the numbers of its rows."""

    rows: Array
    part: Part


@dataclass(frozen=True)
class EachRow:
    """Work on a batch that calls `work(*variables)` for each of its rows, `width` at once."""

    work: Callable[..., Any]
    width: int

    def __call__(self, batch: Batch, *sides: Listing) -> list[Any]:
        batch.read_ahead()
        rows = batch.rows.tolist()
        return parallel_map(
            lambda row: self.work(*[side.variable(row) for side in sides]), rows, self.width
        )


def row_bytes(sides: Sequence[Listing]) -> Array:
    """Return what each row counts for in the progress: its size on all sides together."""
    sizes = [column(side, lambda spec: min(spec.nbytes, 2**62)) for side in sides]
    total: Array = np.sum(sizes, axis=0, dtype=float)
    return total


def run_on_threads(
    work: Callable[..., Part], sides: Sequence[Listing], io: IoProfile, passes: int = 1
) -> list[Done[Part]]:
    """Call `work(batch, *sides)` for batches that cover the rows once, in no fixed order."""
    sizes = row_bytes(sides)
    done: list[Done[Part]] = []

    def run(batch: Batch) -> None:
        nbytes = float(sizes[batch.rows].sum())
        with progress_step(nbytes, passes * nbytes):
            done.append(Done(batch.rows, work(batch, *sides)))

    for_each_batch(run, batches_of(sides[0], io), io, by_row=isinstance(work, EachRow))
    return done
