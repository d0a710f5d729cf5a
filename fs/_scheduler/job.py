"""A job carries a number of workers, progress and cancellation down to every fetch.

The job that a thread works for is in its context, so the layers between an operation and a socket
pass nothing along. All jobs in the process share one budget of bytes in flight, and the cores.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import monotonic
from typing import Self

from .._support.errors import InvalidArgument
from .io_profile import CORES, LOCAL_IO, REMOTE_IO, IoProfile

Progress = Callable[[float, float], object]

BUDGET_BYTES = 64 << 20
"""By default, the most values that all jobs hold at once, plus one chunk for each job."""
REPORT_SECONDS = 0.05
_REUSED_BYTES = 4 << 20
_MAX_WORKERS = REMOTE_IO.bulk_width


class Cancelled(BaseException):
    """Unwinds a thread whose work is no longer wanted. No handler for errors may catch it."""


class _Workers:
    """Counts the threads that are at work. One that waits for other threads is not counted."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.busy = 0


class _Process:
    """What the jobs of one process share."""

    def __init__(self, budget_bytes: int) -> None:
        # Guards this and the counts of every job. Never held while working or reporting.
        self.changed = threading.Condition()
        self.budget_bytes = budget_bytes
        self.bytes_in_flight = 0
        self.cores = threading.Semaphore(CORES)
        self.plain_readers = _Workers(2 * _MAX_WORKERS)


_process = _Process(BUDGET_BYTES)
current_job: ContextVar[Job | None] = ContextVar("current_job", default=None)
is_holding: ContextVar[bool] = ContextVar("is_holding", default=False)
_current_step: ContextVar[progress_step | None] = ContextVar("current_step", default=None)
_is_unwanted: ContextVar[Callable[[], bool]] = ContextVar("is_unwanted", default=lambda: False)


def _forget_the_parent() -> None:
    global _process
    _process = _Process(_process.budget_bytes)
    current_job.set(None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_the_parent)


class Job:
    """The context of one operation. No thread outlives it, except after Ctrl-C.

    The thread that enters it is its owner, which only waits and calls `progress(done, total)`.
    If `progress` raises, every worker stops at its next fetch and the job raises that error.
    """

    def __init__(
        self, io: IoProfile, workers: int | None = None, progress: Progress | None = None
    ) -> None:
        if workers is not None and workers < 1:
            raise InvalidArgument(f"The number of workers must be at least 1, not {workers}.")
        self.workers = _Workers(min(workers or io.bulk_width, _MAX_WORKERS))
        self.cores = threading.Semaphore(LOCAL_IO.bulk_width)
        self.threads: set[threading.Thread] = set()
        """Those that the owner has started and not yet waited for."""
        self._process = _process
        self._owner: int | None = None
        self._progress = progress
        self._progress_error: BaseException | None = None
        self._next_report = self._done = self._total = 0.0
        self._holders = self._waiters = self._reserved = 0
        self._has_ended = False

    @classmethod
    def for_plain_read(cls) -> Job:
        """A job for a read outside any operation. All of them draw on one set of workers."""
        job = cls(REMOTE_IO)
        job.workers = _process.plain_readers
        return job

    def __enter__(self) -> Self:
        # Once glibc has freed a block this large, it keeps up to twice as much for reuse. Until
        # then it hands each chunk's memory back to the system, and has to fault it in again.
        bytes(_REUSED_BYTES)
        self._owner = threading.get_ident()
        self._tokens = current_job.set(self), _current_step.set(None)
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        current_job.reset(self._tokens[0])
        _current_step.reset(self._tokens[1])
        self._end()
        if kind is not KeyboardInterrupt:  # Ctrl-C does not wait for reads that are under way.
            for thread in self.threads:
                thread.join()
        self.unreserve(self._reserved)
        if self._progress_error is not None:
            try:
                raise self._progress_error from None
            finally:
                self._progress_error = None  # Its frames lead back here.
        if kind is None:
            self.conclude()

    @property
    def is_owner(self) -> bool:
        return threading.get_ident() == self._owner

    def check(self) -> None:
        """Raise `Cancelled` if the job has ended. On the owner's thread, also report progress."""
        if self._progress and self.is_owner and monotonic() >= self._next_report:
            self._next_report = monotonic() + REPORT_SECONDS
            try:
                self._progress(min(self._done, self._total), self._total)
            except Exception as error:  # Kept until the exit, or a parser might catch it.
                self._progress, self._progress_error = None, error
                self._end()
        if self._has_ended or _is_unwanted.get()():
            raise Cancelled

    def conclude(self) -> None:
        """Report that all is done. Nothing is reported after that."""
        progress, self._progress = self._progress, None
        if progress is not None:
            progress(self._total, self._total)

    def take_worker(self, *, force: bool = False) -> bool:
        """Count one more thread as busy, if the limit allows it."""
        with self._process.changed:
            # Those who wait for the budget lend their places only to those who will free some.
            waiters = 0 if is_holding.get() else self._waiters
            has_place = force or self.workers.busy + waiters < self.workers.limit
            self.workers.busy += has_place
        return has_place

    def release_worker(self) -> None:
        with self._process.changed:
            self.workers.busy -= 1
            self._process.changed.notify_all()

    def reserve(self, nbytes: int, *, force: bool) -> bool:
        """Take bytes from the budget for a result that waits to be used, if they fit."""
        with self._process.changed:
            if granted := force or self._fits(nbytes):
                self._process.bytes_in_flight += nbytes
                self._reserved += nbytes
        return granted

    def unreserve(self, nbytes: int) -> None:
        with self._process.changed:
            nbytes = min(nbytes, self._reserved)  # The job's exit may have given them back.
            self._process.bytes_in_flight -= nbytes
            self._reserved -= nbytes
            self._process.changed.notify_all()

    def _advance(self, amount: float) -> None:
        self._done += amount

    def _hold(self, nbytes: int, *, may_wait: bool) -> None:
        # A job may always hold one chunk, so that a stalled backend cannot starve another.
        def has_room() -> bool:
            return not self._holders or self._fits(nbytes)

        workers = self.workers
        with self._process.changed:
            if may_wait and not has_room():
                self._waiters += 1
                workers.busy -= 1
                try:
                    self._process.changed.notify_all()
                    self._process.changed.wait_for(
                        lambda: self._has_ended or (has_room() and self._may_resume())
                    )
                finally:
                    self._waiters -= 1
                    workers.busy += 1
            self._holders += 1
            self._process.bytes_in_flight += nbytes

    def _may_resume(self) -> bool:
        return not self._holders or self.workers.busy < self.workers.limit

    def _release(self, nbytes: int) -> None:
        with self._process.changed:
            self._holders -= 1
            self._process.bytes_in_flight -= nbytes
            self._process.changed.notify_all()

    def _fits(self, nbytes: int) -> bool:
        return self._process.bytes_in_flight + nbytes <= self._process.budget_bytes

    def _end(self) -> None:
        with self._process.changed:
            self._has_ended = True
            self._process.changed.notify_all()


