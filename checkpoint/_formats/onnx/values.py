"""A tensor's values. Each way of storing them is first made to look like `raw_data`."""

from bisect import bisect_left, bisect_right
from functools import partial
from math import prod

import numpy as np

from ....fs import Blob, limits
from ....fs._blob import BytesBlob
from ..._dtypes import DType
from ..._encodings.cursor import Cursor
from ..._encodings.joined import JoinedBlob
from ..._encodings.protobuf import VARINT
from ..._engine.packed import Packed, low_bits_first
from ..._engine.source import Array, Converted, Decoded, Source
from ..._engine.strided import Strided
from ..._errors import CorruptCheckpoint, UnsupportedFeature
from . import model
from .model import Tensor

# Every other type goes in int32_data, as its bits.
_TYPED_FIELDS = {
    "float32": model.FLOAT_DATA,
    "complex64": model.FLOAT_DATA,
    "float64": model.DOUBLE_DATA,
    "complex128": model.DOUBLE_DATA,
    "int64": model.INT64_DATA,
    "uint32": model.UINT64_DATA,
    "uint64": model.UINT64_DATA,
}
_BYTE = DType.named("uint8")
_MAX_VARINT = 10
_VARINT_PAGE = 256 << 10


def tensor_source(
    blob: Blob, tensor: Tensor, dtype: DType, external: Blob | None, what: str
) -> Source:
    shape = tuple(tensor.dims)
    if dtype.kind == "other":
        raise UnsupportedFeature(f"{what} has data type {tensor.code}, which is not known.")
    if tensor.segmented:
        raise UnsupportedFeature(f"{what} is stored in segments, which onnx does not read either.")
    if dtype.kind == "string":
        return Decoded(shape, dtype, partial(_strings, blob, tensor), what)
    six_bit = dtype.block_bytes == 3
    if external is not None:
        data = external
    elif raw := tensor.stored.get(model.RAW_DATA):
        data = blob.window(raw.offset, raw.length)
    elif six_bit:  # Unlike the other narrow types, these take a whole number each.
        data = _typed_field(blob, tensor, _BYTE, what)
        _check_size(data, shape, _BYTE, what)
        stored = Strided(data, 0, shape, _BYTE)
        return Converted(stored, dtype, lambda bits: (bits & 0x3F).view(dtype.numpy))
    else:
        data = _typed_field(blob, tensor, dtype, what)
    _check_size(data, shape, dtype, what)
    if six_bit:  # The last group of three bytes is cut to what it uses.
        padded = JoinedBlob([data, BytesBlob(bytes(2), data.url)])
        return Packed(padded, 0, shape, dtype, partial(_six_bit_values, dtype))
    if dtype.block_elements > 1:
        return Packed(data, 0, shape, dtype, low_bits_first(dtype))
    return Strided(data, 0, shape, dtype)


def _check_size(data: Blob, shape: tuple[int, ...], dtype: DType, what: str) -> None:
    needed = dtype.stored_bytes(prod(shape))
    if data.size != needed:
        raise CorruptCheckpoint(
            f"{what} has {data.size:,} bytes of values, but shape {list(shape)} needs {needed:,}."
        )


def _six_bit_values(dtype: DType, groups: Array) -> Array:
    words = groups.astype(np.uint32) @ np.array([1, 1 << 8, 1 << 16], np.uint32)
    fields: Array = words[:, None] >> np.arange(0, 24, 6, dtype=np.uint32) & 0x3F
    return fields.astype(np.uint8).view(dtype.numpy)


def _occurrences(blob: Blob, tensor: Tensor, field: int) -> list[bytes]:
    limits.check("decoded_bytes", tensor.end - tensor.start, f"{blob.url}: the size of a tensor")
    cursor = Cursor(blob, tensor.start)
    found = []
    for number, wire_type, offset, value in model.walk(cursor, tensor.end - tensor.start):
        if number == field and wire_type == VARINT:
            found.append(cursor.buffer[cursor.at - (cursor.position - offset) : cursor.at])
        elif number == field:
            found.append(cursor.read(value))
    return found


def _strings(blob: Blob, tensor: Tensor) -> Array:
    return np.array(_occurrences(blob, tensor, model.STRING_DATA), object)


def _typed_field(blob: Blob, tensor: Tensor, dtype: DType, what: str) -> Blob:
    field = _TYPED_FIELDS.get(dtype.name, model.INT32_DATA)
    stored = tensor.stored.get(field)
    if stored and stored.occurrences == 1:
        data = blob.window(stored.offset, stored.length)
    else:  # Protobuf lets a writer give the numbers one by one, or in several runs.
        data = BytesBlob(b"".join(_occurrences(blob, tensor, field)), blob.url)
    if field in (model.FLOAT_DATA, model.DOUBLE_DATA):
        return data
    return _Varints(data, dtype.block_bytes, what)


class _Varints(Blob):
    """A run of varints as little-endian integers of `itemsize` bytes, decoded a page at a time."""

    def __init__(self, stored: Blob, itemsize: int, what: str) -> None:
        self._stored = stored
        self._itemsize = itemsize
        self._what = what
        self._offsets, self._counts = [0], [0]  # Of each page's start, in bytes and in numbers.
        while (offset := self._offsets[-1]) < stored.size:
            _, ends = self._page(offset)
            self._offsets.append(offset + int(ends[-1]) + 1)
            self._counts.append(self._counts[-1] + len(ends))
        size = self._counts[-1] * itemsize
        super().__init__(stored.url, size, stored.signature, is_local=stored.is_local)

    def _read_into(self, offset: int, view: memoryview) -> None:
        itemsize, end = self._itemsize, offset + len(view)
        first = bisect_right(self._counts, offset // itemsize) - 1
        for page in range(first, bisect_left(self._counts, -(-end // itemsize))):
            start = self._counts[page] * itemsize
            piece = self._numbers(page).view(np.uint8)[max(offset - start, 0) : end - start]
            at = max(start - offset, 0)
            view[at : at + len(piece)] = piece.data

    def _page(self, offset: int) -> tuple[Array, Array]:
        """The bytes from `offset`, and the position of each one that ends a varint."""
        data = np.empty(min(_VARINT_PAGE, self._stored.size - offset), np.uint8)
        self._stored.read_into(offset, data.data)
        ends = np.flatnonzero(data < 0x80)
        if not len(ends) or np.diff(ends, prepend=-1).max() > _MAX_VARINT:
            raise CorruptCheckpoint(f"{self._what} has a number that does not end.")
        return data, ends

    def _numbers(self, page: int) -> Array:
        data, ends = self._page(self._offsets[page])
        lengths = np.diff(ends, prepend=-1)
        numbers = data[ends].astype(np.uint64)
        for back in range(1, int(lengths.max())):
            longer = np.flatnonzero(lengths > back)
            numbers[longer] = numbers[longer] << 7 | data[ends[longer] - back] & 0x7F
        return numbers.astype(f"<u{self._itemsize}")
