"""Reads the oldest layout: a tar archive, in which the pickle refers to tensors by number.

    storages   P(n), n * [P(key, device, class), count, elements], P([(key, of, offset, count)])
    tensors    P(n), n * [P(key, storage key, class), rank, 4 spare, sizes, strides, offset]
    pickle     the object

P is a pickle. The rank takes 4 bytes and other numbers take 8, little-endian.
"""

import re
import struct
from typing import Any

from ....fs import Blob, limits
from ..._encodings.pickle.objects import Global, Record, items_of, unresolved
from ..._encodings.pickle.unpickler import Unpickler
from ..._support.errors import CorruptCheckpoint, CutShort, Malformed
from ..._support.notes import unexplained_bytes
from .dtypes import dtype_of
from .store import Storage, natural
from .stream import COUNT_BYTES, CountedStore

_BLOCK = 512
_RECORD = 20 * _BLOCK  # An archive ends with two empty blocks, and is padded to this.
_MAX_HEADERS = 32
_MEMBERS = (b"storages", b"tensors", b"pickle")
_RANK = struct.Struct("<I4x")
_REBUILD = Global("torch._utils._rebuild_tensor")


class TarStore(CountedStore):
    layout = "legacy tar"

    def load(self) -> Any:
        self._objects: dict[str, Any] = {}
        spans = _members(self.blob)
        storages, tensors, main = (self._unpickler(self.blob.window(*spans[x])) for x in _MEMBERS)
        self._read_storages(storages, spans[b"storages"][0])
        self._read_tensors(tensors)
        end = max(start + size for start, size in spans.values())
        end += -end % _BLOCK + 2 * _BLOCK
        excess = self.blob.size - end - -end % _RECORD
        self.notes += unexplained_bytes(self.blob.url, excess, "follow its archive")
        return main.load()

    def _resolve(self, reference: Any) -> Any:
        if type(reference) is tuple:  # A class and its source code.
            return unresolved(reference)
        if (found := self._objects.get(_key(reference))) is None:
            raise Malformed("a key is in neither the table of storages nor that of tensors")
        if type(found) is Storage:
            self.storages.append(found)
        return found

    def _read_storages(self, table: Unpickler, start: int) -> None:
        for _ in range(natural(table.load())):
            key, _, kind = items_of(table.load(), 3)
            dtype, offset = dtype_of(kind), start + table.cursor.position
            count = int.from_bytes(table.cursor.read(COUNT_BYTES), "little")
            storage = Storage(self, _key(key), dtype, count * dtype.block_bytes)
            self._place(storage, offset)
            self._objects[storage.key] = storage
            table.cursor.skip(storage.nbytes)
        wholes = self._objects.copy()
        for view in items_of(table.load()):
            key, whole, offset, count = items_of(view, 4)
            if _key(whole) not in wholes:
                raise self._lacks(_key(whole))
            self._objects[_key(key)] = wholes[_key(whole)].part(offset, count)

    def _read_tensors(self, table: Unpickler) -> None:
        for _ in range(natural(table.load())):
            key, storage_key, _ = items_of(table.load(), 3)
            (rank,) = table.cursor.unpack(_RANK)
            limits.check("rank", rank, f"{self.blob.url}: the rank of a tensor")
            *numbers, offset = table.cursor.unpack(struct.Struct(f"<{2 * rank + 1}q"))
            if storage_key is not None and _key(storage_key) not in self._objects:
                raise self._lacks(_key(storage_key))
            storage = None if storage_key is None else self._objects[_key(storage_key)]
            view = (storage, offset, numbers[:rank], numbers[rank:])
            self._objects[_key(key)] = Record(_REBUILD, view)


def _key(key: Any) -> str:
    return key if type(key) is str else str(natural(key))


def _members(blob: Blob) -> dict[bytes, tuple[int, int]]:
    """Return the offset and size of each member that matters."""
    spans: dict[bytes, tuple[int, int]] = {}
    offset, long_size = 0, None
    for _ in range(_MAX_HEADERS):
        header = blob.read(offset, _BLOCK)
        name = header[:100].rstrip(b"\0")
        if not name:
            break
        if _octal(header[148:156]) != sum(header[:148] + b" " * 8 + header[156:]):
            raise CorruptCheckpoint(f"{blob.url}: the tar header at byte {offset:,} is damaged.")
        start, size, long_size = offset + _BLOCK, long_size or _octal(header[124:136]), None
        if start + size > blob.size:
            raise CutShort(
                f"{blob.url}: the member {name.decode('latin-1')!r} ends at byte "
                f"{start + size:,}, but the file has only {blob.size:,} bytes."
            )
        if header[156:157] == b"x":  # Attributes of the next member, such as a size over 8 GiB.
            match = re.search(rb" size=(\d{1,19})\n", blob.read(start, min(size, _BLOCK)))
            long_size = int(match[1]) if match else None
        elif name in _MEMBERS:
            spans[name] = start, size
            if len(spans) == len(_MEMBERS):
                return spans
        offset = start + -(-size // _BLOCK) * _BLOCK
    missing = next(name for name in _MEMBERS if name not in spans)
    raise CorruptCheckpoint(f"{blob.url}: the tar archive has no member {missing.decode()!r}.")


def _octal(field: bytes) -> int:
    if (digits := field.strip(b"\0 ")).strip(b"01234567"):
        raise Malformed("a number in a tar header is not octal")
    return int(digits or b"0", 8)
