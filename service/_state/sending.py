"""One bound on the memory of the replies that wait for their clients to take them."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

from ...fs._internal import check_cancelled
from .._support.problems import busy

PART_BYTES = 256 << 10
"""How much is written to a connection at once, and so about what each one buffers."""

ADMITTED = "ckptlens.admitted"
"""The key in the scope of a request whose reply took too much work to be refused."""

_SECONDS_BETWEEN_CHECKS = 0.05
_NO_ROOM = "Too many large replies are waiting for their clients."


class SendingBudget:
    """Counts what large replies hold while they are sent, and refuses those that do not fit."""

    def __init__(self, max_bytes: int) -> None:
        self.nbytes = 0
        self._max_bytes = max_bytes
        self._changed = threading.Condition()  # Guards `nbytes` and `_readers`.
        self._readers: Counter[int] = Counter()

    def check_not_overdrawn(self) -> None:
        """Refuse to start on a reply that would be admitted, while earlier ones are in excess."""
        if self.nbytes > self._max_bytes:
            raise busy(_NO_ROOM)

    def wait_for_room(self, deadline: float) -> bool:
        """Block until half of the budget is free, and return whether it was by `deadline`."""
        with self._changed:
            while self.nbytes > self._max_bytes // 2:
                if monotonic() > deadline:
                    return False
                check_cancelled()
                self._changed.wait(_SECONDS_BETWEEN_CHECKS)
        return True

    @contextmanager
    def holding(self, content: object, nbytes: int, *, admitted: bool = False) -> Iterator[None]:
        """Count `content` for one reader. Those who read the same cached reply share its size."""
        key = id(content)
        with self._changed:
            added = PART_BYTES + (0 if self._readers[key] else nbytes)
            # It leaves as much room again, so that large replies cannot lock out smaller ones.
            # But one that is larger than the whole budget must have its turn too.
            needed = min(2 * added, self._max_bytes // 2)
            if not admitted and self.nbytes + needed > self._max_bytes:
                raise busy(_NO_ROOM)
            self._readers[key] += 1
            self.nbytes += added
        try:
            yield
        finally:
            with self._changed:
                self._readers[key] -= 1
                self.nbytes -= PART_BYTES
                if not self._readers[key]:
                    del self._readers[key]
                    self.nbytes -= nbytes
                self._changed.notify_all()
