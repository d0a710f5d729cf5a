"""An executor runs an operation's work on the rows of listings, here or on a Dask cluster.

Work is never less than a row, since a checksum or a compressed stream can only be finished where
all of it is read. It must be picklable. Where it takes several listings, its "sides", they have the
same length and their rows go together.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from ....fs._internal import IoProfile, expect_progress
from ..._model.listing import Listing
from .threads import Done, EachRow, Part, row_bytes, run_on_threads

if TYPE_CHECKING:
    from distributed import Client

Result = TypeVar("Result")


class Executor(NamedTuple):
    """Maps work over rows, inside a `Job` that has the workers, progress and cancellation."""

    io: IoProfile
    client: Client | None = None

    def map_batches(
        self, work: Callable[..., Part], *sides: Listing, passes: int = 1
    ) -> list[Done[Part]]:
        """Call `work(batch, *sides)` on every batch. It reads the values `passes` times."""
        expect_progress(float(row_bytes(sides).sum()))
        if self.client is None:
            return run_on_threads(work, sides, self.io, passes)
        from .cluster import run_on_cluster

        return run_on_cluster(self.client, work, sides)

    def map(self, work: Callable[..., Result], *sides: Listing) -> list[Result]:
        """Return `work(*variables)` for each row, in order."""
        # A batch is neighbours on the first side only, so the others may need a request a row.
        width = self.io.small_width if len(sides) > 1 else 1
        results: list[Any] = [None] * len(sides[0])
        for rows, part in self.map_batches(EachRow(work, width), *sides):
            for row, result in zip(rows.tolist(), part, strict=True):
                results[row] = result
        return results
