"""Reads the tensors that are not plain, by first making their values look like `raw_data`."""

from functools import partial
from math import prod

import numpy as np

from ....fs import Blob
from ....fs._internal import BytesBlob, JoinedBlob
from ..._encodings.protobuf import occurrences
from ..._encodings.varints import VarintBlob
from ..._engine.dtypes import DType
from ..._engine.packed import Packed, low_bits_first
from ..._engine.source import Array, Decoded, Source
from ..._engine.strided import Strided
from ..._engine.wrappers import Converted
from ..._support.errors import CorruptCheckpoint, UnsupportedFeature
from .model import FLOAT_FIELDS, INT32_DATA, INT64_DATA, STRING_DATA, UINT64_DATA, Span, Tensor

# Every other type goes in int32_data, as its bits.
_TYPED_FIELDS = FLOAT_FIELDS | {"int64": INT64_DATA, "uint32": UINT64_DATA, "uint64": UINT64_DATA}
_BYTE = DType.named("uint8")


def tensor_source(blob: Blob, tensor: Tensor, dtype: DType, raw: Span | None, what: str) -> Source:
    shape = tuple(tensor.dims)
    if dtype.kind == "other":
        raise UnsupportedFeature(f"{what} has data type {tensor.code}, which is not known.")
    if tensor.segmented:
        raise UnsupportedFeature(f"{what} is stored in segments, which onnx does not read either.")
    if dtype.kind == "string":
        return Decoded(shape, dtype, partial(_strings, blob, tensor), what)
    six_bit = dtype.block_bytes == 3
    if raw is not None:
        data = raw.file.window(raw.offset, raw.length)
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
    return occurrences(blob, tensor.start, tensor.end - tensor.start, field)


def _strings(blob: Blob, tensor: Tensor) -> Array:
    return np.array(_occurrences(blob, tensor, STRING_DATA), object)


def _typed_field(blob: Blob, tensor: Tensor, dtype: DType, what: str) -> Blob:
    field = _TYPED_FIELDS.get(dtype.name, INT32_DATA)
    stored = tensor.stored.get(field)
    if stored and stored.occurrences == 1:
        data = blob.window(stored.offset, stored.length)
    else:  # Protobuf lets a writer give the numbers one by one, or in several runs.
        data = BytesBlob(b"".join(_occurrences(blob, tensor, field)), blob.url)
    return data if dtype.name in FLOAT_FIELDS else VarintBlob(data, dtype.block_bytes, what)
