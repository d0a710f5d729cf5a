"""A zarr array's values, from its chunks.

A chunk is optionally transposed, then laid out as bytes, then compressed or checksummed. In place
of plain bytes it can be a shard: a grid of smaller chunks, with an (offset, length) pair of u64s
for each, all ones where it is absent. That index lies at the shard's start or end.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ....fs import Blob, limits
from ..._encodings.zstd import Decoders, ZstdBlob
from ..._engine.chunking import CHUNK_BYTES
from ..._engine.dtypes import DType
from ..._engine.source import Array, Region, Source
from ..._engine.strided import Strided, c_strides
from ..._engine.tiled import Gridded
from ..._support.errors import CUT_SHORT, CorruptCheckpoint, UnsupportedFeature
from .budget import Budget
from .codecs import COMPRESSORS, decode, overhead
from .store import InlineBlob
from .zarr import Codec, ZarrArray, check_chunk_shape, grid_of, parse_codec

_Position = tuple[int, ...]
_INDEX_ENTRY = DType.named("uint64")
_ABSENT = 2**64 - 1
_REMEMBERED_CHUNKS = 1024
_MIN_CHUNK_COST = 4096  # In bytes, against the limit on expansion.


class Context(NamedTuple):
    what: str
    """Names the checkpoint and the variable."""
    all_stored: bool
    """Whether the writer stored every chunk, so that an absent one is lost and not just unset."""
    decoders: Decoders
    is_local: bool
    budget: Budget
    """For the arrays of one item that take far more work than their size suggests."""


class _Encoding:
    """How chunks of one shape are stored."""

    def __init__(
        self, codecs: Sequence[Codec], shape: Sequence[int], dtype: DType, what: str, depth: int = 0
    ) -> None:
        limits.check("nesting", depth, f"{what}: the depth of its shards")
        self.shape, self.dtype = tuple(shape), dtype
        self.order = list(range(len(shape)))  # The array's axes, in the order in which they lie.
        codecs = list(codecs)
        while codecs[0].name == "transpose":
            order = codecs.pop(0).settings["order"]
            if sorted(order) != sorted(self.order):
                raise CorruptCheckpoint(f"{what}: {str(order)[:100]} is not an order of its axes.")
            self.order = [self.order[axis] for axis in order]
        layout, *self.wrappers = codecs
        unknown = [x.name for x in self.wrappers if x.name not in (*COMPRESSORS, "crc32c")]
        if layout.name not in ("bytes", "sharding_indexed") or unknown:
            name = unknown[0] if unknown and layout.name == "bytes" else layout.name
            raise UnsupportedFeature(f"{what} has the zarr codec {name[:40]!r}, which is not read.")
        self.big_endian = {"little": False, "big": True}[layout.settings.get("endian", "little")]
        self.inner: _Encoding | None = None
        if layout.name == "sharding_indexed":
            self._read_sharding(layout.settings, what, depth)

    def _read_sharding(self, settings: dict[str, Any], what: str, depth: int) -> None:
        if self.wrappers:
            raise UnsupportedFeature(f"{what} applies {self.wrappers[0].name} to whole shards.")
        stored_shape = [self.shape[axis] for axis in self.order]
        sides = settings["chunk_shape"]
        check_chunk_shape(sides, stored_shape, what)
        # The inner chunks see the axes as transposed here, so that is done for them as well.
        codecs = [Codec("transpose", {"order": self.order}), *map(parse_codec, settings["codecs"])]
        inner_shape = [sides[self.order.index(axis)] for axis in range(len(sides))]
        self.inner = _Encoding(codecs, inner_shape, self.dtype, what, depth + 1)
        index_codecs = list(map(parse_codec, settings["index_codecs"]))
        index_shape = [*grid_of(stored_shape, sides), 2]
        self.index = _Encoding(index_codecs, index_shape, _INDEX_ENTRY, what, depth + 1)
        self.index_bytes = self.index.nbytes + overhead(self.index.wrappers, what)
        self.index_first = {"start": True, "end": False}[settings.get("index_location", "end")]

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.block_bytes

    @property
    def innermost(self) -> "_Encoding":
        return self if self.inner is None else self.inner.innermost


def array_source(array: ZarrArray, find: Callable[[str], Blob | None], context: Context) -> Source:
    """`find` gives the chunk with a key."""
    if array.dtype.kind == "other":
        raise UnsupportedFeature(f"{context.what} has the dtype {array.dtype}, which is not read.")
    encoding = _Encoding(array.codecs, array.chunk_shape, array.dtype, context.what)
    innermost = encoding.innermost
    # Chunks at the edge are stored full size, and a tiny or absent one still takes time.
    work = prod(grid_of(array.shape, innermost.shape)) * max(innermost.nbytes, _MIN_CHUNK_COST)
    if work > max(4 * array.dtype.stored_bytes(prod(array.shape)), _MIN_CHUNK_COST):
        context.budget.spend(work)
    fill = _fill_value(array.fill, array.dtype)
    return _Chunks(array.shape, encoding, lambda position: find(array.key(position)), fill, context)


class _Chunks(Gridded):
    """A whole array, or the part of one that is in a shard."""

    def __init__(
        self,
        shape: Sequence[int],
        encoding: _Encoding,
        find: Callable[[_Position], Blob | None],
        fill: Array,
        context: Context,
    ) -> None:
        self._innermost = encoding.innermost
        self._is_large = self._innermost.nbytes > CHUNK_BYTES
        chunk: Callable[[_Position], Source | None]
        chunk = partial(_chunk, tuple(shape), encoding, find, fill, context)
        if encoding.inner or self._is_large:  # Read in parts, which share an index or a checksum.
            chunk = lru_cache(_REMEMBERED_CHUNKS)(chunk)
        super().__init__(
            shape,
            encoding.dtype,
            encoding.shape,
            chunk,
            context.what,
            fill=fill,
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


def _chunk(
    shape: tuple[int, ...],
    encoding: _Encoding,
    find: Callable[[_Position], Blob | None],
    fill: Array,
    context: Context,
    position: _Position,
) -> Source | None:
    what = f"{context.what}, chunk {list(position)}"
    blob = find(position)
    if blob is None:
        if context.all_stored:
            raise CorruptCheckpoint(f"{what} is missing. {CUT_SHORT}")
        return None
    if encoding.inner is None:
        return _Chunk(blob, encoding, context.decoders, what)

    limits.check("chunks", encoding.index.nbytes // 16, f"{what}: the number of its parts")
    start = 0 if encoding.index_first else blob.size - encoding.index_bytes
    stored = _Chunk(
        blob.window(start, encoding.index_bytes), encoding.index, context.decoders, what
    )
    index = stored.read(tuple(map(range, stored.shape)))

    def find_inner(inner: _Position) -> Blob | None:
        offset, length = index[tuple(inner[axis] for axis in encoding.order)].tolist()
        if offset == length == _ABSENT:
            return None
        if isinstance(blob, InlineBlob):
            return InlineBlob(blob.read(offset, length), blob.url)
        return blob.window(offset, length)

    axes = zip(shape, position, encoding.shape, strict=True)
    used = [min(side, size - at * side) for size, at, side in axes]
    return _Chunks(used, encoding.inner, find_inner, fill, context._replace(what=what))


class _Chunk(Source):
    def __init__(self, stored: Blob, encoding: _Encoding, decoders: Decoders, what: str) -> None:
        super().__init__(encoding.shape, encoding.dtype)
        self._layers = decode(stored, encoding.wrappers, encoding.nbytes, decoders, what)
        order = encoding.order
        strides = c_strides([self.shape[axis] for axis in order], self.dtype.block_bytes)
        self._values = Strided(
            self._layers[-1],
            0,
            self.shape,
            self.dtype,
            strides=[strides[order.index(axis)] for axis in range(len(order))],
            big_endian=encoding.big_endian,
        )

    def read_into(self, region: Region, out: Array) -> None:
        self._values.read_into(region, out)

    def verify(self) -> bool:
        vouched = isinstance(self._layers[0], InlineBlob)
        for layer in reversed(self._layers):
            if isinstance(layer, ZstdBlob):
                layer.read(layer.size - 1)  # Reaching the end decodes all of it.
                vouched |= layer.has_checksum()
            vouched |= layer._verify()
        return vouched


def _fill_value(spelled: Any, dtype: DType) -> Array:
    if dtype.kind == "complex" and spelled is not None:
        half = DType.named(f"float{4 * dtype.block_bytes}")
        parts = np.stack([_fill_value(part, half) for part in spelled])
        return parts.view(dtype.numpy).reshape(())
    if spelled is None:
        return np.zeros((), dtype.numpy)
    if isinstance(spelled, str) and spelled.startswith("0x"):
        return np.array(int(spelled, 16), f"u{dtype.block_bytes}").view(dtype.numpy)
    with np.errstate(all="ignore"):
        number = float(spelled) if isinstance(spelled, str) else spelled  # "NaN", "Infinity".
        return np.array(number, dtype.numpy).reshape(())
