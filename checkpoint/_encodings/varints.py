"""Presents protobuf's packed integers as an ordinary array, so that they can be sliced."""

from bisect import bisect_right

from ...fs import Blob
from ...fs._internal import WrappingBlob
from .._engine.source import Array
from .protobuf import MAX_VARINT_BYTES, endless_varint

_SPAN = 64 << 10


class VarintBlob(WrappingBlob):
    """A blob of the little-endian integers, `width` bytes each, that packed varints stand for.

    Making one passes over them all to note where spans start. A read decodes only its spans.
    `what` names the file and the tensor in errors.
    """

    def __init__(self, packed: Blob, width: int, what: str) -> None:
        import numpy as np

        self._packed = packed
        self._integer = f"<u{width}"
        self._stored_at, self._decoded_at = [0], [0]
        buffer = np.empty(min(64 * _SPAN, packed.size), np.uint8)
        for offset in range(0, packed.size, max(len(buffer), 1)):
            run = buffer[: packed.size - offset]
            packed.read_into(offset, run.data)
            for start in range(0, len(run), _SPAN):
                ends = np.flatnonzero(run[start : start + _SPAN] < 0x80)
                ends += offset + start
                lengths = np.diff(ends, prepend=self._stored_at[-1] - 1)
                if not ends.size or lengths.max() > MAX_VARINT_BYTES:
                    raise endless_varint(what)
                self._stored_at.append(int(ends[-1]) + 1)
                self._decoded_at.append(self._decoded_at[-1] + width * len(ends))
        if self._stored_at[-1] != packed.size:
            raise endless_varint(what)
        super().__init__(packed, self._decoded_at[-1])

    def _read_into(self, offset: int, view: memoryview) -> None:
        first = bisect_right(self._decoded_at, offset) - 1
        last = bisect_right(self._decoded_at, offset + len(view) - 1) - 1
        base = self._stored_at[first]
        stored = memoryview(bytearray(self._stored_at[last + 1] - base))
        self._packed.read_into(base, stored)
        for span in range(first, last + 1):
            numbers = _decoded(
                stored[self._stored_at[span] - base : self._stored_at[span + 1] - base]
            )
            skipped = max(offset - self._decoded_at[span], 0)
            wanted = numbers.astype(self._integer).tobytes()[skipped : skipped + len(view)]
            view[: len(wanted)] = wanted
            view = view[len(wanted) :]


def _decoded(packed: memoryview) -> Array:
    import numpy as np

    data = np.frombuffer(packed, np.uint8)
    ends = np.flatnonzero(data < 0x80)
    lengths = np.diff(ends, prepend=-1)
    numbers = data[ends].astype(np.uint64)
    for back in range(1, lengths.max()):
        longer = np.flatnonzero(lengths > back)
        numbers[longer] = numbers[longer] << 7 | data[ends[longer] - back] & 0x7F
    return numbers
