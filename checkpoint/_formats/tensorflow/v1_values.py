"""The values of a V1 table. Each slice is one packed field of a TensorProto, chosen by its type.

    5 float, 6 double, 9 and 12 complex, 11 bool     little-endian, as in memory
    7 narrow integers, 10 int64, 16, 17 unsigned     a varint each
    13 half                                          a varint of its 16 bits
    8 string                                         not packed: a field each

The only checksums are those of the table's blocks, which also cover what lies around the values.
"""

from __future__ import annotations

from math import prod

from ....fs import Blob, limits
from ....fs._internal import BytesBlob
from ..._encodings.checksum import ChecksummedBlob
from ..._encodings.protobuf import DELIMITED, VARINT, read_varint
from ..._encodings.sorted_table import Block, Handle, SortedTable, entries
from ..._encodings.varints import VarintBlob
from ..._engine.dtypes import DType
from ..._engine.source import Array, Decoded, Region, Source
from ..._engine.strided import Strided
from ..._support.errors import CorruptCheckpoint, UnsupportedFeature
from .messages import repeated

SMALL_BLOCK = 64 << 10
"""A block up to this size is fetched whole and checked when anything in it is wanted."""

_AS_IN_MEMORY = {"float32": 5, "float64": 6, "complex64": 9, "bool": 11, "complex128": 12}
_AS_VARINTS = {"int64": 10, "float16": 13, "bfloat16": 13, "uint32": 16, "uint64": 17}
_NARROW_INTEGERS = 7
_STRINGS = 8
_MAX_MARGIN = 1 << 20
"""How much of the rest of its block is fetched to check a variable that is read whole."""


class ValueTable:
    """Finds slices in one table. Threads that race here repeat some work and get equal results."""

    def __init__(self, table: SortedTable) -> None:
        self.table = table
        self._blocks: dict[Handle, Block] = {}
        self._contents: dict[Handle, tuple[Blob, dict[bytes, tuple[int, int]]]] = {}

    def block(self, handle: Handle) -> Block:
        return self._blocks.get(handle) or self._blocks.setdefault(
            handle, Block(self.table.blob, handle)
        )

    def source(self, key: bytes, shape: tuple[int, ...], dtype: DType, what: str) -> Source:
        handle = self.table.block_for(key)
        checksummed = self.block(handle).stored
        content, spans = self._content(handle)
        if key not in spans:
            raise CorruptCheckpoint(f"{what} is listed, but the table has no values for it.")
        tensor = _field(content, _field(content, spans[key], 2), 3)
        if dtype.kind == "string":
            return _InBlock(_strings(_Part(content, *tensor), shape, dtype, what), checksummed)
        values: Blob = _Part(content, *_field(content, tensor, _field_number(dtype, what)))
        if dtype.name not in _AS_IN_MEMORY:
            values = VarintBlob(values, dtype.block_bytes, what)
        if values.size != dtype.stored_bytes(prod(shape)):
            raise CorruptCheckpoint(
                f"{what} has {values.size // dtype.block_bytes:,} values, "
                f"but shape {list(shape)} needs {prod(shape):,}."
            )
        return _InBlock(Strided(values, 0, shape, dtype), checksummed)

    def _content(self, handle: Handle) -> tuple[Blob, dict[bytes, tuple[int, int]]]:
        """A block's uncompressed bytes, and where each value is in them."""
        if handle not in self._contents:
            block, url = self.block(handle), self.table.blob.url
            content: Blob = block.stored
            if block.compression or handle.size <= SMALL_BLOCK:
                data = block.read()
                found = entries(data, url)
                content = BytesBlob(data, url) if block.compression else content
            else:
                found = block.locate_values()
            self._contents[handle] = content, {key: (start, stop) for key, start, stop in found}
        return self._contents[handle]


def _field_number(dtype: DType, what: str) -> int:
    if number := _AS_IN_MEMORY.get(dtype.name) or _AS_VARINTS.get(dtype.name):
        return number
    if dtype.name.endswith(("int8", "int16", "int32")):
        return _NARROW_INTEGERS
    raise UnsupportedFeature(f"{what} is a {dtype}, which V1 checkpoints have no way to store.")


def _field(blob: Blob, message: tuple[int, int], wanted: int) -> tuple[int, int]:
    """Where a field's bytes are, without reading those of any. An absent one has none."""
    at, end = message
    for _ in range(32):  # These messages have a handful of fields.
        if at >= end:
            return end, end
        header = blob.read(at, min(15, end - at))
        tag, used = read_varint(header, 0)
        length, used = read_varint(header, used)
        start = at + used
        at = start if tag & 7 == VARINT else start + length
        if tag & 7 not in (VARINT, DELIMITED) or at > end:
            break
        if tag == wanted << 3 | DELIMITED:
            return start, at
    raise ValueError("its entry is not a slice of packed values")


def _strings(proto: Blob, shape: tuple[int, ...], dtype: DType, what: str) -> Source:
    if 2 * prod(shape) > proto.size:
        raise CorruptCheckpoint(f"{what}: {prod(shape):,} strings cannot be {proto.size:,} bytes.")

    def load() -> Array:
        import numpy as np

        limits.check("decoded_bytes", proto.size, f"{what}: its size")
        found = repeated(proto.read(), _STRINGS)
        if not all(type(each) is bytes for each in found):
            raise ValueError("a number is where a string should be")
        return np.fromiter(found, object, len(found))

    return Decoded(shape, dtype, load, what)


class _InBlock(Source):
    """Values that their block's checksum vouches for."""

    def __init__(self, values: Source, block: ChecksummedBlob) -> None:
        super().__init__(values.shape, values.dtype)
        self._values = values
        self._block = block

    @property
    def grain(self) -> tuple[int, ...]:
        return self._values.grain

    def read_into(self, region: Region, out: Array) -> None:
        self._values.read_into(region, out)

    def verify(self) -> bool:
        self._block._verify()
        self._values.verify()
        return True


class _Part(Blob):
    """A run of a block's bytes. Reading to an end of it takes in the margin on that side too.

    A block is checked once reads have covered all of it, so that checks values that are read whole.
    """

    def __init__(self, block: Blob, start: int, stop: int) -> None:
        super().__init__(block.url, stop - start, block.signature, is_local=block.is_local)
        self._block = block
        self._start = start
        # A small block has been checked already.
        self._with_margins = block.size > SMALL_BLOCK + 1 and block.size - self.size <= _MAX_MARGIN

    def _read_into(self, offset: int, view: memoryview) -> None:
        if self._with_margins and offset == 0:
            self._block.read(0, self._start)
        self._block.read_into(self._start + offset, view)
        if self._with_margins and offset + len(view) == self.size:
            self._block.read(self._start + self.size)
