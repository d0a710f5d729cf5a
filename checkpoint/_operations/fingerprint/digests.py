"""Computes the digests that docs/trust.md specifies. Lock files keep them, so they never change.

variable   BLAKE3 of "float32 2,3\\n", then the values: in C order, and little-endian
whole      BLAKE3 of each name's digest and then its variable's, in hex, in the order of the names
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice

import numpy as np
from blake3 import blake3

from ....fs import CkptlensError
from ....fs._internal import add_progress, check_cancelled, computing, holding, parallel_map
from ..._documents.trust import VariableDigest
from ..._engine.dtypes import DType
from ..._engine.source import Array
from ..._model.batches import SMALL_BYTES, Batch
from ..._model.listing import Listing
from ..._model.variable import Variable
from ..._support.errors import UnsupportedFeature
from ..._support.names import some_names
from ..._support.notes import Caveat
from ..execution.chunks import CHUNK_BYTES, UNREADABLE, element_bytes
from ..execution.executor import Executor
from ..execution.in_order import Run, runs_of

ALGORITHM = "blake3"

_UNREAD = "0" * 64
_REMOTE_CHUNKS_AT_ONCE = 8
_WIDENED = {"int2": "i1", "int4": "i1", "uint2": "u1", "uint4": "u1"}


def digests_of(
    executor: Executor, listing: Listing, *, despite_damage: bool = False
) -> dict[str, str | CkptlensError]:
    """Return each variable's digest, or the error that says why it has none."""
    found: dict[int, str | CkptlensError] = {}
    for rows, part in executor.map_batches(partial(_digest_batch, despite_damage), listing):
        found.update(zip(rows.tolist(), part, strict=True))
    return {name: found[row] for row, name in enumerate(listing.names)}


def uncovered_scales(listing: Listing) -> list[str]:
    """Return a caveat if tensors have scales that no variable holds, and so no digest covers."""
    if not (scaled := listing.where(bool(x.traits.quantization) for x in listing.specs)):
        return []
    message = (
        f"No digest covers the scales and zero points of {some_names(scaled.names)}, only the "
        "stored integers. Hash with --view model, which applies them."
    )
    return [Caveat(message)]


def digest_of_whole(variables: Iterable[VariableDigest]) -> str:
    whole = blake3()
    for each in sorted(variables, key=lambda each: each.name):
        name = blake3(each.name.encode(errors="surrogatepass")).hexdigest()
        whole.update((name + (each.digest or _UNREAD)).encode())
    return whole.hexdigest()


def _digest_batch(
    despite_damage: bool, batch: Batch, listing: Listing
) -> list[str | CkptlensError]:
    rows = batch.rows.tolist()
    found: list[str | CkptlensError] = [""] * len(rows)
    if batch.is_plain:
        with holding(2 * batch.nbytes):
            for positions, values in batch.stacks(listing):
                spec = listing.specs[rows[positions[0]]]
                heading = _heading(spec.dtype, spec.shape)
                stored = _canonical(values, spec.dtype).reshape(len(values), -1)
                for position, each in zip(positions.tolist(), stored, strict=True):
                    found[position] = blake3(heading + each.tobytes()).hexdigest()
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
    hasher = blake3(_heading(dtype, variable.shape))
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


def _heading(dtype: DType, shape: Sequence[int]) -> bytes:
    return f"{dtype.name} {','.join(map(str, shape))}\n".encode()


def _canonical(values: Array, dtype: DType) -> Array:
    """Return the bytes that stand for the values, whatever spare bits a file gave them."""
    if dtype.kind == "string":
        texts = (len(text).to_bytes(8, "little") + text for text in values.ravel().tolist())
        return np.frombuffer(b"".join(texts), np.uint8)
    if dtype.kind == "bool":
        values = values.view(np.uint8) != 0
    elif dtype.name in _WIDENED:
        values = values.astype(_WIDENED[dtype.name])
    return np.ravel(values if np.little_endian else values.byteswap()).view(np.uint8)
