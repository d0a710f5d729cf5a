"""What the child may use. HDF5 spins with the GIL held, so the kernel enforces all of it."""

import os
import signal
import sys
import time
from contextlib import suppress

if sys.platform != "win32":
    import fcntl
    import resource

_LIFELINE = 2
_BYTES_PER_REFILL = 1 << 20
"""Reading this much that is new earns the time limit again, to be spent a limit at a time."""
_MEMORY_PER_BYTE_READ = 16
_MAX_IDLE_GROWTH = 128 << 20


class Confinement:
    """Enforces nothing. It is all there is on Windows, where a crash is still only the child's."""

    def forbid_opening_files(self) -> None:
        """Call this after the last import."""

    def rest(self, seconds: float) -> None:
        """End the process if no work comes in that time."""

    def begin(self, seconds: float, memory_bytes: int) -> None:
        """End the process after that much CPU time, and refuse it more than that much memory."""

    def credit(self, new_bytes: int) -> None:
        """Note that HDF5 is still reading, and allow for the work that comes with new bytes."""

    def is_bloated(self) -> bool:
        return False


class PosixConfinement(Confinement):
    def __init__(self) -> None:
        fatal = {signal.SIGALRM, signal.SIGIO, signal.SIGPROF}
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, fatal)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        # Only the parent holds the other end of this pipe, so its death, however sudden, is a
        # SIGIO here. Linux's parent-death signal would come when the starting *thread* ended.
        with suppress(OSError):
            fcntl.fcntl(_LIFELINE, fcntl.F_SETOWN, os.getpid())
            fcntl.fcntl(_LIFELINE, fcntl.F_SETFL, os.O_ASYNC)
        self._statm: int | None = None
        with suppress(OSError):
            self._statm = os.open("/proc/self/statm", os.O_RDONLY)
        self._seconds = self._deadline = 0.0
        self._memory = self._size_at_start = 0

    def forbid_opening_files(self) -> None:
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, 0))
        self._size_at_start = self._size()

    def rest(self, seconds: float) -> None:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.setitimer(signal.ITIMER_REAL, seconds)

    def begin(self, seconds: float, memory_bytes: int) -> None:
        signal.setitimer(signal.ITIMER_REAL, 0)
        self._seconds = min(seconds, 1e8)
        self._deadline = time.process_time() + self._seconds
        self._memory = self._size() + memory_bytes
        self.credit(0)

    def credit(self, new_bytes: int) -> None:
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


def confine() -> Confinement:
    return Confinement() if sys.platform == "win32" else PosixConfinement()
