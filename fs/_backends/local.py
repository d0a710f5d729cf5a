"""Files on this machine. The page cache does the block cache's job here."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .._blob import Blob
from .._errors import (
    AccessDenied,
    FailedPrecondition,
    FileChanged,
    InvalidArgument,
    IsAFolder,
    NotAFolder,
    NotFound,
    StorageError,
)
from .base import Backend, FileInfo


@contextmanager
def _translated(url: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise NotFound(f"{url}: no such file or folder.") from None
    except NotADirectoryError:
        raise NotAFolder(f"{url}: a file is where a folder is needed.") from None
    except PermissionError:
        raise AccessDenied(f"{url}: permission denied.") from None
    except OSError as error:
        raise StorageError(f"{url}: {error.strerror}.") from None
    except ValueError:
        raise InvalidArgument(f"{url!r} is not a valid path.") from None


def _signature(status: os.stat_result) -> str:
    return f"{status.st_ino}-{status.st_size}-{status.st_mtime_ns}"


def _info(name: str, status: os.stat_result) -> FileInfo:
    is_folder = stat.S_ISDIR(status.st_mode)
    return FileInfo(name, is_folder, 0 if is_folder else status.st_size, status.st_mtime)


class LocalBlob(Blob):
    """Opens the file anew for each read, so that thousands of shards hold no descriptors."""

    def __init__(self, path: str, url: str, status: os.stat_result) -> None:
        super().__init__(url, status.st_size, _signature(status), is_local=True)
        self._path = path

    def _read_into(self, offset: int, view: memoryview) -> None:
        with _translated(self.url):
            unchanged = self._fill(offset, view)
        if not unchanged:
            raise FileChanged(f"{self.url}: the file changed while it was open. Open it again.")

    def _fill(self, offset: int, view: memoryview) -> bool:
        try:
            file = open(self._path, "rb", buffering=0)  # noqa: SIM115
        except FileNotFoundError:
            return False
        with file:
            file.seek(offset)
            while view and (count := file.readinto(view)):
                view = view[count:]
            # Checked last, so that a write during the read shows too.
            return not view and _signature(os.fstat(file.fileno())) == self.signature


class LocalBackend(Backend):
    is_local = True

    def open(self, path: str, url: str) -> Blob:
        with _translated(url):
            status = os.stat(path)
        if stat.S_ISDIR(status.st_mode):
            raise IsAFolder(f"{url}: is a folder.")
        if not stat.S_ISREG(status.st_mode):
            raise FailedPrecondition(f"{url}: is a pipe or a device, which has no offsets to read.")
        return LocalBlob(path, url, status)

    def stat(self, path: str, url: str) -> FileInfo:
        with _translated(url):
            return _info(os.path.basename(path), os.stat(path))

    def children(self, path: str, url: str) -> list[FileInfo]:
        found = []
        with _translated(url), os.scandir(path) as entries:
            for entry in entries:
                with suppress(OSError):  # A dangling link, or a file removed a moment ago.
                    found.append(_info(entry.name, entry.stat()))
        return found
