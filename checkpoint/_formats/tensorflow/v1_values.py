"""Reads the values of a V1 table. A slice is one field of a TensorProto, chosen by its type.

    5 float, 6 double, 9 and 12 complex, 11 bool     little-endian, as in memory
    7 narrow integers, 10 int64, 16, 17 unsigned     a varint each
    13 half                                          a varint of its 16 bits
    8 string                                         not packed: a field each

The only checksums are those of the table's blocks, which also cover what lies around the values.
"""

from itertools import islice
from math import prod

from ....fs import Blob, limits
from ....fs._internal import BytesBlob, WrappingBlob, parallel_each
from ..._encodings.cursor import Cursor
from ..._encodings.protobuf import DELIMITED, REPEATED, Schema, walk
from ..._encodings.sorted_table import Block, Handle, SortedTable, UnreadBlock, entries
from ..._encodings.varints import VarintBlob
from ..._engine.dtypes import DType
from ..._engine.source import Array, Decoded, Source
from ..._engine.strided import Strided
from ..._engine.wrappers import Checksummed
from ..._support.errors import CorruptCheckpoint, UnsupportedFeature
from .messages import AS_IN_MEMORY, typed_field

SMALL_BLOCK = 64 << 10
"""A block up to this size is fetched whole and checked when anything in it is wanted."""

_STRINGS = Schema({8: REPEATED})
_TENSOR = 2, 3  # The fields that lead from an entry to its TensorProto.
_MAX_FIELDS = 32  # Real messages have a handful.
_MAX_MARGIN = 1 << 20
"""How much of the rest of its block is fetched to check a variable that is read whole."""


class ValueTable:
    """The slices in one table. Threads that race here repeat some work and get equal results."""

    def __init__(self, table: SortedTable) -> None:
        self.table = table
        self._blocks: dict[Handle, Block] = {}
        self._contents: dict[Handle, tuple[Blob, dict[bytes, tuple[int, int]]]] = {}

    def source(self, key: bytes, shape: tuple[int, ...], dtype: DType, what: str) -> Source:
        handle = self.table.block_for(key)
        content, spans = self._content(handle)
        if key not in spans:
            raise CorruptCheckpoint(f"{what} is listed, but the table has no values for it.")
        if dtype.kind == "string":
            values = _strings(_field(content, spans[key], _TENSOR), shape, dtype, what)
        else:
            packed = _field(content, spans[key], (*_TENSOR, _field_number(dtype, what)))
            values = _numbers(packed, shape, dtype, what)

        def verify() -> bool:
            self._block(handle).stored._verify()
            values.verify()
            return True

        return Checksummed(values, verify)

    def verify(self) -> bool:
        """Check every block. Those that hold variables share the work with the variables."""
        handles = [*self.table.blocks, self.table.meta_block]
        width = self.table.blob._io.bulk_width
        parallel_each(lambda handle: self._block(handle).stored._verify(), handles, width)
        return True

    def _block(self, handle: Handle) -> Block:
        return self._blocks.get(handle) or self._blocks.setdefault(
            handle, Block(self.table.blob, handle)
        )

    def _content(self, handle: Handle) -> tuple[Blob, dict[bytes, tuple[int, int]]]:
        """Return a block's uncompressed bytes, and where each value is in them."""
        if handle not in self._contents:
            block, url = self._block(handle), self.table.blob.url
            content: Blob = block.stored
            if block.compression or handle.size <= SMALL_BLOCK:
                data = block.read()
                found = entries(data, url)
                content = BytesBlob(data, url) if block.compression else content
            else:
                found = entries(UnreadBlock(block), url)
            self._contents[handle] = content, {key: (start, stop) for key, start, stop in found}
        return self._contents[handle]


def _field_number(dtype: DType, what: str) -> int:
    if number := typed_field(dtype):
        return number
    raise UnsupportedFeature(f"{what} is a {dtype}, which V1 checkpoints have no way to store.")


def _field(block: Blob, message: tuple[int, int], path: tuple[int, ...]) -> Blob:
    """Return the bytes of a nested field, without reading any field's. An absent one has none."""
    start, stop = message
    for wanted in path:
        fields = islice(walk(Cursor(block, start, read_ahead=0), stop - start), _MAX_FIELDS)
        found = ((at, at + size) for *tag, at, size in fields if tag == [wanted, DELIMITED])
        start, stop = next(found, (stop, stop))
    return _BlockPart(block, start, stop)


def _numbers(packed: Blob, shape: tuple[int, ...], dtype: DType, what: str) -> Source:
    values = packed if dtype.name in AS_IN_MEMORY else VarintBlob(packed, dtype.block_bytes, what)
    if values.size != dtype.stored_bytes(prod(shape)):
        raise CorruptCheckpoint(
            f"{what} has {values.size // dtype.block_bytes:,} values, "
            f"but shape {list(shape)} needs {prod(shape):,}."
        )
    return Strided(values, 0, shape, dtype)


def _strings(proto: Blob, shape: tuple[int, ...], dtype: DType, what: str) -> Source:
    if 2 * prod(shape) > proto.size:
        raise CorruptCheckpoint(f"{what}: {prod(shape):,} strings cannot be {proto.size:,} bytes.")

    def load() -> Array:
        import numpy as np

        limits.check("decoded_bytes", proto.size, f"{what}: its size")
        [found] = _STRINGS.decode(proto.read(), what)
        return np.fromiter(found, object, len(found))

    return Decoded(shape, dtype, load, what)


class _BlockPart(WrappingBlob):
    """A run of a block's bytes. Reading to an end of it takes in the margin on that side too.

    A block is checked once reads have covered all of it, so that checks values that are read whole.
    """

    def __init__(self, block: Blob, start: int, stop: int) -> None:
        super().__init__(block, stop - start)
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
