"""Elements that lie in a blob as they would in memory. Most variables are this."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from functools import lru_cache

from ...fs import Blob
from ...fs._internal import IoProfile, holding, parallel_each
from .._support.errors import CorruptCheckpoint, CutShort
from .dtypes import DType
from .planner import Plan, Request
from .source import Array, Region, Source

_MAX_REQUEST = 4 << 20
_MAX_DIRECT_REQUEST = 32 << 20  # Still soon enough over for a job to be cancelled.
# Below this a local read is mostly interpreter time, which threads do not share out.
_MIN_THREADED_LOCAL_REQUEST = 256 << 10


def c_strides(shape: Sequence[int], itemsize: int) -> tuple[int, ...]:
    """Return a row-major array's byte strides. Reverse the shape and result for column-major."""
    strides = []
    for size in reversed(shape):
        strides.append(itemsize)
        itemsize *= size
    return tuple(reversed(strides))


@lru_cache(maxsize=256)  # A model has many tensors and few shapes.
def _span(
    shape: tuple[int, ...], itemsize: int, strides: tuple[int, ...] | None
) -> tuple[tuple[int, ...], int]:
    """Return the strides, and the bytes that the elements span, or -1 if that makes no sense."""
    strides = c_strides(shape, itemsize) if strides is None else strides
    if len(strides) != len(shape) or min(strides, default=0) < 0:
        return strides, -1
    last = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    return strides, 0 if 0 in shape else last + itemsize


class Strided(Source):
    """An array whose element `i` is at byte `offset + sum(i * strides)`, row-major by default."""

    def __init__(
        self,
        blob: Blob,
        offset: int,
        shape: Sequence[int],
        dtype: DType,
        *,
        strides: Sequence[int] | None = None,
        big_endian: bool = False,
    ) -> None:
        super().__init__(shape, dtype)
        self._blob = blob
        self._offset = offset
        self._swapped = big_endian != (sys.byteorder == "big")
        self._strides, self._length = _span(
            self.shape, dtype.block_bytes, None if strides is None else tuple(strides)
        )
        if offset < 0 or self._length < 0:
            raise CorruptCheckpoint(
                f"{blob.url}: offset {offset:,} and strides {list(self._strides)} "
                f"cannot describe an array of shape {list(shape)}."
            )
        if self._length and (end := offset + self._length) > blob.size:
            raise CutShort(
                f"{blob.url}: a {dtype} array of shape {list(shape)} ends at byte {end:,}, "
                f"but there are only {blob.size:,} bytes."
            )

    @property
    def axis_order(self) -> tuple[int, ...]:
        return tuple(sorted(range(len(self.shape)), key=lambda axis: -self._strides[axis]))

    @property
    def in_turn(self) -> bool:
        return self._blob._in_turn

    @property
    def _storage_io(self) -> IoProfile:
        return self._blob._io

    def _stored_extent(self) -> tuple[Blob, int, int]:
        return *self._blob._in_file(self._offset), self._length

    def verify(self) -> bool:
        return self._blob._verify()

    def read_into(self, region: Region, out: Array) -> None:
        import numpy as np

        blob = self._blob
        offset = self._offset
        is_whole = out.shape == self.shape and out.strides == self._strides and not self._swapped
        max_request = _MAX_REQUEST
        if is_whole and out.flags.c_contiguous:
            if out.nbytes <= _MAX_REQUEST:
                blob.read_into(offset, out.reshape(-1).view(np.uint8).data)  # It needs no plan.
                return
            if blob.is_local:  # It needs no buffer either, so there is no reason to cut it finer.
                max_request = min(max(out.nbytes // blob._width, max_request), _MAX_DIRECT_REQUEST)
        strides = []
        for axis, stride in zip(region, self._strides, strict=True):
            offset += axis.start * stride
            strides.append(axis.step * stride if len(axis) > 1 else 0)
        order = sorted(range(out.ndim), key=lambda axis: -strides[axis])
        strides = [strides[axis] for axis in order]
        out = out.transpose(order)
        plan = Plan(
            offset,
            out.shape,
            strides,
            out.itemsize,
            max_gap=blob._io.max_gap,
            max_request=max_request,
        )
        is_small = plan.longest < _MIN_THREADED_LOCAL_REQUEST

        def fetch(request: Request) -> None:
            part = out[(*request.place, ...)]
            part_strides = strides[len(strides) - part.ndim :]
            if part.flags.c_contiguous and _same_layout(part, part_strides):
                blob.read_into(request.offset, part.reshape(-1).view(np.uint8).data)
            else:
                with nullcontext() if is_small else holding(request.length):
                    fetched = np.empty(request.length, np.uint8)
                    blob.read_into(request.offset, fetched.data)
                    part[...] = np.ndarray(part.shape, part.dtype, fetched, strides=part_strides)
            if self._swapped:
                _swap_bytes(part)

        parallel_each(
            fetch, plan, min(blob._width, blob._io.small_width) if is_small else blob._width
        )


def _same_layout(array: Array, strides: Sequence[int]) -> bool:
    return all(
        size == 1 or own == stored
        for size, own, stored in zip(array.shape, array.strides, strides, strict=True)
    )


def _swap_bytes(array: Array) -> None:
    if array.itemsize == 2 and array.dtype.kind == "V" and not array.dtype.names:
        array = array.view("u2")  # bfloat16, whose own byteswap has been unreliable.
    array.byteswap(inplace=True)
