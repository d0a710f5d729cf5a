"""Reads the tensors of a V2 bundle whose elements differ in size.

    strings    each length (varint) | masked CRC-32C of the lengths | each string's bytes
    variants   for each: length (varint) | a serialised object | masked CRC-32C of all so far

The checksums are not of the bytes as stored: they take each length as the writer held it in
memory, in 4 bytes for a string (8 if that is too few) and 8 for a variant.
"""

from itertools import accumulate, pairwise
from typing import Literal, NamedTuple, NoReturn

import numpy as np

from ....fs import Blob, limits
from ....fs._internal import crc
from ..._encodings.cursor import Cursor
from ..._encodings.protobuf import MAX_VARINT_BYTES, read_varints
from ..._encodings.sorted_table import unmasked
from ..._engine.chunking import CHUNK_BYTES
from ..._engine.source import Array, Decoded, Source
from ..._engine.wrappers import Checksummed
from ..._model.rows import TensorSpec
from ..._support.errors import CorruptCheckpoint, UnsupportedFeature, check_checksum


class ObjectTensor(NamedTuple):
    """A tensor of strings, or of variants, which can be verified but only TensorFlow can decode."""

    blob: Blob
    spec: TensorSpec
    expected_crc: int
    order: Literal["little", "big"]
    what: str

    def source(self) -> Source:
        shape, dtype = self.spec.shape, self.spec.dtype
        if dtype.kind == "string":
            return Decoded(shape, dtype, self._strings, self.what, checksummed=True)
        return Checksummed(Decoded(shape, dtype, self._refuse, self.what), self._verify_variants)

    def _strings(self) -> Array:
        limits.check("decoded_bytes", self.blob.size, f"{self.what}: its size")
        data, order, what = self.blob.read(), self.order, self.what
        lengths, at = read_varints(data, 0, self.spec.size, what)
        if at + 4 + sum(lengths) != len(data):
            raise CorruptCheckpoint(
                f"{what}: its strings and their lengths come to {at + 4 + sum(lengths):,} bytes, "
                f"but it has {len(data):,}. The bytes are damaged."
            )
        in_memory = b"".join([each.to_bytes(8 if each >> 32 else 4, order) for each in lengths])
        of_lengths = crc("CRC-32C", in_memory)
        stored = unmasked(int.from_bytes(data[at : at + 4], order))
        check_checksum(stored, of_lengths, "CRC-32C", what, self.blob.url)
        of_all = crc("CRC-32C", memoryview(data)[at:], of_lengths)
        check_checksum(self.expected_crc, of_all, "CRC-32C", what, self.blob.url)
        bounds = pairwise(accumulate(lengths, initial=at + 4))
        return np.fromiter((data[start:stop] for start, stop in bounds), object, len(lengths))

    def _refuse(self) -> NoReturn:
        raise UnsupportedFeature(
            f"{self.what} is a variant, such as an iterator's state, which has no array form."
        )

    def _verify_variants(self) -> bool:
        cursor, total = Cursor(self.blob), 0
        for _ in range(self.spec.size):
            cursor.fill(min(MAX_VARINT_BYTES, cursor.remaining))
            [length], cursor.at = read_varints(cursor.buffer, cursor.at, 1, self.what)
            total = crc("CRC-32C", length.to_bytes(8, self.order), total)
            for done in range(0, length, CHUNK_BYTES):
                total = crc("CRC-32C", cursor.read(min(CHUNK_BYTES, length - done)), total)
            stored = cursor.read(4)
            so_far = unmasked(int.from_bytes(stored, self.order))
            check_checksum(so_far, total, "CRC-32C", self.what)
            total = crc("CRC-32C", stored, total)
        check_checksum(self.expected_crc, total, "CRC-32C", self.what)
        return True
