"""Holds the whole of a file that storage will not serve by ranges."""

import warnings
from collections.abc import Callable
from typing import IO

from .._support.errors import CkptlensError, StorageError
from .._support.limits import limits

Check = Callable[[int], None]
"""A function that is told how many bytes there are so far, and raises if they are too many."""

MAX_DOWNLOADS = 4
"""How many downloaded files a backend keeps for later opens. Open blobs keep their own."""
_IN_MEMORY_BYTES = 64 << 10


class Download:
    """A file's bytes, in an unnamed temporary file that goes when this object does.

    `fetch` writes them to the file that it is given. `why` says what made the download necessary.
    """

    def __init__(self, url: str, why: str, fetch: Callable[[IO[bytes], Check], object]) -> None:
        import mmap
        import tempfile

        self._data: bytes | mmap.mmap = b""
        what = f"{url}: {why}, and the number of bytes to download"
        try:
            with tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES) as file:
                fetch(file, lambda total: limits.check("download_bytes", total, what))
                self.size = file.tell()
                file.seek(0)
                if self.size <= _IN_MEMORY_BYTES:
                    self._data = file.read()
                    return
                # A map has no cursor for threads or forked children to fight over.
                self._data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except CkptlensError:
            raise
        except OSError as error:
            raise StorageError(
                f"{url}: {why}, and the file could not be downloaded to "
                f"the temporary folder ({error.strerror})."
            ) from None
        warnings.warn(f"{url}: {why}, so all {self.size:,} bytes were downloaded.", stacklevel=1)

    def read_into(self, offset: int, view: memoryview) -> None:
        with memoryview(self._data) as data:
            view[:] = data[offset : offset + len(view)]
