"""Reads a GGUF file's header: the metadata and the table of tensors."""

import struct
from functools import cache, partial
from typing import Any, NamedTuple

from ....fs import Blob, limits
from ..._encodings.cursor import Cursor
from ..._engine.dtypes import DType
from ..._model.metadata import LazyList
from ..._model.rows import TensorSpec
from ..._support.errors import CorruptCheckpoint, CutShort, UnsupportedFeature
from ..._support.names import unique_name
from .dtypes import DTYPES

_STRING, _ARRAY = 8, 9
_NUMBERS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_PLURALS = {_STRING: "strings", _ARRAY: "lists", 7: "booleans"}
_DEFAULT_ALIGNMENT = 32
_MAX_EAGER_ITEMS = 64
_TYPICAL_STRING_BYTES = 20  # With its length. Guessing high saves a request.
_MAX_FETCH = 16 << 20
_MIN_KEY_BYTES, _MIN_TENSOR_BYTES = 13, 24


class Entry(NamedTuple):
    name: str
    spec: TensorSpec
    code: int
    offset: int
    """The distance from the start of the file's values."""


class Header(NamedTuple):
    metadata: dict[str, Any]
    entries: list[Entry]
    alignment: int
    values_start: int
    big_endian: bool


def read_header(blob: Blob) -> Header:
    big_endian = blob.read(4, 4).startswith(bytes(2))
    reader = _Reader(blob, 4, ">" if big_endian else "<")
    [version] = reader.numbers("I")
    if version not in (2, 3):
        raise UnsupportedFeature(
            f"{blob.url}: is GGUF version {version:,}. ckptlens reads versions 2 and 3."
        )
    tensor_count, key_count = reader.numbers("QQ")
    reader.check_count(tensor_count, _MIN_TENSOR_BYTES, "tensors")
    reader.check_count(key_count, _MIN_KEY_BYTES, "metadata keys")
    limits.check("variables", max(tensor_count, key_count), f"{blob.url}: the number of entries")

    metadata: dict[str, Any] = {}
    for _ in range(key_count):
        key = unique_name(reader.string(), metadata)
        metadata[key] = reader.value(reader.numbers("I")[0], 0)
    entries = reader.entries(tensor_count)
    alignment = metadata.get("general.alignment", _DEFAULT_ALIGNMENT)
    if type(alignment) is not int or alignment < 1:
        raise CorruptCheckpoint(f"{blob.url}: general.alignment is {str(alignment)[:40]!r}.")
    end = reader.cursor.position
    return Header(metadata, entries, alignment, end + -end % alignment, big_endian)


class _Reader:
    """A cursor that reads GGUF's types in the file's byte order."""

    def __init__(self, blob: Blob, position: int, order: str) -> None:
        self.cursor = Cursor(blob, position)
        self._url = blob.url
        self._order = order
        self._length = struct.Struct(f"{order}Q")
        self._max_bytes = limits.header_bytes

    def numbers(self, layout: str) -> tuple[Any, ...]:
        layout = self._order + layout
        return struct.unpack(layout, self.cursor.read(struct.calcsize(layout)))

    def check_count(self, count: int, each: int, of: str) -> None:
        cursor = self.cursor
        end = cursor.position + count * each
        if end > cursor.blob.size:
            raise CutShort(
                f"{self._url}: {count:,} {of} are declared at byte {cursor.position:,}, "
                f"but the file has only {cursor.blob.size:,} bytes."
            )
        if end > self._max_bytes:
            limits.check("header_bytes", end, f"{self._url}: the size of the header")

    def string(self) -> str:
        [length] = self.cursor.unpack(self._length)
        self.check_count(length, 1, "bytes of text")
        return self.cursor.read(length).decode(errors="backslashreplace")

    def entries(self, count: int) -> list[Entry]:
        entries = []
        cursor, max_rank = self.cursor, limits.rank
        rank_layout = struct.Struct(f"{self._order}I")
        spec_and_code = cache(self._spec_and_code)  # Tensors that are alike share a spec.
        for _ in range(count):
            name = self.string()
            [rank] = cursor.unpack(rank_layout)
            if rank > max_rank:
                limits.check("rank", rank, f"{self._url}: the rank of {name!r}")
            spec, code = spec_and_code(cursor.read(8 * rank + 4))
            entries.append(Entry(name, spec, code, *cursor.unpack(self._length)))
        return entries

    def _spec_and_code(self, encoded: bytes) -> tuple[TensorSpec, int]:
        *dimensions, code = struct.unpack(f"{self._order}{len(encoded) // 8}QI", encoded)
        dtype = DTYPES.get(code) or DType.opaque(f"ggml_type_{code}")  # Forks of ggml add types.
        return TensorSpec(dimensions[::-1], dtype), code

    def value(self, kind: int, depth: int) -> Any:
        if kind == _STRING:
            return self.string()
        if kind != _ARRAY:
            return self.numbers(self._number_layout(kind))[0]
        limits.check("nesting", depth, f"{self._url}: the depth of a list")
        kind, count = self.numbers("IQ")
        each = 8 if kind in (_STRING, _ARRAY) else struct.calcsize(self._number_layout(kind))
        self.check_count(count, each, "list items")
        if count <= _MAX_EAGER_ITEMS or kind == _ARRAY:
            return self.items(kind, count, depth)
        load = partial(_load, self.cursor.blob, self.cursor.position, self._order, kind, count)
        if kind == _STRING:
            self._skip_strings(count)
        else:
            self.cursor.skip(count * each)
        return LazyList(count, _PLURALS.get(kind, "numbers"), load, self._url)

    def items(self, kind: int, count: int, depth: int) -> list[Any]:
        if kind in _NUMBERS:
            return list(self.numbers(f"{count}{_NUMBERS[kind]}"))
        return [self.value(kind, depth + 1) for _ in range(count)]

    def _number_layout(self, kind: int) -> str:
        if kind not in _NUMBERS:
            raise CorruptCheckpoint(
                f"{self._url}: the value at byte {self.cursor.position:,} "
                f"has the unknown type {kind:,}."
            )
        return _NUMBERS[kind]

    def _skip_strings(self, count: int) -> None:
        """Step over `count` strings. This is most of a listing, so the loop checks nothing."""
        cursor, length_at = self.cursor, self._length.unpack_from
        while count:
            self.check_count(count, 8, "more strings")
            cursor.fill(min(count * _TYPICAL_STRING_BYTES, _MAX_FETCH, cursor.remaining))
            buffer, at, done = cursor.buffer, cursor.at, 0
            try:
                for done in range(count):  # noqa: B007
                    at += length_at(buffer, at)[0] + 8
                done = count
            except (struct.error, OverflowError):
                pass  # The buffer ended after `done` strings.
            cursor.skip(at - cursor.at)
            count -= done


def _load(blob: Blob, position: int, order: str, kind: int, count: int) -> list[Any]:
    return _Reader(blob, position, order).items(kind, count, 0)
