"""Resets objects in a forked child, which inherits held locks and its parent's sockets."""

import os
import weakref
from typing import Protocol


class ForkAware(Protocol):
    def after_fork(self) -> None: ...


_watched: "weakref.WeakValueDictionary[int, ForkAware]" = weakref.WeakValueDictionary()


def reset_after_fork(owner: ForkAware) -> None:
    """Have `owner.after_fork()` called in every child, for as long as `owner` lives."""
    _watched[id(owner)] = owner


def _reset_all() -> None:
    for owner in list(_watched.values()):
        owner.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)
