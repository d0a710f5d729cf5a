"""Reads OCDBT, TensorStore's key-value database: a B+tree whose nodes lie in data files.

    +-----------+------------+---------+-------------+--------------------+------------+
    | magic, BE | length u64 | version | compression | body, maybe zstd   | CRC-32C    |
    +-----------+------------+---------+-------------+--------------------+------------+
    manifest   settings, a table of data files, the root of each recent version
    node       height, a table of data files, keys, and then children or values

Numbers are varints, and lists are stored a column at a time. Keys and paths leave out what they
share with the one before. A node's keys are relative to a prefix, and its paths to a base, that
its parent gives: that is how Orbax joins the databases of its processes without copying them.
Small values lie in the leaves. Large ones lie in data files and have no checksum.
"""

import posixpath
import re
from functools import partial
from typing import NamedTuple

from ....fs import Blob, NotFound, limits
from ....fs._internal import crc, parallel_map
from ..._encodings.protobuf import read_varints
from ..._encodings.zstd import decompress
from ..._model.listing import Check
from ..._support.errors import (
    CUT_SHORT,
    CorruptCheckpoint,
    CutShort,
    UnsupportedFeature,
    check_checksum,
)
from ..target import Target
from .expansion import ExpansionCounter
from .layout import MANIFEST, subfolders
from .store import Extent, Store

_MANIFEST_MAGIC, _NODE_MAGIC = bytes.fromhex("0cdb3a2a"), bytes.fromhex("0cdb20de")
_NUMBERED_MANIFEST = re.compile(r"manifest\.[0-9a-f]{16}")
_PROCESS_FOLDER = "ocdbt.process_"
_NO_ROOT = 2**64 - 1
_ENTRY_BYTES = 512  # About what one takes in memory, with its columns, while a node is read.


class _Node(NamedTuple):
    extent: Extent
    height: int
    key_prefix: bytes
    base: str


class _Body:
    """The checked and decompressed body of a manifest or a node, read front to back."""

    def __init__(self, blob: Blob, magic: bytes, expansion: ExpansionCounter) -> None:
        self.what = what = f"{blob.url}: an OCDBT {'node' if magic == _NODE_MAGIC else 'manifest'}"
        limits.check("header_bytes", blob.size, f"{what}'s size")
        data = blob.read()
        if not data.startswith(magic):
            raise CorruptCheckpoint(f"{what} starts with {data[:4]!r}, not {magic!r}.")
        if (length := int.from_bytes(data[4:12], "little")) != len(data):
            raise CutShort(f"{what} has {len(data):,} of {length:,} bytes.")
        stored, computed = int.from_bytes(data[-4:], "little"), crc("CRC-32C", data[:-4])
        check_checksum(stored, computed, "CRC-32C", what, blob.url)
        self._data, self._at = data[12:-4], 0
        version, compression = self.take(2)
        if version or compression > 1:
            raise UnsupportedFeature(f"{what} has version {version} and compression {compression}.")
        most = min(expansion.add_stored(len(data)), limits.header_bytes)
        self._data = decompress(data[14:-4], most, what) if compression else data[14:-4]
        self._at = 0
        self._expansion = expansion
        expansion.add_expanded(len(self._data))
        limits.check("header_bytes", len(self._data), f"{what}'s size")

    def take(self, length: int) -> bytes:
        self._at += length
        if self._at > len(self._data):
            raise CorruptCheckpoint(f"{self.what} has a field that runs past its end.")
        return self._data[self._at - length : self._at]

    def count(self) -> int:
        [count] = self.column(1)
        self._expansion.add_expanded(count * _ENTRY_BYTES)
        return count

    def column(self, count: int) -> list[int]:
        numbers, self._at = read_varints(self._data, self._at, count, self.what)
        return numbers

    def lengths(self, count: int) -> list[tuple[int, int]]:
        """Read how much each string shares with the one before, and how much it adds."""
        shared = [0, *self.column(count - 1)][:count]
        return list(zip(shared, self.column(count), strict=True))

    def strings(self, lengths: list[tuple[int, int]], prefix_length: int) -> list[bytes]:
        self._expansion.add_expanded(sum(map(sum, lengths)) + prefix_length * len(lengths))
        strings, last = [], b""
        for shared, added in lengths:
            last = last[:shared] + self.take(added)
            strings.append(last)
        return strings

    def data_files(self, base: str) -> list[tuple[str, str]]:
        """Read each file's path, and the base of the paths in the nodes that it holds."""
        count = self.count()
        lengths, base_lengths = self.lengths(count), self.column(count)
        return [
            (base + path.decode(), base + path[:length].decode())
            for path, length in zip(self.strings(lengths, len(base)), base_lengths, strict=True)
        ]

    def choices(self, count: int, files: list[tuple[str, str]]) -> list[tuple[str, str]]:
        """Read a column of file numbers, and return the entries of `files` that they choose."""
        numbers = self.column(count)
        if (last := max(numbers, default=-1)) >= len(files):
            raise CorruptCheckpoint(f"{self.what} refers to file {last:,}, which it does not list.")
        return [files[number] for number in numbers]

    def references(self, count: int, files: list[tuple[str, str]]) -> list[tuple[Extent, str]]:
        rows = zip(self.choices(count, files), self.column(count), self.column(count), strict=True)
        return [(Extent(path, offset, length), base) for (path, base), offset, length in rows]


