"""The parent's blob, as the file object that h5py reads."""

import os
from collections.abc import Callable

from .wire import DATA, MAX_PAGES, MAX_READ, PAGE, READ, Wire

_MAX_KEPT_READ = 16 * PAGE
_READS_PER_REPORT = 256


class Stream:
    """A file that is cut short claims its whole length, or HDF5 would not list what is left."""

    def __init__(
        self, wire: Wire, size: int, claimed_size: int, credit: Callable[[int], None]
    ) -> None:
        self.failed = False
        """Whether storage has failed the parent, which is then waiting only to raise that."""
        self._wire = wire
        self._size = size
        self._claimed_size = claimed_size
        self._credit = credit
        self._position = self._reads = 0
        self._pages: dict[int, bytearray] = {}  # Oldest first.
        self._credited: set[int] = set()

    def begin_request(self, numbers: list[int], pages: bytearray) -> None:
        for at, number in enumerate(numbers):
            self._pages[number] = pages[at * PAGE : (at + 1) * PAGE]
        self._credited = set(numbers)
        self._credit(len(pages))
        self._forget_oldest()

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (self._claimed_size if whence == os.SEEK_END else 0)
        return self._position

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: memoryview) -> int:
        """Fills all of `buffer` or raises: h5py would take a short read for zeros."""
        view = memoryview(buffer).cast("B")
        start, end = self._position, self._position + len(view)
        if end > self._size:
            raise OSError(f"bytes {start:,} to {end:,} are needed, but there are {self._size:,}")
        if len(view) > _MAX_KEPT_READ:
            for at in range(0, len(view), MAX_READ):
                part = view[at : at + MAX_READ]
                part[:] = self._fetch(start + at, len(part))
        elif view:
            view[:] = self._from_pages(start, end)
        self._position = end
        self._reads += 1
        if not self._reads % _READS_PER_REPORT:
            self._credit(0)
        return len(view)

    def _from_pages(self, start: int, end: int) -> bytes | bytearray:
        pages = self._pages
        first, last = start // PAGE, (end - 1) // PAGE
        within = slice(start - first * PAGE, end - first * PAGE)
        if first == last and first in pages:
            return pages[first][within]
        if missing := [number for number in range(first, last + 1) if number not in pages]:
            offset = missing[0] * PAGE
            data = self._fetch(offset, min((missing[-1] + 1) * PAGE, self._size) - offset)
            for at in range(0, len(data), PAGE):
                pages[(offset + at) // PAGE] = data[at : at + PAGE]
        joined = b"".join(pages[number] for number in range(first, last + 1))
        self._forget_oldest()
        return joined[within]

    def _forget_oldest(self) -> None:
        while len(self._pages) > MAX_PAGES:
            del self._pages[next(iter(self._pages))]

    def _fetch(self, offset: int, length: int) -> bytearray:
        if not self.failed:
            self._wire.send(READ, offset, length)
            self.failed = self._wire.receive_header()[0] != DATA
        if self.failed:
            raise OSError("storage failed")
        data = self._wire.receive(length)
        before = len(self._credited)
        self._credited.update(range(offset // PAGE, (offset + length - 1) // PAGE + 1))
        self._credit((len(self._credited) - before) * PAGE)
        return data
