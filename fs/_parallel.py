"""Runs blocking reads side by side.

The caller works through the items too, and helper threads start only while the process has some
to spare. So calls can nest without deadlock, a stalled backend cannot starve another, and no
thread outlives its call.
"""

import os
import threading
from collections.abc import Callable, Iterable, Sized
from contextvars import ContextVar, copy_context
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
LOCAL_WIDTH = min(CORES, 8)
"""Reads from the page cache are copies, so threads beyond the cores only compete."""
REMOTE_WIDTH = 32
"""Object stores limit each connection, not each client."""

heartbeat: ContextVar[Callable[[], None]] = ContextVar("heartbeat", default=lambda: None)
"""Called before each item. A job sets it to a function that raises once it is cancelled."""

_MAX_HELPERS = 64
_spare_helpers = threading.Semaphore(_MAX_HELPERS)


def _forget_helpers() -> None:
    global _spare_helpers
    _spare_helpers = threading.Semaphore(_MAX_HELPERS)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_helpers)


def parallel_each(work: Callable[[Item], object], items: Iterable[Item], width: int) -> None:
    """Call `work` on every item, up to `width` at once, drawing items only as they are needed.

    After a failure no further item starts, and the error of the earliest item is raised.
    """
    beat = heartbeat.get()
    if isinstance(items, Sized):
        width = min(width, len(items))
    if width <= 1:
        for item in items:
            beat()
            work(item)
        return

    remaining = enumerate(items)
    lock = threading.Lock()  # Guards `remaining`.
    failures: dict[int, BaseException] = {}
    spare = _spare_helpers

    def drain() -> None:
        position = -1
        try:
            while not failures:
                with lock:
                    entry = next(remaining, None)
                if entry is None:
                    return
                position, item = entry
                beat()
                work(item)
        except BaseException as error:
            failures[position] = error
            if isinstance(error, KeyboardInterrupt):
                raise  # Ctrl-C does not wait for reads that are under way.

    def assist() -> None:
        try:
            drain()
        finally:
            spare.release()

    helpers: list[threading.Thread] = []
    while len(helpers) < width - 1 and spare.acquire(blocking=False):
        helper = threading.Thread(
            target=copy_context().run, args=[assist], name="ckptlens-read", daemon=True
        )
        try:
            helper.start()
        except RuntimeError:  # The system has no thread to give; those we have will do.
            spare.release()
            break
        helpers.append(helper)
    drain()
    for helper in helpers:
        helper.join()
    if failures:
        try:
            raise failures[min(failures)]
        finally:
            failures.clear()  # Their tracebacks refer to this, and hold the callers' buffers.


def parallel_map(work: Callable[[Item], Result], items: Iterable[Item], width: int) -> list[Result]:
    """`[work(item) for item in items]`, up to `width` at once."""
    numbered = list(enumerate(items))
    results: dict[int, Result] = {}

    def record(entry: tuple[int, Item]) -> None:
        results[entry[0]] = work(entry[1])

    parallel_each(record, numbered, width)
    return [results[position] for position in range(len(numbered))]
