"""One bound on the memory that is kept between reads, for all checkpoints of the process.

What is kept can always be made again: a decoded chunk, a paused decoder, a table of chunks. It lies
on the `Shelf` of the object that it was made for, which reads one version of one file. So it cannot
be taken for another version's, and it goes when that object does. The keeper only holds the order
of use and the weights, and drops the least recently used when they add up to too much.
"""

from __future__ import annotations

import threading
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

from .fork import ForkSafeLock, reset_after_fork

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")

KEPT_BYTES = 96 << 20
_BOOKKEEPING_BYTES = 512


class _Account(weakref.ref["Shelf[Any, Any]"]):
    """What the keeper knows of a shelf. It outlives the shelf, to say what weight has gone."""

    __slots__ = ("weights",)
    weights: dict[Any, int]


class Keeper:
    """Weighs what all shelves hold. The newest value stays even if it alone is too heavy."""

    def __init__(self) -> None:
        self.max_bytes = KEPT_BYTES
        self.evictions = 0
        self._lock = threading.Lock()  # Guards the rest, and every shelf. Never held while loading.
        # Coldest first, each with the step of a `OnePass` that used it last, if one did.
        self._order: OrderedDict[tuple[_Account, Any], object] = OrderedDict()
        self._nbytes = 0
        # The collector can free a shelf, or close its checkpoint, while this thread holds the lock.
        # So those only leave word.
        self._gone: deque[_Account] = deque()
        reset_after_fork(self)

    @property
    def nbytes(self) -> int:
        """The weight of all that is kept now."""
        with self._lock:
            self._settle()
            return self._nbytes

    def resize(self, max_bytes: int) -> None:
        with self._lock:
            self.max_bytes = max_bytes
            self._settle()

    def after_fork(self) -> None:
        if self._lock.locked():  # A thread that is gone was midway through a change.
            for account, _ in list(self._order):
                account.weights.clear()
                if (shelf := account()) is not None:
                    shelf._values.clear()
            self._order, self._nbytes = OrderedDict(), 0
        self._lock = threading.Lock()

    # The rest need the lock.

    def _touch(self, account: _Account, key: Any) -> None:
        self._order[account, key] = used = _used.get()
        self._order.move_to_end((account, key))
        if used is not None:
            used.add((account, key))

    def _settle(self) -> None:
        self._remove_gone()
        while self._nbytes > self.max_bytes and len(self._order) > 1:
            self._remove(*next(iter(self._order)))
            self.evictions += 1

    def _remove_gone(self) -> None:
        while self._gone:
            account = self._gone.pop()
            for key in list(account.weights):
                self._remove(account, key)

    def _remove(self, account: _Account, key: Any) -> Any:
        shelf = account()
        value = None if shelf is None else shelf._values.pop(key, None)
        self._nbytes -= account.weights.pop(key, 0)
        self._order.pop((account, key), None)
        return value


keeper = Keeper()
_used: ContextVar[set[tuple[_Account, Any]] | None] = ContextVar("used", default=None)


class OnePass:
    """Reading that never comes back. After each step, what only earlier ones used is dropped."""

    def __init__(self) -> None:
        self._last: set[tuple[_Account, Any]] = set()

    @contextmanager
    def step(self) -> Iterator[None]:
        used: set[tuple[_Account, Any]] = set()
        token = _used.set(used)
        try:
            yield
        finally:
            _used.reset(token)
        with keeper._lock:
            for entry in self._last:
                if keeper._order.get(entry) is self._last:  # Else somebody has used it since.
                    keeper._remove(*entry)
            self._last = used


def _leave_word(account: _Account, gone: deque[_Account] = keeper._gone) -> None:
    if account.weights:
        gone.append(account)


class Shelf(Generic[Key, Value]):
    """The values that one object keeps. Any of them may be gone at the next look."""

    __slots__ = ("__weakref__", "_account", "_loading", "_values")

    def __init__(self) -> None:
        self._values: dict[Key, Value] = {}
        self._loading: dict[Key, ForkSafeLock] = {}
        self._account = _Account(self, _leave_word)
        self._account.weights = {}
        hash(self._account)  # A weak reference can only be hashed while its object lives.

    def get(self, key: Key) -> Value | None:
        if key not in self._values:
            return None
        with keeper._lock:
            if (value := self._values.get(key)) is not None:
                keeper._touch(self._account, key)
            return value

    def take(self, key: Key) -> Value | None:
        """Remove a value and return it, so that no other thread gets it."""
        with keeper._lock:
            value: Value | None = keeper._remove(self._account, key)
            return value

    def put(self, key: Key, value: Value, nbytes: int) -> None:
        account, weight = self._account, nbytes + _BOOKKEEPING_BYTES
        with keeper._lock:
            keeper._remove_gone()
            keeper._remove(account, key)
            keeper._touch(account, key)
            self._values[key], account.weights[key] = value, weight
            keeper._nbytes += weight
            keeper._settle()

    def get_or_load(
        self, key: Key, load: Callable[[], Value], weigh: Callable[[Value], int]
    ) -> Value:
        """Return the kept value, or load and keep it. Threads that ask meanwhile wait for that."""
        if (value := self.get(key)) is not None:
            return value
        try:
            with self._loading.setdefault(key, ForkSafeLock()):
                if (value := self.get(key)) is None:
                    value = load()
                    if value is not None:
                        self.put(key, value, weigh(value))
                return value
        finally:
            self._loading.pop(key, None)

    def in_stock(self) -> list[Key]:
        """Return the keys of what is here now, in the order in which it was put."""
        with keeper._lock:
            return list(self._values)

    def clear(self) -> None:
        """Drop every value. It takes no lock, so a finalizer may call it."""
        self._values.clear()
        _leave_word(self._account)
