"""A blob is one version of one file, read by offset."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextvars import ContextVar

from .._scheduler.io_profile import LOCAL_IO, REMOTE_IO
from .._scheduler.job import check_cancelled
from .._scheduler.parallel import parallel_map
from .._support.errors import OutOfRange

fetched_run: "ContextVar[tuple[Blob, int, memoryview] | None]" = ContextVar("run", default=None)
"""A file, an offset and the bytes there, which `read_together` has fetched for reads to come."""


class Blob(ABC):
    """One version of a file, whose reads give exactly the bytes asked for or raise.

    A blob has no cursor and holds no descriptor: threads may share it, and it needs no closing.
    """

    def __init__(self, url: str, size: int, signature: str, *, is_local: bool) -> None:
        self.url = url
        """The name to show people. It holds no secret, so it may not be enough to open the file."""
        self.size = size
        self.signature = signature
        """A text that differs between versions of the file."""
        self.is_local = is_local
        """Whether a small read costs microseconds, not a round trip."""
        self._io = LOCAL_IO if is_local else REMOTE_IO
        self._in_turn = False  # Whether reads side by side would each decode the same stream.

    @property
    def _width(self) -> int:
        """How many large reads are worth making at once."""
        return 1 if self._in_turn else self._io.bulk_width

    def read(self, offset: int = 0, length: int | None = None) -> bytes:
        """Read `length` bytes at `offset`, or all the rest. Meant for metadata: it is cached."""
        if length is None:
            length = max(self.size - offset, 0)
        self._check_range(offset, length)
        check_cancelled()
        if not self.is_local and (fetched := self._from_run(offset, length)):
            return bytes(fetched)
        return self._read(offset, length) if length else b""

    def read_into(self, offset: int, buffer: memoryview | bytearray) -> None:
        """Fill `buffer` from `offset`. Meant for values: large reads are not kept in memory."""
        view = memoryview(buffer)
        self._check_range(offset, view.nbytes)
        check_cancelled()
        if not self.is_local and (fetched := self._from_run(offset, view.nbytes)):
            view.cast("B")[:] = fetched
        elif view.nbytes:
            self._read_into(offset, view.cast("B"))

    def read_ranges(self, ranges: Iterable[tuple[int, int]]) -> list[bytes]:
        """Read each (offset, length), side by side."""
        return parallel_map(lambda span: self.read(*span), ranges, self._io.small_width)

    def window(self, offset: int, size: int, url: str | None = None) -> "Blob":
        """Return a part of this blob, such as an archive's member, as a blob of its own."""
        self._check_range(offset, size)
        return _Window(self, offset, size, url or self.url)

    def __repr__(self) -> str:
        return f"<Blob {self.url!r}, {self.size:,} bytes>"

    @abstractmethod
    def _read_into(self, offset: int, view: memoryview) -> None:
        """Fill `view`, a non-empty run of bytes that lies within the blob."""

    def _read(self, offset: int, length: int) -> bytes:
        buffer = bytearray(length)
        self._read_into(offset, memoryview(buffer))
        return bytes(buffer)

    def _fill_by_pieces(self, offset: int, view: memoryview) -> Iterator[memoryview]:
        """Fill `view`, yielding each piece while the CPU's cache may still hold it."""
        self.read_into(offset, view)
        yield view

    def _from_run(self, offset: int, length: int) -> memoryview | None:
        if (run := fetched_run.get()) is None or run[0] is not self:
            return None
        start = offset - run[1]
        return run[2][start : start + length] if 0 <= start <= len(run[2]) - length else None

    def _read_ahead(self, offset: int, length: int) -> None:  # noqa: B027
        """Prepare for these bytes to be read in small pieces, if that helps."""

    def _in_file(self, offset: int) -> "tuple[Blob, int]":
        """Return the outermost blob that stores the byte at `offset`, and its offset there."""
        return self, offset

    def _verify(self) -> bool:
        """Raise if the blob fails its checksum, and return whether it has one."""
        return False

    def _check_range(self, offset: int, length: int) -> None:
        if offset < 0 or length < 0 or offset + length > self.size:
            raise OutOfRange(
                f"{self.url}: bytes {offset:,} to {offset + length:,} are needed, "
                f"but it has {self.size:,} bytes."
            )


class WrappingBlob(Blob):
    """A blob of `size` bytes that are made from another's, and cost what those do to read."""

    def __init__(self, inner: Blob, size: int) -> None:
        super().__init__(inner.url, size, inner.signature, is_local=inner.is_local)
        self._io = inner._io
        self._in_turn = inner._in_turn


class _Window(WrappingBlob):
    def __init__(self, whole: Blob, offset: int, size: int, url: str) -> None:
        super().__init__(whole, size)
        self.url, self.signature = url, f"{whole.signature}@{offset}"
        self._whole = whole
        self._offset = offset

    def _read(self, offset: int, length: int) -> bytes:
        return self._whole.read(self._offset + offset, length)

    def _read_into(self, offset: int, view: memoryview) -> None:
        self._whole.read_into(self._offset + offset, view)

    def _fill_by_pieces(self, offset: int, view: memoryview) -> Iterator[memoryview]:
        return self._whole._fill_by_pieces(self._offset + offset, view)

    def _in_file(self, offset: int) -> tuple[Blob, int]:
        return self._whole._in_file(self._offset + offset)


class BytesBlob(Blob):
    """A blob over bytes that are already in memory."""

    def __init__(self, data: bytes | bytearray | memoryview, url: str) -> None:
        self._data = memoryview(data)
        super().__init__(url, self._data.nbytes, f"memory-{id(data):x}", is_local=True)

    def _read(self, offset: int, length: int) -> bytes:
        return bytes(self._data[offset : offset + length])

    def _read_into(self, offset: int, view: memoryview) -> None:
        view[:] = self._data[offset : offset + len(view)]
