"""Limits what the child may use. HDF5 spins with the GIL held, so the kernel enforces it all."""

import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress

if sys.platform != "win32":
    import fcntl
    import resource

_BYTES_PER_REFILL = 1 << 20
"""The number of new bytes read that earns the time limit again, to be spent a limit at a time."""
_MEMORY_PER_BYTE_READ = 16
_MAX_IDLE_GROWTH = 128 << 20


class Confinement:
    """The limits on this process's time, memory and files."""

    def __init__(self) -> None:
        fatal = {signal.SIGALRM, signal.SIGIO, signal.SIGPROF}
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, fatal)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        # Only the parent holds the other end of stderr, so its death, however sudden, is a
        # SIGIO here. Linux's parent-death signal would come when the starting *thread* ended.
        with suppress(OSError):
            lifeline = os.dup(2)
            fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
            fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
        self._statm: int | None = None
        with suppress(OSError):
            self._statm = os.open("/proc/self/statm", os.O_RDONLY)
        self._seconds = self._deadline = 0.0
        self._memory = self._size_at_start = 0

    def forbid_opening_files(self) -> None:
        """Make every later `open` fail. Call this after the last import."""
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, 0))
        self._size_at_start = self._size()

    def rest(self, seconds: float) -> None:
        """End the process if no work comes in that time."""
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.setitimer(signal.ITIMER_REAL, seconds)

    def begin(self, seconds: float, memory_bytes: int) -> None:
        """End the process after that much CPU time, and refuse it more than that much memory."""
        signal.setitimer(signal.ITIMER_REAL, 0)
        self._seconds = min(seconds, 1e8)
        self._deadline = time.process_time() + self._seconds
        self._memory = self._size() + memory_bytes
        self.credit(0)

    def credit(self, new_bytes: int) -> None:
        """Note that HDF5 is still reading, and allow for the work that comes with new bytes."""
        self._deadline += self._seconds * new_bytes / _BYTES_PER_REFILL
        left = min(self._deadline - time.process_time(), self._seconds)
        if left <= 0:
            signal.raise_signal(signal.SIGPROF)
        signal.setitimer(signal.ITIMER_PROF, left)
        self._memory += _MEMORY_PER_BYTE_READ * new_bytes
        if self._statm is not None:
            _, hard = resource.getrlimit(resource.RLIMIT_AS)
            ceiling = sys.maxsize if hard == resource.RLIM_INFINITY else hard
            resource.setrlimit(resource.RLIMIT_AS, (min(self._memory, ceiling), hard))

    def is_bloated(self) -> bool:
        return self._size() - self._size_at_start > _MAX_IDLE_GROWTH

    def _size(self) -> int:
        if self._statm is None:
            return 0
        return int(os.pread(self._statm, 64, 0).split()[0]) * resource.getpagesize()


class NoConfinement:
    """A stand-in for Windows that enforces nothing. A crash there is still only the child's."""

    def __getattr__(self, name: str) -> Callable[..., None]:
        return lambda *_: None
