"""The backend for any fsspec filesystem, which it trusts for as little as possible.

We own the instances and turn off their caches, ask only for ranges inside the file, check the
length that comes back, and look at the version again before any byte is used.
"""

import inspect
import posixpath
import shutil
import tempfile
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, BinaryIO, ClassVar

from fsspec.implementations.memory import MemoryFileSystem

from ..._cache.block_cache import BlockCache
from ..._scheduler.job import check_cancelled
from ..._support.errors import (
    AlreadyExists,
    CkptlensError,
    IsAFolder,
    NotAFolder,
    NotFound,
    StorageError,
    file_changed,
    local_error,
    translated,
)
from ..._support.expiring_lru import ExpiringLRU
from ..._support.fork import ForkSafeLock
from ..._support.retry import RetryPolicy, TransientError
from ..base import Backend, FileInfo, read_only
from ..blob import Blob
from ..local.draft import DraftFile, draft_name
from ..remote import Remote, RemoteBlob
from .client import Client, accepted, while_wanted
from .info import Details, file_info, is_settled, version

PART_BYTES = 8 << 20
_memory_cursor = ForkSafeLock()
"""A lock for reading a `MemoryFileSystem`, which gives all readers of a file one position."""


class GenericBlob(RemoteBlob):
    def __init__(
        self,
        backend: "GenericBackend",
        path: str,
        url: str,
        header_hint: int,
        details: Details,
        head: bytes = b"",
    ) -> None:
        size = int(details["size"])
        signature = f"{size}-{version(details)}"
        reusable = is_settled(details, issubclass(backend._class, MemoryFileSystem))
        super().__init__(backend.remote, path, url, size, signature, reusable=reusable, head=head)
        self._backend = backend
        self._path = path
        self._details = details
        head_bytes = backend.remote.head_bytes(header_hint) if backend.fetches_head else 0
        self._head_bytes = min(head_bytes, size)

    def _read(self, offset: int, length: int) -> bytes:
        head = self._head_bytes
        if offset == 0 and length < head and self._remote.blocks.keeps(head):
            return super()._read(0, head)[:length]
        return super()._read(offset, length)

    def _fetch(self, offset: int, view: memoryview) -> int:
        try:
            self._backend.fetch(self._path, self.url, self._details, offset, view)
            return len(view)
        except (NotFound, IsAFolder, NotAFolder):
            raise file_changed(self.url) from None


