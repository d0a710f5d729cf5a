"""Resets objects in a forked child, which inherits held locks and its parent's sockets."""

import os
import threading
import weakref
from typing import Protocol


class ForkAware(Protocol):
    def after_fork(self) -> None: ...


_watched: "weakref.WeakValueDictionary[int, ForkAware]" = weakref.WeakValueDictionary()


def reset_after_fork(owner: ForkAware) -> None:
    """Have `owner.after_fork()` called in every child, for as long as `owner` lives."""
    _watched[id(owner)] = owner


class ForkSafeLock:
    """A lock that is free in a forked child, whichever thread held it in the parent."""

    def __init__(self) -> None:
        self.after_fork()
        reset_after_fork(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def after_fork(self) -> None:
        self._lock = threading.Lock()


def _reset_all() -> None:
    for owner in list(_watched.values()):
        owner.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)
