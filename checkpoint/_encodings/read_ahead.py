"""Fetches metadata of unknown length in few requests, without fetching the values inside it."""

from ...fs import Blob
from .cursor import Cursor
from .pickled import Budget

_FIRST_READ = 3 << 10  # Within the head of the file, which sniffing has fetched.
_AFTER_JUMP = 16 << 10
_MIN_JUMP = 64 << 10
_MAX_READ_AHEAD = 16 << 20
_MAX_UNSPLIT = 2_000_000


def read_in_one_request(blob: Blob, offset: int, length: int) -> bytes:
    """`blob.read`, except that a read which the cache would split passes the cache by."""
    if length <= _MAX_UNSPLIT:
        return blob.read(offset, length)
    blob._check_range(offset, length)
    buffer = bytearray(length)
    blob.read_into(offset, buffer)
    return bytes(buffer)


class BudgetedCursor(Cursor):
    """If the first few kilobytes hold no large value, the next read is of `expected_bytes`."""

    def __init__(self, blob: Blob, budget: Budget, expected_bytes: int = _MIN_JUMP) -> None:
        super().__init__(blob)
        self.budget = budget
        self._ahead = _FIRST_READ
        self._then = expected_bytes

    def fill(self, length: int) -> None:
        if self.at + length > len(self.buffer):
            self.blob._check_range(self.position, length)
            kept = self.buffer[self.at :]
            wanted = max(length, min(self._ahead, self.remaining)) - len(kept)
            self.budget.earn(wanted)
            fetched = read_in_one_request(self.blob, self.position + len(kept), wanted)
            self._start, self.at, self.buffer = self.position, 0, kept + fetched
            self._ahead, self._then = self._then, min(4 * self._then, _MAX_READ_AHEAD)

    def skip(self, length: int) -> None:
        self.blob._check_range(self.position, length)
        if self.at + length - len(self.buffer) < _MIN_JUMP:
            self.fill(length)
            self.at += length
        else:
            self._start, self.at, self.buffer = self.position + length, 0, b""
            self._ahead, self._then = _AFTER_JUMP, _MIN_JUMP
