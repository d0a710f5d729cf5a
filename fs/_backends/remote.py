"""The cache access, retries and request counts that all remote backends share."""

import os
from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from .._cache.block_cache import BlockCache
from .._cache.file_version import FileVersion
from .._scheduler.io_profile import REMOTE_IO
from .._scheduler.job import check_cancelled
from .._scheduler.patience import long_wait
from .._support.fork import ForkSafeLock
from .._support.retry import RetryPolicy, TransientError
from .blob import Blob

Result = TypeVar("Result")

HEAD_BYTES = 64 << 10
"""How much of the start of a file is fetched on opening it. It holds most headers."""
BULK_BYTES = 256 << 10
"""The size above which `read_into` bypasses the memory cache, so values do not evict headers."""
_PROGRESS_BYTES = 256 << 10
"""How much an attempt must bring before it breaks for it not to count against the retries."""
_MAX_HEAD_BYTES = 1 << 20


class TrafficStats(NamedTuple):
    requests: int
    bytes_fetched: int
    retries: int


class Traffic:
    """A counter of one backend's requests, bytes and retries."""

    def __init__(self) -> None:
        self._lock = ForkSafeLock()
        self._totals = TrafficStats(0, 0, 0)

    def count(self, requests: int = 0, nbytes: int = 0, retries: int = 0) -> None:
        with self._lock:
            old = self._totals
            self._totals = TrafficStats(
                old.requests + requests, old.bytes_fetched + nbytes, old.retries + retries
            )

    def stats(self) -> TrafficStats:
        return self._totals


class Remote:
    """One backend's share of the cache, its retry policy and its traffic.

    `identity` is whatever decides which bytes a path gives: the kind of storage, its endpoint and
    the credentials. Backends share blocks, across processes too, only if it is equal plain data.
    """

    def __init__(
        self,
        cache: BlockCache,
        identity: object,
        retry: RetryPolicy | None = None,
        traffic: Traffic | None = None,
    ) -> None:
        self.blocks = cache._store
        self.namespace = _digest(identity)
        self.traffic = traffic or Traffic()
        self._retry = retry or RetryPolicy()

    def call(self, attempt: Callable[[], Result]) -> Result:
        """Return the result of `attempt`, repeating it while it raises `TransientError`."""
        return self._retry.run(attempt, lambda: self.traffic.count(retries=1), long_wait())

    def head_bytes(self, header_hint: int) -> int:
        """Return how much of a file to fetch on opening it."""
        expected = min(header_hint, _MAX_HEAD_BYTES)
        if expected <= HEAD_BYTES or not self.keeps_for_every_thread(expected):
            return HEAD_BYTES
        return min(expected + -expected % self.blocks.block_size, _MAX_HEAD_BYTES)

    def keeps_for_every_thread(self, length: int) -> bool:
        """Return whether the cache can keep `length` bytes for every reading thread.

        If not, bytes that are fetched early might be evicted, and fetched again, before use.
        """
        return self.blocks.keeps(2 * REMOTE_IO.bulk_width * length)

    def known_version(self, path: str) -> FileVersion | None:
        return self.blocks.known_version(self.namespace, path)

    def forget(self, path: str) -> None:
        """Drop the blocks of a file that has been written or removed."""
        self.blocks.remove_file(self.namespace, path)


def _digest(identity: object) -> str:
    import hashlib
    import json

    try:
        text = json.dumps(identity, sort_keys=True)
    except (TypeError, ValueError):  # A session or a credentials object: it could be anyone.
        return os.urandom(16).hex()
    return hashlib.sha256(text.encode()).hexdigest()


class RemoteBlob(Blob):
    """A blob whose reads cost a round trip. Subclasses supply `_fetch`.

    `reusable` says that `signature` is sure to change when the file does. Without that, each open
    counts as a version of its own. `head` is the file's first bytes, if opening it brought some.
    """

    def __init__(
        self,
        remote: Remote,
        path: str,
        url: str,
        size: int,
        signature: str,
        *,
        reusable: bool = True,
        head: bytes = b"",
    ) -> None:
        if not reusable:
            signature = f"unversioned-{os.urandom(12).hex()}"
        super().__init__(url, size, signature, is_local=False)
        self._remote = remote
        self._version = FileVersion(remote.namespace, path, signature, size, reusable)
        remote.blocks.note_version(self._version, head)

    @abstractmethod
    def _fetch(self, offset: int, view: memoryview) -> int:
        """Try once to fill `view`, and return how many bytes came: a server may cap its replies.

        `TransientError` asks for another attempt.
        """

    def _read(self, offset: int, length: int) -> bytes:
        return self._remote.blocks.read(self._version, offset, length, self._fetch_with_retries)

    def _read_into(self, offset: int, view: memoryview) -> None:
        if len(view) > BULK_BYTES:
            self._remote.blocks.read_bulk(self._version, offset, view, self._fetch_with_retries)
        else:
            view[:] = self._read(offset, len(view))

    def _read_ahead(self, offset: int, length: int) -> None:
        if self._remote.keeps_for_every_thread(length):
            self.read(offset, length)

    def _fetch_with_retries(self, offset: int, view: memoryview) -> None:
        done = 0

        def attempt() -> None:
            nonlocal done
            started_at = done
            while done < len(view):
                check_cancelled()
                try:
                    done += self._fetch(offset + done, view[done:])
                except TransientError as error:
                    done += error.received
                    if done - started_at < _PROGRESS_BYTES:
                        raise
                    started_at = done
                    self._remote.traffic.count(retries=1)

        self._remote.call(attempt)
