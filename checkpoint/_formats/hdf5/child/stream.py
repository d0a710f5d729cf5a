"""Presents the parent's blob to h5py as a file object."""

import os
from collections.abc import Callable

from .pages import MAX_PAGES, PAGE, PageCache, page_numbers
from .refusal import Refusal
from .wire import DATA, MAX_READ, READ, Wire

_MAX_KEPT_READ = 16 * PAGE
_READS_PER_REPORT = 256


class Stream:
    """A file that reads through the wire. If cut short it claims its whole length, so it lists."""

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
        self._pages = PageCache()
        self._credited: set[int] = set()

    def begin_request(self, numbers: list[int], pages: bytes) -> None:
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
        """Fill all of `buffer` or raise: h5py would take a short read for zeros."""
        view = memoryview(buffer).cast("B")
        start, end = self._position, self._position + len(view)
        if end > self._size:
            detail = f"bytes {start:,} to {end:,} are needed, but there are {self._size:,}"
            raise Refusal("damaged", detail)
        if len(view) > _MAX_KEPT_READ:
            for at in range(0, len(view), MAX_READ):
                part = view[at : at + MAX_READ]
                part[:] = self._fetch(start + at, len(part))
        elif view:
            view[:] = self._pages.read(start, len(view)) or self._fetch_pages(start, len(view))
        self._position = end
        self._reads += 1
        if not self._reads % _READS_PER_REPORT:
            self._credit(0)
        return len(view)

    def _fetch_pages(self, start: int, length: int) -> bytes:
        lacking = self._pages.lacking(start, length)
        offset, end = lacking[0] * PAGE, min((lacking[-1] + 1) * PAGE, self._size)
        self._pages.add(lacking[0], self._fetch(offset, end - offset))
        data = self._pages.read(start, length)
        self._forget_oldest()
        return data

    def _forget_oldest(self) -> None:
        while len(self._pages) > MAX_PAGES:
            del self._pages[next(iter(self._pages))]

    def _fetch(self, offset: int, length: int) -> bytes:
        if not self.failed:
            self._wire.send(READ, offset, length)
            self.failed = self._wire.receive_header()[0] != DATA
        if self.failed:
            raise Refusal("damaged", "storage failed")
        data = self._wire.receive(length)
        before = len(self._credited)
        self._credited.update(page_numbers(offset, length))
        self._credit((len(self._credited) - before) * PAGE)
        return data
