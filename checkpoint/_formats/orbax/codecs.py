"""Undoes zarr's codecs from bytes to bytes, each as a blob over the one before.

crc32c   the bytes, then their CRC-32C (LE)
gzip     1f 8b 08, flags, 6 bytes, optional fields, deflate, CRC-32 (LE), size (LE)
zstd     a frame, which may end with a checksum of its own
"""

from collections.abc import Sequence

from ....fs import Blob
from ....fs._internal import Algorithm, ChecksummedBlob, InflatedBlob
from ..._encodings.zstd import Decoders, ZstdBlob
from ..._support.errors import CorruptCheckpoint, UnsupportedFeature
from .zarr import Codec

COMPRESSORS = ("zstd", "gzip")
_CRC_BYTES = 4
_GZIP_EXTRA, _GZIP_NAME, _GZIP_COMMENT, _GZIP_HEADER_CRC = 4, 8, 16, 2
_MAX_GZIP_HEADER = 4096


def overhead(codecs: Sequence[Codec], what: str) -> int:
    """Return how many bytes `codecs` add, which is known only of checksums."""
    for codec in codecs:
        if codec.name != "crc32c":
            raise UnsupportedFeature(
                f"{what} has the zarr codec {codec.name[:40]!r} in an odd place."
            )
    return _CRC_BYTES * len(codecs)


def decode(
    stored: Blob, codecs: Sequence[Codec], size: int, decoders: Decoders, what: str
) -> list[Blob]:
    """Return each layer, from `stored` to the `size` bytes that were encoded."""
    layers = [stored]
    for number, codec in reversed(list(enumerate(codecs))):
        blob = layers[-1]
        if codec.name == "crc32c":
            body = blob.window(0, blob.size - _CRC_BYTES)
            layers.append(_checksummed(body, "CRC-32C", blob.read(body.size), what))
            continue
        expanded = size + overhead(codecs[:number], what)
        if codec.name == "zstd":
            layers.append(ZstdBlob(blob, expanded, decoders, what))
        else:
            layers.append(_gunzipped(blob, expanded, what))
    if layers[-1].size != size:
        raise CorruptCheckpoint(f"{what} has {layers[-1].size:,} bytes, but needs {size:,}.")
    return layers


def _checksummed(blob: Blob, algorithm: Algorithm, stored: bytes, what: str) -> Blob:
    return ChecksummedBlob(blob, algorithm, int.from_bytes(stored, "little"), what)


def _gunzipped(blob: Blob, size: int, what: str) -> Blob:
    head = blob.read(0, min(blob.size, _MAX_GZIP_HEADER))
    if not head.startswith(b"\x1f\x8b\x08") or blob.size < 18:
        raise CorruptCheckpoint(f"{what} is not gzip. It starts with {head[:4]!r}.")
    flags, start = head[3], 10
    if flags & _GZIP_EXTRA:
        start += 2 + int.from_bytes(head[10:12], "little")
    for text in (_GZIP_NAME, _GZIP_COMMENT):
        if flags & text and not (start := head.find(0, start) + 1):
            raise CorruptCheckpoint(f"{what} has a gzip header that does not end.")
    start += 2 if flags & _GZIP_HEADER_CRC else 0
    trailer = blob.read(blob.size - 8)
    if (stated := int.from_bytes(trailer[4:], "little")) != size % 2**32:
        raise CorruptCheckpoint(f"{what} decompresses to {stated:,} bytes, but needs {size:,}.")
    inflated = InflatedBlob(blob.window(start, blob.size - 8 - start), size)
    return _checksummed(inflated, "CRC-32", trailer[:4], what)
