"""The file objects that our fsspec filesystems hand out."""

import inspect
import io
import sys
import warnings
from contextlib import ExitStack
from types import TracebackType
from typing import Any

from .._backends.blob import Blob
from .._paths.location import Location
from .._paths.writing import stream
from .._support.errors import InvalidArgument

_MAX_READ_AHEAD = 8 << 20


class _RawReader(io.RawIOBase):
    """A raw file that reads ahead as far as it has read in order, so that seeks are cheap."""

    def __init__(self, blob: Blob) -> None:
        self._blob = blob
        self._position = 0
        self._run_start = 0
        self._ahead = memoryview(b"")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._blob.size)[whence]
        if position < 0:
            raise InvalidArgument(f"{self._blob.url}: cannot seek to before the start.")
        if position != self._position:
            self._position = self._run_start = position
            self._ahead = memoryview(b"")
        return position

    def readall(self) -> bytes:
        data = self._blob.read(min(self._position, self._blob.size))
        self.seek(len(data), io.SEEK_CUR)
        return data

    def readinto(self, buffer: Any) -> int:
        left = max(self._blob.size - self._position, 0)
        view = memoryview(buffer).cast("B")[:left]
        if view and not self._ahead:
            if self._blob.is_local or len(view) > _MAX_READ_AHEAD:
                self._blob.read_into(self._position, view)
                self._position += len(view)
                return len(view)
            run = min(self._position - self._run_start, _MAX_READ_AHEAD, left)
            self._ahead = memoryview(self._blob.read(self._position, max(run, len(view))))
        count = min(len(view), len(self._ahead))
        view[:count], self._ahead = self._ahead[:count], self._ahead[count:]
        self._position += count
        return count


class Reader(io.BufferedReader):
    """A binary file that reads one version of a stored file."""

    mode = "rb"

    def __init__(self, fs: Any, path: str, blob: Blob) -> None:
        super().__init__(_RawReader(blob))
        self.fs = fs
        self.path = path
        self.size = blob.size

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return _reopen, (self.fs, self.path, self.tell())


def _reopen(fs: Any, path: str, position: int) -> Any:
    file = fs.open(path)
    file.seek(position)
    return file


def _is_leaving_a_with_block(error: BaseException) -> bool:
    """Return whether the caller is working for an `__exit__` that was handed `error`.

    Those of fsspec and pandas call `close` and keep the error to themselves. That an error is being
    handled is not enough: an `except` block may well finish a file and close it.
    """
    frame = inspect.currentframe()
    while frame:
        if frame.f_code.co_name == "__exit__":
            names, rest, _, values = inspect.getargvalues(frame)
            given = [*map(values.get, names), *values.get(rest or "", ())]
            if any(value is error for value in given):
                return True
        frame = frame.f_back
    return False


class DraftWriter(io.BufferedIOBase):
    """A binary file that is published when it is closed.

    It is dropped if it is never closed, or if an error ends the `with` block that closes it.
    """

    _draft: ExitStack | None = None

    def __init__(self, fs: Any, path: str, location: Location, mode: str, autocommit: bool) -> None:
        if mode.replace("+", "") not in ("wb", "xb", "ab", "rb"):
            raise InvalidArgument(f"{location.url}: {mode!r} is not a file mode.")
        self.fs = fs
        self.path = path
        self.mode = mode
        self._autocommit = autocommit
        self._earlier_error = sys.exception()  # This file may be the report of it.
        with ExitStack() as stack:
            creating = location.create(overwrite=mode[0] != "x", seekable="+" in mode)
            self._file = stack.enter_context(creating)
            if mode[0] == "r" or (mode[0] == "a" and location.exists()):
                stream(location.open(), self._file)
            if mode[0] == "r":
                self._file.seek(0)
            self._draft = stack.pop_all()

    def writable(self) -> bool:
        return True

    def readable(self) -> bool:
        return "+" in self.mode

    def seekable(self) -> bool:
        return self._file.seekable()

    def write(self, data: Any) -> int:
        if self.closed:
            raise ValueError("write to closed file")
        return self._file.write(data)

    def read(self, size: int | None = -1) -> bytes:
        return self._file.read(-1 if size is None else size)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def tell(self) -> int:
        return self._file.tell()

    def truncate(self, size: int | None = None) -> int:
        return self._file.truncate(size)

    def close(self) -> None:
        error = sys.exception()
        is_new = not self.closed and error is not self._earlier_error
        if is_new and error is not None and _is_leaving_a_with_block(error):
            self.discard()
        super().close()
        if self._autocommit:
            self.commit()

    def commit(self) -> None:
        draft, self._draft = self._draft, None
        if draft:
            draft.close()

    def discard(self) -> None:
        draft, self._draft = self._draft, None
        super().close()
        if draft:
            draft.__exit__(GeneratorExit, GeneratorExit(), None)

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self.discard() if kind else self.close()

    def __del__(self) -> None:
        if self._draft:
            self.discard()
            warnings.warn(f"{self.path} was never closed, so it was not written.", stacklevel=1)


class DraftText(io.TextIOWrapper):
    """A text file over a `DraftWriter` that drops the draft on an error.

    A plain wrapper would close it, and so publish it.
    """

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self.buffer.discard() if kind else self.close()  # type: ignore[attr-defined]

    def __del__(self) -> None:
        pass
