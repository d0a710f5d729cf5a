"""One child process, as the parent sees it."""

import os
import subprocess
import sys
from io import FileIO
from typing import cast

from ....fs import StorageError
from .child.wire import Wire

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


class Child:
    def __init__(self, idle_seconds: float) -> None:
        self.token: int | None = None
        """The file that it last worked on and may still have open."""
        folder = os.path.join(os.path.dirname(__file__), "child")
        paths = [path for path in sys.path if isinstance(path, str) and os.path.isabs(path)]
        command = [sys.executable, "-SPWignore", "-c", _BOOTSTRAP, folder, str(idle_seconds)]
        # Credentials stay out of the process that parses strangers' files.
        inherited = {key: text for key, text in os.environ.items() if key.startswith(_INHERITED)}
        try:
            # The child's stderr is the *reading* end of a pipe that is never written to. That
            # silences it, and tells it when this process has gone.
            reading, writing = os.pipe()
            self._lifeline = FileIO(writing, "w")
            with FileIO(reading) as watched:
                try:
                    self._process = subprocess.Popen(
                        command + paths,
                        bufsize=0,
                        stdin=subprocess.PIPE,
                        stdout=subprocess.PIPE,
                        stderr=watched,
                        env=inherited | _SETTINGS,
                        start_new_session=True,  # Ctrl-C is for the parent to deal with.
                    )
                except BaseException:
                    self._lifeline.close()
                    raise
        except OSError as error:
            raise StorageError(f"The process that reads HDF5 cannot start: {error}.") from None
        self.wire = Wire(cast(FileIO, self._process.stdout), cast(FileIO, self._process.stdin))

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def stop(self) -> int:
        """End it, if it has not ended, and return its exit status."""
        self._process.kill()
        status = self._process.wait()
        self.disown()
        return status

    def disown(self) -> None:
        """Let go of it without touching it, as a fork of its parent must."""
        self.wire.close()
        self._lifeline.close()
        self._process.returncode = self._process.returncode or 0
