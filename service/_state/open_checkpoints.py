"""Checkpoints that stay open between requests, and are reopened when storage has another version.

A request is answered only after a check of storage that began after it arrived, or on a remote
mount, at most `revalidate_seconds` before. Requests that arrive together share one check. It runs
on the mount's threads even for a local file, which may be on a network disk that has hung.
"""

import asyncio
import secrets
import threading
import weakref
from collections import Counter
from collections.abc import Hashable, Iterable
from contextlib import suppress
from functools import partial
from time import monotonic

from ...checkpoint import Checkpoint, Variable
from ...checkpoint._documents.listing import selection_notes
from ...checkpoint._model.listing import Listing
from ...checkpoint._opening.beside import config_version
from ...checkpoint._opening.provenance import open_listing
from ...checkpoint._opening.request import OpenRequest
from ...checkpoint._views.quantized.layers import DeferredWeight
from ...checkpoint._views.sorting import sorted_by
from ...fs import Blob
from ...fs._internal import ExpiringLRU, cancelled_when
from .._support.problems import Problem
from .._support.settings import Settings
from .metrics import Metrics
from .threads import MountPool

# Allowances, which a test holds against what tracemalloc sees.
_BYTES_PER_CHECKPOINT = 16 << 10
_BYTES_PER_FILE = 8 << 10
_BYTES_PER_ROW = 150  # Its columns, its entry in the index of names, and a name but for its text.
_BYTES_PER_SELECTED_ROW = 36
_BYTES_PER_DEQUANTIZED = 240
_BYTES_PER_SPEC = 250
_BYTES_PER_SOURCE = 650
_BYTES_PER_DECODER = 1 << 20


class OpenCheckpoint:
    """A checkpoint with its version and memory. It is closed when nothing refers to this."""

    def __init__(self, request: OpenRequest) -> None:
        self.request = request
        self.location = request.location
        self.checkpoint = checkpoint = Checkpoint(*open_listing(request))
        weakref.finalize(self, checkpoint.close)
        self.version = checkpoint._opening.fingerprint.signature
        self.identity = secrets.token_hex(16)
        """Stands for the version in a reply that holds only until the checkpoint is reopened."""
        self._config_version: str | None = None
        listing = checkpoint._listing
        self.trusted_until = 0.0
        self.selections: dict[Hashable, tuple[Listing, list[str]]] = {}
        """The latest two, or every page of a million variables would sort them again."""
        self.is_compressed = listing.origin.stored_bytes < listing.totals().nbytes
        self.charged: dict[Hashable, int] = {}
        """Memory that it has taken on since it was opened, by cause."""
        kinds = Counter(map(type, listing.places))
        dequantized = kinds.pop(DeferredWeight, 0)
        self.rows_with_a_source = sum(n for kind, n in kinds.items() if not issubclass(kind, Blob))
        self._listing_bytes = (
            _BYTES_PER_CHECKPOINT
            + _BYTES_PER_FILE * len(listing.files)
            + _BYTES_PER_ROW * len(listing)
            + _BYTES_PER_SPEC * len(listing.spec_counts())
            + _BYTES_PER_DEQUANTIZED * dequantized
            + _BYTES_PER_SOURCE * self.rows_with_a_source
            + sum(map(len, listing.names))
        )

    @property
    def nbytes(self) -> int:
        """An estimate of the memory that it holds."""
        return self._listing_bytes + sum(self.charged.copy().values())

    def watch_config(self) -> bool:
        """Count config.json among its files from now on, if storage can tell when that changes."""
        if self._config_version is None:
            self._config_version = config_version(self.checkpoint._opening)
        return self._config_version is not None

    def is_current(self) -> bool:
        opening, watched = self.checkpoint._opening, self._config_version
        return opening.is_current() and (watched is None or watched == config_version(opening))


class NotOpen(Exception):
    """The current version of a checkpoint is not in the cache."""


class _Revalidation:
    """The check of one path that is under way, and the one that is to follow it."""

    def __init__(self) -> None:
        self.turn = threading.Lock()
        self.waiters: set[asyncio.Future[OpenCheckpoint]] | None = None
        """Those who wait for the check that has not begun."""
        self.may_open = False
        """Whether any of them wants more than a check."""
        self.is_overdue = False
        """Whether a request has timed out. The check then goes on, so that a retry can succeed."""


