"""The protobuf wire format: a run of fields, each a varint tag and then a value.

    tag = number << 3 | type      0 varint, 1 eight bytes, 2 a length and that many bytes, 5 four

A `Schema` decodes a message that is in memory. `walk` steps through one that is too large for that.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from ...fs import Blob, OutOfRange, limits
from .._support.errors import CorruptCheckpoint
from .cursor import Cursor

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5
MAX_VARINT_BYTES = 10
NUMBER, BYTES, REPEATED = (VARINT, 0), (DELIMITED, b""), (DELIMITED, ())
"""The usual fields of a `Schema`. `REPEATED` gives a list of bytes, the others their last value."""

_FIXED_BYTES = {FIXED64: 8, FIXED32: 4}
_MAX_FIELD_HEADER = 2 * MAX_VARINT_BYTES
_SHIFTS = tuple(range(7, 7 * MAX_VARINT_BYTES, 7))


def read_varint(data: bytes, at: int) -> tuple[int, int]:
    """Return the unsigned value at `at`, and the position after it.

    It raises IndexError if the data ends first, and ValueError if the varint is too long.
    """
    value = data[at]
    if value < 0x80:
        return value, at + 1
    value &= 0x7F
    for shift in _SHIFTS:
        at += 1
        byte = data[at]
        if byte < 0x80:
            return (value | byte << shift) & 0xFFFF_FFFF_FFFF_FFFF, at + 1
        value |= (byte & 0x7F) << shift
    raise ValueError("a varint is longer than ten bytes")


def read_varints(data: bytes, at: int, count: int, what: str) -> tuple[list[int], int]:
    """Return `count` varints and the position after them. `what` names the file in errors."""
    numbers = []
    try:
        for _ in range(count):
            number, at = read_varint(data, at)
            numbers.append(number)
    except (IndexError, ValueError):
        raise endless_varint(what) from None
    return numbers, at


def endless_varint(what: str) -> CorruptCheckpoint:
    return CorruptCheckpoint(f"{what} has a number that does not end. The bytes are damaged.")


def signed(value: int) -> int:
    """Return the int32 or int64 that a varint stands for."""
    return value - (1 << 64) if value >> 63 else value


class Schema:
    """The fields that are wanted of one kind of message: each number's wire type and default."""

    def __init__(self, fields: Mapping[int, tuple[int, object]]) -> None:
        self._numbers = fields.keys()
        self._defaults = [default for _, default in fields.values()]
        self._single: dict[int, int] = {}  # Tag -> position in the result.
        self._repeated: dict[int, int] = {}
        for position, (number, field) in enumerate(fields.items()):
            positions = self._repeated if field is REPEATED else self._single
            positions[number << 3 | field[0]] = position

    def decode(self, data: bytes, what: str) -> list[Any]:
        """Return the fields' values, in the schema's order. `what` names the file in errors."""
        values: list[Any] = self._defaults.copy()
        single, at, end = self._single, 0, len(data)
        try:
            while at < end:
                tag, value = data[at], data[at + 1]
                if tag < 0x80:  # Most numbers take one byte, and are not worth a call.
                    at += 1
                else:
                    tag, at = read_varint(data, at)
                    value = data[at]
                if tag & 5:  # Neither a varint nor a length follows.
                    if (value := _FIXED_BYTES.get(tag & 7, 0)) == 0:
                        raise CorruptCheckpoint(f"{what}: field {tag >> 3} has no known wire type.")
                elif value < 0x80:
                    at += 1
                else:
                    value, at = read_varint(data, at)
                found = data[at : (at := at + value)] if tag & 7 else value
                if tag in single:
                    values[single[tag]] = found
                elif tag in self._repeated:
                    position = self._repeated[tag]
                    values[position] = values[position] or []
                    values[position].append(found)
                elif tag >> 3 in self._numbers:
                    raise CorruptCheckpoint(f"{what}: field {tag >> 3} has the wrong wire type.")
        except (IndexError, ValueError):
            raise endless_varint(what) from None
        if at > end:
            raise CorruptCheckpoint(f"{what}: field {tag >> 3} runs past the end of its message.")
        return values


def walk(cursor: Cursor, length: int) -> Iterator[tuple[int, int, int, int]]:
    """Yield the number, wire type, offset and value of each field of the message at the cursor.

    The value is a varint's number, and for other types the length, with the cursor at the offset.
    Whatever the caller leaves unread is skipped without being fetched.
    """
    position = cursor.position
    end, size, url = position + length, cursor.blob.size, cursor.blob.url
    while position < end:
        if len(cursor.buffer) - cursor.at < _MAX_FIELD_HEADER:
            cursor.fill(min(_MAX_FIELD_HEADER, size - position))
        buffer, start = cursor.buffer, cursor.at
        try:
            tag, value_at = buffer[start], start + 1
            if tag > 0x7F:
                tag, value_at = read_varint(buffer, start)
            wire_type = tag & 7
            if wire_type in (VARINT, DELIMITED):
                value, at = buffer[value_at], value_at + 1
                if value > 0x7F:
                    value, at = read_varint(buffer, value_at)
            else:
                value, at = _FIXED_BYTES.get(wire_type, -1), value_at
        except IndexError:
            raise OutOfRange(f"{url}: ends within a field, at byte {size:,}.") from None
        except ValueError:
            raise endless_varint(f"{url}: the field at byte {position:,}") from None
        if tag < 8 or value < 0:
            raise CorruptCheckpoint(f"{url}: no field starts at byte {position:,}.")
        cursor.at = at
        offset = position + (value_at if wire_type == VARINT else at) - start
        position += at - start + (0 if wire_type == VARINT else value)
        if position > end:
            raise CorruptCheckpoint(
                f"{url}: field {tag >> 3} ends at byte {position:,}, "
                f"but the message that holds it ends at {end:,}."
            )
        yield tag >> 3, wire_type, offset, value
        if unread := position - cursor.position:
            cursor.skip(unread)


def occurrences(blob: Blob, start: int, length: int, field: int) -> list[bytes]:
    """Read the stored bytes of each occurrence of one field of the tensor message at `start`."""
    limits.check("decoded_bytes", length, f"{blob.url}: the size of a tensor")
    cursor = Cursor(blob, start)
    found = []
    for number, wire_type, offset, value in walk(cursor, length):
        if number == field and wire_type == VARINT:
            found.append(cursor.buffer[cursor.at - (cursor.position - offset) : cursor.at])
        elif number == field:
            found.append(cursor.read(value))
    return found
