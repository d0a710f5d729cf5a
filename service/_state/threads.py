"""The threads that requests block on, and the limits on how much work is let in.

A request's work starts on one of these, and stops at its next fetch once nobody awaits it. Any
reading side by side is left to the scheduler.
Nothing here is shared between mounts in a way that lets one stalled backend hold up another.
Nothing needs starting or stopping, or belongs to one event loop: an embedded application gets no
lifespan events. Threads are daemons, so one that is stuck in a read cannot hold up an exit.
"""

import asyncio
import threading
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from time import monotonic
from typing import Any, TypeVar

from ...fs._internal import cancelled_when
from .._support.problems import busy, timed_out

Result = TypeVar("Result")

_IDLE_SECONDS = 10
_WAITING_PER_THREAD = 32


def _settle(future: Future[Result], work: Callable[[], Result]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)
            # The traceback holds this frame. A cycle would keep arrays until the next collection.
            del future, work


def _start(work: Callable[[], Result]) -> Future[Result]:
    future: Future[Result] = Future()
    threading.Thread(target=_settle, args=(future, work), name="ckptlens-job", daemon=True).start()
    return future


@contextmanager
def _while_awaited(
    work: Callable[[], Result], before_fetch: Callable[[], object] = lambda: None
) -> Iterator[Callable[[], Result]]:
    """Give a version of `work` that stops if the block, which awaits it, is broken off."""
    is_abandoned = False

    def is_unwanted() -> bool:
        before_fetch()
        return is_abandoned

    def run() -> Result:
        with cancelled_when(is_unwanted):
            return work()

    try:
        yield run
    except BaseException:
        is_abandoned = True
        raise


async def in_own_thread(work: Callable[[], Result]) -> Result:
    return await asyncio.wrap_future(_start(work))


class JobProgress:
    """An operation's `progress` callback. It keeps the last report."""

    def __init__(self) -> None:
        self.latest: tuple[float, float] | None = None

    def __call__(self, done: float, total: float) -> None:
        self.latest = done, total


class MountPool:
    """The threads of one mount, with a bounded queue before them."""

    def __init__(self, name: str, threads: int, timeout_seconds: float) -> None:
        self._name = name
        self._max_threads = threads
        self._timeout_seconds = timeout_seconds
        self._changed = threading.Condition()  # Guards the rest.
        self._waiting: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        self._threads = 0
        self._idle = 0

    async def run(self, work: Callable[[], Result], *, admitted: bool = False) -> Result:
        """Run `work` on a thread. It stops, or never starts, if the caller gives up."""
        with _while_awaited(work) as run:
            return await self.wait(asyncio.wrap_future(self.submit(run, admitted=admitted)))

    async def run_reads(self, work: Callable[[], Result], *, admitted: bool = False) -> Result:
        """Run `work` with a time-out for each of its reads, as it may copy a whole tensor first."""
        last_read = monotonic()

        def note_a_read() -> None:
            nonlocal last_read
            last_read = monotonic()

        with _while_awaited(work, note_a_read) as run:
            future = asyncio.wrap_future(self.submit(run, admitted=admitted))
            try:
                while (left := last_read + self._timeout_seconds - monotonic()) > 0:
                    await asyncio.wait([future], timeout=left)
                    if future.done():
                        return future.result()
            finally:
                future.cancel()
                del future  # Its error leads back to this frame, and holds arrays.
            raise self._timed_out()

    async def wait(self, future: asyncio.Future[Result]) -> Result:
        """Await `future`, and cancel it if it takes too long. `asyncio.timeout` is much slower."""
        timer = future.get_loop().call_later(self._timeout_seconds, future.cancel)
        try:
            return await future
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise self._timed_out() from None
        finally:
            timer.cancel()

    def _timed_out(self) -> Exception:
        return timed_out(f"{self._name} gave no answer within {self._timeout_seconds:g} seconds.")

    def submit(self, work: Callable[[], Result], *, admitted: bool = False) -> Future[Result]:
        """Queue `work`. A full queue refuses it, unless its reply was `admitted` earlier."""
        future: Future[Result] = Future()
        with self._changed:
            if not admitted and self._is_full():
                raise busy(f"Too many requests are waiting for {self._name}.")
            self._waiting.append((future, work))
            if len(self._waiting) > self._idle and self._threads < self._max_threads:
                threading.Thread(target=self._serve, name="ckptlens-pool", daemon=True).start()
                self._threads += 1
            self._changed.notify()
        return future

    def _is_full(self) -> bool:
        limit = self._max_threads * _WAITING_PER_THREAD
        if len(self._waiting) >= limit:
            self._waiting = deque(item for item in self._waiting if not item[0].cancelled())
        return len(self._waiting) >= limit

    def _serve(self) -> None:
        while item := self._next():
            _settle(*item)
            del item  # An idle thread should not keep its last result alive.

    def _next(self) -> tuple[Future[Any], Callable[[], Any]] | None:
        with self._changed:
            self._idle += 1
            self._changed.wait_for(lambda: self._waiting, _IDLE_SECONDS)
            self._idle -= 1
            if self._waiting:
                return self._waiting.popleft()
            self._threads -= 1
            return None


class ConcurrencyLimit:
    """Counts heavy work of one kind, and refuses what is past the limit.

    A mount with nothing under way may always start one, or work that is stuck on one backend
    would lock out all the others.
    """

    def __init__(self, what: str, limit: int, report: Callable[[int], object]) -> None:
        self._what = what
        self._limit = limit
        self._report = report
        self._lock = threading.Lock()
        self._running: Counter[Hashable] = Counter()

    async def run(self, mount: Hashable, work: Callable[[], Result]) -> Result:
        """Run `work` on a thread of its own. It keeps its slot until it has stopped."""
        with _while_awaited(work) as run:
            with ExitStack() as slot:
                slot.enter_context(self.slot(mount))
                future = _start(run)
                release = slot.pop_all().close
            future.add_done_callback(lambda _: release())
            return await asyncio.wrap_future(future)

    @contextmanager
    def slot(self, mount: Hashable) -> Iterator[None]:
        with self._lock:
            if self._running[mount] and self._running.total() >= self._limit:
                raise busy(f"The service is at its limit of {self._limit} {self._what} at once.")
            self._running[mount] += 1
            self._report(self._running.total())
        try:
            yield
        finally:
            with self._lock:
                self._running -= Counter([mount])
                self._report(self._running.total())
