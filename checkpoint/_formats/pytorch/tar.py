"""The oldest layout: a tar archive, in which the pickle refers to tensors by number.

    storages   P(n), n * [P(key, device, class), count, elements], P([(key, of, offset, count)])
    tensors    P(n), n * [P(key, storage key, class), rank, 4 spare, sizes, strides, offset]
    pickle     the object

P is a pickle. The rank takes 4 bytes and other numbers take 8, little-endian.
"""

import re
import struct
from typing import Any

from ....fs import Blob, limits
from ..._encodings.pickle import Unpickler
from ..._encodings.pickled import Budget, Global, Record
from ..._support.errors import CUT_SHORT, CorruptCheckpoint
from .dtypes import dtype_of
from .store import Storage, natural
from .stream import COUNT_BYTES, CountedStore

_BLOCK = 512
_MAX_HEADERS = 32
_MEMBERS = (b"storages", b"tensors", b"pickle")
_RANK = struct.Struct("<I4x")
_REBUILD = Global("torch._utils._rebuild_tensor")


class TarStore(CountedStore):
    layout = "legacy tar"

    def __init__(self, blob: Blob, budget: Budget) -> None:
        super().__init__(blob, budget)
        self._objects: dict[str, Storage | Record] = {}
        spans = _members(blob)
        storages, tensors, main = readers = [
            Unpickler(blob.window(*spans[name]), budget) for name in _MEMBERS
        ]
        self._read_storages(storages, spans[b"storages"][0])
        self._read_tensors(tensors)
        self.root = main.load()
        for reader in readers:
            self._take_names(reader)

    def resolve(self, reference: Any) -> Any:
        return reference if type(reference) is tuple else self._objects[_key(reference)]

    def _read_storages(self, table: Unpickler, start: int) -> None:
        cursor = table.cursor
        storages: dict[str, Storage] = {}
        for _ in range(natural(table.load())):
            key, _, kind = table.load()
            dtype, offset = dtype_of(kind), start + cursor.position
            count = int.from_bytes(cursor.read(COUNT_BYTES), "little")
            storage = Storage(self, _key(key), dtype, count * dtype.block_bytes)
            self._add(storage, offset)
            storages[storage.key] = storage
            cursor.skip(storage.nbytes)
        views = {
            _key(key): storages[_key(whole)].part(offset, count)
            for key, whole, offset, count in table.load()
        }
        self._objects |= storages | views

    def _read_tensors(self, table: Unpickler) -> None:
        for _ in range(natural(table.load())):
            key, storage_key, _ = table.load()
            (rank,) = table.cursor.unpack(_RANK)
            limits.check("rank", rank, f"{self.blob.url}: the rank of a tensor")
            *numbers, offset = table.cursor.unpack(struct.Struct(f"<{2 * rank + 1}q"))
            storage = None if storage_key is None else self._objects[_key(storage_key)]
            view = (storage, offset, numbers[:rank], numbers[rank:])
            self._objects[_key(key)] = Record(_REBUILD, view if storage else ())


def _key(key: Any) -> str:
    return key if type(key) is str else str(natural(key))


def _members(blob: Blob) -> dict[bytes, tuple[int, int]]:
    """The offset and size of each member that matters."""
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
            raise CorruptCheckpoint(
                f"{blob.url}: the member {name.decode('latin-1')!r} ends at byte "
                f"{start + size:,}, but the file has only {blob.size:,} bytes. {CUT_SHORT}"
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
    return natural(int(field.strip(b"\0 ") or b"0", 8))
