"""Decodes a compressed blob from start to end, in pieces of bounded size.

Every kind allows several streams end to end, as pigz and pbzip2 write them. A library decodes
each, and tests its checksum. A file that stops inside a stream, or goes on with anything but
another stream or zeros, is damaged.
"""

import zlib
from collections.abc import Callable, Iterator
from typing import Any

from ..._scheduler.job import check_cancelled
from ..._scheduler.parallel import parallel_each
from ..._support.errors import CorruptCheckpoint, CutShort, UnsupportedFeature
from ..._support.limits import limits
from ..blob import Blob

PIECE_BYTES = 1 << 20

_FEED = 64 << 10  # A decoder copies its unused input after each call, so it gets little.
_ZSTD_FEED = 1 << 10  # zstandard takes no bound on its output, which this keeps to 32 MiB.
_MAX_LOCAL_FETCH = 1 << 20
_MAX_REMOTE_FETCH = 16 << 20
_REMOTE_REQUEST = 2 << 20
_MAX_WINDOW = 1 << 31  # What `zstd --long=31` needs. Only the part that is filled takes memory.

_LZ4_MAGIC = b"\x04\x22\x4d\x18"
_LZ4_LINKED_FRAME = _LZ4_MAGIC + b"\x40\x70\xdf"
_LZ4_DICTIONARY, _LZ4_CONTENT_SUM, _LZ4_SIZE, _LZ4_BLOCK_SUMS = 0x01, 0x04, 0x08, 0x10
_LZ4_STORED = 1 << 31
_LZ4_WINDOW = 64 << 10
_LZ4_MAX_BLOCK = 4 << 20


class Input:
    """Reads a blob in order, with requests that grow as it goes on."""

    def __init__(self, stored: Blob) -> None:
        self.stored = stored
        self.position = 0
        self._start = 0
        self._fetched = memoryview(b"")

    @property
    def held_bytes(self) -> int:
        return len(self._fetched)

    def peek(self, most: int) -> memoryview:
        """Return some of the next bytes, or none at the end."""
        if self.position == self._start + len(self._fetched):
            self._fetch()
        return self._fetched[self.position - self._start :][:most]

    def take(self, most: int) -> memoryview:
        """Consume some of the next bytes, of which there must be at least one."""
        if not (data := self.peek(most)):
            raise self.cut_short()
        self.position += len(data)
        return data

    def exactly(self, count: int) -> bytes:
        data = bytearray()
        while len(data) < count:
            data += self.take(count - len(data))
        return bytes(data)

    def skip_zeros(self) -> bool:
        """Pass over padding, and return whether anything follows it."""
        while (data := self.peek(_FEED)) and not data[0]:
            self.position += len(data) - len(bytes(data).lstrip(b"\0"))
        return bool(data)

    def cut_short(self) -> CutShort:
        stored = self.stored
        return CutShort(f"{stored.url}: ends inside its compressed data, at byte {stored.size:,}.")

    def _fetch(self) -> None:
        stored, start = self.stored, self.position
        most = _MAX_LOCAL_FETCH if stored.is_local else _MAX_REMOTE_FETCH
        view = memoryview(bytearray(min(max(3 * start, _FEED), most, stored.size - start)))
        parallel_each(
            lambda at: stored.read_into(start + at, view[at : at + _REMOTE_REQUEST]),
            range(0, len(view), _REMOTE_REQUEST),
            stored._width,
        )
        self._start, self._fetched = start, view


def decode(kind: str, source: Input) -> Iterator[bytes]:
    """Yield all that `source` expands to."""
    one_stream, errors = _codec(kind)
    while True:
        try:
            for piece in one_stream(source):
                check_cancelled()
                yield piece
        except errors as error:
            if hasattr(error, "code"):  # One of ours, some of which are OSErrors too.
                raise
            raise CorruptCheckpoint(
                f"{source.stored.url}: its {kind} data is damaged, at or before byte "
                f"{source.position:,} ({error})."
            ) from None
        if not source.skip_zeros():
            return


def has_checksum(kind: str, head: bytes) -> bool:
    """Tell whether the stream that starts with `head` has a checksum of what it holds."""
    match kind:
        case "xz":
            return head[7:8] != b"\0"
        case "zstd":
            return bool(head[4 if head[0] == 0x28 else 16] & 0x04)
        case "lz4":
            return bool(head[4] & (_LZ4_CONTENT_SUM | _LZ4_BLOCK_SUMS))
    return kind != "lzma"


