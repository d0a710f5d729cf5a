"""Reads a blob front to back, for metadata whose length is known only once it is parsed."""

import struct
from typing import Any

from ...fs import Blob
from .._support.errors import CorruptCheckpoint

_FIRST_READ = 16 << 10
_MAX_READ_AHEAD = 8 << 20


class Cursor:
    """A position in a blob, and a buffer of the bytes that follow.

    It reads ahead further the longer it goes without a jump, so requests grow logarithmically.
    A parser's hot loop may work on `buffer` from `at` directly, and call `fill` when it runs out.
    """

    def __init__(self, blob: Blob, position: int = 0, read_ahead: int = _FIRST_READ) -> None:
        self.blob = blob
        self.buffer = b""
        self.at = 0
        self._start = position  # Where in the blob the buffer begins.
        self._ahead = self._first_read = read_ahead

    @property
    def position(self) -> int:
        return self._start + self.at

    @property
    def remaining(self) -> int:
        return self.blob.size - self.position

    def fill(self, length: int) -> None:
        """Make sure of at least `length` bytes in `buffer` from `at`, or raise `OutOfRange`."""
        if self.at + length > len(self.buffer):
            kept = self.buffer[self.at :]
            wanted = max(length, min(self._ahead, self.remaining))
            fetched = self._fetch(self.position + len(kept), wanted - len(kept))
            self._start, self.at, self.buffer = self.position, 0, kept + fetched

    def read(self, length: int) -> bytes:
        if length < 0:
            raise CorruptCheckpoint(f"{self.blob.url}: a value has a length of {length:,}.")
        if self.at + length > len(self.buffer):
            self.fill(length)
        self.at += length
        return self.buffer[self.at - length : self.at]

    def unpack(self, layout: struct.Struct) -> tuple[Any, ...]:
        size = layout.size
        if self.at + size > len(self.buffer):
            self.fill(size)
        self.at += size
        return layout.unpack_from(self.buffer, self.at - size)

    def skip(self, length: int) -> None:
        """Move on without reading, or raise `OutOfRange` if the blob ends first."""
        if 0 <= length <= len(self.buffer) - self.at:
            self.at += length
            return
        self.blob._check_range(self.position, length)
        if self.at + length - len(self.buffer) > _FIRST_READ:
            self._ahead = self._first_read
        self._start, self.at, self.buffer = self.position + length, 0, b""

    def _fetch(self, offset: int, length: int) -> bytes:
        self._ahead = min(4 * self._ahead, _MAX_READ_AHEAD)
        return self.blob.read(offset, length)
