"""The protobuf wire format: a run of fields, each a varint tag and then a value.

    tag = number << 3 | type      0 varint, 1 eight bytes, 2 a length and that many bytes, 5 four

Malformed input raises ValueError or IndexError, which the caller's `parsing` context reports.
"""

from collections.abc import Iterator
from typing import Any

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5


def read_varint(data: bytes, at: int) -> tuple[int, int]:
    """The unsigned value at `at`, and the position after it."""
    value = data[at]
    if value < 0x80:
        return value, at + 1
    value = 0
    for shift in range(0, 70, 7):
        byte = data[at]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value & 0xFFFF_FFFF_FFFF_FFFF, at
    raise ValueError("a varint is longer than ten bytes")


def signed(value: int) -> int:
    """The int32 or int64 that a varint stands for."""
    return value - (1 << 64) if value >> 63 else value


def fields(data: bytes) -> Iterator[tuple[int, int, Any]]:
    """Each field's number, wire type and value: an int for a varint, else its bytes."""
    at, end = 0, len(data)
    while at < end:
        tag, at = read_varint(data, at)
        wire_type = tag & 7
        if wire_type == VARINT:
            value, at = read_varint(data, at)
            yield tag >> 3, VARINT, value
            continue
        if wire_type == DELIMITED:
            length, at = read_varint(data, at)
        elif wire_type in (FIXED64, FIXED32):
            length = 8 if wire_type == FIXED64 else 4
        else:
            raise ValueError(f"protobuf field {tag >> 3} has the unknown wire type {wire_type}")
        at += length
        if at > end:
            raise ValueError(f"protobuf field {tag >> 3} runs past the end of its message")
        yield tag >> 3, wire_type, data[at - length : at]
