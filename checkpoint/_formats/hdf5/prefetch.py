"""Fetches a file's tree a level at a time, before h5py asks for it a block at a time.

HDF5's metadata is spread between the values, and the library follows one address after another.
Following all of a level's addresses together turns hundreds of round trips into a dozen, and
sending the pages with the request spares the child as many through its pipe. This only decides
what is fetched early: where it misreads the file, h5py asks for what it lacks.
"""

from collections.abc import Iterable

from ....fs import Blob, limits
from ....fs._internal import WrappingBlob, parallel_each
from .child.pages import MAX_PAGES, PAGE, PageCache
from .structures import Structures, Visit
from .superblock import Superblock

_MAX_RUN_PAGES = 256
_MAX_STRUCTURE = 64 << 20
_MAX_OVERLAP = 12
"""How often a byte may be parsed. Reads of headers overlap, but only crafted ones this much."""
_MAX_LOCAL_VISITS_PER_PAGE = 16
"""The density above which following structures takes longer than the child takes to ask."""


class Pages(WrappingBlob):
    """A blob that holds some pages of another, since the block cache may be too small, or off."""

    def __init__(self, blob: Blob) -> None:
        super().__init__(blob, blob.size)
        self._blob = blob
        self.held = PageCache()

    def for_child(self) -> tuple[list[int], bytes]:
        """Return the pages to send, bar the first: asking for it shows that a child started up."""
        numbers = sorted(number for number in self.held if number)[:MAX_PAGES]
        return numbers, b"".join(map(self.held.__getitem__, numbers))

    def fetch(self, numbers: Iterable[int]) -> None:
        runs: list[list[int]] = []
        for number in sorted(numbers):
            if runs and runs[-1][-1] == number - 1 and len(runs[-1]) < _MAX_RUN_PAGES:
                runs[-1].append(number)
            else:
                runs.append([number])
        parallel_each(self._fetch_run, runs, min(self._width, self._io.small_width))

    def _read(self, offset: int, length: int) -> bytes:
        return self.held.read(offset, length) or self._blob.read(offset, length)

    def _read_into(self, offset: int, view: memoryview) -> None:
        self._blob.read_into(offset, view)

    def _fetch_run(self, run: list[int]) -> None:
        start = run[0] * PAGE
        self.held.add(run[0], self._blob.read(start, min(len(run) * PAGE, self.size - start)))


def prefetch(blob: Blob, superblock: Superblock, header: int, *, chunks: bool = False) -> Pages:
    """Fetch the metadata at `header` and below it, with the chunk indexes if `chunks`."""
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
            if not (data := pages.held.read(address, length)):
                wanted.update(lacking := pages.held.lacking(address, length))
                waiting.append(visit)
                held = len(pages.held) + len(wanted)
                parsed += 64 * len(lacking)
            else:
                seen.add((address, length))
                parsed += length
            if held > max_pages or parsed > _MAX_OVERLAP * PAGE * held:
                return pages
            if is_quick and len(seen) > _MAX_LOCAL_VISITS_PER_PAGE * held:
                return pages
            if data and parse:
                try:
                    ready += parse(address, data)
                except (ArithmeticError, LookupError, ValueError):  # h5py judges the damage.
                    continue
        pages.fetch(wanted)
        ready, waiting, wanted = waiting, [], set()
    return pages
