"""Several blobs, end to end, as one."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

from ...fs import Blob


class JoinedBlob(Blob):
    """It takes its name and its version from the first part."""

    def __init__(self, parts: Sequence[Blob]) -> None:
        self._parts = parts
        self._starts = [0, *accumulate(part.size for part in parts)]
        first = parts[0]
        super().__init__(first.url, self._starts[-1], first.signature, is_local=first.is_local)
        self._in_turn = any(part._in_turn for part in parts)

    def _read_into(self, offset: int, view: memoryview) -> None:
        while view:
            number = bisect_right(self._starts, offset) - 1
            length = min(self._starts[number + 1] - offset, len(view))
            self._parts[number].read_into(offset - self._starts[number], view[:length])
            offset, view = offset + length, view[length:]