class GenericBackend(Backend):
    is_writable = True
    makes_parents = True
    remote: Remote
    fetches_head = False
    """Whether a read at the start of a file fetches enough for a header to take one request."""
    _retries: ClassVar[int | None] = None
    """A lower number of retries, for clients that make their own."""
    _module_in_cache_keys: ClassVar[str | None] = None
    """A fixed module name for a filesystem class of ours, so that disk caches survive a move."""

    def __init__(
        self, cache: BlockCache, filesystem: Any, is_mounted: bool, options: Mapping[str, Any]
    ) -> None:
        self._class = filesystem
        options = dict(options)
        retry = RetryPolicy.take_from(options)
        module = self._module_in_cache_keys or filesystem.__module__
        self.remote = Remote(cache, (module, filesystem.__qualname__, options), retry)
        # Only spares the search for a file in the way, so being out of date does no harm.
        self._known_folders = ExpiringLRU[str, bool](5, 1024)
        self._client = Client(filesystem, options, self.remote, is_mounted, self._retries)

    def open(self, path: str, url: str, header_hint: int = 0) -> Blob:
        details = self._details(path, url)
        if file_info(details).is_folder:
            raise IsAFolder(f"{url}: is a folder.")
        if details.get("size") is None or int(details["size"]) < 0:
            raise StorageError(f"{url}: storage does not tell the size of the file.")
        return self._blob(path, url, header_hint, details)

    def stat(self, path: str, url: str) -> FileInfo:
        return file_info(self._details(path, url))

    def children(self, path: str, url: str) -> list[FileInfo] | None:
        def listing(fs: Any) -> list[FileInfo] | None:
            try:
                entries = fs.ls(path, detail=True)
            except NotImplementedError:
                return None
            # A file lists as itself, and so does the marker object of a folder.
            below = [entry for entry in entries if entry["name"].strip("/") != path.strip("/")]
            return [file_info(entry) for entry in below]

        try:
            found = self._client.call(path, url, listing)
        except (NotFound, StorageError) as error:
            if isinstance(error, NotFound) or not self._class.async_impl:
                self._require_folder(path, url)
            if not isinstance(error, NotFound):
                raise
            return []
        if found == []:
            self._require_folder(path, url)
        return found

    def fetch(self, path: str, url: str, opened: Details, offset: int, view: memoryview) -> None:
        """Try once to fill `view` from the version that `opened` describes."""
        fault = None
        try:
            for start in range(0, len(view), PART_BYTES):
                self._fetch_part(path, url, offset + start, view[start : start + PART_BYTES])
        except StorageError as error:  # Which may be how the backend reports a file that shrank.
            fault = error
        with self._client.attempt(url) as fs:
            now = fs.info(path)
        if (now.get("size"), version(now)) != (opened["size"], version(opened)):
            raise file_changed(url)
        if fault:
            raise fault

    def is_link(self, path: str, url: str) -> bool:
        with suppress(NotFound, NotAFolder):
            return file_info(self._info(path, url)).is_link
        return False

    def identity(self, path: str, url: str) -> Hashable:
        # One server has many spellings, and taking a file for two lets a move destroy it. So the
        # server is left out wherever the version can stand in for it.
        with suppress(NotAFolder, *self.absence_errors):
            details = self._details(path, url)
            mark = version(details) or self.remote.namespace
            return self._class, path.strip("/"), mark, file_info(details)
        return self._class, path.strip("/")

    def flush(self) -> None:
        self._known_folders.clear()

    @contextmanager
    def create(self, path: str, url: str, *, overwrite: bool, seekable: bool) -> Iterator[BinaryIO]:
        """Gather the file on local disk, so that storage sees nothing of a write that fails."""
        with translated(f"{url}: the temporary copy"):
            spool = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        with spool:
            file = DraftFile(spool.fileno(), f"{url}: the temporary copy")
            try:
                yield file
                file.finish()
            finally:
                file.abandon()
            self._upload(spool, path, url, overwrite)

    def make_folder(self, path: str, url: str) -> None:
        self._change(path, url, lambda fs: fs.mkdir(path, create_parents=True))

    def make_parents(self, path: str, url: str) -> None:
        def make(fs: Any) -> None:
            with suppress(NotImplementedError, FileExistsError):
                fs.makedirs(path, exist_ok=True)

        if path.strip("/"):
            self._change(path, url, make)

    def remove_file(self, path: str, url: str) -> None:
        self._change(path, url, lambda fs: fs.rm_file(path))

    def remove_folder(self, path: str, url: str) -> None:
        self._change(path, url, lambda fs: fs.rmdir(path))

    def _blob(self, path: str, url: str, header_hint: int, details: Details) -> Blob:
        return GenericBlob(self, path, url, header_hint, details)

    def _change(self, path: str, url: str, request: Callable[[Any], object]) -> None:
        def attempt(fs: Any) -> bool:
            with suppress(NotImplementedError):
                request(fs)
                return True
            return False

        try:
            if not self._client.call(path, url, attempt):
                raise read_only(url)
        finally:
            self.remote.forget(path)
            self._known_folders.clear()

    def _info(self, path: str, url: str) -> Details:
        def info(fs: Any) -> Details:
            details: Details = fs.info(path)
            file_info(details)  # A malformed answer fails here, where errors are translated.
            return details

        return self._client.call(path, url, info)

    def _details(self, path: str, url: str) -> Details:
        try:
            details = self._info(path, url)
        except NotFound:
            if self._has_file_above(path, url):
                raise local_error(NotADirectoryError(), url) from None
            raise
        self._known_folders.put(posixpath.dirname(path), True)
        return details

    def _has_file_above(self, path: str, url: str) -> bool:
        """Return whether `path` leads through a file. Most storage says only "not found" then."""
        folder = posixpath.dirname(path)
        while self._could_be_file(folder) and not self._known_folders.get(folder):
            try:
                if not file_info(self._info(folder, url)).is_folder:
                    return True
                self._known_folders.put(folder, True)
                return False
            except NotFound:
                folder = posixpath.dirname(folder)
            except PermissionError:
                break
        return False

    def _could_be_file(self, path: str) -> bool:
        return bool(path.strip("/"))

    def _require_folder(self, path: str, url: str) -> None:
        if path.strip("/") and not self.stat(path, url).is_folder:
            raise NotAFolder(f"{url}: is a file, not a folder.")

    def _require_free(self, path: str, url: str) -> None:
        with suppress(*self.absence_errors):
            self._info(path, url)
            raise AlreadyExists(f"{url}: already exists.")

    def _fetch_part(self, path: str, url: str, offset: int, view: memoryview) -> None:
        with self._client.attempt(url) as fs:
            check_cancelled()  # It may have waited long for a connection.
            data = self._read_range(fs, path, offset, len(view))
            self.remote.traffic.count(nbytes=len(data))
            if len(data) != len(view):
                raise TransientError(
                    f"{url}: storage sent {len(data):,} bytes when asked for {len(view):,}.",
                    max_retries=None if len(data) < len(view) else 1,
                )
            view[:] = data

    def _read_range(self, fs: Any, path: str, offset: int, length: int) -> Any:
        # A subclass that changes only `_open`, say to decrypt, must not be read behind its back.
        if self._first_implemented("cat_file", "open") == "cat_file":
            if fs.async_impl and inspect.iscoroutinefunction(inspect.unwrap(fs.cat_file)):
                return while_wanted(fs, fs._cat_file(path, start=offset, end=offset + length))
            return fs.cat_file(path, start=offset, end=offset + length)
        exact = accepted(fs._open, cache_type="none")  # The default reads 5 MiB ahead.
        turn = _memory_cursor if isinstance(fs, MemoryFileSystem) else nullcontext()
        with turn, fs.open(path, "rb", **exact) as file:
            file.seek(offset)
            data = file.read(length)
            while len(data) < length and (more := file.read(length - len(data))):
                data += more
            return data

    def _first_implemented(self, *methods: str) -> str | None:
        """Return which of `methods` the most derived class defines, ignoring fsspec's defaults."""
        for kind in self._class.__mro__:
            if kind.__module__ not in ("fsspec.spec", "fsspec.asyn"):
                for method in methods:
                    if method in vars(kind) or f"_{method}" in vars(kind):
                        return method
        return None

    def _upload(self, spool: BinaryIO, path: str, url: str, overwrite: bool) -> None:
        """Send the file under a hidden name and then move it, where the backend can move."""
        can_move = self._first_implemented("mv", "cp_file") is not None
        draft = posixpath.join(posixpath.dirname(path), draft_name()) if can_move else path

        try:
            if not (overwrite or can_move):
                self._require_free(path, url)
            self._change(path, url, lambda fs: self._send(fs, spool, draft))
            if can_move:
                size, stored = spool.tell(), file_info(self._info(draft, url)).size
                if stored != size:
                    raise StorageError(f"{url}: storage kept {stored:,} of {size:,} bytes.")
                if not overwrite:
                    self._require_free(path, url)
                self._change(path, url, lambda fs: self._move(fs, draft, path))
        except BaseException:
            if can_move:
                with suppress(CkptlensError):
                    self.remove_file(draft, url)
            raise

    def _send(self, fs: Any, spool: BinaryIO, path: str) -> None:
        spool.seek(0)
        with fs.open(path, "wb") as file:
            try:
                shutil.copyfileobj(spool, file, PART_BYTES)
            except BaseException:
                discard(file)
                raise

    def _move(self, fs: Any, path: str, new_path: str) -> None:
        if self._first_implemented("mv"):
            fs.mv(path, new_path)
        else:  # fsspec's own `mv` would take the names for patterns.
            fs.cp_file(path, new_path)
            fs.rm_file(path)


def discard(file: Any) -> None:
    """Drop an fsspec upload. Left open, it would publish its part when it is collected."""
    with suppress(Exception):
        file.discard()
    with suppress(AttributeError):
        file.closed = True
