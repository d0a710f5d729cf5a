"""What both versions use to describe a tensor: its type, its shape, and slices of it.

    TensorShapeProto   2: dimension {1: size} ...
    TensorSliceProto   1: extent {1: start, 2: length} ...       no length means the whole axis
    VersionDef         1: producer, 2: the oldest consumer that can read it
    a slice's key      0x00, the escaped name, 0x00 0x01, the rank, then each start and length

The numbers in a key are in a code whose byte order is their numeric order.
"""

from functools import cache
from typing import Any

from ....fs import limits
from ..._encodings.protobuf import fields, signed
from ..._engine.dtypes import DType
from ..._support.errors import UnsupportedFeature

Extents = tuple[tuple[int, int], ...]
"""A start and a length for each axis."""

_WHOLE_AXIS = -1
_READER_VERSION = 1
_TYPE_NAMES = (
    "float32 float64 int32 uint8 int16 int8 string complex64 int64 bool qint8 quint8 qint32 "
    "bfloat16 qint16 quint16 uint16 complex128 float16 resource variant uint32 uint64 float8_e5m2 "
    "float8_e4m3fn float8_e4m3fnuz float8_e4m3b11fnuz float8_e5m2fnuz int4 uint4 int2 uint2 "
    "float4_e2m1fn"
)
TYPE_NAMES = dict(enumerate(_TYPE_NAMES.split(), 1))
"""The name of each value of TensorFlow's DataType."""
_REFERENCE = 100  # Added to a type to make its `_ref` twin, which old savers sometimes recorded.


@cache
def _known_dtype(name: str) -> DType:
    return DType.opaque(name) if name in ("resource", "variant") else DType.named(name)


def dtype_of(number: int) -> DType:
    name = TYPE_NAMES.get(number) or TYPE_NAMES.get(number - _REFERENCE)
    return _known_dtype(name) if name else DType.opaque(f"type{number}")


def last_values(message: bytes) -> dict[int, Any]:
    """The fields of a message by number."""
    return {number: value for number, _, value in fields(message)}


def repeated(message: bytes, wanted: int) -> list[Any]:
    return [value for number, _, value in fields(message) if number == wanted]


def with_repeated(message: bytes, wanted: int) -> tuple[dict[int, Any], list[Any]]:
    """`last_values` and `repeated`, in one pass."""
    last, every = {}, []
    for number, _, value in fields(message):
        last[number] = value
        if number == wanted:
            every.append(value)
    return last, every


def shape_of(message: bytes, url: str) -> tuple[int, ...]:
    dimensions = repeated(message, 2)
    limits.check("rank", len(dimensions), f"{url}: the rank of a variable")
    return tuple(signed(last_values(dimension).get(1, 0)) for dimension in dimensions)


def extents_of(message: bytes) -> Extents:
    return tuple(
        (signed(extent.get(1, 0)), signed(extent[2])) if 2 in extent else (0, _WHOLE_AXIS)
        for extent in map(last_values, repeated(message, 1))
    )


def box_of(extents: Extents, shape: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Where a slice starts, and its own shape."""
    if len(extents) != len(shape):
        raise ValueError(f"a slice of rank {len(extents)} in a tensor of rank {len(shape)}")
    return tuple(start for start, _ in extents), tuple(
        size if length == _WHOLE_AXIS else length
        for (_, length), size in zip(extents, shape, strict=True)
    )


def name_of(key: bytes) -> str:
    """Names are nearly always UTF-8, but TensorFlow does not insist."""
    return key.decode(errors="backslashreplace")


def check_bundle_version(message: bytes, url: str) -> int:
    """The version of the format that wrote a bundle."""
    version = last_values(message)
    if version.get(2, 0) > _READER_VERSION:
        raise UnsupportedFeature(
            f"{url}: needs a reader of bundle version {version[2]:,}; ckptlens reads version "
            f"{_READER_VERSION}."
        )
    return int(version.get(1, 0))


def slice_key_prefix(name: bytes) -> bytes:
    """What the keys of all the slices of one tensor start with."""
    runs = (run.replace(b"\xff", b"\xff\0") for run in name.split(b"\0"))
    return b"\0" + b"\0\xff".join(runs) + b"\0\x01"


def slice_key(name: bytes, extents: Extents) -> bytes:
    rank = bytes([1, len(extents)]) if extents else b"\0"
    numbers = (number for extent in extents for number in extent)
    return slice_key_prefix(name) + rank + b"".join(map(_ordered, numbers))


def _ordered(number: int) -> bytes:
    """n bytes hold n one bits, a zero bit and the number. A negative one is all inverted."""
    magnitude = ~number if number < 0 else number
    length = magnitude.bit_length() // 7 + 1
    code = ((1 << length) - 1) << 7 * length | magnitude
    return (code ^ (1 << 8 * length) - 1 if number < 0 else code).to_bytes(length, "big")
