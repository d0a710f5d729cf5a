"""A small cache for answers that go out of date, such as listings and open checkpoints."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from ._fork import reset_after_fork
from ._options import non_negative

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


class _Computation(Generic[Value]):
    """Once done it has a value or an error, or neither if its thread was interrupted."""

    def __init__(self) -> None:
        self.done = threading.Event()
        self.value: tuple[Value] | None = None
        self.error: Exception | None = None


class ExpiringLRU(Generic[Key, Value]):
    """Entries live through exactly `max_age` seconds, and the least recently used goes first.

    A `max_age` of 0 stores nothing, and None never expires. A `max_entries` of 0 is no bound.
    """

    def __init__(
        self,
        max_age: float | None,
        max_entries: int = 0,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        forever = max_age is None or max_age == float("inf")
        self._max_age = float("inf") if forever else non_negative("max_age", max_age)
        self._max_entries = int(non_negative("max_entries", max_entries))
        self._clock = clock
        # Guards the two tables. It is never held while computing or waiting.
        self._lock = threading.Lock()
        self._entries: OrderedDict[Key, tuple[float, Value]] = OrderedDict()  # Coldest first.
        self._computing: dict[Key, _Computation[Value]] = {}
        reset_after_fork(self)

    def get(self, key: Key) -> Value | None:
        with self._lock:
            entry = self._live_entry(key)
        return entry[1] if entry else None

    def put(self, key: Key, value: Value) -> None:
        """Store `value`, and restart the age of `key`."""
        with self._lock:
            self._computing.pop(key, None)
            self._store(key, value)

    def get_or_compute(self, key: Key, compute: Callable[[], Value]) -> Value:
        """The stored value, else that of one call of `compute`, shared by all who ask meanwhile.

        They share its error too, but an error is not stored.
        """
        while True:
            with self._lock:
                if entry := self._live_entry(key):
                    return entry[1]
                running = self._computing.get(key)
                if running is None:
                    running = self._computing[key] = _Computation()
                    break
            running.done.wait()
            if running.error:
                raise running.error
            if running.value:
                return running.value[0]
        try:
            running.value = (compute(),)
            return running.value[0]
        except Exception as error:
            running.error = error
            raise
        finally:
            with self._lock:
                # A `put`, `delete` or `clear` since the start means that the value may be old.
                if self._computing.get(key) is running:
                    del self._computing[key]
                    if running.value:
                        self._store(key, running.value[0])
            running.done.set()

    def delete(self, key: Key) -> bool:
        """Forget `key`, and say whether it was there."""
        with self._lock:
            self._computing.pop(key, None)
            return bool(self._live_entry(key) and self._entries.pop(key))

    def clear(self) -> None:
        with self._lock:
            self._computing.clear()
            self._entries.clear()

    def __len__(self) -> int:
        with self._lock:
            return sum(not self._expired(born) for born, _ in self._entries.values())

    def after_fork(self) -> None:
        self._lock = threading.Lock()
        self._computing = {}

    def _expired(self, born: float) -> bool:
        return self._clock() - born > self._max_age

    def _live_entry(self, key: Key) -> tuple[float, Value] | None:
        entry = self._entries.get(key)
        if entry is None:
            return None
        if self._expired(entry[0]):
            del self._entries[key]
            return None
        self._entries.move_to_end(key)
        return entry

    def _store(self, key: Key, value: Value) -> None:
        if not self._max_age:
            return
        self._entries[key] = (self._clock(), value)
        self._entries.move_to_end(key)
        # Expired entries leave from the cold end too, or an unbounded cache would only grow.
        while 0 < self._max_entries < len(self._entries) or (
            self._entries and self._expired(next(iter(self._entries.values()))[0])
        ):
            self._entries.popitem(last=False)
