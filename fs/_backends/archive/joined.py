"""Joins several blobs, end to end, into one."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

from ..blob import Blob, WrappingBlob


class JoinedBlob(WrappingBlob):
    """The bytes of `parts` end to end, under the name and the version of the first."""

    def __init__(self, parts: Sequence[Blob]) -> None:
        self._parts = parts
        self._starts = [0, *accumulate(part.size for part in parts)]
        super().__init__(parts[0], self._starts[-1])
        self._in_turn = any(part._in_turn for part in parts)

    def _read_into(self, offset: int, view: memoryview) -> None:
        while view:
            number = bisect_right(self._starts, offset) - 1
            length = min(self._starts[number + 1] - offset, len(view))
            self._parts[number].read_into(offset - self._starts[number], view[:length])
            offset, view = offset + length, view[length:]
