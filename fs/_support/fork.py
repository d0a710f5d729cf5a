"""Resets objects in a forked child, which inherits held locks and its parent's sockets."""

import os
import sys
import threading
import time
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

_MAX_IMPORT_SECONDS = 5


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


if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property as cached_property  # noqa: TID251
else:

    class cached_property:
        """That of Python 3.12. In 3.11 all instances share a lock, which a child inherits held."""

        def __init__(self, compute: Callable[[Any], Any]) -> None:
            self._compute = compute
            self.__doc__ = compute.__doc__

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            if instance is None:
                return self
            return vars(instance).setdefault(self._compute.__name__, self._compute(instance))


def _let_imports_finish() -> None:
    """Wait for other threads' imports, as a first read makes. A child would wait for ever."""
    locks = getattr(sys.modules["_frozen_importlib"], "_module_locks", {})
    idle, deadline = (None, threading.get_ident()), time.monotonic() + _MAX_IMPORT_SECONDS
    while time.monotonic() < deadline and any(
        getattr(lock(), "owner", None) not in idle for lock in list(locks.values())
    ):
        time.sleep(0.005)


def _reset_all() -> None:
    for owner in list(_watched.values()):
        owner.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_let_imports_finish, after_in_child=_reset_all)
