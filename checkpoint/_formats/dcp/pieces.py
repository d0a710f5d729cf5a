"""Opens the archives in a .distcp file, each of which holds one chunk of a tensor or one object."""

from functools import partial

from ....fs import Blob, limits
from ....fs._internal import JoinedBlob
from ..._encodings.pickle.budget import Budget
from ..._encodings.zip import MAGIC, ZipArchive
from ..._encodings.zstd import Decoders, ZstdBlob, measure
from ..._engine.source import Source
from ..._engine.wrappers import Checksummed
from ..._support.errors import CorruptCheckpoint, UnsupportedFeature, parsing
from ..pytorch.archive import ArchiveStore
from ..pytorch.signatures import is_stream
from ..pytorch.store import Store
from ..pytorch.stream import StreamStore
from ..pytorch.tree import Tree
from ..target import Target
from .index import Piece
from .streamed import END_BYTES, StreamedArchive, from_the_front

_ZSTD = "stream.zstd/1"
_TAIL_BYTES = 65 << 10  # As much as is searched for the directory of a zip.


class Pieces:
    """The pieces of one checkpoint. Each may expand only by its share of what all of them may."""

    def __init__(self, index: Target, count: int, stored_bytes: int) -> None:
        self.index = index
        self.decoders = Decoders()
        self._stored_bytes = stored_bytes
        allowed = max(limits.expansion_bytes, stored_bytes * limits.expansion_ratio)
        self._share = min(allowed // max(count, 1), limits.expansion_bytes)

    def chunk(self, name: str, piece: Piece | None, nbytes: int) -> Source:
        tree = self._streamed(name, piece, nbytes) or self.open(name, piece, nbytes=nbytes)
        if len(tree.rows) != 1:
            raise CorruptCheckpoint(f"{tree.store.blob.url}: is not one tensor.")
        [row] = tree.rows.values()
        return Checksummed(row.source(), partial(_verify, tree.store))

    def verify_object(self, name: str, piece: Piece | None) -> bool:
        with parsing(self.index.url, name):
            return _verify(self.open(name, piece).store)

    def open(
        self, name: str, piece: Piece | None, budget: Budget | None = None, nbytes: int = 0
    ) -> Tree:
        """List what a piece holds, under its name. `nbytes` is a chunk's size in the index."""
        if piece is None:
            raise CorruptCheckpoint(f"{self.index.url}: does not say where a piece of {name!r} is.")
        blob = self._stored(name, piece)
        for transform in reversed(piece.transforms):
            blob = self._decompressed(transform, blob, piece, nbytes)
        head = blob.read(0, min(32, blob.size))
        if not head.startswith(MAGIC) and not is_stream(head):
            refuse_safetensors(head, blob.url)
            raise CorruptCheckpoint(
                f"{blob.url}: what is at byte {piece.offset:,} was not written by torch.save. "
                "The file is damaged, or was written with another serialization_format."
            )
        budget = budget or Budget(blob.url, piece.length, self._share)
        store = (
            StreamStore(blob, budget) if is_stream(head) else ArchiveStore(ZipArchive(blob), budget)
        )
        root = store.load()
        if store.problems:
            raise store.problems[0]
        return _tree(store, name, root)

    def _stored(self, name: str, piece: Piece) -> Blob:
        file = self.index.sibling(piece.file).blob
        return file.window(piece.offset, piece.length, f"{file.url} ({name!r})")

    def _streamed(self, name: str, piece: Piece | None, nbytes: int) -> Tree | None:
        """List a large compressed chunk from its first bytes, if they say enough."""
        if piece is None or piece.transforms != (_ZSTD,) or nbytes <= END_BYTES:
            return None
        stored = self._stored(name, piece)
        limits.check_expansion(nbytes, self._stored_bytes, stored.url)
        stream = ZstdBlob(stored, nbytes + 2 * END_BYTES, self.decoders, stored.url)
        if (archive := from_the_front(stream, nbytes)) is None:
            return None
        store = ArchiveStore(archive, Budget(stored.url, piece.length, self._share))
        root = store.load()
        return None if store.problems else _tree(store, name, root)

    def _decompressed(self, transform: str, blob: Blob, piece: Piece, nbytes: int) -> Blob:
        """Undo a transform. Nothing records the size of the result, so that takes its own pass."""
        url = blob.url
        if transform != _ZSTD:
            raise UnsupportedFeature(f"{url}: is stored through the extension {transform!r}.")
        limits.check_expansion(nbytes, self._stored_bytes, url)
        most = nbytes + max(self._share, piece.length * limits.expansion_ratio)
        size, tail = measure(blob, most, _TAIL_BYTES, url)
        if size > most:
            fact = f"{url}: expands to over {most:,} bytes from {piece.length:,} stored"
            raise limits.exceeded("expansion_ratio", fact)
        stream, start = ZstdBlob(blob, size, self.decoders, url), size - len(tail)
        return JoinedBlob([stream.window(0, start), stream.known(start, tail)])


def refuse_safetensors(head: bytes, url: str) -> None:
    """Raise if a piece starts as a safetensors file, whose offset all its tensors are given."""
    if head[4:10] == b'\0\0\0\0{"':
        raise UnsupportedFeature(
            f"{url}: was saved by FileSystemWriter with serialization_format=SAFETENSORS, which "
            "PyTorch cannot load either. HuggingFaceStorageWriter saves readable safetensors."
        )


def _tree(store: Store, name: str, root: object) -> Tree:
    tree = Tree(store, {})
    tree.visit(name, root)
    return tree


def _verify(store: Store) -> bool:
    if isinstance(store, ArchiveStore) and isinstance(store.archive, StreamedArchive):
        return store.archive.verify_all()
    checksummed = [check.run() for check in store.checks()]
    return bool(checksummed) and all(checksummed)
