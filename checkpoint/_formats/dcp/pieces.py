"""The archives in a .distcp file, each of which holds one chunk of a tensor or one object."""

from ....fs import Blob, limits
from ....fs._blob import BytesBlob
from ..._encodings.pickled import Budget
from ..._encodings.zip import MAGIC, ZipArchive
from ..._encodings.zstd import decompress
from ..._engine.source import Source, resolve
from ..._errors import CorruptCheckpoint, UnsupportedFeature
from ..._target import Target
from ..pytorch import is_stream
from ..pytorch.archive import ArchiveStore
from ..pytorch.sources import Vouched
from ..pytorch.stream import StreamStore
from ..pytorch.tree import Tree
from .index import Piece


class Saved:
    """What one piece holds, under the name that the index gives it."""

    def __init__(
        self, index: Target, name: str, piece: Piece | None, budget: Budget | None = None
    ) -> None:
        if piece is None:
            raise CorruptCheckpoint(f"{index.url}: does not say where a piece of {name!r} is.")
        file = index.sibling(piece.file).blob
        blob = file.window(piece.offset, piece.length, f"{file.url} ({name!r})")
        for transform in reversed(piece.transforms):
            blob = _undone(transform, blob)
        head = blob.read(0, min(32, blob.size))
        if not head.startswith(MAGIC) and not is_stream(head):
            raise CorruptCheckpoint(
                f"{blob.url}: what is at byte {piece.offset:,} was not written by torch.save. "
                "The file is damaged, or was written with another serialization_format."
            )
        budget = budget or Budget(blob.url, piece.length)
        self.store = (
            StreamStore(blob, budget) if is_stream(head) else ArchiveStore(ZipArchive(blob), budget)
        )
        if self.store.problems:
            raise self.store.problems[0]
        self.tree = Tree(self.store, {})
        self.tree.visit(name, self.store.root)

    def source(self) -> Source:
        if len(self.tree.variables) != 1:
            raise CorruptCheckpoint(f"{self.store.blob.url}: is not one tensor.")
        [variable] = self.tree.variables.values()
        return Vouched(resolve(variable._source), self.verify)

    def verify(self) -> bool:
        vouched = [check.run() for check in self.store.checks(covered=set())]
        return bool(vouched) and all(vouched)


def _undone(transform: str, blob: Blob) -> Blob:
    if transform != "stream.zstd/1":
        raise UnsupportedFeature(f"{blob.url}: is stored through the extension {transform!r}.")
    limits.check("decoded_bytes", blob.size, f"{blob.url}: its size")
    justified = max(limits.expansion_bytes, blob.size * limits.expansion_ratio)
    plain = decompress(blob.read(), min(justified, limits.decoded_bytes), blob.url)
    limits.check_expansion(len(plain), blob.size, blob.url)
    limits.check("decoded_bytes", len(plain), f"{blob.url}: its decompressed size")
    return BytesBlob(plain, blob.url)
