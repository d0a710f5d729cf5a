"""Reads a zstd stream as a blob.

zstd can only be decoded from its start, and a decoder's state cannot be copied. So a read leaves
its decoder paused, and the next one takes over the nearest that has not passed it. Reading in
order costs one pass. Reads that arrive out of order cost one more pass for each decoder they need.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakValueDictionary

from ...fs import Blob
from ...fs._internal import BytesBlob, ForkSafeLock, Shelf, WrappingBlob, holding, parallel_each
from .._support.errors import CorruptCheckpoint

_MAX_RATIO = 1 << 15  # Four bytes can stand for a block of 128 KiB.
_HAS_CHECKSUM = 0x04
_MIN_FETCH = 64 << 10
_MAX_LOCAL_FETCH = 1 << 20
_MAX_REMOTE_FETCH = 16 << 20
_REMOTE_REQUEST = 2 << 20
_STEP = 1 << 20
_USUAL_WINDOW = 2 << 20

_Stream = tuple[str, str]


def decompress(data: bytes, max_bytes: int, what: str) -> bytes:
    """Return all that `data` expands to, or one byte more than `max_bytes` of it."""
    return b"".join(map(bytes, _pieces(BytesBlob(data, what), max_bytes, what)))


def measure(stored: Blob, max_bytes: int, tail_bytes: int, what: str) -> tuple[int, bytes]:
    """Return the size that `stored` expands to, and its last bytes. Stop once past `max_bytes`."""
    size, tail = 0, b""
    for piece in _pieces(stored, max_bytes, what):
        size += len(piece)
        tail = (tail + piece[-tail_bytes:])[-tail_bytes:]
    return size, tail


def _pieces(stored: Blob, max_bytes: int, what: str) -> Iterator[memoryview]:
    """Yield what `stored` expands to, up to one byte past `max_bytes`, in one reused buffer."""
    decoder, buffer = _Decoder(stored), memoryview(bytearray(_STEP))
    decoder.input.needed = stored.size
    while (left := min(max_bytes + 1 - decoder.position, _STEP)) > 0:
        if not (count := decoder.read_into(buffer[:left], what)):
            return
        yield buffer[:count]


def _max_fetch(stored: Blob) -> int:
    return _MAX_LOCAL_FETCH if stored.is_local else _MAX_REMOTE_FETCH


def _working_bytes(stored: Blob) -> int:
    """Estimate the memory that a decoder takes while it works: its input, and its window."""
    return min(stored.size, _max_fetch(stored)) + min(2 * stored.size, _USUAL_WINDOW)


class _Input:
    """The file that a decoder reads: the stored bytes, fetched about as far as they are needed."""

    def __init__(self, stored: Blob) -> None:
        self.needed = 0
        self.held = 0
        self.has_checksum = False
        self._stored = stored
        self._position = 0

    def read(self, _: int) -> memoryview:
        stored, start = self._stored, self._position
        self.held = min(self.needed + _MIN_FETCH, _max_fetch(stored), stored.size - start)
        view = memoryview(bytearray(self.held))
        parallel_each(
            lambda at: stored.read_into(start + at, view[at : at + _REMOTE_REQUEST]),
            range(0, self.held, _REMOTE_REQUEST),
            stored._width,
        )
        if start == 0 and self.held > 4:
            self.has_checksum = bool(view[4] & _HAS_CHECKSUM)
        self._position += self.held
        return view


class _Decoder:
    def __init__(self, stored: Blob) -> None:
        import zstandard

        self.position = 0
        self.input = _Input(stored)
        self._context = zstandard.ZstdDecompressor()
        self._error = zstandard.ZstdError
        file: Any = self.input
        self._reader = self._context.stream_reader(file, read_across_frames=True, closefd=False)

    def read_into(self, view: memoryview, what: str) -> int:
        """Decode into `view`, and return the number of bytes, which is 0 at the stream's end."""
        try:
            count = self._reader.readinto(view)
        except self._error as error:
            raise CorruptCheckpoint(f"{what} cannot be decompressed ({error}).") from None
        self.position += count
        return count

    @property
    def memory(self) -> int:
        return self._context.memory_size() + self.input.held


