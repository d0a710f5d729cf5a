"""Joins several blobs, end to end, into one."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from ..blob import Blob, WrappingBlob
from ..neighbours import Extent, read_together


class _Share(NamedTuple):
    """What one read needs of one part."""

    part: Blob
    offset: int
    view: memoryview

    def read(self) -> None:
        self.part.read_into(self.offset, self.view)

    def locate(self) -> Extent:
        return Extent(*self.part._in_file(self.offset), len(self.view))


class JoinedBlob(WrappingBlob):
    """The bytes of `parts` end to end, under the name and the version of the first."""

    def __init__(self, parts: Sequence[Blob]) -> None:
        self._parts = parts
        self._starts = [0, *accumulate(part.size for part in parts)]
        super().__init__(parts[0], self._starts[-1])
        self._in_turn = any(part._in_turn for part in parts)

    def _read_into(self, offset: int, view: memoryview) -> None:
        shares: list[_Share] = []
        while view:
            number = bisect_right(self._starts, offset) - 1
            length = min(self._starts[number + 1] - offset, len(view))
            shares.append(_Share(self._parts[number], offset - self._starts[number], view[:length]))
            offset, view = offset + length, view[length:]
        if len(shares) == 1 or self._in_turn or self.is_local:
            for share in shares:
                share.read()
        else:
            read_together(_Share.read, shares, _Share.locate, self._io, self._width)
