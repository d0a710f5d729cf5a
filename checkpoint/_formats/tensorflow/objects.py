"""The tensors of a V2 bundle whose elements differ in size.

    strings    each length (varint) | masked CRC-32C of the lengths | each string's bytes
    variants   for each: length (varint) | a serialised object | masked CRC-32C of all so far

The checksums are not of the bytes as stored: they take each length as the writer held it in
memory, in 4 bytes for a string (8 if that is too few) and 8 for a variant.
"""

from collections.abc import Sequence
from math import prod
from typing import Literal

from ....fs import Blob, limits
from ..._encodings.checksum import crc
from ..._encodings.cursor import Cursor
from ..._encodings.protobuf import read_varint
from ..._encodings.sorted_table import unmasked
from ..._engine.chunking import CHUNK_BYTES
from ..._engine.dtypes import DType
from ..._engine.source import Array, Decoded, Region, Source
from ..._support.errors import CorruptCheckpoint, UnsupportedFeature, check_checksum

ByteOrder = Literal["little", "big"]


def strings(
    blob: Blob, shape: Sequence[int], dtype: DType, expected: int, order: ByteOrder, what: str
) -> Source:
    def load() -> Array:
        import numpy as np

        limits.check("decoded_bytes", blob.size, f"{what}: its size")
        data = blob.read()
        lengths, at = [], 0
        for _ in range(prod(shape)):
            length, at = read_varint(data, at)
            lengths.append(length)
        if at + 4 + sum(lengths) != len(data):
            raise CorruptCheckpoint(
                f"{what}: its strings and their lengths come to {at + 4 + sum(lengths):,} bytes, "
                f"but it has {len(data):,}. The bytes are damaged."
            )
        in_memory = b"".join([each.to_bytes(8 if each >> 32 else 4, order) for each in lengths])
        of_lengths = crc("CRC-32C", in_memory)
        stored = unmasked(int.from_bytes(data[at : at + 4], order))
        check_checksum(stored, of_lengths, "CRC-32C", what, blob.url)
        of_all = crc("CRC-32C", memoryview(data)[at:], of_lengths)
        check_checksum(expected, of_all, "CRC-32C", what, blob.url)
        values = np.empty(len(lengths), object)
        at += 4
        for position, length in enumerate(lengths):
            values[position] = data[at : at + length]
            at += length
        return values

    return Decoded(shape, dtype, load, what, checksummed=True)


class Variants(Source):
    """State that only TensorFlow can decode, such as an iterator's. It can still be verified."""

    def __init__(
        self,
        blob: Blob,
        shape: Sequence[int],
        dtype: DType,
        expected: int,
        order: ByteOrder,
        what: str,
    ) -> None:
        super().__init__(shape, dtype)
        self._blob = blob
        self._expected = expected
        self._order: ByteOrder = order
        self._what = what

    def read_into(self, region: Region, out: Array) -> None:
        raise UnsupportedFeature(
            f"{self._what} is a variant, such as an iterator's state, which has no array form."
        )

    def verify(self) -> bool:
        cursor, total = Cursor(self._blob), 0
        for _ in range(prod(self.shape)):
            cursor.fill(min(10, cursor.remaining))
            length, cursor.at = read_varint(cursor.buffer, cursor.at)
            total = crc("CRC-32C", length.to_bytes(8, self._order), total)
            for done in range(0, length, CHUNK_BYTES):
                total = crc("CRC-32C", cursor.read(min(CHUNK_BYTES, length - done)), total)
            stored = cursor.read(4)
            so_far = unmasked(int.from_bytes(stored, self._order))
            check_checksum(so_far, total, "CRC-32C", self._what)
            total = crc("CRC-32C", stored, total)
        check_checksum(self._expected, total, "CRC-32C", self._what)
        return True
