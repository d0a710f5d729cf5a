"""FlatBuffers: tables that point forwards to other tables and to vectors, all little-endian.

    table     i32 distance back to its vtable, then its fields
    vtable    u16 its own size, u16 the table's size, then a u16 for each field: where it is, or 0
    vector    u32 count, then the items. A string is a vector of bytes
    pointer   u32 distance from itself. The file starts with one, to the root table

Large vectors lie between the tables, so the file is fetched in small pages, a level at a time.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable
from typing import Any, NamedTuple

from ...fs import Blob, limits
from .._support.errors import CorruptCheckpoint

_PAGE = 2 << 10
_NEAR = 64  # A table, its vtable and the start of its last vector are usually this close.
_MAX_HOLE = 4  # Pages that are fetched unwanted, to spare a request.
_MAX_REREADING = 16


class Vector(NamedTuple):
    offset: int = 0
    length: int = 0
    """The number of items."""


class FlatBuffer:
    def __init__(self, blob: Blob) -> None:
        self.blob = blob
        self.end = 0
        """Where the furthest thing that has been visited ends."""
        self._pages: dict[int, bytes] = {}
        self._bytes_read = 0

    def root(self) -> Table:
        return Table(self, self.follow(0))

    def follow(self, pointer: int) -> int:
        distance: int = self.unpack("I", pointer)[0]
        return pointer + distance

    def unpack(self, code: str, offset: int, count: int = 1) -> tuple[Any, ...]:
        return struct.unpack(f"<{count}{code}", self.read(offset, count * struct.calcsize(code)))

    def reach(self, offset: int, length: int) -> None:
        """Note that these bytes belong to the file, or raise `OutOfRange`."""
        self.blob._check_range(offset, length)
        self.end = max(self.end, offset + length)

    def read(self, offset: int, length: int) -> bytes:
        self.reach(offset, length)
        first, start = divmod(offset, _PAGE)
        if start + length <= _PAGE and first in self._pages:
            data = self._pages[first]
        else:
            pages = range(first, -(-(offset + length) // _PAGE))
            self._fetch(pages)
            data = b"".join(map(self._pages.__getitem__, pages))
        self._bytes_read += length
        if self._bytes_read > _MAX_REREADING * _PAGE * len(self._pages):
            raise CorruptCheckpoint(
                f"{self.blob.url}: its tables point to the same bytes too often."
            )
        return data[start : start + length]

    def prefetch(self, offsets: Iterable[int]) -> None:
        """Fetch the surroundings of many places side by side."""
        last = self.blob.size - 1
        edges = (edge for at in offsets if at for edge in (at - _NEAR, at + _NEAR))
        self._fetch({min(max(edge, 0), last) // _PAGE for edge in edges})

    def _fetch(self, pages: Iterable[int]) -> None:
        runs: list[list[int]] = []
        for page in sorted(page for page in pages if page not in self._pages):
            if runs and page - runs[-1][1] <= _MAX_HOLE:
                runs[-1][1] = page + 1
            else:
                runs.append([page, page + 1])
        held = len(self._pages) + sum(stop - start for start, stop in runs)
        limits.check("header_bytes", held * _PAGE, f"{self.blob.url}: the size of its tables")
        spans = [(a * _PAGE, min(b * _PAGE, self.blob.size) - a * _PAGE) for a, b in runs]
        for (start, stop), data in zip(runs, self.blob.read_ranges(spans), strict=True):
            for page in range(start, stop):
                self._pages[page] = data[(page - start) * _PAGE : (page - start + 1) * _PAGE]


class Table:
    """One table. Its fields go by their position in the schema, and an absent one is 0 or empty."""

    __slots__ = ("_at", "_fields", "file")

    def __init__(self, file: FlatBuffer, at: int) -> None:
        self.file, self._at = file, at
        vtable = at - file.unpack("i", at)[0]
        own_size, size = file.unpack("H", vtable, 2) if 0 <= vtable < file.blob.size else (0, 0)
        if own_size < 4 or own_size % 2 or size < 4:
            raise CorruptCheckpoint(f"{file.blob.url}: no table starts at byte {at:,}.")
        file.reach(at, size)
        self._fields: tuple[int, ...] = file.unpack("H", vtable + 4, own_size // 2 - 2)

    def number(self, field: int, code: str) -> int:
        at = self._place(field)
        return at and self.file.unpack(code, at)[0]

    def pointer(self, field: int) -> int:
        at = self._place(field)
        return at and self.file.follow(at)

    def table(self, field: int) -> Table | None:
        at = self.pointer(field)
        return Table(self.file, at) if at else None

    def vector(self, field: int, item_bytes: int = 1) -> Vector:
        """Find a vector without reading its items."""
        if not (at := self.pointer(field)):
            return Vector()
        found = Vector(at + 4, self.file.unpack("I", at)[0])
        self.file.reach(found.offset, found.length * item_bytes)
        return found

    def text(self, field: int) -> str:
        return self.file.read(*self.vector(field)).decode(errors="backslashreplace")

    def tables(self, field: int) -> list[Table]:
        start, count = self.vector(field, 4)
        limits.check("variables", count, f"{self.file.blob.url}: the length of a list of tables")
        distances = self.file.unpack("I", start, count)
        places = [start + 4 * number + distance for number, distance in enumerate(distances)]
        self.file.prefetch(places)
        return [Table(self.file, at) for at in places]

    def _place(self, field: int) -> int:
        within = self._fields[field] if field < len(self._fields) else 0
        return within and self._at + within
