"""A small cache for answers that go out of date, such as listings and open checkpoints."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, NamedTuple, TypeVar

from .fork import reset_after_fork
from .options import non_negative

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


class _Entry(NamedTuple, Generic[Value]):
    value: Value
    born: float
    weight: int


class _Computation(Generic[Value]):
    """A value that one thread is computing and others wait for.

    Once done it has an entry or an error, or neither if its thread was interrupted.
    """

    def __init__(self) -> None:
        self.done = threading.Event()
        self.entry: _Entry[Value] | None = None
        self.error: Exception | None = None


class ExpiringLRU(Generic[Key, Value]):
    """A thread-safe LRU cache whose entries live through exactly `max_age` seconds.

    A `max_age` of 0 stores nothing, and None never expires. A `max_entries` of 0 is no bound.
    With `weigh`, entries also leave while their weights add up to over `max_weight`, but for the
    newest. A value that leaves is not closed, since a caller may still be using it.
    """

    def __init__(
        self,
        max_age: float | None,
        max_entries: int = 0,
        clock: Callable[[], float] = time.monotonic,
        *,
        weigh: Callable[[Value], int] = lambda value: 0,
        max_weight: int = 0,
    ) -> None:
        forever = max_age is None or max_age == float("inf")
        self._max_age = float("inf") if forever else non_negative("max_age", max_age)
        self._max_entries = int(non_negative("max_entries", max_entries))
        self._clock = clock
        self._weigh = weigh
        self._max_weight = max_weight
        # Guards everything below. It is never held while computing or waiting.
        self._lock = threading.Lock()
        self._entries: OrderedDict[Key, _Entry[Value]] = OrderedDict()  # Coldest first.
        self._computing: dict[Key, _Computation[Value]] = {}
        self._weight = 0
        reset_after_fork(self)

    def get(self, key: Key) -> Value | None:
        with self._lock:
            entry = self._live_entry(key)
        return entry.value if entry else None

    def put(self, key: Key, value: Value) -> None:
        """Store `value`, and restart the age of `key`."""
        entry = self._entry(value)
        with self._lock:
            self._computing.pop(key, None)
            self._store(key, entry)

    def get_or_compute(self, key: Key, compute: Callable[[], Value]) -> Value:
        """Return the stored value, or compute it once for all who ask meanwhile.

        They share its error too, but an error is not stored.
        """
        while True:
            with self._lock:
                if entry := self._live_entry(key):
                    return entry.value
                running = self._computing.get(key)
                if running is None:
                    running = self._computing[key] = _Computation()
                    break
            running.done.wait()
            if running.error:
                raise running.error
            if running.entry:
                return running.entry.value
        try:
            running.entry = self._entry(compute())
            return running.entry.value
        except Exception as error:
            running.error = error
            raise
        finally:
            with self._lock:
                # A `put`, `delete` or `clear` since the start means that the value may be old.
                if self._computing.get(key) is running:
                    del self._computing[key]
                    if running.entry:
                        self._store(key, running.entry)
            running.done.set()

    def delete(self, key: Key) -> bool:
        """Forget `key`, and say whether it was there."""
        with self._lock:
            self._computing.pop(key, None)
            return self._live_entry(key) is not None and self._remove(key)

    def clear(self) -> None:
        with self._lock:
            self._computing.clear()
            self._entries.clear()
            self._weight = 0

    def __len__(self) -> int:
        with self._lock:
            return sum(not self._expired(entry) for entry in self._entries.values())

    def after_fork(self) -> None:
        self._lock = threading.Lock()
        self._computing = {}
        self._weight = sum(entry.weight for entry in self._entries.values())

    def _entry(self, value: Value) -> _Entry[Value]:
        return _Entry(value, self._clock(), self._weigh(value))

    def _expired(self, entry: _Entry[Value]) -> bool:
        return self._clock() - entry.born > self._max_age

    def _live_entry(self, key: Key) -> _Entry[Value] | None:
        entry = self._entries.get(key)
        if entry is None or self._expired(entry):
            self._remove(key)
            return None
        self._entries.move_to_end(key)
        return entry

    def _remove(self, key: Key) -> bool:
        if entry := self._entries.pop(key, None):
            self._weight -= entry.weight
        return entry is not None

    def _store(self, key: Key, entry: _Entry[Value]) -> None:
        if not self._max_age:
            return
        self._remove(key)
        self._entries[key] = entry
        self._weight += entry.weight
        while len(self._entries) > 1:
            coldest, oldest = next(iter(self._entries.items()))
            full = 0 < self._max_entries < len(self._entries) or self._weight > self._max_weight
            # Expired entries leave too, or a cache with no bound would only grow.
            if not (full or self._expired(oldest)):
                break
            self._remove(coldest)
