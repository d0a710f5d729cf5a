"""Loops whose items run side by side, on as many threads as the current job has workers.

The caller works through the items too, and takes on helpers whenever workers are free. So loops
nest without deadlock, threads spread over variables while there are some and then gather on the
chunks of the last ones, and no thread outlives its call.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from contextvars import copy_context
from sys import maxsize
from typing import Generic, TypeVar

from .job import REPORT_SECONDS, Job, check_cancelled, current_job, is_holding

Item = TypeVar("Item")
Result = TypeVar("Result")


def parallel_each(
    work: Callable[[Item], object], items: Iterable[Item], width: int = maxsize
) -> None:
    """Call `work` on every item, up to `width` at once, drawing items only as they are needed.

    After a failure no further item starts, and the error of the earliest item is raised.
    """
    job = current_job.get()
    count = len(items) if isinstance(items, Sized) else maxsize
    if job is not None and job.is_owner and count and job.take_worker():
        # What the owner holds is not freed while it waits here, so the task must not wait for it.
        _Task(job, lambda: parallel_each(work, items, width), is_reserved=is_holding.get()).result()
    elif min(width, count) <= 1:
        for item in items:
            check_cancelled()
            work(item)
    else:
        job = job or Job.for_plain_read()
        token = current_job.set(job)
        try:
            _Loop(job, work, items, width, count).run()
        finally:
            current_job.reset(token)


def parallel_map(
    work: Callable[[Item], Result], items: Iterable[Item], width: int = maxsize
) -> list[Result]:
    """Return `[work(item) for item in items]`, computed up to `width` at once."""
    numbered = list(enumerate(items))
    results: dict[int, Result] = {}

    def record(entry: tuple[int, Item]) -> None:
        results[entry[0]] = work(entry[1])

    parallel_each(record, numbered, width)
    return [results[position] for position in range(len(numbered))]


def parallel_stream(
    job: Job, work: Callable[[Item], Result], items: Iterable[tuple[Item, int]], ahead: int
) -> Iterator[Result]:
    """Yield `work(item)` in order to the job's owner, working on up to `ahead` later items.

    Each item comes with the bytes that it takes, which count against the budget until it is used.
    """
    pending: deque[tuple[_Task[Result], int]] = deque()
    remaining = iter(items)
    waiting = next(remaining, None)

    def start_more() -> None:
        nonlocal waiting
        while waiting and len(pending) < ahead and job.take_worker(force=not pending):
            item, nbytes = waiting
            if not job.reserve(nbytes, force=not pending):
                job.release_worker()
                return
            pending.append((_Task(job, work, item, is_reserved=True), nbytes))
            waiting = next(remaining, None)

    start_more()
    while pending:
        task, nbytes = pending.popleft()
        result = task.result()
        start_more()
        yield result
        job.unreserve(nbytes)


class _Task(Generic[Result]):
    """One call on a thread of its own, for a job's owner, who has taken a worker for it."""

    def __init__(
        self, job: Job, work: Callable[..., Result], *arguments: object, is_reserved: bool = False
    ) -> None:
        self._job = job
        self._results: list[Result] = []
        self._errors: list[BaseException] = []
        errors, results = self._errors, self._results

        def run() -> None:
            is_holding.set(is_reserved)
            try:
                results.append(work(*arguments))
            except BaseException as error:
                errors.append(error)
            finally:
                job.release_worker()

        self._thread = _started(run)
        job.threads.add(self._thread)

    def result(self) -> Result:
        while self._thread.is_alive():
            self._job.check()
            self._thread.join(REPORT_SECONDS)
        self._job.threads.remove(self._thread)
        if self._errors:
            raise self._errors.pop()
        self._job.check()
        return self._results.pop()

    def __del__(self) -> None:
        self._errors.clear()  # An error's frames lead back to the list, and hold their chunks.


class _Loop(Generic[Item]):
    """One call of `parallel_each`."""

    def __init__(
        self,
        job: Job,
        work: Callable[[Item], object],
        items: Iterable[Item],
        width: int,
        count: int,
    ) -> None:
        self._job = job
        self._work = work
        self._width = width
        self._count = count
        self._lock = threading.Lock()  # Guards the rest. Lock order: this, then the job's.
        self._remaining = enumerate(items)
        self._running = 1
        self._helpers: list[threading.Thread] = []
        self._failures: dict[int, BaseException] = {}

    def run(self) -> None:
        self._drain()
        for helper in self._helpers:  # The list is whole by now, since only items add to it.
            helper.join()
        try:
            if self._failures:
                raise self._failures[min(self._failures)]
        finally:
            self._failures.clear()  # Their frames lead back here, and hold the callers' buffers.

    def _drain(self) -> None:
        position = -1
        try:
            while entry := self._next():
                position, item = entry
                self._job.check()
                self._work(item)
        except BaseException as error:
            with self._lock:
                self._failures[position] = error
            if isinstance(error, KeyboardInterrupt):
                raise  # Ctrl-C does not wait for reads that are under way.
        finally:
            with self._lock:
                self._running -= 1
                if self._running:  # The last to finish leaves its place to the caller.
                    self._job.release_worker()

    def _next(self) -> tuple[int, Item] | None:
        with self._lock:
            entry = None if self._failures else next(self._remaining, None)
            wanted = min(self._width, self._count - entry[0]) if entry else 0
            while self._running < wanted and self._job.take_worker():
                try:
                    self._helpers.append(_started(self._drain))
                except RuntimeError:  # The system has no thread to give; those we have will do.
                    self._job.release_worker()
                    break
                self._running += 1
        return entry


def _started(run: Callable[[], None]) -> threading.Thread:
    """Start a thread that inherits this one's job."""
    thread = threading.Thread(
        target=copy_context().run, args=[run], name="ckptlens-worker", daemon=True
    )
    thread.start()
    return thread