def _codec(kind: str) -> tuple[Callable[[Input], Iterator[bytes]], type[Exception]]:
    """Return the function that decodes one stream, and the error that its library raises."""
    match kind:
        case "bzip2":
            import bz2

            return lambda source: _buffering(bz2.BZ2Decompressor(), source), OSError
        case "xz" | "lzma":
            import lzma

            memory = limits.decoded_bytes
            return lambda x: _buffering(lzma.LZMADecompressor(memlimit=memory), x), lzma.LZMAError
        case "zstd":
            import zstandard

            context = zstandard.ZstdDecompressor(max_window_size=_MAX_WINDOW)
            return lambda source: _zstd(context.decompressobj(), source), zstandard.ZstdError
        case "lz4":
            import cramjam

            return _lz4, cramjam.DecompressionError
    bits = {"deflate": -zlib.MAX_WBITS, "zlib": zlib.MAX_WBITS, "gzip": 16 + zlib.MAX_WBITS}[kind]
    return lambda source: _zlib(zlib.decompressobj(bits), source), zlib.error


def _zlib(decoder: "zlib._Decompress", source: Input) -> Iterator[bytes]:
    while not decoder.eof:
        fed = source.peek(_FEED)  # With no input left, the decoder may still hold output.
        piece = decoder.decompress(fed, PIECE_BYTES)
        if not (fed or piece or decoder.eof):
            raise source.cut_short()
        left = decoder.unused_data if decoder.eof else decoder.unconsumed_tail
        source.position += len(fed) - len(left)
        yield piece


def _buffering(decoder: Any, source: Input) -> Iterator[bytes]:
    """Run a decoder of bz2's or lzma's, which keeps the input that it has not used yet."""
    while not decoder.eof:
        yield decoder.decompress(source.take(_FEED) if decoder.needs_input else b"", PIECE_BYTES)
    source.position -= len(decoder.unused_data)


def _zstd(decoder: Any, source: Input) -> Iterator[bytes]:
    while not decoder.eof:
        if piece := decoder.decompress(source.take(_ZSTD_FEED)):
            yield piece
    source.position -= len(decoder.unused_data)


def _lz4(source: Input) -> Iterator[bytes]:
    """Decode one frame.

        | magic | flags | block size | content size? | check | (length | block | sum?)... | 0 | sum?

    cramjam decodes only whole frames, in memory. So each block is handed over as a frame of its
    own, behind the bytes that it may refer back to.
    """
    import cramjam

    def check(computed: _Xxh32, what: str) -> None:
        if source.exactly(4) != computed.digest():
            raise cramjam.DecompressionError(f"{what} fails its checksum")

    header = source.exactly(6)
    if not header.startswith(_LZ4_MAGIC):
        raise cramjam.DecompressionError("no frame starts here")
    header += source.exactly((header[4] & _LZ4_SIZE) + 4 * (header[4] & _LZ4_DICTIONARY))
    if source.exactly(1) != _Xxh32(header[4:]).digest()[1:2]:
        raise cramjam.DecompressionError("the header fails its checksum")
    if (flags := header[4]) & _LZ4_DICTIONARY:
        raise UnsupportedFeature(f"{source.stored.url}: needs an lz4 dictionary, which it lacks.")
    window, content = b"", _Xxh32() if flags & _LZ4_CONTENT_SUM else None
    while any(length := source.exactly(4)):
        if (size := int.from_bytes(length, "little") & ~_LZ4_STORED) > _LZ4_MAX_BLOCK:
            raise cramjam.DecompressionError(f"a block has {size:,} bytes")
        block = source.exactly(size)
        if flags & _LZ4_BLOCK_SUMS:
            check(_Xxh32(block), "a block")
        before = window and (len(window) | _LZ4_STORED).to_bytes(4, "little") + window
        frame = b"".join([_LZ4_LINKED_FRAME, before, length, block, bytes(4)])
        both = bytes(cramjam.lz4.decompress(frame))
        piece, window = both[len(window) :], both[-_LZ4_WINDOW:]
        if content:
            content.update(piece)
        yield piece
    if content:
        check(content, "the content")


class _Xxh32:
    """lz4's checksum. cramjam computes it only as the end of a frame that it compresses."""

    def __init__(self, data: bytes = b"") -> None:
        import cramjam

        self._compressor = cramjam.lz4.Compressor(level=0, content_checksum=True)
        self.update(data)

    def update(self, data: bytes) -> None:
        self._compressor.compress(data)
        self._compressor.flush()

    def digest(self) -> bytes:
        return bytes(self._compressor.finish())[-4:]
