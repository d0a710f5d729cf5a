"""Reads the layout from before PyTorch 1.6: five pickles, then the storages.

    | magic | version | system | the object | keys | count | elements | count | elements | ...

Storages follow in the order of the keys, little-endian, each after its element count in 8 bytes.
The object declares their sizes, so their offsets are known without reading any of them.

Outside `torch.save`, a storage pickles itself as such a stream inside a bytes object.
"""

from typing import Any

from ....fs import Blob
from ..._encodings.pickle.budget import Budget
from ..._encodings.pickle.objects import items_of
from ..._encodings.pickle.unpickler import Unpickler
from ..._support.errors import CorruptCheckpoint, CutShort, UnsupportedFeature
from .signatures import STREAM_MAGIC
from .store import Storage, Store

_VERSION = 1001
COUNT_BYTES = 8


class CountedStore(Store):
    """A file in which each storage lies after its element count."""

    def __init__(self, blob: Blob, budget: Budget) -> None:
        super().__init__(blob, budget)
        self._places: dict[str, tuple[int, int, int]] = {}  # Offset of the count, size, itemsize.

    def open(self, storage: Storage) -> Blob:
        if storage.key not in self._places:
            raise self._lacks(storage.key)
        offset, nbytes, itemsize = self._places[storage.key]
        held = int.from_bytes(self.blob.read(offset, COUNT_BYTES), "little") * itemsize
        if not held == nbytes == storage.nbytes:
            raise CorruptCheckpoint(
                f"{self.blob.url}: the pickle declares {storage.nbytes:,} bytes for the storage "
                f"{storage.key!r}, but the file holds {held:,}."
            )
        return self.blob.window(offset + COUNT_BYTES, nbytes)

    def _place(self, storage: Storage, offset: int) -> int:
        """Record where a storage's count is, and return where the storage ends."""
        if not storage.dtype.block_bytes:
            raise UnsupportedFeature(
                f"{self.blob.url}: has a {storage.dtype}, whose element size is unknown, "
                "so the storages after it cannot be found."
            )
        self._places[storage.key] = offset, storage.nbytes, storage.dtype.block_bytes
        return offset + COUNT_BYTES + storage.nbytes

    def _lacks(self, key: str) -> CorruptCheckpoint:
        return CorruptCheckpoint(f"{self.blob.url}: the file lacks the storage {key!r}.")


class StreamStore(CountedStore):
    layout = "legacy stream"

    def load(self) -> Any:
        blob = self.blob
        unpickler = self._unpickler(blob)
        if unpickler.load() != STREAM_MAGIC:
            raise CorruptCheckpoint(f"{blob.url}: does not start with PyTorch's magic number.")
        if unpickler.load() != _VERSION:
            raise UnsupportedFeature(f"{blob.url}: is not in version {_VERSION} of its layout.")
        _, root, keys = (unpickler.load() for _ in range(3))

        declared = {storage.key: storage for storage in reversed(self.storages)}  # The first wins.
        end = unpickler.cursor.position
        for key in items_of(keys):
            if type(key) is not str or key not in declared:
                raise CorruptCheckpoint(f"{blob.url}: lists a storage that its pickle lacks.")
            end = self._place(declared.pop(key), end)
        if declared:
            self.problems.append(self._lacks(min(declared)))
        if end > blob.size:
            self.problems.append(
                CutShort(
                    f"{blob.url}: its storages end at byte {end:,}, but the file has only "
                    f"{blob.size:,} bytes."
                )
            )
        self.end = min(end, blob.size)
        return root


class PlainStore(CountedStore):
    """A file that `pickle.dump` or `joblib.dump` wrote. Any storages are inside the pickle."""

    layout = "plain pickle"

    def __init__(self, blob: Blob, budget: Budget) -> None:
        super().__init__(blob, budget)
        self._pickles: Unpickler | None = None
        self._start = self._series_start = 0
        self._shared_memo: list[Any] | None = None

    def start_at(self, offset: int) -> None:
        """Go on to a later pickle in the file, and forget what was found in the last one."""
        if offset != self.end:
            self._series_start, self._shared_memo = offset, None
        self._start, self.notes, self.embedded = offset, [], {}
        self.globals.clear()

    def load(self) -> Any:
        pickles = self._pickles = self._pickles or self._unpickler(self.blob)
        pickles.cursor.skip(self._start - pickles.cursor.position)
        try:
            root = pickles.load(self._shared_memo)
        except CorruptCheckpoint:
            if self._shared_memo is not None or self._start == self._series_start:
                raise
            # It may refer to objects in the pickles before it, if one `Pickler` dumped them all.
            pickles = self._pickles = self._unpickler(self.blob)
            pickles.cursor.skip(self._series_start)
            self._shared_memo = []
            while pickles.cursor.position <= self._start:
                root = pickles.load(self._shared_memo)
        self.end = pickles.cursor.position
        self.layout = "joblib" if pickles.is_joblib else PlainStore.layout
        return root
