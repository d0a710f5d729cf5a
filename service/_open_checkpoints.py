"""Checkpoints that stay open between requests, and are reopened when storage has another version.

A request is answered only after a look at storage that began after it arrived, or on a remote
mount, at most `revalidate_seconds` before. Requests that arrive together share one look. It runs
on the mount's threads even for a local file, which may be on a network disk that has hung.
"""

import asyncio
import threading
import weakref
from collections.abc import Hashable, Iterable
from contextlib import suppress
from functools import lru_cache, partial
from time import monotonic

from ..checkpoint import Checkpoint, Variable, open_checkpoint
from ..checkpoint._model.listing import Listing
from ..checkpoint._views.sorting import sorted_by
from ..fs import Location
from ..fs._internal import ExpiringLRU
from ._metrics import Metrics
from ._settings import Settings
from ._work import Lane

# Rough allowances, the same for every format, for a listing whose sources have been resolved.
_BYTES_PER_CHECKPOINT = 16 << 10
_BYTES_PER_FILE = 8 << 10
_BYTES_PER_VARIABLE = 800
_BYTES_PER_DECODER = 1 << 20


class Opened:
    """Whoever uses the checkpoint holds this. It is closed when the last of them lets go."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self.checkpoint = checkpoint = open_checkpoint(location)
        weakref.finalize(self, checkpoint.close)
        self.version = checkpoint._opening.versions.fingerprint.signature
        listing = checkpoint._listing
        self.trusted_until = 0.0
        self.select = lru_cache(maxsize=2)(partial(_select, checkpoint))
        """Remembered, or every page of a million variables would sort them again."""
        self.is_compressed = listing.origin.stored_bytes < listing.totals().nbytes
        self.charged: dict[Hashable, int] = {}
        """Memory that it has taken on since it was opened, by cause."""
        self._listing_bytes = (
            _BYTES_PER_CHECKPOINT
            + _BYTES_PER_FILE * len(checkpoint.files)
            + _BYTES_PER_VARIABLE * len(checkpoint)
            + sum(map(len, listing.names))
        )

    @property
    def nbytes(self) -> int:
        """An estimate of the memory that it holds."""
        return self._listing_bytes + sum(self.charged.copy().values())


def _select(
    checkpoint: Checkpoint, include: tuple[str, ...], exclude: tuple[str, ...], sort: str
) -> Listing:
    return sorted_by(checkpoint._listing.select(include, exclude), sort)


class _Looks:
    """The look at one path that is under way, and the one that is to follow it."""

    def __init__(self) -> None:
        self.turn = threading.Lock()
        self.next: set[asyncio.Future[Opened]] | None = None
        """Those who wait for the look that has not begun."""


class OpenCheckpoints:
    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self._revalidate_seconds = settings.revalidate_seconds
        self._max_bytes = settings.open_checkpoint_bytes
        self._cache: ExpiringLRU[tuple[Location, str], Opened] = ExpiringLRU(
            None,
            settings.open_checkpoints,
            weigh=lambda opened: opened.nbytes,
            max_weight=settings.open_checkpoint_bytes,
        )
        metrics.track_memory("checkpoints", lambda: self._cache._weight)
        self._hits = metrics.hits.labels("checkpoints")
        self._misses = metrics.misses.labels("checkpoints")
        # Guards _looks and each one's `next`. Lock order: a `turn`, this, a lane's.
        self._lock = threading.Lock()
        self._looks: dict[tuple[Location, str], _Looks] = {}

    async def current(self, location: Location, lane: Lane) -> Opened:
        key = _key(location)
        if not location.is_local:
            opened = self._cache.get(key)
            if opened and monotonic() < opened.trusted_until:
                self._hits.inc()
                return opened
        waiter: asyncio.Future[Opened] = asyncio.get_running_loop().create_future()
        with self._lock:
            looks = self._looks.get(key) or _Looks()
            if looks.next is None:
                lane.submit(partial(self._look, location, looks))
                looks.next = set()
                self._looks[key] = looks
            waiters = looks.next
            waiters.add(waiter)
        try:
            return await lane.wait(waiter)
        except BaseException:
            with self._lock:
                waiters.discard(waiter)
            raise

    def forget(self, location: Location) -> None:
        self._cache.delete(_key(location))

    def charge(self, opened: Opened, cause: Hashable, nbytes: int) -> None:
        """Count memory that stays with a checkpoint. One that has outgrown the cache leaves it."""
        opened.charged[cause] = nbytes
        key = _key(opened.location)
        if self._cache.get(key) is not opened:
            return
        if sum(opened.charged.copy().values()) > self._max_bytes:
            self._cache.delete(key)
        else:
            self._cache.put(key, opened)

    def will_read(self, opened: Opened, variables: Iterable[Variable] | None = None) -> None:
        """A compressed variable keeps decoders, to resume from. None stands for any number."""
        if opened.is_compressed and variables is None:
            self.forget(opened.location)
        elif opened.is_compressed:
            for variable in variables or ():
                self.charge(opened, variable, min(variable.nbytes, _BYTES_PER_DECODER))

    def _look(self, location: Location, looks: _Looks) -> None:
        with looks.turn:
            with self._lock:
                waiters, looks.next = list(looks.next or ()), None
            try:
                if waiters:
                    _wake(waiters, self._check_or_open(location))
            except BaseException as error:
                _wake(waiters, error)
            with self._lock:
                if looks.next is None:
                    del self._looks[_key(location)]

    def _check_or_open(self, location: Location) -> Opened:
        began = monotonic()
        opened = self._cache.get(_key(location))
        if opened and opened.checkpoint._opening.versions.are_current():
            self._hits.inc()
        else:
            self._misses.inc()
            self.forget(location)
            opened = Opened(location)
            self._cache.put(_key(location), opened)
        opened.trusted_until = began + self._revalidate_seconds
        return opened


def _wake(waiters: list[asyncio.Future[Opened]], outcome: Opened | BaseException) -> None:
    """From another thread, with one call to each event loop however many wait on it."""

    def settle(loop: asyncio.AbstractEventLoop) -> None:
        for waiter in waiters:
            if waiter.get_loop() is not loop or waiter.done():
                continue
            if isinstance(outcome, Opened):
                waiter.set_result(outcome)
            else:
                waiter.set_exception(outcome)

    for loop in {waiter.get_loop() for waiter in waiters}:
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(settle, loop)


def _key(location: Location) -> tuple[Location, str]:
    """Two mounts can lead to one file, but a reply must name it as it was asked for."""
    return location, location.url
