"""The index of a V2 bundle: a sorted table that says where in the data shards each tensor is.

    ""          header   1: number of shards, 2: byte order (1 is big), 3: version
                version  1: producer, 2: the oldest consumer that can read it
    name        entry    1: type, 2: shape, 3: shard, 4: offset, 5: size, 6: masked CRC-32C
    name        entry    1: type, 2: shape, 7: slice ...            if it is stored in slices
    slice key   entry    as the first kind, for one slice

Fields that are zero are left out. The shards hold nothing but the tensors' bytes, row-major.
"""

from collections.abc import Iterator
from functools import cache, partial
from itertools import chain, pairwise
from typing import Any

from ....fs import limits
from ....fs._internal import BytesBlob, ChecksummedBlob
from ..._encodings.protobuf import BYTES, DELIMITED, FIXED32, NUMBER, REPEATED, Schema
from ..._encodings.sorted_table import Block, SortedTable, entries, unmasked
from ..._engine.source import Source
from ..._model.listing import Check, Listing
from ..._model.rows import Row, TensorSpec
from ..._support.errors import CorruptCheckpoint, UnsupportedFeature
from ..target import Target
from .messages import dtype_of, locate_slice, name_of, shape_of, slice_key_prefix
from .shards import Shards

_HEADER = Schema({1: NUMBER, 2: NUMBER, 3: (DELIMITED, None)})
_VERSION = Schema({1: NUMBER, 2: NUMBER})
_ENTRY = Schema(
    {1: NUMBER, 2: BYTES, 3: NUMBER, 4: NUMBER, 5: NUMBER, 6: (FIXED32, b""), 7: REPEATED}
)
_READER_VERSION = 1


def open_bundle(index: Target) -> Listing:
    limits.check("header_bytes", index.blob.size, f"{index.url}: the size of the index")
    return _Bundle(index).listing()


