"""Applies the limits on expansion to the total of work that is done a part at a time."""

from ....fs import limits
from ....fs._internal import ForkSafeLock


class ExpansionCounter:
    """A running count of stored bytes, and of the bytes that they have been expanded to."""

    def __init__(self, what: str, stored_bytes: int = 0) -> None:
        self._what = what
        self._lock = ForkSafeLock()  # Guards the counts.
        self._stored = stored_bytes
        self._expanded = 0

    def add_stored(self, nbytes: int) -> int:
        """Count stored bytes, and return how many more expanded ones the limits now allow."""
        with self._lock:
            self._stored += nbytes
            most = max(limits.expansion_bytes, self._stored * limits.expansion_ratio)
            return most - self._expanded

    def add_expanded(self, nbytes: int) -> None:
        """Count expanded bytes, or raise. Refused ones do not count against the other parts."""
        with self._lock:
            limits.check_expansion(self._expanded + nbytes, self._stored, self._what)
            self._expanded += nbytes
