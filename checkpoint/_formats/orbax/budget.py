"""Holds work that is done a part at a time to the limits on expansion, as a whole."""

import threading

from ....fs import limits


class Budget:
    def __init__(self, what: str, stored_bytes: int = 0) -> None:
        self._what = what
        self._lock = threading.Lock()  # Guards the counts.
        self._stored = stored_bytes
        self._spent = 0

    def earn(self, stored: int) -> int:
        """Returns how much may now be spent."""
        with self._lock:
            self._stored += stored
            return max(limits.expansion_bytes, self._stored * limits.expansion_ratio) - self._spent

    def spend(self, amount: int) -> None:
        """What is refused costs nothing, so that it does not hold up the other parts."""
        with self._lock:
            limits.check_expansion(self._spent + amount, self._stored, self._what)
            self._spent += amount
