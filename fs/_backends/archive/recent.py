"""Keeps the archives that are being browsed, so that listing their folders decodes each only once.

Only `browsing` uses them. A checkpoint unpacks an archive for itself, and gives the space back when
it is closed.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import monotonic
from typing import TYPE_CHECKING

from ..._support.fork import reset_after_fork
from ..._support.keeper import Shelf

if TYPE_CHECKING:
    from .backend import ArchiveBackend
    from .unpacked import Unpacking

KEPT_SECONDS = 60.0
MAX_ARCHIVES = 8
MAX_DISK_BYTES = 2 << 30
"""For all the temporary copies. An archive that does not fit keeps only its list of members."""
_BYTES_PER_MEMBER = 1024

_is_browsing: ContextVar[bool] = ContextVar("is_browsing", default=False)


class _Recent:
    def __init__(self) -> None:
        self.backends: Shelf[Hashable, ArchiveBackend] = Shelf()
        # When each was last used, and whose copies it reads. Coldest first.
        self.used: dict[Hashable, tuple[float, Unpacking]] = {}
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self.lock = threading.Lock()  # Guards `used` and `_timer`.
        self._timer: threading.Timer | None = None

    def trim(self) -> None:
        with self.lock:
            now, room = monotonic(), MAX_DISK_BYTES
            kept: set[Unpacking] = set()  # An archive shares that of the one around it.
            for rank, (key, (when, unpacking)) in enumerate([*self.used.items()][::-1]):
                is_recent = rank < MAX_ARCHIVES and now - when < KEPT_SECONDS
                if not is_recent:
                    del self.used[key]
                    self.backends.take(key)
                if unpacking in kept:
                    continue
                if is_recent and unpacking.disk_bytes <= room:
                    room -= unpacking.disk_bytes
                    kept.add(unpacking)
                else:
                    unpacking.release()
            if self.used and self._timer is None:
                oldest, _ = next(iter(self.used.values()))
                self._timer = threading.Timer(oldest + KEPT_SECONDS - now, self._expire)
                self._timer.daemon = True
                self._timer.start()

    def _expire(self) -> None:
        self._timer = None
        self.trim()


_recent = _Recent()


@contextmanager
def browsing() -> Iterator[None]:
    """A context in which entering an archive reuses what a recent one has unpacked."""
    token = _is_browsing.set(True)
    try:
        yield
    finally:
        _is_browsing.reset(token)
        _recent.trim()


def entered(version: Hashable, enter: Callable[[], ArchiveBackend]) -> ArchiveBackend:
    """Return `enter()`, or while browsing, what it gave for this version of this file."""
    if not _is_browsing.get():
        return enter()
    backend = _recent.backends.get_or_load(version, enter, _weight)
    with _recent.lock:
        _recent.used.pop(version, None)
        _recent.used[version] = monotonic(), backend.unpacking
    return backend


def _weight(backend: ArchiveBackend) -> int:
    return _BYTES_PER_MEMBER * len(backend.paths)
