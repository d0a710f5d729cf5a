"""Reads MessagePack in the file, so that the bytes of an extension can be stepped over.

    00-7f, e0-ff  an integer      80-8f  a map      90-9f  an array      a0-bf  a string
    c0-df         other types, most followed by a big-endian number: the value, or its length

The msgpack package would have to load each extension whole, and Flax keeps its arrays in them.
"""

import struct
from collections.abc import Callable
from typing import Any

from ...fs import limits
from .._support.errors import CorruptCheckpoint
from .cursor import Cursor

VALUE, TEXT, BINARY, EXTENSION, ARRAY, MAP = range(6)

_CONSTANTS = {0xC0: None, 0xC2: False, 0xC3: True}
_FOLLOWED_BY_NUMBER = {
    first + step: (kind, struct.Struct(f">{layout}"))
    for first, kind, layouts in (
        (0xC4, BINARY, "BHI"),
        (0xC7, EXTENSION, "BHI"),
        (0xCA, VALUE, "fdBHIQbhiq"),
        (0xD9, TEXT, "BHI"),
        (0xDC, ARRAY, "HI"),
        (0xDE, MAP, "HI"),
    )
    for step, layout in enumerate(layouts)
}


class Unpacker:
    """A parser of the msgpack values at a cursor.

    `extension(unpacker, code, length, depth)` gives the value of the extension at the cursor.
    It need not read it all: the rest is skipped.
    """

    def __init__(
        self, cursor: Cursor, extension: Callable[["Unpacker", int, int, int], Any]
    ) -> None:
        self.cursor = cursor
        self._extension = extension
        self._max_depth = limits.nesting
        self._max_bytes = limits.header_bytes

    def token(self) -> tuple[int, Any]:
        """Read the kind of what comes next, and its value, its length or its number of items."""
        cursor = self.cursor
        if cursor.at == len(cursor.buffer):
            cursor.fill(1)
        first = cursor.buffer[cursor.at]
        cursor.at += 1
        if first < 0x80 or first >= 0xE0:
            return VALUE, first if first < 0x80 else first - 0x100
        if first < 0xA0:
            return MAP if first < 0x90 else ARRAY, first & 0x0F
        if first < 0xC0:
            return TEXT, first & 0x1F
        if first in _FOLLOWED_BY_NUMBER:
            kind, layout = _FOLLOWED_BY_NUMBER[first]
            return kind, cursor.unpack(layout)[0]
        if first in _CONSTANTS:
            return VALUE, _CONSTANTS[first]
        if 0xD4 <= first <= 0xD8:
            return EXTENSION, 1 << first - 0xD4
        raise self.damaged(f"the unused type {first:#x}")

    def value(self, depth: int = 0) -> Any:
        holder: list[Any] = []
        self.fill(holder, 1, depth)
        return holder[0]

    def fill(self, container: list[Any] | dict[Any, Any], count: int, depth: int = 0) -> None:
        """Read `count` items. If the data ends too soon, `container` keeps those before the cut."""
        if depth > self._max_depth:
            limits.check("nesting", depth, f"{self.cursor.blob.url}: the depth of its tree")
        for _ in range(count):
            if isinstance(container, dict):
                kind, number = self.token()
                if kind > BINARY:
                    raise self.damaged("a key that is neither text nor a number")
                key = self._plain(kind, number)
            kind, number = self.token()
            item: Any
            if kind == EXTENSION:
                [code] = self.cursor.read(1)
                end = self.cursor.position + number
                item = self._extension(self, code, number, depth + 1)
                if self.cursor.position > end:
                    raise self.damaged("an extension that is longer than it says")
                self.cursor.skip(end - self.cursor.position)
            else:
                item = {} if kind == MAP else [] if kind == ARRAY else self._plain(kind, number)
            if isinstance(container, dict):
                container[key] = item
            else:
                container.append(item)
            if kind >= ARRAY:
                self.fill(item, number, depth + 1)

    def damaged(self, found: str) -> CorruptCheckpoint:
        return CorruptCheckpoint(
            f"{self.cursor.blob.url}: the msgpack data has {found}, "
            f"just before byte {self.cursor.position:,}."
        )

    def _plain(self, kind: int, number: Any) -> Any:
        if kind == VALUE:
            return number
        if self._max_bytes < number <= self.cursor.remaining:
            limits.check("header_bytes", number, f"{self.cursor.blob.url}: the length of a string")
        data = self.cursor.read(number)
        return data if kind == BINARY else data.decode(errors="backslashreplace")
