"""Reads and writes local files. The page cache does the block cache's job here."""

import errno
import os
import stat
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from operator import attrgetter
from typing import BinaryIO

from ..._scheduler.io_profile import LOCAL_IO
from ..._support.errors import (
    FailedPrecondition,
    IsAFolder,
    file_changed,
    local_error,
    translated,
)
from ..base import Backend, FileInfo
from ..blob import Blob

_IN_CORE_CACHE = 512 << 10
# Without waiting for a writer, should a pipe have taken the file's place.
_FOR_READING = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)


_contents = attrgetter("st_ino", "st_size", "st_mtime_ns")
_attributes = attrgetter("st_mode", "st_nlink", "st_uid", "st_gid")


def _has_same_bytes(before: os.stat_result, now: os.stat_result) -> bool:
    """Return whether nothing says that the file was written between these two looks at it.

    `cp -p`, rsync and tar set mtime, and inodes are reused, but nothing can set ctime. It also
    moves with the mode, the owner and the number of links, and a change in those explains it.
    """
    return _contents(now) == _contents(before) and (
        now.st_ctime_ns == before.st_ctime_ns or _attributes(now) != _attributes(before)
    )


def _as_reads_see_it(path: str, status: os.stat_result) -> os.stat_result:
    """Return what `fstat` says of the file. On Windows, its ctime is not that of `stat`."""
    try:
        descriptor = os.open(path, _FOR_READING)
    except OSError:  # The first read will say what is wrong.
        return status
    try:
        opened = os.fstat(descriptor)
    finally:
        os.close(descriptor)
    return opened if os.path.samestat(opened, status) else status


def _info(name: str, status: os.stat_result, is_link: bool = False) -> FileInfo:
    is_folder = stat.S_ISDIR(status.st_mode)
    return FileInfo(name, is_folder, 0 if is_folder else status.st_size, status.st_mtime, is_link)


def _read_at(descriptor: int, view: memoryview, offset: int) -> int:
    if hasattr(os, "preadv"):
        return os.preadv(descriptor, [view], offset)
    with open(descriptor, "rb", buffering=0, closefd=False) as file:
        file.seek(offset)
        return file.readinto(view)


def _stat_without_links(path: str) -> os.stat_result:
    """Stat an absolute path one folder at a time, so that no link is followed."""
    *folders, name = path.split("/")[1:]
    flags = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
    folder = os.open("/", flags)
    try:
        for step in folders:
            folder, above = os.open(step, flags, dir_fd=folder), folder
            os.close(above)
        return os.stat(name or ".", dir_fd=folder, follow_symlinks=False)
    finally:
        os.close(folder)


class LocalBlob(Blob):
    """A local file that is opened anew for each read, so that many shards hold no descriptors."""

    def __init__(self, path: str, url: str, status: os.stat_result) -> None:
        if stat.S_ISDIR(status.st_mode):
            raise IsAFolder(f"{url}: is a folder.")
        if not stat.S_ISREG(status.st_mode):
            raise FailedPrecondition(
                f"{url}: is not a regular file. A pipe or a device has no offsets to read."
            )
        self._path = path
        self._status = status = _as_reads_see_it(path, status)
        self._was_written = False
        signature = "-".join(map(str, (*_contents(status), status.st_ctime_ns)))
        super().__init__(url, status.st_size, signature, is_local=True)

    def _read_into(self, offset: int, view: memoryview) -> None:
        for _ in self._fill_by_pieces(offset, view, len(view)):
            pass

    def _fill_by_pieces(
        self, offset: int, view: memoryview, piece_bytes: int = _IN_CORE_CACHE
    ) -> Iterator[memoryview]:
        try:
            descriptor = os.open(self._path, _FOR_READING)
            try:
                while view and (count := _read_at(descriptor, view[:piece_bytes], offset)):
                    yield view[:count]
                    view, offset = view[count:], offset + count
                # Checked last, so that a write during the read shows too.
                unchanged = not view and self._is_unchanged(descriptor)
            finally:
                os.close(descriptor)
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            unchanged = False
        except OSError as error:
            raise local_error(error, self.url) from None
        if not unchanged:
            raise file_changed(self.url)

    def _is_unchanged(self, descriptor: int) -> bool:
        before, now = self._status, os.fstat(descriptor)
        if _has_same_bytes(before, now):
            self._status = now  # One chmod explains one move of ctime, and no later one.
        else:
            self._was_written = True  # Nor does a later chmod explain this one.
        return not self._was_written


class LocalBackend(Backend):
    is_local = True
    io = LOCAL_IO
    is_writable = True
    has_links = True

    def open(self, path: str, url: str, header_hint: int = 0) -> Blob:
        with translated(url):
            return LocalBlob(path, url, os.stat(path))

    def stat(self, path: str, url: str) -> FileInfo:
        with translated(url):
            return _info(os.path.basename(path), os.stat(path))

    def children(self, path: str, url: str) -> list[FileInfo]:
        found = []
        with translated(url), os.scandir(path) as entries:
            for entry in entries:
                try:
                    found.append(_info(entry.name, entry.stat(), entry.is_symlink()))
                except FileNotFoundError:  # Removed a moment ago, unless it is a dangling link.
                    if entry.is_symlink():
                        found.append(FileInfo(entry.name, False, 0, None, True))
                except OSError:  # Opening it will say what is wrong.
                    found.append(FileInfo(entry.name, False, 0, None, entry.is_symlink()))
        return found

    def real_path(self, path: str, url: str) -> str:
        with translated(url):
            real = os.path.realpath(path)
            # At a loop of links, realpath gives up and hands back the rest unresolved.
            if os.path.realpath(real) != real:
                raise OSError(errno.ELOOP, "")
            return real

    def open_real(self, path: str, url: str) -> Blob:
        if os.open not in os.supports_dir_fd:
            return self.open(path, url)
        with translated(url):
            return LocalBlob(path, url, _stat_without_links(path))

    def is_link(self, path: str, url: str) -> bool:
        return os.path.islink(path)

    def identity(self, path: str, url: str) -> Hashable:
        with suppress(OSError, ValueError):
            status = os.stat(path)
            return status.st_dev, status.st_ino
        return self.real_path(path, url)

    def map(self, path: str, url: str) -> memoryview:
        import mmap

        with (
            translated(url),
            open(path, "rb", opener=lambda *_: os.open(path, _FOR_READING)) as file,
        ):
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))

    @contextmanager
    def create(self, path: str, url: str, *, overwrite: bool, seekable: bool) -> Iterator[BinaryIO]:
        from .draft import Draft

        with translated(url):
            draft = Draft(path, url)
        try:
            yield draft.file
            with translated(url):
                draft.publish(overwrite)
        finally:
            draft.close()

    def make_folder(self, path: str, url: str) -> None:
        with translated(url):
            os.mkdir(path)

    def make_parents(self, path: str, url: str) -> None:
        with translated(url):
            os.makedirs(path, exist_ok=True)

    def remove_file(self, path: str, url: str) -> None:
        with translated(url):
            os.unlink(path)

    def remove_folder(self, path: str, url: str) -> None:
        with translated(url):
            os.rmdir(path)

    def rename(self, path: str, url: str, new_path: str) -> bool:
        try:
            os.replace(path, new_path)
        except OSError as error:
            if error.errno == errno.EXDEV:
                return False
            raise local_error(error, url) from None
        return True
