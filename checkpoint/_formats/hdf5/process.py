"""Starts one child process, sends it requests and serves the reads that they lead to."""

import os
import signal
import sys
from collections.abc import Callable
from subprocess import PIPE, Popen
from typing import Any

from ....fs import Blob, StorageError
from .child.wire import BUFFER_BYTES, DATA, FAILED, MAX_READ, MESSAGE, READ, Hangup, Wire

# `child/` is loaded as a package of its own: importing ckptlens would only add to the wait. Unlike
# multiprocessing, this runs nothing of the parent's __main__.
_BOOTSTRAP = """\
import sys
_, folder, idle_seconds, *sys.path = sys.argv
package = sys.modules["ckptlens_hdf5"] = type(sys)("ckptlens_hdf5")
package.__path__ = [folder]
from ckptlens_hdf5.main import main
main(float(idle_seconds))
"""
_INHERITED = ("LD_", "DYLD_", "PATH", "PYTHONHOME", "PYTHONPYCACHE", "PYTHONDONT", "SYSTEMROOT")
_SETTINGS = {
    "HDF5_PLUGIN_PRELOAD": "::",  # A file must not get to choose a library to load.
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
}
_MAX_METADATA_READ = 128 << 10


class Child:
    """A process that runs h5py. One thread at a time may use it."""

    def __init__(self, idle_seconds: float) -> None:
        self.token: int | None = None
        """The file that it last worked on and may still have open."""
        self.has_read = False
        """Whether it has asked for any bytes, which shows that it started up."""
        folder = os.path.join(os.path.dirname(__file__), "child")
        paths = [path for path in sys.path if isinstance(path, str) and os.path.isabs(path)]
        command = [sys.executable, "-SPWignore", "-c", _BOOTSTRAP, folder, str(idle_seconds)]
        # Credentials stay out of the process that parses strangers' files.
        inherited = {key: text for key, text in os.environ.items() if key.startswith(_INHERITED)}
        try:
            self._process = Popen(
                command + paths,
                bufsize=BUFFER_BYTES,
                stdin=PIPE,
                stdout=PIPE,
                stderr=PIPE,  # Never read. Its closing tells the child that we have gone.
                env=inherited | _SETTINGS,
                start_new_session=True,  # Ctrl-C is for the parent to deal with.
            )
        except OSError as error:
            raise StorageError(f"The process that reads HDF5 cannot start: {error}.") from None
        self._pipes: list[Any] = [self._process.stdout, self._process.stdin, self._process.stderr]
        self._wire = Wire(*self._pipes[:2])

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def call(
        self, request: Any, pages: bytes, blob: Blob, check_size: Callable[[int, int], None]
    ) -> tuple[Any, bytes]:
        """Send a request, serve its reads from `blob`, and return the reply and its payload.

        A failed read is raised whatever h5py makes of it, and leaves the child fit for more.
        Any other exception, such as `Hangup` or `Cancelled`, ends the child.
        """
        wire, self.token = self._wire, request["token"]
        failure: Exception | None = None
        try:
            wire.send_message(request, pages)
            while (header := wire.receive_header())[0] == READ:
                _, offset, length = header
                self.has_read = True
                if failure or length > MAX_READ or offset + length > blob.size:
                    raise Hangup
                try:
                    data = _fetch(blob, offset, length)
                except Exception as error:
                    failure = error
                    wire.send(FAILED)
                else:
                    wire.send(DATA, 0, length, data)
            if header[0] != MESSAGE:
                raise Hangup
            check_size(*header[1:])
            reply = wire.receive_message(*header[1:])
        except BaseException as error:
            self.stop()
            if not (failure and isinstance(error, Hangup)):
                raise
        if failure:
            raise failure
        return reply

    def stop(self) -> str:
        """End the process if it has not ended, and return its signal's name or its exit status."""
        self._process.kill()
        status = self._process.wait()
        self.disown()
        return next((s.name for s in signal.Signals if s == -status), f"exit status {status}")

    def disown(self) -> None:
        """Close our ends of the pipes and forget the process, as a fork of its parent must."""
        for pipe in self._pipes:
            pipe.raw.close()  # Closing the buffer would take its lock, and send what it holds.
        self._process.returncode = self._process.returncode or 0


def _fetch(blob: Blob, offset: int, length: int) -> bytes | bytearray:
    if length <= _MAX_METADATA_READ:
        return blob.read(offset, length)
    blob.read_into(offset, values := bytearray(length))
    return values
