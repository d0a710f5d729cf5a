"""The index of a V2 bundle: a sorted table that says where in the data shards each tensor is.

    ""          header   1: number of shards, 2: byte order (1 is big), 3: version
    name        entry    1: type, 2: shape, 3: shard, 4: offset, 5: size, 6: masked CRC-32C
    name        entry    1: type, 2: shape, 7: slice ...            if it is stored in slices
    slice key   entry    as the first kind, for one slice

Fields that are zero are left out. The shards hold nothing but the tensors' bytes, row-major.
"""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from math import prod
from typing import NamedTuple

from ....fs import Blob, limits
from ....fs._internal import BytesBlob
from ..._encodings.checksum import ChecksummedBlob
from ..._encodings.protobuf import read_varint
from ..._encodings.sorted_table import Block, SortedTable, entries, unmasked
from ..._engine.dtypes import DType
from ..._engine.source import Source
from ..._model.listing import Check
from ..._model.variable import Variable
from ..._support.errors import CorruptCheckpoint, UnsupportedFeature
from ..base import Contents
from ..target import Target
from . import messages
from .shards import Shards


class _Entry(NamedTuple):
    dtype: DType
    shape: tuple[int, ...]
    shard: int
    offset: int
    size: int
    crc: int
    slices: list[bytes]


class _Layout(NamedTuple):
    """What all entries of one numeric type and shape have in common."""

    dtype: DType
    shape: tuple[int, ...]
    size: int
    size_field: bytes
    """The size, and the tag of the CRC that follows it."""
    tail_length: int


def open_bundle(index: Target) -> Contents:
    url = index.url
    limits.check("header_bytes", index.blob.size, f"{url}: the size of the index")
    bundle = _Bundle(index, index.blob.read())  # All of it is needed, so take it in one request.
    shards = bundle.shards
    sizes, problems = shards.survey()
    return Contents(
        bundle.variables,
        {url: index.blob.size} | sizes,
        bundle.header,
        problems,
        checks=[Check(url, lambda: True), *shards.remaining_checks()],  # Its CRCs have just passed.
    )


