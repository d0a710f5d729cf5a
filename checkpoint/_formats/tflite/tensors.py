"""Turns one Tensor table, and the place of its bytes, into a row."""

import struct
from collections.abc import Sequence
from functools import partial
from typing import Any, NoReturn

from ....fs import Blob, limits
from ..._encodings.flatbuffer import Table, Vector
from ..._encodings.string_table import string_table
from ..._engine.dtypes import DType
from ..._engine.source import Source, unreadable
from ..._model.metadata import LazyList
from ..._model.rows import NO_TRAITS, Quantization, Row, TensorSpec, Traits
from ..._support.errors import CorruptCheckpoint, UnsupportedFeature

SHAPE, TYPE, BUFFER, NAME, QUANTIZATION, SPARSITY, EXTERNAL_BUFFER = 0, 1, 2, 3, 4, 6, 10
SCALE, ZERO_POINT, _SCHEME, _AXIS = 2, 3, 4, 6

_NAMES = (
    "float32 float16 int32 uint8 int64 string bool int16 complex64 int8 float64 complex128 uint64 "
    "resource variant uint32 uint16 int4 bfloat16 int2 uint4 float8_e4m3fn float8_e5m2"
)
_DTYPES = {
    code: DType.opaque(name) if name in ("resource", "variant") else DType.named(name)
    for code, name in enumerate(_NAMES.split())
}
_DTYPES |= {code: _DTYPES[code].packed(count, 1) for code, count in ((17, 2), (19, 4), (20, 2))}
_SCHEMES = {1: "a custom scheme", 2: "blocks", 3: "blocks along several axes"}
_MAX_EAGER = 64


def spec_of(tensor: Table, data: Vector, what: str) -> TensorSpec:
    shape = tensor.vector(SHAPE, 4)
    limits.check("rank", shape.length, f"{what}: its rank")
    code = tensor.number(TYPE, "B")
    dtype = _DTYPES.get(code) or DType.opaque(f"tflite_type_{code}")
    is_plain = dtype._is_numeric and not tensor.pointer(SPARSITY) and data.length
    table = tensor.table(QUANTIZATION) if dtype.kind in ("int", "uint", "float") else None
    quantization = table and _quantization(table, dtype, shape.length, what)
    traits = Traits(quantization) if quantization else NO_TRAITS
    nbytes = None if is_plain else data.length or None
    return TensorSpec(tensor.file.unpack("i", *shape), dtype, nbytes, traits)


def row_of(name: str, spec: TensorSpec, tensor: Table, data: Vector, what: str) -> Row:
    """Return the row, or raise if the bytes are not what the shape needs."""
    blob, dtype = tensor.file.blob, spec.dtype
    if tensor.number(EXTERNAL_BUFFER, "I"):
        obstacle = "is kept in another file"
    elif tensor.pointer(SPARSITY):
        obstacle = "is stored sparse"
    elif dtype.kind == "other":
        obstacle = f"is a {dtype}"
    elif dtype.kind == "string":
        return Row(name, spec, partial(string_table, blob.window(*data), spec.shape, what))
    elif data.length != spec.nbytes:
        raise CorruptCheckpoint(
            f"{what} has {data.length:,} bytes, but {dtype} of shape {list(spec.shape)} "
            f"needs {spec.nbytes:,}."
        )
    elif dtype.block_elements > 1:
        return Row(name, spec, partial(_packed, blob, data.offset, spec))
    else:
        return Row(name, spec, blob, data.offset)
    refusal = UnsupportedFeature(f"{what} {obstacle}, which ckptlens does not read.")
    return Row(name, spec, unreadable(refusal))


def has_other_scheme(tensor: Table) -> bool:
    table = tensor.table(QUANTIZATION)
    return table is not None and table.number(_SCHEME, "B") != 0


def _packed(blob: Blob, offset: int, spec: TensorSpec) -> Source:
    from ..._engine.packed import Packed, low_bits_first

    return Packed(blob, offset, spec.shape, spec.dtype, low_bits_first(spec.dtype))


def _quantization(table: Table, dtype: DType, rank: int, what: str) -> Quantization | None:
    scales, zero_points = table.vector(SCALE, 4), table.vector(ZERO_POINT, 8)
    if scheme := table.number(_SCHEME, "B"):

        def refuse() -> NoReturn:  # So that the stored integers never pass for the weights.
            how = _SCHEMES.get(scheme, f"scheme {scheme}")
            raise UnsupportedFeature(f"{what} is quantised in {how}, which is not dequantised.")

        return Quantization(LazyList(1, "scales", refuse, table.file.blob.url), 0)
    if not scales.length or (dtype.kind == "float" and dtype.block_bytes > 1):
        return None
    if zero_points.length not in (0, 1, scales.length):
        raise CorruptCheckpoint(
            f"{what} has {scales.length:,} scales, but {zero_points.length:,} zero points."
        )
    scale = _numbers(table, scales, "f", "scales")
    zero_point = _numbers(table, zero_points, "q", "zero points") or [0]
    if scales.length == 1:  # A scale of 0 is how the interpreter spells "not quantised".
        return Quantization(scale[0], zero_point[0]) if scale[0] else None
    # Early converters gave a depthwise convolution's bias the axis of its kernel.
    return Quantization(scale, zero_point, 0 if rank == 1 else table.number(_AXIS, "i"))


def _numbers(table: Table, vector: Vector, code: str, noun: str) -> Sequence[Any]:
    if vector.length <= _MAX_EAGER:
        return list(table.file.unpack(code, *vector))
    blob, layout = table.file.blob, struct.Struct(f"<{vector.length}{code}")

    def load() -> list[Any]:
        return list(layout.unpack(blob.read(vector.offset, layout.size)))

    return LazyList(vector.length, noun, load, blob.url)
