"""Lists the objects that `torch.save`, `pickle.dump` and `numpy.save` wrote to one file.

Most files have one. But each of those can be handed a file that is already open, so any mixture
of them can follow one another.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from ....fs import Blob, LimitExceeded
from ....fs._internal import cached_property
from ..._encodings.pickle.budget import Budget
from ..._encodings.pickle.objects import Record, items_of
from ..._engine.source import unreadable
from ..._model.listing import Check, Listing
from ..._model.rows import TensorSpec
from ..._support.errors import CorruptCheckpoint, OtherKind, UnsupportedFeature, parsing
from ..._support.notes import unexplained_bytes
from ..appended import Listed, list_appended, merged
from ..target import Target
from .archive import ArchiveStore
from .reader import list_store, store_of
from .signatures import is_main_pickle, is_pickle, is_stream
from .stream import PlainStore, StreamStore

if TYPE_CHECKING:
    from ..._encodings.npy import Headers, SavedArray
    from ..._encodings.zip import ZipArchive
    from ..._encodings.zip_series import PlacedArchive

_SIGNATURE_BYTES = 32
# Paddle leaves no mark on a dict that already holds NumPy arrays, so then only the name can tell.
_PADDLE_ENDINGS = (".pdparams", ".pdopt")
# A longer array of objects is a data set, whose listing should not cost a pass over it.
_MAX_UNPICKLED_ITEMS = 10_000


def read_listing(target: Target) -> Listing:
    blob = target.blob
    objects = SavedObjects(blob)
    objects.pickles.in_paddle = target.name.lower().endswith(_PADDLE_ENDINGS)
    store = store_of(target, objects.budget)
    is_series = type(store) is ArchiveStore and store.notes and objects.starts_with_archive()
    if isinstance(store, PlainStore) or is_series:
        listing = objects.listing()
    else:
        listing = list_appended(blob, Listed(list_store(store), store.end), objects.list_at)
    if isinstance(store, PlainStore) and not listing:
        raise OtherKind(f"{target.url}: the file is a pickle, but has no tensor or array in it.")
    return listing.replace(files={target.url: blob.size})


class SavedObjects:
    """The objects in one file, which share one budget. They are asked for front to back."""

    def __init__(self, blob: Blob, list_npz: Callable[[ZipArchive], Listing] | None = None) -> None:
        """`list_npz` lists an archive that is not PyTorch's, if the file may have such."""
        self.budget = Budget(blob.url, blob.size)
        self._blob = blob
        self._list_npz = list_npz
        self.pickles = PlainStore(blob, self.budget)

    def starts_with_archive(self) -> bool:
        """Tell whether a series of zip archives leads back to the file's first byte."""
        return 0 in self._archives

    def listing(self, offset: int = 0) -> Listing:
        """List all the objects from `offset` on. The first is a pickle if it is nothing else."""
        first = self.list_at(offset) or self._list_pickle(offset)
        return list_appended(self._blob, first, self.list_at)

    def list_at(self, offset: int) -> Listed | None:
        blob = self._blob
        head = blob.read(offset, min(_SIGNATURE_BYTES, blob.size - offset))
        if is_stream(head):
            store = StreamStore(blob.window(offset, blob.size - offset), self.budget)
            return Listed(list_store(store), offset + store.end)
        if is_pickle(head):
            return self._list_pickle(offset)
        if head.startswith(b"\x93NUMPY"):
            array = self._headers.read(blob, offset)
            if array.descr.is_pickled:
                return self._list_objects(None, array, self.pickles)
            listing = Listing.of([array.row("tensor")], problems=array.problems(None))
            return Listed(listing, array.end)
        if head.startswith(b"PK") and offset in self._archives:
            archive, end = self._archives[offset]
            if any(map(is_main_pickle, archive.members)):
                return Listed(list_store(ArchiveStore(archive, self.budget)), end)
            if self._list_npz:
                return Listed(self._list_npz(archive), end)
        return None

    def with_members(self, listing: Listing, pickled: Mapping[str, SavedArray]) -> Listing:
        """Add to an .npz archive's listing what is in its arrays of Python objects."""
        parts = [listing]
        for name, array in pickled.items():
            store = PlainStore(array.blob, self.budget)
            store.pickle = array.blob
            part, end = self._list_objects(name, array, store)
            notes = unexplained_bytes(array.blob.url, array.blob.size - end, "follow the array")
            checks = [*part.checks, Check(name, array.blob._verify)]
            parts.append(part.replace(notes=[*part.notes, *notes], checks=checks))
        return merged(parts)

    def _list_pickle(self, offset: int) -> Listed:
        self.pickles.start_at(offset)
        return Listed(list_store(self.pickles), self.pickles.end)

    def _list_objects(self, name: str | None, array: SavedArray, store: PlainStore) -> Listed:
        """List the arrays inside an array of objects, or else that array, which cannot be read."""
        whole = array.row("tensor" if name is None else name)
        if array.spec.size > _MAX_UNPICKLED_ITEMS:
            return Listed(Listing.of([whole]), array.end)
        try:
            with parsing(array.blob.url, whole.name):
                store.start_at(array.start)
                listing = list_store(store, name, _only_item if array.spec.shape == () else None)
        except (CorruptCheckpoint, LimitExceeded, UnsupportedFeature) as error:
            return Listed(Listing.of([whole._replace(place=unreadable(error))]), array.end)
        metadata = listing.load_metadata()
        del metadata["pytorch_layout"]
        if not listing:
            spec = TensorSpec(whole.spec.shape, whole.spec.dtype, store.end - array.start)
            listing = listing.with_rows([whole._replace(spec=spec)])
        return Listed(listing.replace(metadata=metadata), store.end)

    @cached_property
    def _archives(self) -> dict[int, PlacedArchive]:
        from ..._encodings.zip_series import archives_in

        return archives_in(self._blob)

    @cached_property
    def _headers(self) -> Headers:
        from ..._encodings.npy import Headers

        return Headers(self._blob)


def _only_item(array: object) -> object:
    """Return the object that NumPy wrapped in an array without axes in order to save it."""
    if isinstance(array, Record) and type(array.state) is tuple and array.state:
        return items_of(array.state[-1], 1)[0]
    return array
