"""Puts tensors together from their chunks. Listing reads only the index."""

from functools import partial
from math import prod
from typing import Any

from ....fs import CkptlensError, NotFound, StorageError, limits
from ....fs._internal import parallel_map
from ..._encodings.pickled import Budget
from ..._engine.source import Source
from ..._model.listing import Check
from ..._model.variable import Variable
from ..._support.errors import CUT_SHORT, CorruptCheckpoint, parsing
from ..._support.names import unique_name
from ..base import Contents
from ..pytorch.plain import MIN_ROOM
from ..target import Target
from . import RANK_INDEX
from .index import Entry, Index, Piece
from .pieces import Pieces, Saved, verify_store

_MAX_OBJECT_BYTES = 64 << 10
_MAX_OBJECTS = 256


def read_contents(target: Target) -> Contents:
    if target.name.endswith(".distcp"):
        raise NotFound(
            f"{target.url}: is part of a distributed checkpoint whose .metadata is missing. "
            "That file is written last, so the save may not have finished."
        )
    folder, index = target.parent, Index()
    indexes = _indexes(target)
    for each in indexes:
        index.add(each.blob)
    limits.check("shards", len(index.files), f"{target.url}: the number of shards")
    width = target.blob._io.small_width
    files = {each.url: each.blob.size for each in indexes}
    problems: list[CkptlensError] = []
    _ = folder.entries  # Listed once, not by every thread.
    sizes = parallel_map(partial(_size, folder), index.files, width)
    for (name, needed), size in zip(index.files.items(), sizes, strict=True):
        if size is None:
            problems.append(NotFound(f"{target.url}: the shard {name!r} is missing. {CUT_SHORT}"))
            continue
        url = folder.child(name).url
        files[url] = size
        if size < needed:
            problems.append(
                CorruptCheckpoint(
                    f"{url}: its last piece ends at byte {needed:,}, "
                    f"but the file has only {size:,} bytes. {CUT_SHORT}"
                )
            )
    pieces = Pieces(target, index.count_pieces(), sum(files.values()))
    variables = [
        Variable(name, entry.shape, entry.dtype, partial(_assembled, pieces, name, entry))
        for name, entry in index.tensors.items()
    ]
    checks = [
        Check(name, partial(_verify_object, pieces, name, piece))
        for name, piece in index.objects.items()
    ]
    metadata = partial(_metadata, pieces, index.objects, index.globals, width)
    return Contents(
        variables, files, metadata, problems, checks=checks, close=pieces.decoders.clear
    )


def _indexes(target: Target) -> list[Target]:
    if not RANK_INDEX.fullmatch(target.name):
        return [target]
    folder = target.parent
    names = list(filter(RANK_INDEX.fullmatch, folder.entries or ()))
    while folder.entries is None and folder.has_file(name := f"__{len(names)}.metadata"):
        names.append(name)
        limits.check("shards", len(names), f"{folder.url}: the number of ranks")
    return [folder.child(name) for name in names] or [target]


def _size(folder: Target, name: str) -> int | None:
    if not folder.has_file(name):
        return None
    listed = (folder.entries or {}).get(name)
    return listed.size if listed and listed.size else folder.child(name).blob.size


def _assembled(pieces: Pieces, name: str, entry: Entry) -> Source:
    from ..._engine.tiled import Tile, Tiled

    index, bytes_of = pieces.index, entry.dtype.stored_bytes
    tiles = [
        Tile(origin, shape, partial(pieces.chunk, name, piece, bytes_of(prod(shape))))
        for origin, shape, piece in entry.chunks.values()
    ]
    what = f"{index.url}: {name!r}"
    return Tiled(entry.shape, entry.dtype, tiles, what, is_local=index.blob.is_local)


def _verify_object(pieces: Pieces, name: str, piece: Piece | None) -> bool:
    with parsing(pieces.index.url, name):
        return verify_store(pieces.open(name, piece).store)


def _metadata(
    pieces: Pieces, objects: dict[str, Piece | None], named: set[str], width: int
) -> dict[str, Any]:
    """Each object is an archive of its own, so only the first few small ones are read."""
    index = pieces.index
    cheap = [
        name
        for name, piece in objects.items()
        if piece and piece.length <= _MAX_OBJECT_BYTES and not piece.transforms
    ][:_MAX_OBJECTS]
    budget = Budget(index.url, index.blob.size)  # One for all, to keep `info` quick.

    def read(name: str) -> Saved | None:
        try:
            with parsing(index.url, name):
                return pieces.open(name, objects[name], budget)
        except StorageError:
            raise
        except CkptlensError:
            return None  # `verify` says why.

    opened = dict(zip(cheap, parallel_map(read, cheap, width), strict=True))
    named = named.union(*(saved.store.globals for saved in opened.values() if saved))
    metadata: dict[str, Any] = {"pickle_globals": sorted(named)}
    room = MIN_ROOM
    for name, piece in objects.items():
        saved = opened.get(name)
        room -= saved.tree.leaves.size if saved else 0
        leaves = saved.tree.leaves.values if saved else {}
        if piece and (saved is None or saved.tree.variables or room < 0):
            leaves = {name: f"<an object of {piece.length:,} bytes>"}
        for key, value in leaves.items():
            metadata[unique_name(key, metadata)] = value
    return metadata
