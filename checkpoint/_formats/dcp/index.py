"""Reads the pickled dataclasses of a .metadata file into plain tables.

Metadata(state_dict_metadata={name: TensorStorageMetadata(properties, size, chunks) or
                                    BytesStorageMetadata()},
         storage_data={MetadataIndex(fqn, offset): _StorageInfo(relative_path, offset, length)})
"""

import posixpath
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from ....fs import Blob, limits
from ..._encodings.pickle.budget import Budget
from ..._encodings.pickle.objects import (
    Global,
    Record,
    attributes_of,
    fields_of,
    items_of,
    pairs_of,
)
from ..._encodings.pickle.unpickler import Unpickler
from ..._engine.dtypes import DType
from ..._support.errors import CorruptCheckpoint, Malformed
from ..._support.notes import unexplained_bytes
from ..pytorch.dtypes import dtype_of
from ..pytorch.store import natural, naturals


class Piece(NamedTuple):
    file: str
    offset: int
    length: int
    transforms: tuple[str, ...]


class Chunk(NamedTuple):
    origin: tuple[int, ...]
    shape: tuple[int, ...]
    piece: Piece | None


class Entry(NamedTuple):
    shape: tuple[int, ...]
    dtype: DType
    chunks: dict[str, Chunk]
    """By their origins as text. Tuples of numbers could be chosen so that their hashes collide."""


class Index:
    def __init__(self) -> None:
        self.tensors: dict[str, Entry] = {}
        self.objects: dict[str, Piece | None] = {}
        self.files: dict[str, int] = {}
        """How long each file must be."""
        self.globals: dict[str, Global] = {}
        self.notes: list[str] = []

    def add(self, blob: Blob) -> None:
        """Take in the index of the whole checkpoint, or of one rank."""
        self._url = blob.url
        self._budget = Budget(blob.url, blob.size)
        unpickler = Unpickler(blob, self._budget, self.globals, blob.size)
        saved = unpickler.load()
        self.notes += unexplained_bytes(blob.url, unpickler.cursor.remaining, "follow the pickle")
        root = self._fields(saved, "storage_data", "state_dict_metadata")
        pieces = dict(map(self._piece, pairs_of(root["storage_data"], self._budget)))
        entries = fields_of(root["state_dict_metadata"], self._budget)
        limits.check("variables", len(entries), f"{blob.url}: the number of variables")
        for name, entry in entries.items():
            if not isinstance(entry, Record):
                raise Malformed(f"the entry for {name!r} is not a dataclass")
            if entry.kind.endswith(".TensorStorageMetadata"):
                self._add_tensor(name, entry, pieces)
            elif self.objects.get(name) is None:
                self.objects[name] = pieces.get((name, ""))

    def count_pieces(self, explain: Callable[[str, int], None]) -> int:
        """Count the pieces, and refuse any that overlap, as their bytes would be read for each.

        `explain` is given the file and the offset of such a piece, and may raise a better error.
        """
        chunks = (chunk for entry in self.tensors.values() for chunk in entry.chunks.values())
        pieces = filter(None, [*self.objects.values(), *(chunk.piece for chunk in chunks)])
        paths = {file: posixpath.normpath(file) for file in self.files}
        spans = sorted((paths[each.file], each.offset, each.length) for each in pieces)
        for (file, offset, length), (next_file, next_offset, _) in pairwise(spans):
            if file == next_file and next_offset < offset + length:
                explain(file, offset)
                raise CorruptCheckpoint(
                    f"{self._url}: two pieces of {file!r} overlap at byte {next_offset:,}."
                )
        return len(spans)

    def _add_tensor(self, name: str, record: Record, pieces: dict[tuple[str, str], Piece]) -> None:
        fields = self._fields(record, "properties", "size", "chunks")
        match fields["properties"]:
            case Record(state=tuple((named, *_))):
                dtype = dtype_of(named)
            case properties:
                dtype = dtype_of(self._fields(properties, "dtype")["dtype"])
        shape = naturals(fields["size"], self._url)
        entry = self.tensors.setdefault(name, Entry(shape, dtype, {}))
        if (entry.shape, entry.dtype) != (shape, dtype):
            raise CorruptCheckpoint(
                f"{self._url}: {name!r} is {dtype} {list(shape)} here, "
                f"but {entry.dtype} {list(entry.shape)} for another rank."
            )
        for each in items_of(fields["chunks"]):
            chunk = self._fields(each, "offsets", "sizes")
            origin, sides = (naturals(chunk[key], self._url) for key in ("offsets", "sizes"))
            if 0 not in sides:  # An empty chunk can share its origin with one that is not.
                key = str(origin)
                entry.chunks.setdefault(key, Chunk(origin, sides, pieces.get((name, key))))

    def _piece(self, pair: Sequence[Any]) -> tuple[tuple[str, str], Piece]:
        which = self._fields(pair[0], "fqn")
        where = self._fields(pair[1], "relative_path", "offset", "length")
        name, origin, file = which["fqn"], which.get("offset"), where["relative_path"]
        transforms = tuple(items_of(where.get("transform_descriptors") or ())[:8])
        if any(type(text) is not str for text in (name, file, *transforms)):
            raise Malformed("a name in storage_data is not a string")
        piece = Piece(file, natural(where["offset"]), natural(where["length"]), transforms)
        self.files[file] = max(self.files.get(file, 0), piece.offset + piece.length)
        return (name, "" if origin is None else str(naturals(origin, self._url))), piece

    def _fields(self, record: Any, *required: str) -> dict[str, Any]:
        self._budget.spend(4)
        fields = attributes_of(record, self._budget) if isinstance(record, Record) else None
        if fields is None or not all(map(fields.__contains__, required)):
            raise Malformed(f"a dataclass lacks one of the fields {', '.join(required)}")
        return fields
