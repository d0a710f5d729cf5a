"""The memory tier of the block cache: aligned blocks of all remote files in one LRU order.

A read claims the blocks that are neither here nor on their way, fetches them, and only then waits
for those that others claimed. Nobody waits while holding a claim, so there is no deadlock.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from .._scheduler.io_profile import REMOTE_IO
from .._scheduler.parallel import parallel_each
from .._support.errors import OutOfRange
from .._support.fork import reset_after_fork
from .file_version import FileVersion

if TYPE_CHECKING:
    from .disk_tier import DiskTier

Fetch = Callable[[int, memoryview], None]
"""A function that fills the view with the file's bytes from an offset, or raises."""
Span = tuple[int, int]
"""An offset and a length."""

_ONE_REQUEST_BYTES = 32 << 20
"""The longest read whose neighbouring misses are fetched in one request."""
_PART_BYTES = 8 << 20
"""The size of the parts in which a longer read is fetched, side by side."""
_MAX_GAPS = 4
"""The most holes in a bulk read from disk that get a request each. With more, one covers all."""
_DISK_BATCH_BLOCKS = 64
"""How many blocks a bulk read handles in one visit to the disk, so that others get their turn."""
_BOOKKEEPING_BYTES = 512
"""About what a block costs besides its bytes. It bounds the count when files are tiny."""


class CacheStats(NamedTuple):
    """Counts of blocks since the cache was made, and the bytes that are in memory now."""

    hits: int
    """The blocks that were in memory, or already on their way for another reader."""
    misses: int
    evictions: int
    bytes: int
    disk_hits: int
    """The misses that the disk tier answered."""


class _Run:
    """A run of neighbouring blocks that one thread is fetching. On failure `blocks` is empty."""

    def __init__(self, first: int) -> None:
        self.indices = [first]
        self.blocks: dict[int, bytes] = {}
        self.done = threading.Event()


class _File:
    """The cached blocks of one version. Once dropped it takes no more, even those in flight."""

    def __init__(self, version: FileVersion) -> None:
        self.version = version
        self.blocks: dict[int, bytes] = {}
        self.in_flight: dict[int, _Run] = {}
        self.oldest = float("inf")
        self.dropped = False


