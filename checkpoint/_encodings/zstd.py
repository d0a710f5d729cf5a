"""A zstd stream as a blob.

zstd can only be decoded from its start, and a decoder's state cannot be copied. So a read leaves
its decoder paused, and the next one takes over the nearest that has not passed it. Reading in
order costs one pass. Reads that arrive out of order cost one more pass for each decoder they need.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ...fs import Blob
from ...fs._internal import parallel_each
from .._support.errors import CorruptCheckpoint

_MAX_RATIO = 1 << 15  # Four bytes can stand for a block of 128 KiB.
_MIN_FETCH = 64 << 10
_MAX_LOCAL_FETCH = 1 << 20
_MAX_REMOTE_FETCH = 16 << 20
_REMOTE_REQUEST = 2 << 20
_STEP = 1 << 20
_MAX_PAUSED_BYTES = 96 << 20


def decompress(data: bytes, max_bytes: int, what: str) -> bytes:
    """All that `data` expands to, or one byte more than `max_bytes` of it."""
    import zstandard

    reader = zstandard.ZstdDecompressor().stream_reader(data)
    pieces, left = [], max_bytes + 1
    try:
        while left and (piece := reader.read(min(left, _STEP))):
            pieces.append(piece)
            left -= len(piece)
    except zstandard.ZstdError as error:
        raise _undecodable(what, error) from None
    return b"".join(pieces)


def measure(stored: Blob, max_bytes: int, tail_bytes: int, what: str) -> tuple[int, bytes]:
    """The size that `stored` expands to, and its last bytes. It stops once past `max_bytes`."""
    import zstandard

    decoder = _Decoder(stored)
    decoder.input.needed = stored.size
    size, tail = 0, b""
    try:
        while size <= max_bytes and (piece := decoder.reader.read(_STEP)):
            size += len(piece)
            tail = (tail + piece[-tail_bytes:])[-tail_bytes:]
    except zstandard.ZstdError as error:
        raise _undecodable(what, error) from None
    return size, tail


def _undecodable(what: str, error: Exception) -> CorruptCheckpoint:
    return CorruptCheckpoint(f"{what} cannot be decompressed ({error}).")


class _Input:
    """The file that a decoder reads: the stored bytes, fetched about as far as they are needed."""

    def __init__(self, stored: Blob) -> None:
        self.needed = 0
        self.held = 0
        self._stored = stored
        self._position = 0

    def read(self, _: int) -> bytes:
        stored, start = self._stored, self._position
        most = _MAX_LOCAL_FETCH if stored.is_local else _MAX_REMOTE_FETCH
        self.held = min(self.needed + _MIN_FETCH, most, stored.size - start)
        view = memoryview(bytearray(self.held))
        parallel_each(
            lambda at: stored.read_into(start + at, view[at : at + _REMOTE_REQUEST]),
            range(0, self.held, _REMOTE_REQUEST),
            stored._width,
        )
        self._position += self.held
        return bytes(view)


class _Decoder:
    def __init__(self, stored: Blob) -> None:
        import zstandard

        self.position = 0
        self.input = _Input(stored)
        self._context = zstandard.ZstdDecompressor()
        file: Any = self.input
        self.reader = self._context.stream_reader(file, read_across_frames=True, closefd=False)

    @property
    def memory(self) -> int:
        return self._context.memory_size() + self.input.held


class Decoders:
    """The paused decoders of one checkpoint's streams, within a bound on their memory."""

    def __init__(self) -> None:
        self._changed = threading.Condition()  # Guards the rest. Never held while decoding.
        self._busy: set[object] = set()
        self._paused: dict[_Decoder, tuple[object, int]] = {}  # Stream and memory; oldest first.

    @contextmanager
    def nearest(self, stored: Blob, offset: int, size: int) -> Iterator[_Decoder]:
        """A decoder at or before `offset`. Waits for the stream's current reader to hand it on."""
        stream = stored.url, stored.signature
        with self._changed:
            self._changed.wait_for(lambda: stream not in self._busy)
            self._busy.add(stream)
        try:
            decoder = self._take(stream, offset) or _Decoder(stored)
            yield decoder
            if _MIN_FETCH <= decoder.position < size:  # Else starting over costs nothing.
                self._keep(stream, decoder)
        finally:
            with self._changed:
                self._busy.discard(stream)
                self._changed.notify_all()

    def clear(self) -> None:
        with self._changed:
            self._paused.clear()

    def _take(self, stream: object, offset: int) -> _Decoder | None:
        with self._changed:
            own = (each for each, (of, _) in self._paused.items() if of == stream)
            usable = [each for each in own if each.position <= offset]
            if not usable:
                return None
            nearest = max(usable, key=lambda each: each.position)
            del self._paused[nearest]
            return nearest

    def _keep(self, stream: object, decoder: _Decoder) -> None:
        with self._changed:
            self._paused[decoder] = stream, decoder.memory
            held = sum(memory for _, memory in self._paused.values())
            while held > _MAX_PAUSED_BYTES and len(self._paused) > 1:
                held -= self._paused.pop(next(iter(self._paused)))[1]


class ZstdBlob(Blob):
    """The `size` bytes that `stored` expands to. A read that reaches the end checks it is one."""

    def __init__(self, stored: Blob, size: int, decoders: Decoders, what: str) -> None:
        super().__init__(stored.url, size, stored.signature, is_local=stored.is_local)
        if size > stored.size * _MAX_RATIO:
            raise CorruptCheckpoint(
                f"{what}: {stored.size:,} compressed bytes cannot hold the {size:,} declared."
            )
        self._in_turn = True
        self._stored = stored
        self._decoders = decoders
        self._what = what

    def has_checksum(self) -> bool:
        """Whether the stream carries its own, which a read that reaches the end tests."""
        descriptor = self._stored.read(4, 1)[0]
        return bool(descriptor & 0x04)

    def _read_into(self, offset: int, view: memoryview) -> None:
        import zstandard

        end = offset + len(view)
        with self._decoders.nearest(self._stored, offset, self.size) as decoder:
            passed = memoryview(bytearray(min(offset - decoder.position, _STEP)))
            try:
                while decoder.position < end:
                    ahead = decoder.position - offset
                    decoder.input.needed = (end - decoder.position) * self._stored.size // self.size
                    place = view[ahead : ahead + _STEP] if ahead >= 0 else passed[:-ahead]
                    count = decoder.reader.readinto(place)
                    if not count:
                        raise self._wrong_size(f"{decoder.position:,}")
                    decoder.position += count
                if end == self.size and decoder.reader.read(1):
                    raise self._wrong_size(f"over {end:,}")
            except zstandard.ZstdError as error:
                raise _undecodable(self._what, error) from None

    def _wrong_size(self, found: str) -> CorruptCheckpoint:
        return CorruptCheckpoint(
            f"{self._what} decompresses to {found} bytes, where {self.size:,} are declared."
        )