class _Bundle:
    """An index that is being listed, and later builds sources.

    A row keeps its entry encoded, which takes the least memory, and decodes it again when read.
    """

    def __init__(self, index: Target) -> None:
        self._index = index
        self._url = url = index.url
        # All entries of one type and shape share a spec.
        self._spec = cache(lambda code, shape: TensorSpec(shape_of(shape, url), dtype_of(code)))
        self._sliced: dict[bytes, tuple[TensorSpec, list[bytes]]] = {}  # Name -> its slices.
        self._slices: dict[bytes, tuple[TensorSpec, bytes]] = {}  # Key -> its entry.
        self._ends: dict[int, int] = {}  # Shard -> the bytes that it must have.

    def listing(self) -> Listing:
        content = self._index.blob.read()  # All of it is needed, so take it in one request.
        table = SortedTable(BytesBlob(content, self._url))
        found = _all_entries(table)
        key, value = next(found, (b"", b""))
        header = self._read_header(b"" if key else value)
        self._byte_order = header["byte_order"]
        tensors = self._list_entries(found).replace(
            files={self._url: len(content)},
            metadata=header,
            notes=table.notes,
            checks=[Check(self._url, lambda: True)],  # Its CRCs have just passed.
        )
        sliced = Listing.of(self._sliced_rows())
        self._shards = Shards(self._index, content, header["shards"], self._ends)
        return Listing.join([tensors, sliced, *self._shards.survey()])

    def _read_header(self, value: bytes) -> dict[str, Any]:
        shards, order, version = _HEADER.decode(value, self._url)
        if version is None or order > 1:
            raise CorruptCheckpoint(f"{self._url}: the table does not start with a bundle header.")
        producer, oldest_reader = _VERSION.decode(version, self._url)
        if oldest_reader > _READER_VERSION:
            raise UnsupportedFeature(
                f"{self._url}: needs a reader of bundle version {oldest_reader:,}; ckptlens reads "
                f"version {_READER_VERSION}."
            )
        return {"version": producer, "byte_order": "big" if order else "little", "shards": shards}

    def _list_entries(self, found: Iterator[tuple[bytes, bytes]]) -> Listing:
        """List the tensors that are stored whole, and set the other entries aside."""
        names, specs, places, objects = [], [], [], []
        url, ends, source, max_rows = self._url, self._ends, self._source, limits.variables
        for key, value in found:
            code, shape, shard, offset, size, _, slices = _ENTRY.decode(value, url)
            name, spec = name_of(key), self._spec(code, shape)
            if slices:
                self._sliced[key] = spec, slices
                continue
            if size != spec.nbytes or not size:
                spec = self._sized(name, spec, size)
                if size:
                    objects.append((shard, offset, size))
            if offset + size > ends.get(shard, -1):
                ends[shard] = offset + size
            if key and not key[0]:
                self._slices[key] = spec, value
                continue
            names.append(name)
            specs.append(spec)
            places.append(partial(source, name, value))
            if len(names) > max_rows:
                limits.check("variables", len(names), f"{url}: the number of variables")
        self._check_apart(objects)
        return Listing(names, specs, places, [0] * len(names))

    def _sliced_rows(self) -> Iterator[Row]:
        by_tensor: dict[bytes, list[bytes]] = {}
        for key in self._slices:
            by_tensor.setdefault(key[: key.find(b"\0\x01", 1) + 2], []).append(key)
        for key, (spec, slices) in self._sliced.items():
            pieces = by_tensor.pop(slice_key_prefix(key), [])
            size = spec.nbytes or sum(self._slices[piece][0].nbytes for piece in pieces)
            source = partial(self._joined, key, spec, slices)
            yield Row(name_of(key), TensorSpec(spec.shape, spec.dtype, size), source)
        for key in chain(*by_tensor.values()):  # Slices of nothing. TensorFlow lists them too.
            spec, value = self._slices[key]
            yield Row(name_of(key), spec, partial(self._source, name_of(key), value))

    def _sized(self, name: str, spec: TensorSpec, size: int) -> TensorSpec:
        """Return `spec` with the size that an entry gives it, or raise if that is impossible."""
        # A string or a variant takes at least the byte that gives its length.
        least = spec.size if spec.dtype.name in ("string", "variant") else 0
        if size < least or (spec.dtype.block_bytes and size != spec.nbytes):
            raise CorruptCheckpoint(
                f"{self._url}: {name!r} is {spec.dtype} {list(spec.shape)}, "
                f"which does not fit the {size:,} bytes that it is given."
            )
        return TensorSpec(spec.shape, spec.dtype, size)

    def _check_apart(self, objects: list[tuple[int, int, int]]) -> None:
        """Refuse strings that share bytes, by which a small file could cost minutes to decode."""
        for (shard, offset, size), following in pairwise(sorted(objects)):
            if following[:2] < (shard, offset + size):
                raise CorruptCheckpoint(
                    f"{self._url}: two entries claim byte {following[1]:,} of data shard {shard}."
                )

    def _joined(self, key: bytes, spec: TensorSpec, slices: list[bytes]) -> Source:
        from ..._engine.tiled import Tile, Tiled

        name = name_of(key)
        what = f"{self._url}: {name!r}"
        tiles = []
        for message in slices:
            piece_key, origin, shape = locate_slice(key, message, spec.shape, what)
            of = f"the slice at {list(origin)} of "
            if piece_key not in self._slices:
                raise CorruptCheckpoint(f"{self._url}: there is no entry for {of}{name!r}.")
            source = partial(self._source, name, self._slices[piece_key][1], of)
            # An array of objects is filled as it is made, so first see that the bytes exist.
            tiles.append(Tile(origin, shape, source if spec.dtype.block_bytes else source()))
        return Tiled(spec.shape, spec.dtype, tiles, what, is_local=self._index.location.is_local)

    def _source(self, name: str, value: bytes, of: str = "") -> Source:
        """Build the source of one entry. For a slice, `of` says which, before the name."""
        from ..._engine.strided import Strided
        from .objects import ObjectTensor

        code, shape, shard, offset, size, stored_crc, _ = _ENTRY.decode(value, self._url)
        spec, label = self._spec(code, shape), f"{of}{name!r}"
        dtype, crc = spec.dtype, unmasked(int.from_bytes(stored_crc, "little"))
        if dtype.kind == "other" and dtype.name != "variant":
            raise UnsupportedFeature(f"{self._url}: {label} is a {dtype}, which has no array form.")
        blob = self._shards.window(shard, offset, size, label)
        what = f"{blob.url}: {label}"
        if not dtype.block_bytes:
            return ObjectTensor(blob, spec, crc, self._byte_order, what).source()
        blob = ChecksummedBlob(blob, "CRC-32C", crc, what)
        return Strided(blob, 0, spec.shape, dtype, big_endian=self._byte_order == "big")


def _all_entries(table: SortedTable) -> Iterator[tuple[bytes, bytes]]:
    """Yield every key and value of an index, and check every block's CRC on the way."""
    url, listed = table.blob.url, 0
    Block(table.blob, table.meta_block).read()
    for handle in table.blocks:
        block = Block(table.blob, handle).read()
        listed += len(block)
        limits.check("header_bytes", listed, f"{url}: the size of the index")
        for key, start, stop in entries(block, url):
            yield key, block[start:stop]
