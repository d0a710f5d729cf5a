"""Reads many variables whole, each into an array of its own."""

from itertools import repeat
from typing import Any

import numpy as np

from ...fs._internal import IoProfile
from .._engine.source import Array
from .batches import Batch, batches_of, for_each_batch
from .listing import Listing


def read_all(listing: Listing, io: IoProfile) -> dict[str, Array]:
    arrays: list[Any] = [None] * len(listing)

    def read(batch: Batch) -> None:
        if not batch.is_plain:
            batch.read_ahead()
            for row in batch.rows.tolist():
                arrays[row] = listing.variable(row).read()
            return
        for positions, stack in batch.stacks(listing):
            # Copied, or keeping one array would keep its neighbours in memory too.
            copies = map(np.array, stack, repeat(stack.dtype))
            for row, values in zip(batch.rows[positions].tolist(), copies, strict=True):
                arrays[row] = values

    # Longest first, so that the end of the job is not one thread with one big variable.
    for_each_batch(read, sorted(batches_of(listing, io), key=lambda batch: -batch.nbytes), io)
    return dict(zip(listing.names, arrays, strict=True))