def check_cancelled() -> None:
    """Raise `Cancelled` if this thread's work is no longer wanted. Every fetch calls this first."""
    if (job := current_job.get()) is not None:
        job.check()
    elif _is_unwanted.get()():
        raise Cancelled


@contextmanager
def cancelled_when(is_unwanted: Callable[[], bool]) -> Iterator[None]:
    """A context in which every job and every plain read stops once `is_unwanted()` holds.

    Any thread may ask, before every fetch, so the answer must be quick.
    """
    token = _is_unwanted.set(is_unwanted)
    try:
        yield
    finally:
        _is_unwanted.reset(token)


def resize_budget(nbytes: int) -> None:
    """Set how many bytes all jobs of the process may have in flight."""
    with _process.changed:
        _process.budget_bytes = nbytes
        _process.changed.notify_all()


def bytes_in_flight() -> int:
    return _process.bytes_in_flight


class holding:
    """A context in which `nbytes` count against the budget. Entering waits until they fit.

    Inside another `holding` it does not wait, since every thread might then be waiting for more.
    """

    def __init__(self, nbytes: int) -> None:
        self._nbytes = nbytes
        self._job = current_job.get()

    def __enter__(self) -> None:
        if self._job is not None:
            self._job._hold(self._nbytes, may_wait=not (is_holding.get() or self._job.is_owner))
            self._token = is_holding.set(True)

    def __exit__(self, *_: object) -> None:
        if self._job is not None:
            is_holding.reset(self._token)
            self._job._release(self._nbytes)


@contextmanager
def computing() -> Iterator[None]:
    """A context for arithmetic. Dozens of workers may wait for storage, but few get temporaries.

    All jobs take turns at the cores, so nothing inside may wait for storage, or enter this again.
    """
    if (job := current_job.get()) is None:
        yield
    else:
        with job.cores, job._process.cores:
            yield


def expect_progress(amount: float) -> None:
    """Add to the job's total, unless this is inside a `progress_step`, which has its own."""
    if (job := current_job.get()) is not None and _current_step.get() is None:
        with _process.changed:
            job._total += amount


def add_progress(amount: float) -> None:
    """Count work as done, in the innermost `progress_step` or else in the job."""
    if (counter := _current_step.get() or current_job.get()) is not None:
        with _process.changed:
            counter._advance(amount)


class progress_step:
    """A context that is worth `amount` of the progress around it, and counts to `total` inside.

    Whatever is left of `amount` is added when it ends.
    """

    def __init__(self, amount: float, total: float) -> None:
        self._outer = _current_step.get() or current_job.get()
        self._left = amount
        self._scale = amount / max(total, 1)

    def __enter__(self) -> None:
        self._token = _current_step.set(self)

    def __exit__(self, *_: object) -> None:
        _current_step.reset(self._token)
        add_progress(self._left)

    def _advance(self, amount: float) -> None:
        amount = min(amount * self._scale, self._left)
        self._left -= amount
        if self._outer is not None:
            self._outer._advance(amount)
