"""Opens an object that was saved to a byte string, which was then put inside another."""

from typing import Any

from ....fs import Blob, LimitExceeded
from ..._encodings.pickle.objects import Record, Span
from ..._support.errors import CorruptCheckpoint, Malformed, UnsupportedFeature, parsing
from ..._support.notes import Caveat, unexplained_bytes
from . import arrays
from .archive import ArchiveStore
from .signatures import is_main_pickle, is_pickled_container, is_stream
from .store import Store
from .stream import PlainStore, StreamStore

_ZIP = b"PK\x03\x04"


def load_embedded(blob: Blob, outer: Store) -> Any:
    """Unpickle what `torch.save` or `pickle.dumps` wrote to `blob`, as a part of `outer`."""
    outer.budget.spend(64)
    head = blob.read(0, min(32, blob.size))
    store: Store
    if head.startswith(_ZIP):
        from ..._encodings.zip import ZipArchive

        store = ArchiveStore(archive := ZipArchive(blob), outer.budget)
        outer.budget.spend(4 * len(archive.members))
    else:
        store = (StreamStore if is_stream(head) else PlainStore)(blob, outer.budget)
    store.globals = outer.globals
    root = store.load()
    if store.problems:
        raise store.problems[0]
    excess = unexplained_bytes(blob.url, blob.size - store.end, "follow an object inside it")
    outer.notes += store.notes + excess
    return root


def object_in(name: str, value: Any, outer: Store) -> Any:
    """Return the object that the bytes `value` are a pickle of, or None if they are other bytes."""
    if isinstance(value, Record) and value.kind not in arrays.BYTES_MAKERS:
        return None
    try:
        data = arrays.inline_bytes(value)
    except (Malformed, UnicodeError):
        return None
    if isinstance(data, Span) and data.is_text and data is value:
        return None  # Text, and not bytes spelt as text.
    if isinstance(data, Span):
        head = data.head
        head = head.decode(errors="ignore").encode("latin-1", "ignore") if data.is_text else head
    else:
        head = data if b"numpy" in data or b"torch" in data else b""
    is_archive = head.startswith(_ZIP) and is_main_pickle(_first_member(head))
    if not (is_archive or is_stream(head) or is_pickled_container(head)):
        return None
    if id(value) not in outer.embedded:
        found = None
        try:
            with parsing(outer.blob.url, name):
                found = load_embedded(arrays.inline_blob(data, outer.blob.url), outer)
        except (CorruptCheckpoint, LimitExceeded, UnsupportedFeature) as error:
            outer.notes.append(Caveat(f"{name!r} starts as a pickle, but is not listed. {error}"))
        outer.embedded[id(value)] = value, found
    return outer.embedded[id(value)][1]


def _first_member(head: bytes) -> str:
    return head[30:][: int.from_bytes(head[26:28], "little")].decode(errors="replace")