class OpenCheckpoints:
    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self._revalidate_seconds = settings.revalidate_seconds
        self._max_bytes = settings.open_checkpoint_bytes
        self._cache: ExpiringLRU[OpenRequest, OpenCheckpoint] = ExpiringLRU(
            None,
            settings.open_checkpoints,
            weigh=lambda opened: opened.nbytes,
            max_weight=settings.open_checkpoint_bytes,
        )
        metrics.track_memory("checkpoints", lambda: self._cache._weight)
        self._hits = metrics.hits.labels("checkpoints")
        self._misses = metrics.misses.labels("checkpoints")
        # Guards _revalidations and each one's `waiters`. Lock order: a `turn`, this, a pool's.
        self._lock = threading.Lock()
        self._revalidations: dict[OpenRequest, _Revalidation] = {}

    async def current(
        self, request: OpenRequest, pool: MountPool, may_open: bool
    ) -> OpenCheckpoint:
        """Return the checkpoint as storage has it now. If it must be opened and may not, raise."""
        opened = self._cache.get(request)
        if not (opened or may_open):
            raise NotOpen
        if opened and not request.location.is_local and monotonic() < opened.trusted_until:
            self._hits.inc()
            return opened
        # Each system call of a check hands over the interpreter, which is slow while the loop is
        # sending this turn's replies. Starting after them answers a tenth more requests.
        await asyncio.sleep(0)
        waiter: asyncio.Future[OpenCheckpoint] = asyncio.get_running_loop().create_future()
        with self._lock:
            revalidation = self._revalidations.get(request) or _Revalidation()
            if revalidation.waiters is None:
                pool.submit(partial(self._revalidate, request, revalidation))
                revalidation.waiters = set()
                self._revalidations[request] = revalidation
            waiters = revalidation.waiters
            waiters.add(waiter)
            revalidation.may_open |= may_open
        try:
            return await pool.wait(waiter)
        except BaseException as error:
            with self._lock:
                revalidation.is_overdue |= isinstance(error, Problem)
                waiters.discard(waiter)
            raise

    def forget(self, request: OpenRequest) -> None:
        self._cache.delete(request)

    def charge(self, opened: OpenCheckpoint, cause: Hashable, nbytes: int) -> None:
        """Count memory that stays with a checkpoint. One that has outgrown the cache leaves it."""
        opened.charged[cause] = nbytes
        if self._cache.get(opened.request) is not opened:
            return
        if sum(opened.charged.copy().values()) > self._max_bytes:
            self.forget(opened.request)
        else:
            self._cache.put(opened.request, opened)

    def select(
        self, opened: OpenCheckpoint, include: tuple[str, ...], exclude: tuple[str, ...], sort: str
    ) -> tuple[Listing, list[str]]:
        """Return the rows that the globs choose, sorted, and the notes on the globs."""
        key, whole = (include, exclude, sort), opened.checkpoint._listing
        if not (found := opened.selections.get(key)):
            chosen = sorted_by(whole.select(include, exclude), sort)
            found = chosen, selection_notes(opened.checkpoint, include, exclude)
            opened.selections = kept = dict([*opened.selections.items(), (key, found)][-2:])
            rows = sum(len(each) for each, _ in kept.values() if each is not whole)
            # Charged more than the cache holds, it would be reopened for every page.
            self.charge(opened, Listing, min(_BYTES_PER_SELECTED_ROW * rows, self._max_bytes // 4))
        return found

    def will_read(
        self, opened: OpenCheckpoint, variables: Iterable[Variable] | None = None
    ) -> None:
        """Count what reading leaves in memory. None stands for any number of variables."""
        # A plain row gets a source too, once its variable has been asked for.
        if (sources := len(opened.checkpoint._variables) - opened.rows_with_a_source) > 0:
            self.charge(opened, Variable, _BYTES_PER_SOURCE * sources)
        # A compressed variable keeps the pieces that it has opened. Its decoders count elsewhere.
        if opened.is_compressed and variables is None:
            self.forget(opened.request)
        elif opened.is_compressed:
            for variable in variables or ():
                self.charge(opened, variable, min(variable.nbytes, _BYTES_PER_DECODER))

    def _revalidate(self, request: OpenRequest, revalidation: _Revalidation) -> None:
        with revalidation.turn:
            with self._lock:
                present, revalidation.waiters = revalidation.waiters, None
                may_open, revalidation.may_open = revalidation.may_open, False
                waiters = list(present or ())

            def have_all_left() -> bool:  # Those who wait for the next check profit from this one.
                return not (present or revalidation.waiters or revalidation.is_overdue)

            try:
                if waiters:
                    with cancelled_when(have_all_left):
                        _wake(waiters, self._check_or_open(request, may_open))
            except BaseException as error:
                _wake(waiters, error)
            with self._lock:
                if revalidation.waiters is None:
                    del self._revalidations[request]

    def _check_or_open(self, request: OpenRequest, may_open: bool) -> OpenCheckpoint:
        began = monotonic()
        opened = self._cache.get(request)
        if opened and opened.is_current():
            self._hits.inc()
        else:
            self.forget(request)
            if not may_open:
                raise NotOpen
            self._misses.inc()
            opened = OpenCheckpoint(request)
            self._cache.put(request, opened)
        opened.trusted_until = began + self._revalidate_seconds
        return opened


def _wake(
    waiters: list[asyncio.Future[OpenCheckpoint]], outcome: OpenCheckpoint | BaseException
) -> None:
    """Settle the waiters from another thread, with one call to each event loop."""

    def settle(loop: asyncio.AbstractEventLoop) -> None:
        for waiter in waiters:
            if waiter.get_loop() is not loop or waiter.done():
                continue
            if isinstance(outcome, OpenCheckpoint):
                waiter.set_result(outcome)
            else:
                waiter.set_exception(outcome)

    for loop in {waiter.get_loop() for waiter in waiters}:
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(settle, loop)
