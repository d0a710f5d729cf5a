"""The threads of one operation, with its progress, its cancellation and its memory budget.

Work nests: checkpoints, then batches of variables, then the chunks of one variable. An idle thread
joins the oldest job that has items left, so threads spread over variables while there are some,
and then gather on the last large ones. The calling thread only waits and reports progress.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from time import monotonic
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

from ...fs import InvalidArgument
from ...fs._parallel import LOCAL_WIDTH, REMOTE_WIDTH, heartbeat

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

Item = TypeVar("Item")
Result = TypeVar("Result")
Progress = Callable[[float, float], object]

BUDGET_BYTES = 64 << 20
"""The most values that an operation holds at once, unless one chunk alone is larger."""

_REPORT_SECONDS = 0.05
_REUSED_BYTES = 4 << 20


class _Abandoned(BaseException):
    """Unwinds a thread whose operation has ended. No handler for errors may catch it."""


class Job(Generic[Result]):
    def __init__(self, work: Callable[[int], Result], count: int, width: int) -> None:
        self.work = work
        self.count = count
        self.width = width
        self.started = 0
        self.running = 0
        self.results: dict[int, Result] = {}
        self.failures: dict[int, BaseException] = {}
        self.finished = threading.Event()

    @property
    def exhausted(self) -> bool:
        return self.started == self.count


class Crew:
    """A context manager. No thread outlives it, except after Ctrl-C, which waits for nothing."""

    def __init__(self, workers: int | None, progress: Progress | None, *, is_local: bool) -> None:
        if workers is not None and workers < 1:
            raise InvalidArgument(f"The number of workers must be at least 1, not {workers}.")
        self.width = min(workers or (LOCAL_WIDTH if is_local else REMOTE_WIDTH), REMOTE_WIDTH)
        self.interpreter = threading.Lock()
        """Held for work that is all Python, at which threads only get in each other's way."""
        self._progress = progress
        self._computers: ThreadPoolExecutor | None = None
        self._caller = threading.get_ident()
        self._next_report = 0.0
        self._lock = threading.Lock()  # Guards the rest, and every job. Never held while working.
        self._has_work = threading.Condition(self._lock)
        self._has_room = threading.Condition(self._lock)
        self._jobs: list[Job[Any]] = []
        self._failed: set[Job[Any]] = set()
        self._threads: list[threading.Thread] = []
        self._held = 0
        self._done = self._total = 0.0
        self._ended = False

    def __enter__(self) -> Self:
        # Once glibc has freed a block this large, it keeps up to twice as much for reuse. Until
        # then it hands each chunk's memory back to the system, and has to fault it in again.
        bytes(_REUSED_BYTES)
        self._outer_heartbeat = heartbeat.set(self.pulse)
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        heartbeat.reset(self._outer_heartbeat)
        with self._lock:
            self._ended = True
            self._has_work.notify_all()
            self._has_room.notify_all()
        if kind is not KeyboardInterrupt:
            for thread in self._threads:
                thread.join()
            for job in list(self._failed):
                self._forget(job)
        if self._computers is not None:
            self._computers.shutdown()
        if kind is None:
            self.conclude()

    def conclude(self) -> None:
        """Report that all is done. Nothing is reported after that."""
        progress, self._progress = self._progress, None
        if progress is not None:
            progress(self._total, self._total)

    def expect(self, amount: float) -> None:
        with self._lock:
            self._total += amount

    def advance(self, amount: float) -> None:
        with self._lock:
            self._done += amount

    def pulse(self) -> None:
        """Stop here if the operation has ended. On the calling thread, also report progress."""
        if self._ended:
            raise _Abandoned
        if self._progress and self._is_caller() and monotonic() >= self._next_report:
            self._next_report = monotonic() + _REPORT_SECONDS
            self._progress(min(self._done, self._total), self._total)

    @contextmanager
    def holding(self, nbytes: int) -> Iterator[None]:
        """Wait until the budget has room for `nbytes`. Never wait for other work inside this."""
        with self._lock:
            while self._held and self._held + nbytes > BUDGET_BYTES and not self._ended:
                self._has_room.wait()
            self._held += nbytes
        try:
            self.pulse()
            yield
        finally:
            with self._lock:
                self._held -= nbytes
                self._has_room.notify_all()

    def compute(self, work: Callable[[Item], Result], item: Item) -> Result:
        """`work(item)`. Dozens of threads may wait for storage, but few get temporaries."""
        if self.width <= LOCAL_WIDTH:
            return work(item)
        from concurrent.futures import ThreadPoolExecutor

        with self._lock:
            if self._ended:
                raise _Abandoned
            self._computers = self._computers or ThreadPoolExecutor(LOCAL_WIDTH, "ckptlens-compute")
            future = self._computers.submit(work, item)
        try:
            return future.result()
        finally:
            del future  # As in `_forget`.

    def map(
        self, work: Callable[[Item], Result], items: Sequence[Item], width: int | None = None
    ) -> list[Result]:
        """`[work(item) for item in items]`, up to `width` at once. The earliest error is raised."""
        if len(items) == 1 and not self._is_caller():
            return [work(items[0])]
        return self.finish(self.start(work, items, width))

    def start(
        self, work: Callable[[Item], Result], items: Sequence[Item], width: int | None = None
    ) -> Job[Result]:
        self.pulse()
        job = Job(lambda position: work(items[position]), len(items), width or self.width)
        if not items:
            job.finished.set()
            return job
        with self._lock:
            if self._ended:
                raise _Abandoned
            self._jobs.append(job)
            wanted = min(job.count, job.width)
            self._has_work.notify(wanted)
            for _ in range(min(wanted, self.width - len(self._threads))):
                thread = threading.Thread(target=self._serve, name="ckptlens-work", daemon=True)
                thread.start()
                self._threads.append(thread)
        return job

    def finish(self, job: Job[Result]) -> list[Result]:
        if not self._is_caller():
            self._work_on(job)
        while not job.finished.wait(_REPORT_SECONDS):
            self.pulse()
        try:
            if job.failures:
                raise job.failures[min(job.failures)]
            return [job.results[position] for position in range(job.count)]
        finally:
            self._forget(job)

    def _forget(self, job: Job[Any]) -> None:
        """An error's frames lead back to its job, a cycle that would keep their chunks alive."""
        job.failures.clear()
        job.results.clear()
        with self._lock:
            self._failed.discard(job)

    def _is_caller(self) -> bool:
        return threading.get_ident() == self._caller

    def _serve(self) -> None:
        heartbeat.set(self.pulse)
        while True:
            with self._lock:
                while not self._ended and not (job := self._job_with_room()):
                    self._has_work.wait()
                if self._ended:
                    return
            assert job is not None
            self._work_on(job)
            del job  # An idle thread must not keep its results alive.

    def _job_with_room(self) -> Job[Any] | None:
        return next((job for job in self._jobs if job.running < job.width), None)

    def _work_on(self, job: Job[Result]) -> None:
        while True:
            with self._lock:
                if job.exhausted or job.running >= job.width or self._ended:
                    return
                position = job.started
                job.started += 1
                job.running += 1
                if job.exhausted:
                    self._jobs.remove(job)
            try:
                job.results[position] = job.work(position)
            except BaseException as error:
                with self._lock:
                    if not job.exhausted:
                        self._jobs.remove(job)
                    job.count = job.started
                    job.failures[position] = error
                    self._failed.add(job)
            with self._lock:
                job.running -= 1
                if job.exhausted and not job.running:
                    job.finished.set()
