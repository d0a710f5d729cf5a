"""The archives in a .distcp file, each of which holds one chunk of a tensor or one object."""

from functools import partial
from typing import NamedTuple

from ....fs import Blob, limits
from ....fs._internal import BytesBlob
from ..._encodings.joined import JoinedBlob
from ..._encodings.pickled import Budget
from ..._encodings.zip import MAGIC, ZipArchive
from ..._encodings.zstd import Decoders, ZstdBlob, measure
from ..._engine.source import Source, resolve
from ..._engine.wrappers import Checksummed
from ..._support.errors import CorruptCheckpoint, UnsupportedFeature
from ..pytorch import is_stream
from ..pytorch.archive import ArchiveStore
from ..pytorch.store import Store
from ..pytorch.stream import StreamStore
from ..pytorch.tree import Tree
from ..target import Target
from .index import Piece

_TAIL_BYTES = 65 << 10  # As much as is searched for the directory of a zip.


class Saved(NamedTuple):
    store: Store
    tree: Tree


class Pieces:
    """Those of one checkpoint. Each may expand only by its share of what all of them may."""

    def __init__(self, index: Target, count: int, stored_bytes: int) -> None:
        self.index = index
        self.decoders = Decoders()
        self._stored_bytes = stored_bytes
        allowed = max(limits.expansion_bytes, stored_bytes * limits.expansion_ratio)
        self._share = min(allowed // max(count, 1), limits.expansion_bytes)

    def chunk(self, name: str, piece: Piece | None, nbytes: int) -> Source:
        store, tree = self.open(name, piece, nbytes=nbytes)
        if len(tree.variables) != 1:
            raise CorruptCheckpoint(f"{store.blob.url}: is not one tensor.")
        [variable] = tree.variables.values()
        return Checksummed(resolve(variable._source), partial(verify_store, store))

    def open(
        self, name: str, piece: Piece | None, budget: Budget | None = None, nbytes: int = 0
    ) -> Saved:
        """What a piece holds, under its name. `nbytes` is the size that the index gives a chunk."""
        if piece is None:
            raise CorruptCheckpoint(f"{self.index.url}: does not say where a piece of {name!r} is.")
        file = self.index.sibling(piece.file).blob
        blob = file.window(piece.offset, piece.length, f"{file.url} ({name!r})")
        for transform in reversed(piece.transforms):
            blob = self._undone(transform, blob, piece, nbytes)
        head = blob.read(0, min(32, blob.size))
        if not head.startswith(MAGIC) and not is_stream(head):
            raise CorruptCheckpoint(
                f"{blob.url}: what is at byte {piece.offset:,} was not written by torch.save. "
                "The file is damaged, or was written with another serialization_format."
            )
        budget = budget or Budget(blob.url, piece.length, self._share)
        store = (
            StreamStore(blob, budget) if is_stream(head) else ArchiveStore(ZipArchive(blob), budget)
        )
        if store.problems:
            raise store.problems[0]
        tree = Tree(store, {})
        tree.visit(name, store.root)
        return Saved(store, tree)

    def _undone(self, transform: str, blob: Blob, piece: Piece, nbytes: int) -> Blob:
        """Nothing records the size of a compressed piece, so that takes a pass of its own."""
        url = blob.url
        if transform != "stream.zstd/1":
            raise UnsupportedFeature(f"{url}: is stored through the extension {transform!r}.")
        limits.check_expansion(nbytes, self._stored_bytes, url)
        most = nbytes + max(self._share, piece.length * limits.expansion_ratio)
        size, tail = measure(blob, most, _TAIL_BYTES, url)
        if size > most:
            fact = f"{url}: expands to over {most:,} bytes from {piece.length:,} stored"
            raise limits.exceeded("expansion_ratio", fact)
        body = ZstdBlob(blob, size, self.decoders, url).window(0, size - len(tail))
        return JoinedBlob([body, BytesBlob(tail, url)])


def verify_store(store: Store) -> bool:
    vouched = [check.run() for check in store.checks(covered=set())]
    return bool(vouched) and all(vouched)
