"""Downloads a whole file, once, from a server that ignores Range."""

import warnings

from ..._support.errors import CkptlensError, StorageError
from ..._support.limits import limits
from .client import Reply
from .version import check_not_compressed

_IN_MEMORY_BYTES = 64 << 10


class Download:
    """The body of a 200 reply, in an unnamed temporary file that goes when this object does."""

    def __init__(self, reply: Reply) -> None:
        import mmap
        import tempfile

        check_not_compressed(reply)
        self._data: bytes | mmap.mmap = b""
        what = f"{reply.url}: the server ignores Range, and the number of bytes to download"
        try:
            with tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES) as file:
                self.size = reply.copy_to(
                    file.write, lambda total: limits.check("download_bytes", total, what)
                )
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
                f"{reply.url}: the server ignores Range, and the file could not be downloaded to "
                f"the temporary folder ({error.strerror})."
            ) from None
        warnings.warn(
            f"{reply.url}: the server ignores Range, so all {self.size:,} bytes were downloaded.",
            stacklevel=1,
        )

    def read_into(self, offset: int, view: memoryview) -> None:
        with memoryview(self._data) as data:
            view[:] = data[offset : offset + len(view)]
