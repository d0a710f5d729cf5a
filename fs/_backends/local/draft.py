"""A local file that gets its name only once it is whole.

On Linux the draft has no name at all (O_TMPFILE), so not even kill -9 leaves it behind.
Elsewhere it is a hidden file beside its destination.
"""

import errno
import io
import os
import stat
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..._support.errors import FailedPrecondition, StorageError, local_error


def draft_name() -> str:
    return f".ckptlens-{os.urandom(8).hex()}.part"


class _RawFile(io.FileIO):
    def __init__(self, descriptor: int, url: str) -> None:
        super().__init__(descriptor, "r+", closefd=False)
        self._url = url
        self.failure: str | None = None

    def write(self, data: Any) -> int:
        return self._noting_failure(super().write, data)

    def truncate(self, size: int | None = None) -> int:
        return self._noting_failure(super().truncate, size)

    def _noting_failure(self, change: Callable[[Any], int], argument: object) -> int:
        try:
            return change(argument)
        except OSError as error:
            ours = local_error(error, self._url)
            self.failure = str(ours)
            raise ours from None


class DraftFile(io.BufferedRandom):
    """A buffered file that raises our errors, and whose closing leaves its descriptor open."""

    def __init__(self, descriptor: int, url: str) -> None:
        self._raw = _RawFile(descriptor, url)
        super().__init__(self._raw, 1 << 16)

    def finish(self) -> None:
        """Close the file, and raise if any write failed, even one whose error was swallowed."""
        self.close()
        if self._raw.failure:
            raise StorageError(self._raw.failure)

    def abandon(self) -> None:
        self._raw.close()


def _open_unnamed(folder: str) -> int | None:
    if not hasattr(os, "O_TMPFILE") or not os.path.isdir("/proc/self/fd"):
        return None
    try:
        return os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o666)
    except OSError:  # If the folder is at fault, the named draft will fail too and say why.
        return None


class Draft:
    """A file that is being written, and that `publish` moves into place."""

    def __init__(self, path: str, url: str) -> None:
        self._path = path
        self._mode = None
        with suppress(FileNotFoundError):
            self._mode = os.stat(path).st_mode
        if self._mode is not None and not stat.S_ISREG(self._mode):
            raise FailedPrecondition(f"{url}: is not a regular file, so it will not be replaced.")

        folder = os.path.dirname(path)
        self._draft_path = os.path.join(folder, draft_name())
        descriptor = _open_unnamed(folder)
        self._is_named = descriptor is None
        if descriptor is None:
            flags = os.O_CREAT | os.O_EXCL | os.O_RDWR | getattr(os, "O_BINARY", 0)
            descriptor = os.open(self._draft_path, flags, 0o666)
        self._descriptor: int | None = descriptor
        self.file = DraftFile(descriptor, url)

    def publish(self, overwrite: bool) -> None:
        assert self._descriptor is not None
        self.file.finish()
        if self._mode is not None and hasattr(os, "fchmod"):
            with suppress(OSError):  # Some file systems have no modes.
                os.fchmod(self._descriptor, self._mode & 0o777)
        os.fsync(self._descriptor)
        if not self._is_named:
            try:
                return self._link(self._path)
            except FileExistsError:
                if not overwrite:
                    raise
            self._link(self._draft_path)  # Only a rename can replace a file, and it needs a name.
        self._release()
        if overwrite:
            return os.replace(self._draft_path, self._path)
        return self._rename_if_free()

    def close(self) -> None:
        """Drop whatever has not been published."""
        self.file.abandon()
        self._release()
        with suppress(OSError):
            os.unlink(self._draft_path)

    def _release(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)

    def _link(self, path: str) -> None:
        # Naming a folder descriptor makes Python call linkat, the one call that follows /proc.
        descriptors = os.open("/proc/self/fd", os.O_RDONLY)
        try:
            os.link(str(self._descriptor), path, src_dir_fd=descriptors, follow_symlinks=True)
        finally:
            os.close(descriptors)

    def _rename_if_free(self) -> None:
        try:
            os.link(self._draft_path, self._path)
        except OSError:  # The name is taken, or this file system has no hard links.
            if os.path.lexists(self._path):
                raise FileExistsError(errno.EEXIST, "") from None
            os.rename(self._draft_path, self._path)
