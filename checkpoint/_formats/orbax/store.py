"""A store holds an item's keys and values: the files of a folder, or a database's entries."""

from typing import NamedTuple

from ....fs import Blob, CkptlensError, limits
from ....fs._internal import BytesBlob, parallel_map
from ....fs._internal import Extent as FileExtent
from ..._model.listing import Check
from ..target import Target

_NOT_ARRAYS = ("array_metadatas",)


class Extent(NamedTuple):
    path: str
    offset: int
    length: int


class InlineBlob(BytesBlob):
    """A value that lay in a node of the database, so that the node's checksum vouches for it."""

    def _verify(self) -> bool:
        return True


class Store:
    def __init__(self, folder: Target) -> None:
        self.folder = folder
        self.values: dict[str, bytes | Extent] = {}
        self.is_listed = True
        """Whether `values` has every key. If not, others are looked for as files."""
        self.files: dict[str, int] = {}
        self.problems: list[CkptlensError] = []
        self.checks: list[Check] = []
        self.width = folder.location._io.small_width

    def get(self, key: str) -> Blob | None:
        value = self.values.get(key)
        if isinstance(value, bytes):
            return InlineBlob(value, f"{self.folder.url}/{key}")
        if value is not None:
            return self.folder.child(value.path).blob.window(value.offset, value.length)
        if self.is_listed or not self.folder.has_file(key):
            return None
        blob = self.folder.child(key).blob
        self.files[blob.url] = blob.size
        return blob

    def locate(self, key: str) -> FileExtent | None:
        """Say where a value lies, without opening its file."""
        if not isinstance(value := self.values.get(key), Extent):
            return None
        return FileExtent(self.folder.child(value.path), value.offset, value.length)

    def read(self, key: str) -> bytes:
        """Return the whole value of a key that is known to be there."""
        if isinstance(value := self.values.get(key), bytes):
            return value
        blob = self.get(key)
        assert blob is not None
        limits.check("header_bytes", blob.size, f"{self.folder.url}: the size of {key!r}")
        return blob.read()


def key_of(path: str, name: str) -> str:
    """Return the key of a chunk or a description of the array at `path`."""
    return f"{path}/{name}" if path else name  # An array saved by itself has no path.


def read_folder(folder: Target) -> Store:
    """Return a store of every file below `folder`, which is listed a level at a time."""
    store = Store(folder)
    level = [""]
    while level:
        listings = parallel_map(lambda path: folder.child(path).entries, level, store.width)
        below = []
        for path, listing in zip(level, listings, strict=True):
            store.is_listed &= listing is not None
            for name, entry in (listing or {}).items():
                key = path + name
                if not entry.is_folder:
                    store.values[key] = Extent(key, 0, entry.size)
                    store.files[folder.location.child(key).url] = entry.size
                elif key not in _NOT_ARRAYS and not (path and entry.is_link):  # Links can loop.
                    below.append(f"{key}/")
        limits.check("chunks", len(store.values), f"{folder.url}: the number of its files")
        level = below
    return store