class Decoders:
    """What the streams of one checkpoint keep between reads."""

    def __init__(self) -> None:
        self.decoded: Shelf[tuple[_Stream, int, int], bytes] = Shelf()  # By offset and length.
        self._paused: Shelf[tuple[_Stream, int], _Decoder] = Shelf()  # By position.
        self._lock = ForkSafeLock()  # Guards `_turns`.
        self._turns: WeakValueDictionary[_Stream, ForkSafeLock] = WeakValueDictionary()

    @contextmanager
    def nearest(self, stored: Blob, offset: int, size: int) -> Iterator[_Decoder]:
        """Lend a decoder at or before `offset`, once the stream's current reader is done."""
        stream = stored.url, stored.signature
        with self._lock:
            turn = self._turns.setdefault(stream, ForkSafeLock())
        # The budget comes first, or those who have it all could be waiting for the turn.
        with holding(_working_bytes(stored)), turn:
            usable = [at for of, at in self._paused.in_stock() if of == stream and at <= offset]
            decoder = self._paused.take((stream, max(usable, default=0))) or _Decoder(stored)
            yield decoder
            if _MIN_FETCH <= decoder.position < size:  # Else starting over costs nothing.
                self._paused.put((stream, decoder.position), decoder, decoder.memory)

    def clear(self) -> None:
        self.decoded.clear()
        self._paused.clear()


class ZstdBlob(WrappingBlob):
    """The `size` bytes that `stored` expands to. A read of the last checks that none follow."""

    def __init__(self, stored: Blob, size: int, decoders: Decoders, what: str) -> None:
        super().__init__(stored, size)
        if size > stored.size * _MAX_RATIO:
            raise CorruptCheckpoint(
                f"{what}: {stored.size:,} compressed bytes cannot hold the {size:,} declared."
            )
        self.signature = f"{stored.signature}+zstd"  # One stream may hold another.
        self._in_turn = True
        self._stored = stored
        self._decoders = decoders
        self._what = what
        self._has_checksum: bool | None = None  # Known once it has been decoded to its end.

    def known(self, offset: int, data: bytes) -> Blob:
        """Return a blob of a part that has been decoded. If it is not kept, it is decoded again."""
        return _Known(self, offset, data)

    def _verify(self) -> bool:
        if self._has_checksum is None:
            self.read(max(self.size - 1, 0))  # This decodes it all, and tests any checksum.
        return bool(self._has_checksum)

    def _read_into(self, offset: int, view: memoryview) -> None:
        end = offset + len(view)
        with self._decoders.nearest(self._stored, offset, self.size) as decoder:
            if self._decode(decoder, offset, view) < len(view):
                raise self._wrong_size(f"{decoder.position:,}")
            if end == self.size:
                if decoder.read_into(memoryview(bytearray(1)), self._what):
                    raise self._wrong_size(f"over {end:,}")
                self._has_checksum = decoder.input.has_checksum

    def rest(self, offset: int) -> bytes:
        """Return the bytes from `offset` on, of a stream that may end before `size`."""
        view = memoryview(bytearray(self.size - offset))
        with self._decoders.nearest(self._stored, offset, 0) as decoder:  # It is not kept.
            return bytes(view[: self._decode(decoder, offset, view)])

    def _decode(self, decoder: _Decoder, offset: int, view: memoryview) -> int:
        """Fill `view` as far as the stream goes, and return the number of bytes."""
        end = offset + len(view)
        passed = memoryview(bytearray(min(offset - decoder.position, _STEP)))
        while decoder.position < end:
            ahead = decoder.position - offset
            decoder.input.needed = (end - decoder.position) * self._stored.size // self.size
            place = view[ahead : ahead + _STEP] if ahead >= 0 else passed[:-ahead]
            if not decoder.read_into(place, self._what):
                break
        return max(decoder.position - offset, 0)

    def _wrong_size(self, found: str) -> CorruptCheckpoint:
        return CorruptCheckpoint(
            f"{self._what} decompresses to {found} bytes, where {self.size:,} are declared."
        )


class _Known(WrappingBlob):
    def __init__(self, stream: ZstdBlob, offset: int, data: bytes) -> None:
        super().__init__(stream, len(data))
        self._stream, self._offset, self._shelf = stream, offset, stream._decoders.decoded
        self._key = (stream.url, stream.signature), offset, len(data)
        self._shelf.put(self._key, data, len(data))

    def _read_into(self, offset: int, view: memoryview) -> None:
        if (data := self._shelf.get(self._key)) is None:
            data = self._stream.read(self._offset, self.size)
            self._shelf.put(self._key, data, len(data))
        view[:] = memoryview(data)[offset : offset + len(view)]
