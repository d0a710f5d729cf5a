"""Hashes the values of any variable, on threads or on Dask."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np
from blake3 import blake3

from ....fs import CkptlensError
from ....fs._internal import add_progress, check_cancelled, computing, holding, parallel_map
from ..._engine.dtypes import DType
from ..._engine.source import Array
from ..._model.batches import SMALL_BYTES, Batch
from ..._model.listing import Listing
from ..._model.variable import Variable
from ..._support.errors import UnsupportedFeature
from ..execution.chunks import CHUNK_BYTES, UNREADABLE, element_bytes
from ..execution.executor import Executor
from ..execution.in_order import Run, runs_of
from .digests import WIDENED, heading

_REMOTE_CHUNKS_AT_ONCE = 8


def digests_of(
    executor: Executor, listing: Listing, *, despite_damage: bool = False
) -> dict[str, str | CkptlensError]:
    """Return each variable's digest, or the error that says why it has none."""
    found: dict[int, str | CkptlensError] = {}
    for rows, part in executor.map_batches(partial(_digest_batch, despite_damage), listing):
        found.update(zip(rows.tolist(), part, strict=True))
    return {name: found[row] for row, name in enumerate(listing.names)}


def _digest_batch(
    despite_damage: bool, batch: Batch, listing: Listing
) -> list[str | CkptlensError]:
    rows = batch.rows.tolist()
    found: list[str | CkptlensError] = [""] * len(rows)
    if batch.is_plain:
        with holding(2 * batch.nbytes):
            for positions, values in batch.stacks(listing):
                spec = listing.specs[rows[positions[0]]]
                first = heading(spec.dtype, spec.shape)
                stored = _canonical(values, spec.dtype).reshape(len(values), -1)
                for position, each in zip(positions.tolist(), stored, strict=True):
                    found[position] = blake3(first + each.tobytes()).hexdigest()
        return found
    batch.read_ahead()
    for position, row in enumerate(rows):
        check_cancelled()
        try:
            found[position] = _digest(listing.variable(row))
        except UNREADABLE as error:
            if not (despite_damage or isinstance(error, UnsupportedFeature)):
                raise
            found[position] = type(error)(*error.args)  # Its traceback would keep the values.
    return found


def _digest(variable: Variable) -> str:
    dtype = variable.dtype
    if dtype.kind == "other":
        raise UnsupportedFeature(f"Its dtype, {dtype}, is neither numbers nor text.")
    hasher = blake3(heading(dtype, variable.shape))
    for values in _chunks_in_order(variable):
        with computing():
            hasher.update(_canonical(values, dtype).data)
    return hasher.hexdigest()


def _chunks_in_order(variable: Variable) -> Iterator[Array]:
    source, itemsize = variable._resolve(), element_bytes(variable)
    if variable.size * itemsize <= SMALL_BYTES:
        yield variable.read()
        return
    runs = runs_of(variable, elements := max(CHUNK_BYTES // itemsize, 1))
    is_serial = source.in_turn or source._storage_io.small_width == 1
    for first in runs:
        more = 0 if is_serial else max(_REMOTE_CHUNKS_AT_ONCE * elements // first.size - 1, 0)
        group = [first, *islice(runs, min(more, _REMOTE_CHUNKS_AT_ONCE - 1))]
        with holding(nbytes := sum(run.size for run in group) * itemsize):
            yield from parallel_map(Run.read, group)
        add_progress(nbytes)


def _canonical(values: Array, dtype: DType) -> Array:
    """Return the bytes that stand for the values, whatever spare bits a file gave them."""
    if dtype.kind == "string":
        texts = (len(text).to_bytes(8, "little") + text for text in values.ravel().tolist())
        return np.frombuffer(b"".join(texts), np.uint8)
    if dtype.kind == "bool":
        values = values.view(np.uint8) != 0
    elif dtype.name in WIDENED:
        values = values.astype(WIDENED[dtype.name])
    return np.ravel(values if np.little_endian else values.byteswap()).view(np.uint8)
