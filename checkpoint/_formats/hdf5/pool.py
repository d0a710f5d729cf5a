"""Lends out child processes for one request at a time, so that no checkpoint holds any."""

import atexit
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ....fs._internal import check_cancelled
from .process import Child

MAX_CHILDREN = 16
MAX_PER_BACKEND = 4
"""The most children for one backend. They wait when it stalls, so it must not take them all."""
IDLE_SECONDS = 30.0
"""The time after which an idle child exits by itself, which spares the parent a timer thread."""
_MAX_IDLE = 4
_SECONDS_BETWEEN_CHECKS = 0.05


class Pool:
    def __init__(self) -> None:
        # Guards the rest. It is held across a fork, so that the copy knows of every pipe it has.
        self._changed = threading.Condition()
        self._idle: list[Child] = []  # Coldest first.
        self._lent: dict[Child, str] = {}  # To which backend.

    def warm(self) -> None:
        """Start a child, if there is none, for a request that is about to come."""
        with self._changed:
            self._reap()
            if not self._idle and not self._lent:
                self._idle.append(Child(IDLE_SECONDS))

    @contextmanager
    def lend(self, backend: str, token: int, *, fresh: bool) -> Iterator[Child]:
        """Lend a new child if `fresh`, and otherwise by preference the one with `token` open."""
        while (child := self._take(backend, token, fresh)) is None:
            check_cancelled()
        try:
            yield child
        finally:
            with self._changed:
                del self._lent[child]
                self._idle.append(child)
                self._reap()
                self._changed.notify_all()

    def stop_idle(self) -> None:
        with self._changed:
            while self._idle:
                self._idle.pop().stop()

    def _take(self, backend: str, token: int, fresh: bool) -> Child | None:
        with self._changed:
            if not self._changed.wait_for(lambda: self._has_room(backend), _SECONDS_BETWEEN_CHECKS):
                return None
            self._reap()
            if fresh and self._idle:
                self._idle.pop(0).stop()
            if fresh or not self._idle:
                child = Child(IDLE_SECONDS)
            else:
                child = next((each for each in self._idle if each.token == token), self._idle[-1])
                self._idle.remove(child)
            self._lent[child] = backend
            return child

    def _has_room(self, backend: str) -> bool:
        lent = list(self._lent.values())
        return len(lent) < MAX_CHILDREN and lent.count(backend) < MAX_PER_BACKEND

    def _reap(self) -> None:
        kept = [child for child in self._idle if child.is_alive][-_MAX_IDLE:]
        for child in self._idle:
            if child not in kept:
                child.stop()
        self._idle = kept

    def _start_over(self) -> None:
        for child in (*self._idle, *self._lent):
            child.disown()
        self._changed, self._idle, self._lent = threading.Condition(), [], {}


pool = Pool()
atexit.register(pool.stop_idle)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: pool._changed.acquire(),
        after_in_parent=lambda: pool._changed.release(),
        after_in_child=pool._start_over,
    )
