"""Reads a zarr array's values from its chunks.

A chunk is optionally transposed, then laid out as bytes, then compressed or checksummed. In place
of plain bytes it can be a shard: a grid of smaller chunks, with an (offset, length) pair of u64s
for each, all ones where it is absent. That index lies at the shard's start or end.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple, Protocol

import numpy as np

from ....fs import Blob, limits
from ....fs._internal import Extent, Shelf
from ..._encodings.json_schema import check_json
from ..._encodings.zstd import Decoders
from ..._engine.chunking import CHUNK_BYTES
from ..._engine.dtypes import DType
from ..._engine.gridded import Gridded
from ..._engine.source import Array, Source
from ..._engine.strided import Strided
from ..._engine.wrappers import Checksummed, Transposed
from ..._support.errors import CorruptCheckpoint, CutShort, UnsupportedFeature
from .codecs import COMPRESSORS, decode, overhead
from .expansion import ExpansionCounter
from .store import InlineBlob, Store, key_of
from .zarr import CODEC, Codec, ZarrArray, check_chunk_shape, grid_of, parse_codec

_Position = tuple[int, ...]
_INDEX_ENTRY = DType.named("uint64")
_ABSENT = 2**64 - 1
_SHARD_BYTES = 4096  # Besides its index.
_MIN_CHUNK_COST = 4096  # In bytes, against the limit on expansion.
_LAYOUTS = {
    "bytes": {"endian?": ("little", "big")},
    "sharding_indexed": {
        "chunk_shape": [int],
        "codecs": [CODEC],
        "index_codecs": [CODEC],
        "index_location?": ("start", "end"),
    },
}


class _Context(NamedTuple):
    what: str
    """The checkpoint and the variable, for messages."""
    fill: "Array | None"
    """The value of an absent chunk, or None if the writer stored all, so that it is lost."""
    decoders: Decoders
    is_local: bool


class _Encoding:
    """The way in which chunks of one shape are stored, parsed from their codecs."""

    def __init__(
        self, codecs: Sequence[Codec], shape: Sequence[int], dtype: DType, what: str, depth: int = 0
    ) -> None:
        limits.check("nesting", depth, f"{what}: the depth of its shards")
        self.shape, self.dtype = tuple(shape), dtype
        self.nbytes = prod(shape) * dtype.block_bytes
        self.order = list(range(len(shape)))  # The array's axes, in the order in which they lie.
        for number, layout in enumerate(codecs):
            if layout.name != "transpose":
                self.wrappers = codecs[number + 1 :]
                break
            check_json(layout.settings, {"order": [int]}, what, layout.name)
            if sorted(order := layout.settings["order"]) != sorted(self.order):
                raise CorruptCheckpoint(f"{what}: {str(order)[:100]} is not an order of its axes.")
            self.order = [self.order[axis] for axis in order]
        else:
            raise CorruptCheckpoint(f"{what} has no codec that lays it out as bytes.")
        self.stored_shape = [shape[axis] for axis in self.order]
        self.stored_axes = [self.order.index(axis) for axis in range(len(shape))]
        unknown = [x.name for x in self.wrappers if x.name not in (*COMPRESSORS, "crc32c")]
        if layout.name not in _LAYOUTS or unknown:
            name = unknown[0] if unknown and layout.name == "bytes" else layout.name
            raise UnsupportedFeature(f"{what} has the zarr codec {name[:40]!r}, which is not read.")
        check_json(layout.settings, _LAYOUTS[layout.name], what, layout.name)
        self.big_endian = layout.settings.get("endian") == "big"
        self.inner: _Encoding | None = None
        if layout.name == "sharding_indexed":
            self._read_sharding(layout.settings, what, depth)

    def _read_sharding(self, settings: dict[str, Any], what: str, depth: int) -> None:
        if self.wrappers:
            raise UnsupportedFeature(f"{what} applies {self.wrappers[0].name} to whole shards.")
        sides = settings["chunk_shape"]
        check_chunk_shape(sides, self.stored_shape, what)
        # The inner chunks see the axes as transposed here, so that is done for them as well.
        codecs = [Codec("transpose", {"order": self.order}), *map(parse_codec, settings["codecs"])]
        inner_shape = [sides[axis] for axis in self.stored_axes]
        self.inner = _Encoding(codecs, inner_shape, self.dtype, what, depth + 1)
        index_codecs = list(map(parse_codec, settings["index_codecs"]))
        index_shape = [*grid_of(self.stored_shape, sides), 2]
        self.index = _Encoding(index_codecs, index_shape, _INDEX_ENTRY, what, depth + 1)
        self.index_bytes = self.index.nbytes + overhead(self.index.wrappers, what)
        self.index_first = settings.get("index_location") == "start"

    @property
    def innermost(self) -> "_Encoding":
        return self if self.inner is None else self.inner.innermost


def array_source(
    store: Store,
    path: str,
    array: ZarrArray,
    all_stored: bool,
    decoders: Decoders,
    expansion: ExpansionCounter,
) -> Source:
    """Build the source of the array at `path`. `all_stored` says that no chunk was left out."""
    what, spec = f"{store.folder.url}: {path!r}", array.spec
    if spec.dtype.kind == "other":
        raise UnsupportedFeature(f"{what} has the dtype {spec.dtype}, which is not read.")
    encoding = _Encoding(array.codecs, array.chunk_shape, spec.dtype, what)
    innermost = encoding.innermost
    # Chunks at the edge are stored full size, and a tiny or absent one still takes time.
    work = prod(grid_of(spec.shape, innermost.shape)) * max(innermost.nbytes, _MIN_CHUNK_COST)
    if work > max(4 * spec.nbytes, _MIN_CHUNK_COST):
        expansion.add_expanded(work)
    fill = _fill_value(array.fill, spec.dtype, what)
    context = _Context(what, None if all_stored else fill, decoders, store.folder.location.is_local)
    return _Chunks(spec.shape, encoding, _Keys(store, path, array), context)


class _Finder(Protocol):
    def find(self, position: _Position) -> Blob | None:
        """Return the stored bytes of a chunk, or None if it is absent."""

    def locate(self, position: _Position) -> Extent | None:
        """Say where they lie, if that takes no request."""


class _Keys(NamedTuple):
    """Finds the chunks of an array in a store."""

    store: Store
    path: str
    array: ZarrArray

    def find(self, position: _Position) -> Blob | None:
        return self.store.get(key_of(self.path, self.array.key(position)))

    def locate(self, position: _Position) -> Extent | None:
        return self.store.locate(key_of(self.path, self.array.key(position)))


class _ShardIndex:
    """Finds the chunks in a shard."""

    def __init__(self, shard: Blob, encoding: _Encoding, decoders: Decoders, what: str) -> None:
        limits.check("chunks", encoding.index.nbytes // 16, f"{what}: the number of its parts")
        start = 0 if encoding.index_first else shard.size - encoding.index_bytes
        window = shard.window(start, encoding.index_bytes)
        stored = _open_chunk(window, encoding.index, decoders, what)
        self._index = stored.read(tuple(map(range, stored.shape))).transpose(
            *encoding.stored_axes, -1
        )
        self._shard = shard

    def find(self, position: _Position) -> Blob | None:
        if (extent := self.locate(position)) is None:
            return None
        if isinstance(self._shard, InlineBlob):
            return InlineBlob(self._shard.read(extent.offset, extent.length), self._shard.url)
        return self._shard.window(extent.offset, extent.length)

    def locate(self, position: _Position) -> Extent | None:
        offset, length = self._index[position].tolist()
        return None if offset == length == _ABSENT else Extent(self._shard, offset, length)


class _Chunks(Gridded):
    """A whole array, or the part of one that is in a shard."""

    def __init__(
        self,
        shape: Sequence[int],
        encoding: _Encoding,
        finder: _Finder,
        context: _Context,
    ) -> None:
        def open_at(position: _Position) -> Source | None:
            what = f"{context.what}, chunk {list(position)}"
            if (blob := finder.find(position)) is None:
                if context.fill is None:
                    raise CutShort(f"{what} is missing.")
                return None
            if encoding.inner is None:
                return _open_chunk(blob, encoding, context.decoders, what)
            index = _ShardIndex(blob, encoding, context.decoders, what)
            axes = zip(shape, position, encoding.shape, strict=True)
            used = [min(side, size - at * side) for size, at, side in axes]
            return _Chunks(used, encoding.inner, index, context._replace(what=what))

        self._innermost = encoding.innermost
        self._is_large = self._innermost.nbytes > CHUNK_BYTES
        self._finder = finder
        self._has_framing = bool(encoding.inner) or any(x.name != "zstd" for x in encoding.wrappers)
        chunk: Callable[[_Position], Source | None] = open_at
        if self._is_large:
            # It is read in parts, which must share one sum of its checksum, even if they race.
            opened: dict[_Position, Source | None] = {}
            chunk = lambda at: opened.get(at) or opened.setdefault(at, open_at(at))  # noqa: E731
        elif encoding.inner:
            chunk = _shelved(open_at, _SHARD_BYTES + encoding.index.nbytes)
        super().__init__(
            shape,
            encoding.dtype,
            encoding.shape,
            chunk,
            context.what,
            fill=context.fill,
            is_local=context.is_local,
        )

    @property
    def grain(self) -> tuple[int, ...]:
        return (1,) * len(self.shape) if self._is_large else self._innermost.shape

    @property
    def axis_order(self) -> tuple[int, ...]:
        return tuple(self._innermost.order)

    @property
    def in_turn(self) -> bool:
        return self._is_large and any(x.name in COMPRESSORS for x in self._innermost.wrappers)

    def _extent_at(self, position: _Position) -> Extent | None:
        extent = None if self._is_large else self._finder.locate(position)
        return extent and extent._replace(has_framing=self._has_framing)


def _shelved(
    open_at: Callable[[_Position], Source | None], nbytes: int
) -> Callable[[_Position], Source | None]:
    """Keep the shards that are opened, so that reads of their parts share an index."""
    shelf: Shelf[_Position, Source | None] = Shelf()
    return lambda at: shelf.get_or_load(at, partial(open_at, at), lambda _: nbytes)


def _open_chunk(stored: Blob, encoding: _Encoding, decoders: Decoders, what: str) -> Source:
    layers = decode(stored, encoding.wrappers, encoding.nbytes, decoders, what)
    values = Strided(
        layers[-1], 0, encoding.stored_shape, encoding.dtype, big_endian=encoding.big_endian
    )
    return Checksummed(
        Transposed(values, encoding.stored_axes),
        lambda: True in [layer._verify() for layer in reversed(layers)],  # It tests every layer.
    )


def _fill_value(spelled: Any, dtype: DType, what: str) -> Array:
    if spelled is None:
        return np.zeros((), dtype.numpy)
    if dtype.kind == "complex":
        if type(spelled) is not list or len(spelled) != 2:
            raise CorruptCheckpoint(f"{what} is complex, but its fill value is not a pair.")
        half = DType.named(f"float{4 * dtype.block_bytes}")
        parts = np.stack([_fill_value(part, half, what) for part in spelled])
        return parts.view(dtype.numpy).reshape(())
    try:
        if isinstance(spelled, str) and spelled.startswith("0x"):
            return np.array(int(spelled, 16), f"u{dtype.block_bytes}").view(dtype.numpy)
        with np.errstate(all="ignore"):
            number = float(spelled) if isinstance(spelled, str) else spelled  # "NaN", "Infinity".
            return np.array(number, dtype.numpy).reshape(())
    except (OverflowError, TypeError, ValueError):
        raise CorruptCheckpoint(f"{what}: {str(spelled)[:40]} is no {dtype} fill value.") from None
