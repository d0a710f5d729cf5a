"""Lets a program that a person is watching wait out a rate limit, where a library would fail."""

import time
from collections.abc import Callable

from .job import check_cancelled

_STEPS_PER_SECOND = 4

_say: Callable[[str], None] | None = None
_announced_until = 0.0


def announce_long_waits(say: Callable[[str], None] | None) -> None:
    """Have the whole process wait out rate limits, and tell `say` of each. None ends that."""
    global _say, _announced_until
    _say, _announced_until = say, 0.0


def long_wait() -> Callable[[str, float], None] | None:
    """Return the function that waits for a cause and a number of seconds, if waiting is wanted."""
    return _wait if _say else None


def _wait(cause: str, seconds: float) -> None:
    global _announced_until
    now = time.monotonic()
    if _say and now > _announced_until:  # Threads meet one limit together.
        _announced_until = now + seconds - 1
        _say(f"{cause} Waiting {seconds:,.0f} s for its rate limit to pass.")
    for _ in range(int(seconds * _STEPS_PER_SECOND) + 1):
        check_cancelled()
        time.sleep(1 / _STEPS_PER_SECOND)
