"""The pickled dataclasses of a .metadata file, as plain tables.

Metadata(state_dict_metadata={name: TensorStorageMetadata(properties, size, chunks) or
                                    BytesStorageMetadata()},
         storage_data={MetadataIndex(fqn, offset): _StorageInfo(relative_path, offset, length)})
"""

import posixpath
from itertools import pairwise
from typing import Any, NamedTuple

from ....fs import Blob, limits
from ..._encodings.pickle import Unpickler
from ..._encodings.pickled import Budget, Record, attributes_of, fields_of, pairs_of
from ..._engine.dtypes import DType
from ..._support.errors import CorruptCheckpoint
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
        self.globals: set[str] = set()

    def add(self, blob: Blob) -> None:
        """Take in the index of the whole checkpoint, or of one rank."""
        self._url = blob.url
        self._budget = Budget(blob.url, blob.size)
        unpickler = Unpickler(blob, self._budget, blob.size)
        root = self._fields(unpickler.load())
        self.globals.update(unpickler.globals)
        pieces = dict(map(self._piece, pairs_of(root["storage_data"], self._budget)))
        entries = fields_of(root["state_dict_metadata"], self._budget)
        limits.check("variables", len(entries), f"{blob.url}: the number of variables")
        for name, entry in entries.items():
            if entry.kind.endswith(".TensorStorageMetadata"):
                self._add_tensor(name, self._fields(entry), pieces)
            elif self.objects.get(name) is None:
                self.objects[name] = pieces.get((name, ""))

    def count_pieces(self) -> int:
        """Refuses pieces that overlap, since the same bytes would be worked through for each."""
        chunks = (chunk for entry in self.tensors.values() for chunk in entry.chunks.values())
        pieces = filter(None, [*self.objects.values(), *(chunk.piece for chunk in chunks)])
        paths = {file: posixpath.normpath(file) for file in self.files}
        spans = sorted((paths[each.file], each.offset, each.length) for each in pieces)
        for (file, offset, length), (next_file, next_offset, _) in pairwise(spans):
            if file == next_file and next_offset < offset + length:
                raise CorruptCheckpoint(
                    f"{self._url}: two pieces of {file!r} overlap at byte {next_offset:,}."
                )
        return len(spans)

    def _add_tensor(
        self, name: str, fields: dict[str, Any], pieces: dict[tuple[str, str], Piece]
    ) -> None:
        properties = fields["properties"]
        state = properties.state
        dtype = dtype_of(state[0] if type(state) is tuple else self._fields(properties)["dtype"])
        shape = naturals(fields["size"], self._url)
        entry = self.tensors.setdefault(name, Entry(shape, dtype, {}))
        if (entry.shape, entry.dtype) != (shape, dtype):
            raise CorruptCheckpoint(
                f"{self._url}: {name!r} is {dtype} {list(shape)} here, "
                f"but {entry.dtype} {list(entry.shape)} for another rank."
            )
        for chunk in map(self._fields, fields["chunks"]):
            origin, sides = (naturals(chunk[key], self._url) for key in ("offsets", "sizes"))
            if 0 not in sides:  # An empty chunk can share its origin with one that is not.
                key = str(origin)
                entry.chunks.setdefault(key, Chunk(origin, sides, pieces.get((name, key))))

    def _piece(self, pair: tuple[Any, Any]) -> tuple[tuple[str, str], Piece]:
        which, where = map(self._fields, pair)
        name, origin, file = which["fqn"], which.get("offset"), where["relative_path"]
        transforms = tuple((where.get("transform_descriptors") or [])[:8])
        if any(type(text) is not str for text in (name, file, *transforms)):
            raise ValueError("a name in storage_data is not a string")
        piece = Piece(file, natural(where["offset"]), natural(where["length"]), transforms)
        self.files[file] = max(self.files.get(file, 0), piece.offset + piece.length)
        return (name, "" if origin is None else str(naturals(origin, self._url))), piece

    def _fields(self, record: Any) -> dict[str, Any]:
        self._budget.spend(4)
        fields = attributes_of(record, self._budget) if isinstance(record, Record) else None
        if fields is None:
            raise ValueError("one of its dataclasses has no fields")
        return fields
