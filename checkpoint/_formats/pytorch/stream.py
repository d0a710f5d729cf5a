"""The layout from before PyTorch 1.6: five pickles, then the storages.

    | magic | version | system | the object | keys | count | elements | count | elements | ...

Storages follow in the order of the keys, little-endian, each after its element count in 8 bytes.
The object declares their sizes, so their offsets are known without reading any of them.

Outside `torch.save`, a storage pickles itself as such a stream inside a bytes object.
"""

from typing import NamedTuple

from ....fs import Blob
from ..._encodings.pickle import Unpickler
from ..._encodings.pickled import Budget
from ..._support.errors import CUT_SHORT, CorruptCheckpoint, UnsupportedFeature
from . import STREAM_MAGIC
from .store import Storage, Store

_VERSION = 1001
COUNT_BYTES = 8


class Extent(NamedTuple):
    offset: int
    """Of the count that precedes the elements."""
    nbytes: int
    itemsize: int


class CountedStore(Store):
    """Storages that lie in the file itself, each after its element count."""

    def __init__(self, blob: Blob, budget: Budget) -> None:
        super().__init__(blob, budget)
        self._extents: dict[str, Extent] = {}

    def open(self, key: str, nbytes: int | None) -> Blob:
        url, extent = self.blob.url, self._extents.get(key)
        if extent is None:
            raise CorruptCheckpoint(f"{url}: the file lacks the storage {key!r}.")
        count = int.from_bytes(self.blob.read(extent.offset, COUNT_BYTES), "little")
        declared = extent.nbytes if nbytes is None else nbytes
        if not count * extent.itemsize == extent.nbytes == declared:
            raise CorruptCheckpoint(
                f"{url}: the pickle declares {declared:,} bytes for the storage {key!r}, "
                f"but the file holds {count * extent.itemsize:,}."
            )
        return self.blob.window(extent.offset + COUNT_BYTES, extent.nbytes)

    def _add(self, storage: Storage, offset: int) -> int:
        """Note where a storage's count is. Returns where the storage ends."""
        if not storage.dtype.block_bytes:
            raise UnsupportedFeature(
                f"{self.blob.url}: has a {storage.dtype}, whose element size is unknown, "
                "so the storages after it cannot be found."
            )
        self._extents[storage.key] = Extent(offset, storage.nbytes, storage.dtype.block_bytes)
        return offset + COUNT_BYTES + storage.nbytes


class StreamStore(CountedStore):
    layout = "legacy stream"

    def __init__(self, blob: Blob, budget: Budget) -> None:
        super().__init__(blob, budget)
        unpickler = Unpickler(blob, budget)
        if unpickler.load() != STREAM_MAGIC:
            raise CorruptCheckpoint(f"{blob.url}: does not start with PyTorch's magic number.")
        if unpickler.load() != _VERSION:
            raise UnsupportedFeature(f"{blob.url}: is not in version {_VERSION} of its layout.")
        unpickler.load()
        self.root = unpickler.load()
        keys = unpickler.load()
        self._take_names(unpickler)

        declared: dict[str, Storage] = {}
        budget.spend(4 * len(unpickler.references))
        for reference in unpickler.references:
            whole = self.resolve(reference.id[:5]) if type(reference.id) is tuple else None
            if type(whole) is Storage:
                declared.setdefault(whole.key, whole)
        end = unpickler.cursor.position
        for key in keys:
            if type(key) is not str or key not in declared:
                raise CorruptCheckpoint(f"{blob.url}: lists a storage that its pickle lacks.")
            end = self._add(declared.pop(key), end)
        if declared:
            self.problems.append(
                CorruptCheckpoint(f"{blob.url}: the file lacks the storage {min(declared)!r}.")
            )
        if end > blob.size:
            self.problems.append(
                CorruptCheckpoint(
                    f"{blob.url}: its storages end at byte {end:,}, but the file has only "
                    f"{blob.size:,} bytes. {CUT_SHORT}"
                )
            )
        elif end < blob.size:
            self.notes.append(
                f"{blob.size - end:,} bytes follow the last storage. If several objects were "
                "saved to this file, only the first is shown."
            )


class PlainStore(CountedStore):
    """What `pickle.dump` writes. Any storages are inside the pickle."""

    layout = "plain pickle"

    def __init__(self, blob: Blob, budget: Budget) -> None:
        super().__init__(blob, budget)
        unpickler = Unpickler(blob, budget)
        self.root = unpickler.load()
        self._take_names(unpickler)
