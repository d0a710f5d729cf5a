"""Decodes the messages in which both versions give a tensor's type, shape and slices.

    TensorShapeProto   2: dimension {1: size} ...
    TensorSliceProto   1: extent {1: start, 2: length} ...       no length means the whole axis
    a slice's key      0x00, the escaped name, 0x00 0x01, the rank, then each start and length

The numbers in a key are in a code whose byte order is their numeric order.
"""

from typing import NamedTuple

from ....fs import limits
from ..._encodings.protobuf import NUMBER, REPEATED, VARINT, Schema, signed
from ..._engine.dtypes import DType
from ..._support.errors import CorruptCheckpoint

_SHAPE, _DIMENSION = Schema({2: REPEATED}), Schema({1: NUMBER})
_SLICE, _EXTENT = Schema({1: REPEATED}), Schema({1: NUMBER, 2: (VARINT, None)})
_WHOLE_AXIS = -1
_TYPE_NAMES = (
    "float32 float64 int32 uint8 int16 int8 string complex64 int64 bool qint8 quint8 qint32 "
    "bfloat16 qint16 quint16 uint16 complex128 float16 resource variant uint32 uint64 float8_e5m2 "
    "float8_e4m3fn float8_e4m3fnuz float8_e4m3b11fnuz float8_e5m2fnuz int4 uint4 int2 uint2 "
    "float4_e2m1fn"
)
TYPE_NAMES = dict(enumerate(_TYPE_NAMES.split(), 1))
"""The name of each value of TensorFlow's DataType."""
_REFERENCE = 100  # Added to a type to make its `_ref` twin, which old savers sometimes recorded.
_DTYPES = {
    number: DType.opaque(name) if name in ("resource", "variant") else DType.named(name)
    for number, name in TYPE_NAMES.items()
}
AS_IN_MEMORY = {"float32": 5, "float64": 6, "complex64": 9, "bool": 11, "complex128": 12}
"""The fields of a TensorProto that hold plain bytes. The others hold varints."""
_AS_VARINTS = {"int64": 10, "float16": 13, "bfloat16": 13, "uint32": 16, "uint64": 17}
_NARROW_INTEGERS = 7


class Slice(NamedTuple):
    key: bytes
    origin: tuple[int, ...]
    shape: tuple[int, ...]


def dtype_of(number: int) -> DType:
    return _DTYPES.get(number) or _DTYPES.get(number - _REFERENCE) or DType.opaque(f"type{number}")


def typed_field(dtype: DType) -> int | None:
    """Return the number of the field in which a TensorProto keeps numbers of that type."""
    is_narrow = dtype.name.endswith(("int4", "int8", "int16", "int32"))
    own = AS_IN_MEMORY.get(dtype.name) or _AS_VARINTS.get(dtype.name)
    return own or (_NARROW_INTEGERS if is_narrow else None)


def shape_of(message: bytes, url: str) -> tuple[int, ...]:
    [dimensions] = _SHAPE.decode(message, url)
    limits.check("rank", len(dimensions), f"{url}: the rank of a variable")
    return tuple(signed(*_DIMENSION.decode(dimension, url)) for dimension in dimensions)


def locate_slice(name: bytes, message: bytes, whole: tuple[int, ...], what: str) -> Slice:
    """Decode a slice of the tensor `name`, whose shape is `whole`."""
    [axes] = _SLICE.decode(message, what)
    extents = tuple(
        (0, _WHOLE_AXIS) if length is None else (signed(start), signed(length))
        for start, length in (_EXTENT.decode(axis, what) for axis in axes)
    )
    if len(extents) != len(whole):
        raise CorruptCheckpoint(f"{what} has rank {len(whole)}, but a slice of {len(extents):,}.")
    shape = tuple(
        size if length == _WHOLE_AXIS else length
        for (_, length), size in zip(extents, whole, strict=True)
    )
    return Slice(slice_key(name, extents), tuple(start for start, _ in extents), shape)


def name_of(key: bytes) -> str:
    """Decode a name. Names are nearly always UTF-8, but TensorFlow does not insist."""
    return key.decode("utf-8", "backslashreplace")


def slice_key_prefix(name: bytes) -> bytes:
    """Return what the keys of all the slices of one tensor start with."""
    runs = (run.replace(b"\xff", b"\xff\0") for run in name.split(b"\0"))
    return b"\0" + b"\0\xff".join(runs) + b"\0\x01"


def slice_key(name: bytes, extents: tuple[tuple[int, int], ...]) -> bytes:
    """Return the key of the slice that has this start and length on each axis."""
    rank = bytes([1, len(extents)]) if extents else b"\0"
    numbers = (number for extent in extents for number in extent)
    return slice_key_prefix(name) + rank + b"".join(map(_ordered, numbers))


def _ordered(number: int) -> bytes:
    """Encode a number in n bytes: n one bits, a zero bit and the number, inverted if negative."""
    magnitude = ~number if number < 0 else number
    length = magnitude.bit_length() // 7 + 1
    code = ((1 << length) - 1) << 7 * length | magnitude
    return (code ^ (1 << 8 * length) - 1 if number < 0 else code).to_bytes(length, "big")
