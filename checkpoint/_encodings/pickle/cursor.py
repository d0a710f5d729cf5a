"""Fetches a pickle in few requests, without fetching the large values inside it."""

from ....fs import Blob
from ..cursor import Cursor
from .budget import Budget

_FIRST_READ = 3 << 10  # Within the head of the file, which sniffing has fetched.
_MIN_JUMP = 64 << 10


class PickleCursor(Cursor):
    """A cursor whose second read is of `expected_bytes`, unless the first met a large value."""

    def __init__(self, blob: Blob, budget: Budget, expected_bytes: int) -> None:
        super().__init__(blob)
        self._budget = budget
        self._ahead = _FIRST_READ
        self._expected = max(expected_bytes, _MIN_JUMP)

    def skip(self, length: int) -> None:
        if self.at + length - len(self.buffer) < _MIN_JUMP:
            self.fill(length)  # It saves a request, and leaves no gap in a checksum.
        else:
            self._expected = 0
        super().skip(length)

    def _fetch(self, offset: int, length: int) -> bytes:
        self.blob._check_range(offset, length)
        self._budget.earn(length)
        fetched = super()._fetch(offset, length)
        self._ahead, self._expected = max(self._ahead, self._expected), 0
        return fetched
