"""Fetches a file's tree a level at a time, before h5py asks for it a block at a time.

HDF5's metadata is spread between the values, and the library follows one address after another.
Following all of a level's addresses together turns hundreds of round trips into a dozen, and
sending the pages with the request spares the child as many through its pipe. This only decides
what is fetched early: where it misreads the file, h5py asks for what it lacks.
"""

from collections.abc import Iterable

from ....fs import Blob, limits
from ....fs._internal import parallel_each
from .child.wire import MAX_PAGES, PAGE
from .structures import Structures, Visit
from .superblock import Superblock

_MAX_RUN_PAGES = 256
_MAX_STRUCTURE = 64 << 20
_MAX_OVERLAP = 12
"""Headers are read with some to spare, but parsing a byte more often than this means a trap."""
_MAX_LOCAL_VISITS_PER_PAGE = 16
"""Where structures lie thicker, following them takes longer than the child takes to ask."""


class Pages:
    """Parts of a blob, held here since the block cache may be too small for them, or off."""

    def __init__(self, blob: Blob) -> None:
        self._blob = blob
        self._pages: dict[int, bytes] = {}

    def __len__(self) -> int:
        return len(self._pages)

    def lacking(self, offset: int, length: int) -> list[int]:
        return [number for number in _numbers(offset, length) if number not in self._pages]

    def held(self, offset: int, length: int) -> bytes | None:
        number, start = divmod(offset, PAGE)
        try:
            if start + length <= PAGE:
                return self._pages[number][start : start + length]
            joined = b"".join([self._pages[number] for number in _numbers(offset, length)])
        except KeyError:
            return None
        return joined[start : start + length]

    def for_child(self) -> tuple[list[int], bytes]:
        """Not the first page: a child that asks for it shows that it has started on the file."""
        numbers = sorted(number for number in self._pages if number)[:MAX_PAGES]
        return numbers, b"".join(map(self._pages.__getitem__, numbers))

    def fetch(self, numbers: Iterable[int]) -> None:
        runs: list[list[int]] = []
        for number in sorted(numbers):
            if runs and runs[-1][-1] == number - 1 and len(runs[-1]) < _MAX_RUN_PAGES:
                runs[-1].append(number)
            else:
                runs.append([number])
        parallel_each(self._fetch_run, runs, 1 if self._blob.is_local else self._blob._width)

    def read(self, offset: int, length: int) -> bytes:
        return self.held(offset, length) or self._blob.read(offset, length)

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
    # A deflated member is best read in order, so for that it is always worth going on.
    is_quick = blob.is_local and not blob._in_turn
    max_pages = min(limits.header_bytes // PAGE, MAX_PAGES if is_quick else blob.size)
    ready = [structures.object_at(header)]
    seen: set[tuple[int, int]] = set()
    waiting: list[Visit] = []
    wanted: set[int] = set()
    parsed = held = 0
    while ready:
        # Go as far as the pages at hand allow, so that each round trip carries all that it can.
        while ready:
            address, length, parse = visit = ready.pop()
            length = min(length, blob.size - address)
            if not 0 < length <= _MAX_STRUCTURE or (address, length) in seen:
                continue
            if (data := pages.held(address, length)) is None:
                wanted.update(lacking := pages.lacking(address, length))
                waiting.append(visit)
                held = len(pages) + len(wanted)
                parsed += 64 * len(lacking)
            else:
                seen.add((address, length))
                parsed += length
            if held > max_pages or parsed > _MAX_OVERLAP * PAGE * held:
                return pages
            if is_quick and len(seen) > _MAX_LOCAL_VISITS_PER_PAGE * held:
                return pages
            if data is not None and parse is not None:
                try:
                    ready += parse(address, data)
                except (ArithmeticError, LookupError, ValueError):
                    continue
        pages.fetch(wanted)
        ready, waiting, wanted = waiting, [], set()
    return pages
