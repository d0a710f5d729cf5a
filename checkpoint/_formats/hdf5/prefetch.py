"""Fetches a file's tree a level at a time, before h5py asks for it a block at a time.

HDF5's metadata is spread between the values, and the library follows one address after another.
Following all of a level's addresses together turns hundreds of round trips into a dozen. This
only decides what is fetched early: where it misreads the file, h5py asks for what it lacks.
"""

from collections.abc import Iterable
from contextlib import suppress

from ....fs import Blob, limits
from ....fs._parallel import parallel_each
from .child.wire import PAGE
from .structures import Structures, Visit
from .superblock import Superblock

_MAX_RUN_PAGES = 256
_MAX_STRUCTURE = 64 << 20
_MAX_OVERLAP = 12
"""Headers are read with some to spare, but parsing a byte more often than this means a trap."""


class Pages:
    """Parts of a blob, held here since the block cache may be too small for them, or off."""

    def __init__(self, blob: Blob) -> None:
        self._blob = blob
        self._pages: dict[int, bytes] = {}

    def __len__(self) -> int:
        return len(self._pages)

    def lacking(self, offset: int, length: int) -> Iterable[int]:
        return (number for number in _numbers(offset, length) if number not in self._pages)

    def fetch(self, numbers: Iterable[int]) -> None:
        runs: list[list[int]] = []
        for number in sorted(numbers):
            if runs and runs[-1][-1] == number - 1 and len(runs[-1]) < _MAX_RUN_PAGES:
                runs[-1].append(number)
            else:
                runs.append([number])
        parallel_each(self._fetch_run, runs, self._blob._width)

    def read(self, offset: int, length: int) -> bytes:
        try:
            joined = b"".join([self._pages[number] for number in _numbers(offset, length)])
        except KeyError:
            return self._blob.read(offset, length)
        return joined[offset % PAGE :][:length]

    def _fetch_run(self, run: list[int]) -> None:
        start = run[0] * PAGE
        data = self._blob.read(start, min(len(run) * PAGE, self._blob.size - start))
        for at, number in enumerate(run):
            self._pages[number] = data[at * PAGE : (at + 1) * PAGE]


def _numbers(offset: int, length: int) -> range:
    return range(offset // PAGE, (offset + length - 1) // PAGE + 1)


def prefetch(blob: Blob, superblock: Superblock, header: int, *, chunks: bool = False) -> Pages:
    """The pages of the object at `header` and all below it; if `chunks`, of chunk indexes too."""
    structures = Structures(superblock.address_bytes, superblock.length_bytes, chunks=chunks)
    pages = Pages(blob)
    max_pages = limits.header_bytes // PAGE
    ready = [structures.object_at(header)]
    seen: set[tuple[int, int]] = set()
    waiting: list[Visit] = []
    wanted: set[int] = set()
    parsed = 0
    while ready:
        # Go as far as the pages at hand allow, so that each round trip carries all that it can.
        while ready:
            visit = ready.pop()
            address, length = visit.address, min(visit.length, blob.size - visit.address)
            if not 0 < length <= _MAX_STRUCTURE or (address, length) in seen:
                continue
            lacking = list(pages.lacking(address, length))
            wanted.update(lacking)
            parsed += length if not lacking else 64 * len(lacking)
            held = len(pages) + len(wanted)
            if held > max_pages or parsed > _MAX_OVERLAP * PAGE * held:
                return pages
            if lacking:
                waiting.append(visit)
                continue
            seen.add((address, length))
            if visit.parse is not None:
                with suppress(ArithmeticError, LookupError, ValueError):
                    ready.extend(visit.parse(address, pages.read(address, length)))
        pages.fetch(wanted)
        ready, waiting, wanted = waiting, [], set()
    return pages