def open_databases(folder: Target) -> Store | None:
    """Read an item's database, with a check of each index. Return None if it has none."""
    bases = [f"{name}/" for name in subfolders(folder) if name.startswith(_PROCESS_FOLDER)]
    if folder.has_file(MANIFEST):
        store, bases = _read_entries(folder, [""]), ["", *bases]
    elif bases:  # The save stopped before it joined the databases of its processes.
        store = _read_entries(folder, bases)
    else:
        return None
    store.checks = [
        Check(folder.child(base + MANIFEST).url, partial(_check_index, folder, base))
        for base in bases
    ]
    return store


def _check_index(folder: Target, base: str) -> bool:
    # Orbax never looks at a process's own index again, so a copy may well leave it out.
    if not folder.has_file(base + MANIFEST):
        return False
    _read_entries(folder, [base])
    return True


def _read_entries(folder: Target, bases: list[str]) -> Store:
    """Read the latest entries of the databases in `bases`: "", or subfolders that end in "/"."""
    store = Store(folder)
    expansion = ExpansionCounter(f"{folder.url}: its OCDBT index")
    roots = parallel_map(lambda base: _read_root(store, base, expansion), bases, store.width)
    level = [root for root in roots if root]
    seen: set[Extent] = set()
    while level:
        for node in level:
            if node.extent in seen:
                raise CorruptCheckpoint(f"{folder.url}: an OCDBT node has more than one parent.")
            seen.add(node.extent)
        read = parallel_map(lambda node: _read_node(store, node, expansion), level, store.width)
        level = [child for children, _ in read for child in children]
        for _, values in read:
            store.values |= values
    _find_data_files(store)
    return store


def _open(store: Store, path: str) -> Blob:
    try:
        blob = store.folder.child(path).blob
    except NotFound:
        raise _missing(store, path) from None
    store.files[blob.url] = blob.size
    return blob


def _missing(store: Store, path: str) -> NotFound:
    return NotFound(f"{store.folder.url}: the OCDBT file {path!r} is missing. {CUT_SHORT}")


def _read_root(
    store: Store, base: str, expansion: ExpansionCounter, name: str = MANIFEST
) -> _Node | None:
    blob = _open(store, base + name)
    body = _Body(blob, _MANIFEST_MAGIC, expansion)
    body.take(16)  # A UUID.
    is_numbered, _, _ = body.column(3)
    _, compression = body.take(2)
    body.take(4 if compression else 0)
    if is_numbered:  # This one has only the settings.
        entries = store.folder.child(base + name).parent.entries or ()
        latest = max(filter(_NUMBERED_MANIFEST.fullmatch, entries), default=name)
        if latest == name:
            raise _missing(store, f"{base}manifest.<number>")
        return _read_root(store, base, expansion, latest)
    files = body.data_files(base)
    if not (count := body.count()):
        raise CorruptCheckpoint(f"{body.what} lists no version.")
    body.column(count)  # Generations, which ascend.
    height = body.take(count)[-1]
    extent, root_base = body.references(count, files)[-1]
    return None if extent.offset == _NO_ROOT else _Node(extent, height, b"", root_base)


def _read_node(
    store: Store, node: _Node, expansion: ExpansionCounter
) -> tuple[list[_Node], dict[str, bytes | Extent]]:
    blob = _open(store, node.extent.path)
    body = _Body(blob.window(node.extent.offset, node.extent.length), _NODE_MAGIC, expansion)
    [height] = body.take(1)
    if height != node.height:
        raise CorruptCheckpoint(f"{body.what} has height {height}, not {node.height}.")
    files = body.data_files(node.base)
    count = body.count()
    lengths = body.lengths(count)
    common = body.column(count) if height else []
    keys = body.strings(lengths, len(node.key_prefix))
    if height:
        children = zip(body.references(count, files), keys, common, strict=True)
        return [
            _Node(extent, height - 1, node.key_prefix + key[:length], base)
            for (extent, base), key, length in children
        ], {}

    sizes, are_indirect = body.column(count), body.column(count)
    indirect = count - are_indirect.count(0)
    chosen, offsets = iter(body.choices(indirect, files)), iter(body.column(indirect))
    return [], {
        (node.key_prefix + key).decode(errors="backslashreplace"): (
            Extent(next(chosen)[0], next(offsets), size) if outside else body.take(size)
        )
        for key, size, outside in zip(keys, sizes, are_indirect, strict=True)
    }


def _find_data_files(store: Store) -> None:
    """Note the size of each file that holds values, and any that is missing or too short."""
    ends: dict[str, int] = {}
    for value in store.values.values():
        if isinstance(value, Extent):
            ends[value.path] = max(ends.get(value.path, 0), value.offset + value.length)
    folder = store.folder
    limits.check("shards", len(ends), f"{folder.url}: the number of its data files")
    # One listing gives the sizes of all the files that a process wrote.
    parents = {folder.child(path).parent for path in ends}
    parallel_map(lambda parent: parent.entries, parents, store.width)

    def size_of(path: str) -> int | None:
        file = folder.child(path)
        if (entries := file.parent.entries) is None:
            return file.blob.size if folder.has_file(path) else None
        entry = entries.get(posixpath.basename(path))
        return entry.size if entry else None

    for path, size in zip(ends, parallel_map(size_of, ends, store.width), strict=True):
        if size is None:
            store.problems.append(_missing(store, path))
            continue
        url = folder.child(path).url
        store.files[url] = size
        if size < ends[path]:
            store.problems.append(
                CutShort(
                    f"{url}: a value ends at byte {ends[path]:,}, "
                    f"but the file has only {size:,} bytes."
                )
            )
