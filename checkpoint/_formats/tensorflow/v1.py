"""V1 checkpoints: a sorted table that holds the values too, or several with the same prefix.

    ""          1: meta {1: tensor {1: name, 2: shape, 3: type, 4: slice ...} ..., 2: version}
    slice key   2: data {1: name, 2: slice, 3: a TensorProto of nothing but the values}

Each shard lists the slices that it holds, and a partitioned variable may have some in every one.
The first entry shares its block with the first values, which may be gigabytes, so listing takes
the entry alone, and leaves the checksum of a large block for `verify`.
"""

import re
from functools import cache, partial
from typing import NamedTuple

from ....fs import NotFound, limits
from ..._encodings.protobuf import BYTES, DELIMITED, NUMBER, REPEATED, Schema
from ..._encodings.sorted_table import Block, SortedTable, entries, first_value
from ..._engine.source import Source
from ..._model.listing import Check, Listing
from ..._model.rows import Row, TensorSpec
from ..._support.errors import CorruptCheckpoint
from ..parts import open_parts
from ..target import Target
from .messages import dtype_of, locate_slice, name_of, shape_of
from .paths import V1_SHARD
from .signatures import is_v1
from .v1_values import SMALL_BLOCK, ValueTable

_FIRST_ENTRY, _META = Schema({1: (DELIMITED, None)}), Schema({1: REPEATED})
_TENSOR = Schema({1: (DELIMITED, None), 2: BYTES, 3: NUMBER, 4: REPEATED})


class _Shard(NamedTuple):
    url: str
    first_entry: bytes
    values: ValueTable | CorruptCheckpoint
    """The table, or the error of a file that is cut off after its first entry."""


class _Tensor(NamedTuple):
    spec: TensorSpec
    slices: list[tuple[_Shard, bytes]]


def open_v1(first: Target) -> Listing:
    names = _shard_names(first)
    opened: dict[str, _Shard] = {}

    def locate(name: str) -> Target:
        return first if name == first.name else first.sibling(name)

    def open_shard(name: str, file: Target) -> Listing:
        if file is not first and not first.parent.has_file(name):
            raise NotFound(file.url)
        *_, values = opened[name] = _read_shard(file)
        listing = Listing(files={file.url: file.blob.size})
        if not isinstance(values, ValueTable):
            return listing
        return listing.replace(checks=[Check(file.url, values.verify)], notes=values.table.notes)

    parts = open_parts(first, names, locate, open_shard, "shard")
    shards = [opened[name] for name in names if name in opened]
    if not shards:
        raise parts[0].problems[0]
    tensors: dict[bytes, _Tensor] = {}
    for shard in shards:
        _add_slices(shard, tensors)
    sliced = {name_of(key): len(x.slices) for key, x in tensors.items() if len(x.slices) > 1}
    merged = Listing.of(
        (Row(name_of(key), x.spec, partial(_source, first, key, x)) for key, x in tensors.items()),
        metadata={"shards": len(names)} | ({"slices": sliced} if sliced else {}),
        problems=[x.values for x in shards if isinstance(x.values, CorruptCheckpoint)],
        format="tensorflow-v1",
    )
    return Listing.join([*parts, merged])


def _shard_names(file: Target) -> list[str]:
    shard = re.fullmatch(V1_SHARD, file.name)
    if shard is None or shard[2] >= shard[3]:
        return [file.name]
    limits.check("shards", int(shard[3]), f"{file.url}: the number of shards")
    return [f"{shard[1]}-{number:05}-of-{shard[3]}" for number in range(int(shard[3]))]


def _read_shard(file: Target) -> _Shard:
    if not is_v1(file):
        raise CorruptCheckpoint(f"{file.url}: the shard is not a TensorFlow V1 table.")
    uncompressed = file.head.startswith(b"\0")  # Snappy starts with a length.
    try:
        table = SortedTable(file.blob)
    except CorruptCheckpoint as error:
        if not uncompressed:
            raise
        return _Shard(file.url, first_value(file.blob), error)
    handle = table.blocks[0]
    if uncompressed and handle.size > SMALL_BLOCK:
        return _Shard(file.url, first_value(file.blob), ValueTable(table))
    block = Block(file.blob, handle).read()
    key, start, stop = next(entries(block, file.url), (None, 0, 0))
    if key != b"":
        raise CorruptCheckpoint(f"{file.url}: the table does not start with a list of tensors.")
    return _Shard(file.url, block[start:stop], ValueTable(table))


def _add_slices(shard: _Shard, tensors: dict[bytes, _Tensor]) -> None:
    """Add the slices that a shard holds to the tensors that they are of."""
    url = shard.url
    [meta] = _FIRST_ENTRY.decode(shard.first_entry, url)
    if meta is None:
        raise CorruptCheckpoint(f"{url}: the table's first entry has no list of tensors.")
    spec_of = cache(lambda code, shape: TensorSpec(shape_of(shape, url), dtype_of(code)))
    for described in _META.decode(meta, url)[0]:
        name, shape, code, messages = _TENSOR.decode(described, url)
        if name is None:
            raise CorruptCheckpoint(f"{url}: a tensor in its list has no name.")
        own = spec_of(code, shape)
        spec, slices = tensors.setdefault(name, _Tensor(own, []))
        if spec is not own and (spec.dtype, spec.shape) != (own.dtype, own.shape):
            raise CorruptCheckpoint(
                f"{url}: {name_of(name)!r} is {own.dtype} {list(own.shape)} here, but "
                f"{spec.dtype} {list(spec.shape)} before. The shards may be of different saves."
            )
        slices += [(shard, message) for message in messages]
    limits.check("variables", len(tensors), f"{url}: the number of variables")


def _source(first: Target, name: bytes, tensor: _Tensor) -> Source:
    from ..._engine.tiled import Tile, Tiled

    whole, dtype, label = tensor.spec.shape, tensor.spec.dtype, repr(name_of(name))
    tiles = []
    for shard, message in tensor.slices:
        if isinstance(shard.values, CorruptCheckpoint):
            raise type(shard.values)(*shard.values.args)
        what = f"{shard.url}: {label}"
        key, origin, shape = locate_slice(name, message, whole, what)
        source = partial(shard.values.source, key, shape, dtype, what)
        if len(tensor.slices) == 1 and shape == whole:
            return source()
        # An array of objects is filled as it is made, so first see that the bytes exist.
        tiles.append(Tile(origin, shape, source if dtype.block_bytes else source()))
    return Tiled(whole, dtype, tiles, f"{first.url}: {label}", is_local=first.location.is_local)
