"""Turns a strided selection into few, bounded range reads. Pure arithmetic: nothing is read.

Working outwards from the axis with the smallest stride, an axis joins a request while the holes
between its elements are cheaper to fetch than to skip and the request stays under its cap. The
axes left over are counted through lazily, so a plan takes the same memory whatever it covers.
"""

from collections.abc import Iterator, Sequence
from math import prod
from typing import Any, NamedTuple


class Request(NamedTuple):
    offset: int
    length: int
    place: tuple[Any, ...]
    """The part of the selection that these bytes hold."""


class Plan:
    """The requests for `counts` elements at byte `strides`, largest stride first."""

    def __init__(
        self,
        offset: int,
        counts: Sequence[int],
        strides: Sequence[int],
        itemsize: int,
        *,
        max_gap: int,
        max_request: int,
    ) -> None:
        # Axes from `inner` on lie whole in every request, where they take `span` bytes.
        inner, span = len(counts), itemsize
        batch = 1  # Steps of the axis before `inner` that one request takes.
        while inner:
            count, stride = counts[inner - 1], strides[inner - 1]
            if count > 1 and stride - span > max_gap:
                break
            whole = span + (count - 1) * stride
            if whole > max(max_request, span):
                batch = max(max_request - span, 0) // stride + 1
                break
            inner, span = inner - 1, whole
        self._offset = offset
        self._counts = counts[:inner]
        self._strides = strides[:inner]
        self._span = span
        self._batch = batch
        self.longest = span + (batch - 1) * strides[inner - 1] if inner else span
        """The length of the longest request."""

    def __len__(self) -> int:
        if not self._counts:
            return 1
        return prod(self._counts[:-1]) * -(-self._counts[-1] // self._batch)

    def __iter__(self) -> Iterator[Request]:
        if not self._counts:
            yield Request(self._offset, self._span, ())
            return
        *outer_counts, count = self._counts
        *outer_strides, stride = self._strides
        outer = [0] * len(outer_counts)
        for number in range(prod(outer_counts)):
            offset = self._offset
            for axis in reversed(range(len(outer))):
                number, outer[axis] = divmod(number, outer_counts[axis])
                offset += outer[axis] * outer_strides[axis]
            for start in range(0, count, self._batch):
                stop = min(start + self._batch, count)
                length = self._span + (stop - start - 1) * stride
                yield Request(offset + start * stride, length, (*outer, slice(start, stop)))