class BlockStore:
    """The blocks in memory, and the fetching of those that are missing."""

    def __init__(
        self,
        max_bytes: int,
        block_size: int,
        max_staleness: float,
        clock: Callable[[], float],
        disk: "DiskTier | None",
    ) -> None:
        self.max_bytes = max_bytes
        self.block_size = block_size
        self.max_staleness = max_staleness
        self._clock = clock
        self._disk = disk
        self._max_blocks = max(max_bytes // _BOOKKEEPING_BYTES, 1024)

        # Guards everything below and every _File. It is never held while fetching, waiting or
        # using the disk, or one stalled download would hold up every hit in the process.
        self._lock = threading.Lock()
        self._files: dict[tuple[str, str], dict[FileVersion, _File]] = {}
        self._order: OrderedDict[tuple[_File, int], None] = OrderedDict()  # Coldest first.
        self._bytes = self._hits = self._misses = self._evictions = self._disk_hits = 0
        self._swept_at = clock()
        reset_after_fork(self)

    def stats(self) -> CacheStats:
        with self._lock:
            self._sweep()
            return CacheStats(
                self._hits, self._misses, self._evictions, self._bytes, self._disk_hits
            )

    def clear(self) -> None:
        if self._disk:
            self._disk.clear()
        with self._lock:
            for file in self._all_files():
                self._drop(file)

    def keeps(self, length: int) -> bool:
        """Return whether the cache is on, and has room for a read of this length."""
        return self.block_size > 0 and max(self.block_size, length) <= self.max_bytes

    def read(self, version: FileVersion, offset: int, length: int, fetch: Fetch) -> bytes:
        """Read bytes of `version`, calling `fetch` for whole blocks that are not cached."""
        end = offset + length
        if not 0 <= offset <= end <= version.size:
            raise OutOfRange(f"Bytes {offset:,} to {end:,} are not among {version.size:,}.")
        if not length:
            return b""
        if not self.keeps(length):
            return _fetch_in_parts(offset, length, fetch)

        indices = range(offset // self.block_size, (end - 1) // self.block_size + 1)
        blocks = self._get_blocks(version, indices, fetch)
        if len(indices) == 1:
            start = offset % self.block_size
            return blocks[indices[0]][start : start + length]
        pieces = [blocks[index] for index in indices]
        pieces[0] = pieces[0][offset % self.block_size :]
        pieces[-1] = pieces[-1][: end - indices[-1] * self.block_size]
        return b"".join(pieces)

    def read_bulk(self, version: FileVersion, offset: int, view: memoryview, fetch: Fetch) -> None:
        """Fill `view` by way of the disk tier, if there is one. Memory is left as it is."""
        if not (self._disk and version.reusable and self.keeps(0)):
            return fetch(offset, view)

        def part(start: int, length: int) -> memoryview:
            return view[start - offset : start - offset + length]

        # The parts of blocks at both ends are kept as they are, so no byte is fetched in vain.
        size, end = self.block_size, offset + len(view)
        cuts = [offset, *range(offset - offset % size + size, end, size), end]
        missing: list[Span] = []
        for batch in _batches([(start, stop - start) for start, stop in pairwise(cuts)]):
            found, _ = self._load(version, batch, is_bulk=True)
            for start, block in found.items():
                part(start, len(block))[:] = block
            missing += [span for span in batch if span[0] not in found]
        with self._lock:
            self._misses += len(cuts) - 1
        for gap in _joined(missing):
            fetch(gap[0], part(*gap))
        for batch in _batches(missing):
            self._disk.save(version, [(span[0], part(*span)) for span in batch], is_bulk=True)
        return None

    def note_version(self, version: FileVersion, head: bytes = b"") -> None:
        """Drop the file's other versions, and keep `head`, the first bytes of this one."""
        if not self.keeps(0):
            return
        if len(head) < version.size:
            head = head[: len(head) - len(head) % self.block_size]
        blocks = self._split(0, memoryview(head))
        with self._lock:
            for other in list(self._files.get(version[:2], {}).values()):
                if other.version != version:
                    self._drop(other)
            file = self._file(version)
            self._store(file, blocks)
            self._drop_if_empty(file)
        if self._disk and version.reusable:
            self._disk.note_version(version)
            self._save(version, blocks)

    def known_version(self, namespace: str, path: str) -> FileVersion | None:
        """Return a version that was seen before, which storage may confirm without sending it."""
        with self._lock:
            self._sweep()
            for version in self._files.get((namespace, path), ()):
                if version.reusable:
                    return version
        return self._disk.known_version(namespace, path) if self._disk else None

    def remove_file(self, namespace: str, path: str) -> None:
        """Forget every version of one file, on disk too."""
        if self._disk:
            self._disk.remove_file(namespace, path)
        with self._lock:
            for file in list(self._files.get((namespace, path), {}).values()):
                self._drop(file)

    def after_fork(self) -> None:
        if self._lock.locked():  # A thread that is gone was midway through a change.
            self._files, self._order, self._bytes = {}, OrderedDict(), 0
        self._lock = threading.Lock()
        for file in self._all_files():
            file.in_flight.clear()

    def _get_blocks(self, version: FileVersion, indices: range, fetch: Fetch) -> dict[int, bytes]:
        blocks: dict[int, bytes] = {}
        awaited: dict[int, _Run] = {}
        claimed: list[_Run] = []
        part = _part_bytes(len(indices) * self.block_size)
        file = None
        try:
            with self._lock:
                file = self._file(version)
                for index in indices:
                    if index in file.blocks:
                        blocks[index] = file.blocks[index]
                        self._order.move_to_end((file, index))
                    elif index in file.in_flight:
                        awaited[index] = file.in_flight[index]
                    else:
                        file.in_flight[index] = self._add_to_runs(claimed, index, part)
                self._hits += len(blocks) + len(awaited)
                self._misses += len(indices) - len(blocks) - len(awaited)
            if claimed:
                self._fetch_runs(file, claimed, fetch)
        finally:
            for run in claimed:
                if file and not run.done.is_set():  # It failed, or never started.
                    self._finish_run(file, run)

        for run in claimed:
            blocks.update(run.blocks)
        # Another reader's failure is not ours to raise. Trying again without a claim keeps many
        # waiters from failing slowly, one after another.
        again: list[_Run] = []
        for index, run in awaited.items():
            run.done.wait()
            if index in run.blocks:
                blocks[index] = run.blocks[index]
            else:
                self._add_to_runs(again, index, part)
        if again:
            self._fetch_runs(file, again, fetch)
            for run in again:
                blocks.update(run.blocks)
        return blocks

    def _add_to_runs(self, runs: list[_Run], index: int, part: int) -> _Run:
        """Add `index` to the last of `runs` if it is next and fits, else to a new one."""
        last = runs[-1].indices if runs else None
        if last and last[-1] == index - 1 and len(last) * self.block_size < part:
            last.append(index)
        else:
            runs.append(_Run(index))
        return runs[-1]

    def _fetch_runs(self, file: _File, runs: list[_Run], fetch: Fetch) -> None:
        parallel_each(lambda run: self._fetch_run(file, run, fetch), runs, REMOTE_IO.bulk_width)

    def _fetch_run(self, file: _File, run: _Run, fetch: Fetch) -> None:
        size = self.block_size
        spans = [(n * size, min(size, file.version.size - n * size)) for n in run.indices]
        found, age = self._load(file.version, spans)
        blocks = {offset // size: block for offset, block in found.items()}
        if missing := [index for index in run.indices if index not in blocks]:
            start = missing[0] * size
            end = min((missing[-1] + 1) * size, file.version.size)
            buffer = memoryview(bytearray(end - start))
            fetch(start, buffer)
            fetched = self._split(missing[0], buffer)
            blocks.update(fetched)
            if not file.dropped:
                self._save(file.version, fetched)
        run.blocks = blocks
        self._finish_run(file, run, age)

    def _finish_run(self, file: _File, run: _Run, age: float = 0) -> None:
        with self._lock:
            self._store(file, run.blocks, age)
            for index in run.indices:
                if file.in_flight.get(index) is run:
                    del file.in_flight[index]
            self._drop_if_empty(file)
        run.done.set()

    def _split(self, first: int, data: memoryview) -> dict[int, bytes]:
        starts = range(0, len(data), self.block_size)
        return {n: bytes(data[at : at + self.block_size]) for n, at in enumerate(starts, first)}

    def _load(
        self, version: FileVersion, spans: list[Span], is_bulk: bool = False
    ) -> tuple[dict[int, bytes], float]:
        """Return the fresh blocks that the disk has, by offset, and the age of the oldest."""
        if not (self._disk and version.reusable):
            return {}, 0
        blocks, oldest = {}, 0.0
        for offset, (block, age) in self._disk.load(version, spans, is_bulk).items():
            if not 0 < self.max_staleness < age:
                blocks[offset], oldest = block, max(oldest, age)
        with self._lock:
            self._disk_hits += len(blocks)
        return blocks, oldest

    def _save(self, version: FileVersion, blocks: dict[int, bytes]) -> None:
        if self._disk and version.reusable and blocks:
            self._disk.save(version, ((n * self.block_size, data) for n, data in blocks.items()))

    # The rest need the lock.

    def _all_files(self) -> list[_File]:
        return [file for versions in self._files.values() for file in versions.values()]

    def _file(self, version: FileVersion) -> _File:
        self._sweep()
        file = self._files.get(version[:2], {}).get(version)
        if file and self._is_stale(file):
            self._drop(file)
        if file is None or file.dropped:
            file = self._files.setdefault(version[:2], {})[version] = _File(version)
        return file

    def _is_stale(self, file: _File) -> bool:
        return self.max_staleness > 0 and self._clock() - file.oldest > self.max_staleness

    def _sweep(self) -> None:
        """Free stale files that nobody reads, at most once a second and with no thread."""
        if self.max_staleness and self._clock() - self._swept_at >= 1:
            self._swept_at = self._clock()
            for file in filter(self._is_stale, self._all_files()):
                self._drop(file)

    def _store(self, file: _File, blocks: dict[int, bytes], age: float = 0) -> None:
        if file.dropped or not blocks:
            return
        file.oldest = min(file.oldest, self._clock() - age)
        for index, block in sorted(blocks.items()):
            self._bytes += len(block) - len(file.blocks.get(index, b""))
            file.blocks[index] = block
            self._order[file, index] = None
            self._order.move_to_end((file, index))
        while self._bytes > self.max_bytes or len(self._order) > self._max_blocks:
            (owner, index), _ = self._order.popitem(last=False)
            self._bytes -= len(owner.blocks.pop(index))
            self._evictions += 1
            self._drop_if_empty(owner)

    def _drop_if_empty(self, file: _File) -> None:
        if not (file.blocks or file.in_flight or file.dropped):
            self._drop(file)

    def _drop(self, file: _File) -> None:
        file.dropped = True
        for index, block in file.blocks.items():
            del self._order[file, index]
            self._bytes -= len(block)
        file.blocks.clear()
        versions = self._files[file.version[:2]]
        del versions[file.version]
        if not versions:
            del self._files[file.version[:2]]


def _batches(spans: list[Span]) -> list[list[Span]]:
    return [spans[at : at + _DISK_BATCH_BLOCKS] for at in range(0, len(spans), _DISK_BATCH_BLOCKS)]


def _joined(spans: list[Span]) -> list[Span]:
    """Merge sorted spans into a few that cover them all."""
    runs: list[Span] = []
    for start, length in spans:
        if runs and sum(runs[-1]) == start:
            runs[-1] = runs[-1][0], runs[-1][1] + length
        else:
            runs.append((start, length))
    return runs if len(runs) <= _MAX_GAPS else [(runs[0][0], sum(runs[-1]) - runs[0][0])]


def _part_bytes(length: int) -> int:
    return length if length <= _ONE_REQUEST_BYTES else _PART_BYTES


def _fetch_in_parts(offset: int, length: int, fetch: Fetch) -> bytes:
    view = memoryview(bytearray(length))
    part = _part_bytes(length)
    starts = range(0, length, part)
    parallel_each(lambda at: fetch(offset + at, view[at : at + part]), starts, REMOTE_IO.bulk_width)
    return bytes(view)
