"""Tries again after failures that may pass, a bounded number of times."""

import os
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from .errors import StorageError
from .options import non_negative

Result = TypeVar("Result")

_MAX_DOUBLINGS = 5
_MAX_WAIT_SECONDS = 60
_MAX_ANNOUNCED_SECONDS = 900
"""Three of the Hub's windows of five minutes."""
_NOTICEABLE_SECONDS = 3


class TimedOut(StorageError, TimeoutError):
    """Storage kept silent for too long."""


class TransientError(StorageError):
    """A failure that another attempt may not meet. Callers of the layer never see this class."""

    def __init__(
        self,
        message: str,
        *,
        retry_after: float | None = None,
        received: int = 0,
        max_retries: int | None = None,
        timed_out: bool = False,
        is_rate_limit: bool = False,
    ) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        """The seconds that the server asked us to wait."""
        self.received = received
        """How many bytes at the start of the buffer are known to be right."""
        self.max_retries = max_retries
        """Fewer retries than the policy's, for failures that are slow or seldom pass."""
        self.timed_out = timed_out
        self.is_rate_limit = is_rate_limit


class RetryPolicy(NamedTuple):
    """How often and how long to retry. The fields are options of every remote mount."""

    retries: int = 8
    retry_delay: float = 0.05
    """Seconds before the first retry. It doubles five times, and is jittered down by up to half."""
    max_retry_wait: float | None = None
    """Seconds that one request may spend waiting between its attempts, in all, if the user says."""

    @classmethod
    def take_from(cls, options: dict[str, object]) -> "RetryPolicy":
        """Return the policy that `options` ask for, and remove its keys from them."""
        retries, delay, wait = (options.pop(*field) for field in cls._field_defaults.items())
        return cls(
            int(non_negative("retries", retries)),
            non_negative("retry_delay", delay),
            None if wait is None else non_negative("max_retry_wait", wait),
        )

    def run(
        self,
        attempt: Callable[[], Result],
        on_retry: Callable[[], None],
        long_wait: Callable[[str, float], None] | None = None,
    ) -> Result:
        """Return the result of the first `attempt` that raises no `TransientError`.

        `long_wait` waits out a rate limit and says so, which allows a longer wait by default.
        """
        failures, waited, announced = 0, 0.0, 0.0
        while True:
            try:
                return attempt()
            except TransientError as error:
                failures += 1
                cause, kind = str(error), TimedOut if error.timed_out else StorageError
                if failures > min(self.retries, error.max_retries or self.retries):
                    tried = f" Gave up after {failures} attempts." if failures > 1 else ""
                    raise kind(f"{cause}{tried}") from None
                pause = self._backoff(failures) + (error.retry_after or 0)
                wait = long_wait if error.is_rate_limit and pause > _NOTICEABLE_SECONDS else None
                spent, most = waited + announced, self.max_retry_wait
                if most is None:
                    spent, most = (
                        (spent, _MAX_ANNOUNCED_SECONDS) if wait else (waited, _MAX_WAIT_SECONDS)
                    )
                if spent + pause > most:
                    raise kind(
                        f"{cause} Another attempt is due in {pause:,.0f} s, which would pass the "
                        f"option max_retry_wait = {most:g} s."
                    ) from None
            on_retry()
            if wait:
                wait(cause, pause)
                announced += pause
            else:
                time.sleep(pause)
                waited += pause

    def _backoff(self, failures: int) -> float:
        # Not `random`: training scripts seed it alike in every worker, and count on its sequence.
        jitter = 0.5 + os.urandom(1)[0] / 510
        return self.retry_delay * (1 << min(failures - 1, _MAX_DOUBLINGS)) * jitter
