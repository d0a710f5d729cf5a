"""Groups the rows of a listing for reading, so that small neighbours share one request."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Iterator
from itertools import compress, pairwise, repeat
from typing import Any, NamedTuple

import numpy as np

from ...fs import Blob, CkptlensError, StorageError
from ...fs._internal import IoProfile, parallel_each, parallel_map
from .._engine.source import Array
from .._support.errors import parsing
from .listing import Listing
from .rows import TensorSpec

SMALL_BYTES = 64 << 10
"""Up to this size, a variable takes longer to handle than to read."""

_MAX_RUN_BYTES = 2 << 20
_MAX_RUN_ROWS = 4096
_MAX_GAP = 16 << 10
_MAX_SHARING_BYTES = 256 << 10  # A larger remote read passes the block cache by.


class Stack(NamedTuple):
    """The values of several rows that have one dtype and shape, along a new first axis."""

    positions: Array
    """Where the rows are in their batch."""
    values: Array


class Batch(NamedTuple):
    """Rows for one thread to read, and the span of a file that holds them, if one does."""

    rows: Array
    nbytes: int
    blob: Blob | None = None
    start: int = 0
    stop: int = 0
    is_plain: bool = False
    """Whether all are small plain tensors, which `stacks` reads at once."""

    def read_ahead(self) -> None:
        """Fetch the span into the block cache, for rows that are then read one by one."""
        if self.blob is not None and len(self.rows) > 1:
            self.blob._read_ahead(self.start, self.stop - self.start)

    def stacks(self, listing: Listing) -> Iterator[Stack]:
        """Read a plain batch with one request."""
        assert self.blob is not None
        stored = np.empty(self.stop - self.start, np.uint8)
        with parsing(listing.origin.url):
            self.blob.read_into(self.start, stored.data)
        rows = self.rows.tolist()
        starts = np.array([*map(listing.offsets.__getitem__, rows)]) - self.start
        specs = [*map(listing.specs.__getitem__, rows)]
        alike: dict[object, int] = {}
        kind_of = {
            x: alike.setdefault((x.dtype, x.shape), len(alike)) for x in dict.fromkeys(specs)
        }
        kinds = np.array([*map(kind_of.__getitem__, specs)])
        order = np.argsort(kinds, kind="stable")
        for chosen in np.split(order, np.flatnonzero(np.diff(kinds[order])) + 1):
            spec = specs[chosen[0]]
            windows = np.ndarray(
                (len(stored) - spec.nbytes + 1, spec.nbytes), "u1", stored, 0, (1, 1)
            )
            values = windows[starts[chosen]].view(spec.dtype.numpy)
            yield Stack(chosen, values.reshape(len(chosen), *spec.shape))


def batches_of(listing: Listing, io: IoProfile) -> list[Batch]:
    """Cover every row once: runs of small neighbours, and the other rows one by one."""
    count, little_endian = len(listing), np.little_endian
    sizes = column(listing, lambda spec: min(spec.nbytes, 2**62))
    is_small = column(listing, lambda spec: little_endian and _fits_in_a_stack(spec)) > 0
    is_plain = is_small & np.fromiter(map(isinstance, listing.places, repeat(Blob)), bool, count)
    rows = np.flatnonzero(is_plain)
    blobs: list[Any] = list(compress(listing.places, is_plain.tolist()))
    offsets = (
        listing.offsets if isinstance(listing.offsets, array) else np.array(listing.offsets, object)
    )
    starts = np.clip(offsets, -1, 2**62).astype(np.int64)[rows]
    batches = list(_runs(rows, blobs, starts, sizes[rows], is_plain=True))

    alone = np.ones(count, bool)
    for batch in batches:
        alone[batch.rows] = False
    if io.small_width > 1:  # Where a request is dear, it pays to ask each source where it lies.
        rows = np.flatnonzero(alone & (sizes <= _MAX_SHARING_BYTES))
        extents = parallel_map(lambda row: _extent(listing, row), rows.tolist(), io.small_width)
        if found := [(row, *extent) for row, extent in zip(rows, extents, strict=True) if extent]:
            located, files, *spans = zip(*found, strict=True)
            alone[list(located)] = False
            batches += _runs(np.array(located), list(files), *map(np.array, spans), is_plain=False)
    rows = np.flatnonzero(alone)
    few = rows[sizes[rows] <= SMALL_BYTES] if io.small_width == 1 else rows[:0]
    filled = np.cumsum(np.maximum(sizes[few], _MAX_RUN_BYTES // _MAX_RUN_ROWS)) // _MAX_RUN_BYTES
    for part in np.split(few, np.flatnonzero(np.diff(filled)) + 1) if len(few) else ():
        batches.append(Batch(part, int(sizes[part].sum())))
    alone[few] = False
    return batches + [Batch(row, int(sizes[row[0]])) for row in np.argwhere(alone)]


def for_each_batch(
    work: Callable[[Batch], object], batches: list[Batch], io: IoProfile, *, by_row: bool = False
) -> None:
    """Call `work` on the batches side by side, as far as their kind of reading gains by it.

    `by_row` says that it goes through even a plain batch one row at a time.
    """
    is_light = [
        (by_row or not x.is_plain) and x.nbytes <= SMALL_BYTES * len(x.rows) for x in batches
    ]
    light = [batch for batch, chosen in zip(batches, is_light, strict=True) if chosen]
    heavy = [batch for batch, chosen in zip(batches, is_light, strict=True) if not chosen]
    # Each lane is one thread's work. Local light batches share one, as they are all Python.
    lanes = [light[lane :: io.small_width] for lane in range(min(io.small_width, len(light)))]

    def run_lane(lane: list[Batch]) -> None:
        for batch in lane:
            work(batch)

    parallel_each(run_lane, lanes + [[batch] for batch in heavy], io.bulk_width)


def column(listing: Listing, of: Callable[[TensorSpec], int]) -> Array:
    """Compute a number for each row from its spec."""
    numbers = {spec: of(spec) for spec in listing.spec_counts()}
    return np.fromiter(map(numbers.__getitem__, listing.specs), np.int64, len(listing))


def _fits_in_a_stack(spec: TensorSpec) -> bool:
    return (
        0 < spec.nbytes == spec.size * spec.dtype.block_bytes <= SMALL_BYTES
        and spec.dtype._is_numeric
        and len(spec.shape) < 32
    )


def _extent(listing: Listing, row: int) -> tuple[Blob, int, int] | None:
    try:
        extent = listing.variable(row)._resolve()._stored_extent()
    except StorageError:
        raise
    except CkptlensError:
        return None  # Whoever reads the row meets the error again, and knows what to make of it.
    return extent if extent and 0 < extent[2] <= _MAX_SHARING_BYTES else None


def _runs(
    rows: Array, blobs: list[Blob], starts: Array, sizes: Array, *, is_plain: bool
) -> Iterator[Batch]:
    """Cut rows, in the order of storage, wherever the file changes or a gap or a limit is met."""
    numbers = {blob: number for number, blob in enumerate(dict.fromkeys(blobs))}
    files = np.fromiter(map(numbers.__getitem__, blobs), np.int64, len(blobs))
    # What lies past the end of a cut-off file is left out, so that its error names it.
    inside = (starts >= 0) & (
        starts + sizes <= np.array([blob.size for blob in numbers], np.int64)[files]
    )
    order = np.lexsort((starts, files))
    order = order[inside[order]]
    files, starts, sizes = files[order], starts[order], sizes[order]
    cuts = (np.diff(files) != 0) | (np.diff(starts) - sizes[:-1] > _MAX_GAP)
    cuts |= np.diff(starts // _MAX_RUN_BYTES) != 0
    cuts |= np.diff(np.cumsum(sizes) // (2 * _MAX_RUN_BYTES)) != 0  # Rows may overlap.
    cuts[_MAX_RUN_ROWS - 1 :: _MAX_RUN_ROWS] = True
    edges = [0, *(np.flatnonzero(cuts) + 1).tolist(), len(order)] if len(order) else []
    for first, last in pairwise(edges):
        run = slice(first, last)
        span = int(starts[first]), int((starts[run] + sizes[run]).max())
        yield Batch(rows[order[run]], int(sizes[run].sum()), blobs[order[first]], *span, is_plain)
