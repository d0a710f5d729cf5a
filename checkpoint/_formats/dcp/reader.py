"""Puts tensors together from their chunks. Listing reads only the index."""

import re
from functools import partial
from math import prod
from typing import Any

from ....fs import CkptlensError, NotFound, StorageError, limits
from ....fs._internal import Extent, parallel_map
from ..._encodings.pickle.budget import Budget
from ..._engine.source import Source
from ..._model.listing import Check, Listing
from ..._model.metadata import Elided
from ..._model.rows import Row, TensorSpec
from ..._support.errors import CutShort, parsing
from ..._support.names import unique_name
from ..._support.notes import unexplained_bytes
from ..parts import open_parts
from ..pytorch.leaves import MIN_ROOM
from ..pytorch.tree import Tree
from ..target import Target
from .index import Entry, Index, Piece
from .pieces import Pieces, refuse_safetensors

_RANK_INDEX = re.compile(r"__\d+\.metadata")
_MAX_OBJECT_BYTES = 64 << 10
_MAX_OBJECTS = 256


def read_listing(target: Target) -> Listing:
    if target.name.endswith(".distcp"):
        raise NotFound(
            f"{target.url}: is part of a distributed checkpoint whose .metadata is missing. "
            "That file is written last, so the save may not have finished."
        )
    folder, index = target.parent, Index()
    indexes = _indexes(target)
    for each in indexes:
        with parsing(each.url):
            index.add(each.blob)
    limits.check("shards", len(index.files), f"{target.url}: the number of shards")
    _ = folder.entries  # Listed once, not by every thread.
    # Each part is given the folder, so that a name that leads out of it counts as missing.
    parts = open_parts(
        target, [*index.files], lambda _: folder, partial(_data_file, index), "shard"
    )
    found = Listing.join([Listing(files={each.url: each.blob.size for each in indexes}), *parts])
    count = index.count_pieces(partial(_explain_overlap, folder))
    pieces = Pieces(target, count, sum(found.files.values()))
    return Listing.of(
        (
            Row(
                name, TensorSpec(entry.shape, entry.dtype), partial(_assembled, pieces, name, entry)
            )
            for name, entry in index.tensors.items()
        ),
        files=found.files,
        metadata=partial(_metadata, pieces, index.objects, set(index.globals)),
        problems=found.problems,
        notes=[*index.notes, *found.notes],
        checks=[Check(x, partial(pieces.verify_object, x, at)) for x, at in index.objects.items()],
        close=pieces.decoders.clear,
    )


def _indexes(target: Target) -> list[Target]:
    if not _RANK_INDEX.fullmatch(target.name):
        return [target]
    folder = target.parent
    names = list(filter(_RANK_INDEX.fullmatch, folder.entries or ()))
    while folder.entries is None and folder.has_file(name := f"__{len(names)}.metadata"):
        names.append(name)
        limits.check("shards", len(names), f"{folder.url}: the number of ranks")
    return [folder.child(name) for name in names] or [target]


def _explain_overlap(folder: Target, name: str, offset: int) -> None:
    if folder.has_file(name) and offset < (blob := folder.child(name).blob).size:
        refuse_safetensors(blob.read(offset, min(32, blob.size - offset)), blob.url)


def _data_file(index: Index, name: str, folder: Target) -> Listing:
    """Find a data file's size, without opening it if the folder's listing tells."""
    if not folder.has_file(name):
        raise NotFound(name)
    file, listed, needed = folder.child(name), (folder.entries or {}).get(name), index.files[name]
    size = listed.size if listed and listed.size else file.blob.size
    cut = CutShort(
        f"{file.url}: its last piece ends at byte {needed:,}, but the file has only {size:,} bytes."
    )
    notes = unexplained_bytes(file.url, size - needed, "follow its last piece")
    return Listing(files={file.url: size}, problems=[cut] if size < needed else [], notes=notes)


def _assembled(pieces: Pieces, name: str, entry: Entry) -> Source:
    from ..._engine.tiled import Located, Tile, Tiled

    index, bytes_of = pieces.index, entry.dtype.stored_bytes
    tiles = [
        Tile(
            origin,
            shape,
            Located(
                partial(pieces.chunk, name, piece, bytes_of(prod(shape))),
                partial(_locate, index, piece),
            ),
        )
        for origin, shape, piece in entry.chunks.values()
    ]
    what = f"{index.url}: {name!r}"
    return Tiled(entry.shape, entry.dtype, tiles, what, is_local=index.blob.is_local)


def _locate(index: Target, piece: Piece | None) -> Extent | None:
    return piece and Extent(index.sibling(piece.file), piece.offset, piece.length, has_framing=True)


def _metadata(pieces: Pieces, objects: dict[str, Piece | None], named: set[str]) -> dict[str, Any]:
    """Read the first few small objects as metadata. Each is an archive of its own."""
    index = pieces.index
    cheap = [
        name
        for name, piece in objects.items()
        if piece and piece.length <= _MAX_OBJECT_BYTES and not piece.transforms
    ][:_MAX_OBJECTS]
    budget = Budget(index.url, index.blob.size)  # One for all, to keep `info` quick.

    def read(name: str) -> Tree | None:
        try:
            with parsing(index.url, name):
                return pieces.open(name, objects[name], budget)
        except StorageError:
            raise
        except CkptlensError:
            return None  # `verify` says why.

    opened = dict(zip(cheap, parallel_map(read, cheap, index.blob._io.small_width), strict=True))
    named = named.union(*(tree.store.globals for tree in opened.values() if tree))
    metadata: dict[str, Any] = {"pickle_globals": sorted(named)}
    room = MIN_ROOM
    for name, piece in objects.items():
        tree = opened.get(name)
        room -= tree.leaves.size if tree else 0
        leaves = tree.leaves.values if tree else {}
        if piece and (tree is None or tree.rows or room < 0):
            leaves = {name: Elided(f"<an object of {piece.length:,} bytes>")}
        for key, value in leaves.items():
            metadata[unique_name(key, metadata)] = value
    return metadata
