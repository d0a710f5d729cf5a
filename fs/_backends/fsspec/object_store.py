"""The backends for S3, GCS and Azure, where a finished upload appears whole by itself.

A folder exists while a key lies below it. An empty one is an empty object named `folder/`.
"""

import io
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

from ..._support.errors import (
    AccessDenied,
    AlreadyExists,
    FailedPrecondition,
    FileChanged,
    InvalidArgument,
    NotFound,
    StorageError,
)
from ..._support.retry import TransientError
from .backend import GenericBackend, discard

_WRITE_BYTES = 4 << 20


class _Upload(io.RawIOBase):
    """A raw file that sends its bytes to an upload.

    Closing it does not finish the upload, so a writer that fails cannot publish a part.
    """

    def __init__(self, send: Callable[[memoryview], object]) -> None:
        self._send = send
        self._position = 0
        self.is_spoiled = False

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def write(self, data: Any) -> int:
        part = memoryview(data).cast("B")[:_WRITE_BYTES]
        if not self.is_spoiled:
            self.is_spoiled = True
            self._send(part)
            self.is_spoiled = False
        self._position += len(part)
        return len(part)


def _keys_without_a_path(sizes: dict[str, int]) -> list[str]:
    """Return those of the keys below a folder that a walk through it would miss or mistake."""
    folders = {key[:at] for key in sizes for at, letter in enumerate(key) if at and letter == "/"}

    def has_path(key: str) -> bool:
        steps = key.split("/")
        if not steps[-1] and not sizes[key]:  # The marker of a folder.
            steps.pop()
        return key not in folders and not {"", ".", ".."} & set(steps)

    return sorted(key for key in sizes if not has_path(key))


class ObjectStoreBackend(GenericBackend):
    fetches_head = True
    # Without the right to list, a missing key is refused. An upload carries its own condition.
    absence_errors = (NotFound, AccessDenied)
    _retries = 1

    @contextmanager
    def create(self, path: str, url: str, *, overwrite: bool, seekable: bool) -> Iterator[BinaryIO]:
        if not self._could_be_file(path):
            raise InvalidArgument(f"{url}: names a bucket. A file needs a name inside one.")
        start = super().create if seekable else self._stream
        with start(path, url, overwrite=overwrite, seekable=seekable) as file:
            yield file

    def is_root(self, path: str) -> bool:
        return not self._could_be_file(path)

    def is_link(self, path: str, url: str) -> bool:
        return False

    def refuse_unlisted(self, path: str, url: str) -> None:
        top = f"{path.strip('/')}/"
        try:
            found = self._client.call(path, url, lambda fs: fs.find(path, detail=True))
        except self.absence_errors:  # Then there is no walk either.
            return
        sizes = {
            key.removeprefix(top): details["size"]
            for key, details in found.items()
            if key.startswith(top) and details["type"] == "file"
        }
        if odd := _keys_without_a_path(sizes):
            more = f" and {len(odd) - 1:,} more" if odd[1:] else ""
            raise FailedPrecondition(
                f"{url}: holds the key {odd[0] or '/'!r}{more}, which no path can name: it has an "
                "empty, `.` or `..` step, or is a file and a folder at once. Use the store's own "
                "tool on such keys."
            )
        if sizes and self._could_be_file(path) and not self.stat(path, url).is_folder:
            raise FailedPrecondition(
                f"{url}: is a file, and also a folder with keys in it. If the file only marks the "
                "folder, remove it first."
            )

    def make_folder(self, path: str, url: str) -> None:
        if self._could_be_file(path):
            self._change(path, url, lambda fs: fs.pipe_file(f"{path}/", b""))
        else:
            self._change(path, url, lambda fs: fs.mkdir(path))

    def make_parents(self, path: str, url: str) -> None:
        pass

    def remove_folder(self, path: str, url: str) -> None:
        if self._could_be_file(path):
            with suppress(NotFound):
                self.remove_file(f"{path}/", url)
        else:
            super().remove_folder(path, url)

    def copy(self, path: str, url: str, new_path: str) -> bool:
        self._change(new_path, url, lambda fs: fs.cp_file(path, new_path))
        return True

    def _could_be_file(self, path: str) -> bool:
        return "/" in path.strip("/")

    def _write(self, upload: Any, data: memoryview) -> None:
        upload.write(data)

    def _finish(self, upload: Any) -> None:
        upload.close()

    def _upload(self, spool: BinaryIO, path: str, url: str, overwrite: bool) -> None:
        spool.seek(0)
        with self._stream(path, url, overwrite=overwrite, seekable=False) as file:
            shutil.copyfileobj(spool, file, _WRITE_BYTES)

    @contextmanager
    def _stream(
        self, path: str, url: str, *, overwrite: bool, seekable: bool
    ) -> Iterator[BinaryIO]:
        upload = self._client.call(path, url, lambda fs: fs.open(path, "wb" if overwrite else "xb"))

        def once(step: Callable[..., object], *arguments: object) -> None:
            try:  # The client has retried already, and what it had buffered is gone.
                with self._client.translated(url):
                    step(*arguments)
            except TransientError as error:
                raise StorageError(str(error)) from None
            except FileChanged:  # The only condition that an upload sets is that the name be free.
                raise AlreadyExists(f"{url}: already exists.") from None

        raw = _Upload(lambda part: once(self._write, upload, part))
        try:
            file = io.BufferedWriter(raw, 1 << 16)
            yield file
            file.close()
            if raw.is_spoiled:
                raise StorageError(f"{url}: was not written, as a part of it failed to upload.")
            if not overwrite:  # For stores that ignore the condition.
                self._require_free(path, url)
            once(self._finish, upload)
        except BaseException:
            raw.is_spoiled = True
            discard(upload)
            raise
        finally:
            self.remote.forget(path)


class AzureBackend(ObjectStoreBackend):
    def copy(self, path: str, url: str, new_path: str) -> bool:
        return False  # adlfs starts a copy and does not wait for it.

    def remove_folder(self, path: str, url: str) -> None:
        super().remove_folder(path, url)
        with suppress(NotFound):  # With a hierarchical namespace, the folder has no slash.
            if self._could_be_file(path) and self.stat(path, url).is_folder:
                self.remove_file(path, url)