class _Bundle:
    def __init__(self, index: Target, content: bytes) -> None:
        self._url = index.url
        self.variables: list[Variable] = []
        self._slices: dict[bytes, bytes] = {}  # Key -> entry.
        self._sliced: dict[bytes, bytes] = {}  # Name -> entry.
        self._layouts: dict[bytes, _Layout] = {}
        self._shapes: dict[bytes, tuple[int, ...]] = {}
        self._furthest: dict[int, tuple[int, bytes]] = {}  # Shard -> its last numeric entry.
        self._ends: dict[int, int] = {}  # Shard -> the bytes that it must have.
        self._objects: list[tuple[int, int, int]] = []  # Shard, offset and size of each.

        table = SortedTable(BytesBlob(content, self._url))
        Block(table.blob, table.meta_block).read()
        listed = 0
        for number, handle in enumerate(table.blocks):
            block = Block(table.blob, handle).read()
            listed += len(block)
            limits.check("header_bytes", listed, f"{self._url}: the size of the index")
            found = entries(block, self._url)
            if number == 0:
                key, start, stop = next(found, (None, 0, 0))
                shard_count = self._read_header(block[start:stop] if key == b"" else b"")
            self._add_entries(block, found)
            limits.check("variables", len(self.variables), f"{self._url}: the number of variables")
        for _, value in self._furthest.values():
            self._note_end(self._parse(value))
        self._add_sliced()
        self._check_objects_apart()
        self.shards = Shards(index, content, shard_count, self._ends)

    def _read_header(self, value: bytes) -> int:
        header = messages.last_values(value)
        if 3 not in header or header.get(2, 0) not in (0, 1):
            raise CorruptCheckpoint(f"{self._url}: the table does not start with a bundle header.")
        self._big_endian = header.get(2) == 1
        self.header = {
            "version": messages.check_bundle_version(header[3], self._url),
            "byte_order": "big" if self._big_endian else "little",
            "shards": header.get(1, 0),
        }
        return int(header.get(1, 0))

    def _add_entries(self, block: bytes, found: Iterator[tuple[bytes, int, int]]) -> None:
        """The hot loop. An entry that is laid out like an earlier one is not parsed until read.

        All that is wanted of it now is whether it is the last in its shard. Varints compare as
        their bytes do when read as a little-endian number, so even the offset stays encoded.
        """
        add, layouts, furthest = self.variables.append, self._layouts, self._furthest
        source, from_bytes, nowhere = self._source, int.from_bytes, (-1, b"")
        for key, start, stop in found:
            value = block[start:stop]
            at = value[3] + 4  # Past the type and the shape, if both have one-byte prefixes.
            layout = layouts.get(value[:at])
            if (
                layout is None
                or value[at] == 0x3A
                or not value.endswith(layout[3], 0, -4)
                or key < b"\x01"
            ):
                self._add_unusual(key, value)
                continue
            dtype, shape, size, _, tail_length = layout
            shard = 0
            if value[at] == 0x18:
                shard, at = read_varint(value, at + 1)
            rank = from_bytes(value[at:-tail_length], "little")
            if rank > furthest.get(shard, nowhere)[0]:
                furthest[shard] = rank, value
            name = key.decode("utf-8", "backslashreplace")
            add(Variable(name, shape, dtype, partial(source, name, value), size))

    def _add_unusual(self, key: bytes, value: bytes) -> None:
        entry = self._parse(value)
        if entry.slices:
            self._sliced[key] = value
            return
        self._check_size(messages.name_of(key), entry)
        self._note_end(entry)
        if entry.size and not entry.dtype.block_bytes:
            self._objects.append((entry.shard, entry.offset, entry.size))
        if key.startswith(b"\0"):
            self._slices[key] = value
            return
        self._add(key, value, entry, entry.size)
        if entry.size and entry.dtype.block_bytes and value[:3:2] == b"\x08\x12":
            size_field = b"\x28" + _varint(entry.size) + b"\x35"
            if value[1] | value[3] < 0x80:
                self._layouts[value[: value[3] + 4]] = _Layout(
                    entry.dtype, entry.shape, entry.size, size_field, len(size_field) + 4
                )

    def _add_sliced(self) -> None:
        by_tensor: dict[bytes, list[bytes]] = {}
        for key in self._slices:
            by_tensor.setdefault(key[: key.find(b"\0\x01", 1) + 2], []).append(key)
        for name, value in self._sliced.items():
            entry = self._parse(value)
            keys = by_tensor.pop(messages.slice_key_prefix(name), [])
            size = entry.dtype.stored_bytes(prod(entry.shape))
            size = size or sum(self._parse(self._slices[key]).size for key in keys)
            self._add(name, value, entry, size)
        for keys in by_tensor.values():  # Slices of nothing. TensorFlow lists them too.
            for key in keys:
                entry = self._parse(self._slices[key])
                self._add(key, self._slices[key], entry, entry.size)

    def _add(self, key: bytes, value: bytes, entry: _Entry, size: int) -> None:
        name = messages.name_of(key)
        source = (
            partial(self._joined, key, value)
            if entry.slices
            else partial(self._source, name, value)
        )
        self.variables.append(Variable(name, entry.shape, entry.dtype, source, size))

    def _check_objects_apart(self) -> None:
        """Strings are slow to decode, so sharing bytes would let a small file cost minutes."""
        for (shard, offset, size), following in pairwise(sorted(self._objects)):
            if following[:2] < (shard, offset + size):
                raise CorruptCheckpoint(
                    f"{self._url}: two entries claim byte {following[1]:,} of data shard {shard}."
                )

    def _note_end(self, entry: _Entry) -> None:
        self._ends[entry.shard] = max(self._ends.get(entry.shard, 0), entry.offset + entry.size)

    def _parse(self, value: bytes) -> _Entry:
        found, slices = messages.with_repeated(value, 7)
        if (shape := self._shapes.get(spelled := found.get(2, b""))) is None:
            shape = self._shapes[spelled] = messages.shape_of(spelled, self._url)
        return _Entry(
            messages.dtype_of(found.get(1, 0)),
            shape,
            found.get(3, 0),
            found.get(4, 0),
            found.get(5, 0),
            unmasked(int.from_bytes(found.get(6, b""), "little")),
            slices,
        )

    def _check_size(self, name: str, entry: _Entry) -> None:
        count, itemsize = prod(entry.shape), entry.dtype.block_bytes
        # A string or a variant takes at least the byte that gives its length.
        unsized = entry.dtype.name in ("string", "variant")
        if (itemsize and entry.size != count * itemsize) or (unsized and entry.size < count):
            raise CorruptCheckpoint(
                f"{self._url}: {name!r} is {entry.dtype} {list(entry.shape)}, "
                f"which does not fit the {entry.size:,} bytes that it is given."
            )

    def _source(self, name: str, value: bytes) -> Source:
        entry = self._parse(value)
        self._check_size(name, entry)
        return self._stored(entry, repr(name))

    def _joined(self, key: bytes, value: bytes) -> Source:
        from ..._engine.tiled import Tile, Tiled

        entry = self._parse(value)
        label = repr(messages.name_of(key))
        tiles = []
        for extents in map(messages.extents_of, entry.slices):
            origin, shape = messages.box_of(extents, entry.shape)
            piece = self._slices.get(messages.slice_key(key, extents))
            piece_label = f"the slice at {list(origin)} of {label}"
            if piece is None:
                raise CorruptCheckpoint(f"{self._url}: there is no entry for {piece_label}.")
            source = partial(self._stored, self._parse(piece), piece_label)
            # An array of objects is filled as it is made, so first see that the bytes exist.
            tiles.append(Tile(origin, shape, source if entry.dtype.block_bytes else source()))
        what = f"{self._url}: {label}"
        return Tiled(entry.shape, entry.dtype, tiles, what, is_local=self.shards.is_local)

    def _stored(self, entry: _Entry, label: str) -> Source:
        from ..._engine.strided import Strided
        from .objects import Variants, strings

        dtype, shape = entry.dtype, entry.shape
        if dtype.kind == "other" and dtype.name != "variant":
            raise UnsupportedFeature(f"{self._url}: {label} is a {dtype}, which has no array form.")
        blob: Blob = self.shards.window(entry.shard, entry.offset, entry.size, label)
        what = f"{blob.url}: {label}"
        if dtype.block_bytes:
            blob = ChecksummedBlob(blob, "CRC-32C", entry.crc, what)
            return Strided(blob, 0, shape, dtype, big_endian=self._big_endian)
        kind = strings if dtype.kind == "string" else Variants
        return kind(blob, shape, dtype, entry.crc, "big" if self._big_endian else "little", what)


def _varint(number: int) -> bytes:
    groups = [number >> shift & 0x7F for shift in range(0, number.bit_length(), 7)]
    return bytes([group | 0x80 for group in groups[:-1]] + groups[-1:])
