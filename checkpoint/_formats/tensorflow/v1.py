"""V1 checkpoints: a sorted table that holds the values too, or several with the same prefix.

    ""          1: meta {1: tensor {1: name, 2: shape, 3: type, 4: slice ...} ..., 2: version}
    slice key   2: data {1: name, 2: slice, 3: a TensorProto of nothing but the values}

Each shard lists the slices that it holds, and a partitioned variable may have some in every one.
The first entry shares its block with the first values, which may be gigabytes, so listing takes
the entry alone, and leaves the checksum of a large block for `verify`.
"""

import re
from functools import partial
from typing import NamedTuple

from ....fs import CkptlensError, NotFound, StorageError, limits
from ....fs._internal import parallel_each, parallel_map
from ..._encodings.protobuf import fields
from ..._encodings.sorted_table import Block, SortedTable, entries, first_value
from ..._engine.dtypes import DType
from ..._engine.source import Source
from ..._model.listing import Check
from ..._model.variable import Variable
from ..._support.errors import CUT_SHORT, CorruptCheckpoint, parsing
from ..base import Contents
from ..target import Target
from . import is_v1, messages
from .paths import V1_SHARD
from .v1_values import SMALL_BLOCK, ValueTable


class _Shard(NamedTuple):
    file: Target
    listing: bytes
    values: ValueTable | CorruptCheckpoint
    """Or why they cannot be found: the file is cut off after its listing."""


class _Tensor(NamedTuple):
    dtype: DType
    shape: tuple[int, ...]
    slices: list[tuple[_Shard, bytes]]


def open_v1(first: Target) -> Contents:
    width = first.location._io.small_width
    opened = parallel_map(partial(_open_shard, first), _shard_names(first), width)
    shards = [shard for shard in opened if isinstance(shard, _Shard)]
    problems = [shard for shard in opened if isinstance(shard, CkptlensError)]
    if not shards:
        raise problems[0]
    problems += [shard.values for shard in shards if isinstance(shard.values, CkptlensError)]
    tensors: dict[bytes, _Tensor] = {}
    for shard in shards:
        with parsing(shard.file.url):
            _gather(shard, tensors)

    variables, partitioned = [], {}
    for key, tensor in tensors.items():
        name = messages.name_of(key)
        source = partial(_source, first, key, tensor)
        variables.append(Variable(name, tensor.shape, tensor.dtype, source))
        if len(tensor.slices) > 1:
            partitioned[name] = len(tensor.slices)
    return Contents(
        variables,
        {shard.file.url: shard.file.blob.size for shard in shards},
        {"shards": len(opened)} | ({"slices": partitioned} if partitioned else {}),
        problems,
        checks=[
            Check(shard.file.url, partial(_check_blocks, shard.values))
            for shard in shards
            if isinstance(shard.values, ValueTable)
        ],
        format="tensorflow-v1",
    )


def _shard_names(file: Target) -> list[str]:
    shard = re.fullmatch(V1_SHARD, file.name)
    if shard is None or shard[2] >= shard[3]:
        return [file.name]
    limits.check("shards", int(shard[3]), f"{file.url}: the number of shards")
    return [f"{shard[1]}-{number:05}-of-{shard[3]}" for number in range(int(shard[3]))]


def _open_shard(first: Target, name: str) -> _Shard | CkptlensError:
    if name != first.name and not first.parent.has_file(name):
        return NotFound(f"{first.url}: the shard {name!r} is missing. {CUT_SHORT}")
    file = first if name == first.name else first.sibling(name)
    try:
        with parsing(file.url):
            return _read_listing(file)
    except StorageError:
        raise  # It says nothing about the checkpoint.
    except CkptlensError as error:
        return error


def _read_listing(file: Target) -> _Shard:
    if not is_v1(file):
        raise CorruptCheckpoint(f"{file.url}: the shard is not a TensorFlow V1 table.")
    uncompressed = file.head.startswith(b"\0")  # Snappy starts with a length.
    try:
        table = SortedTable(file.blob)
    except CorruptCheckpoint as error:
        if not uncompressed:
            raise
        return _Shard(file, first_value(file.blob), error)
    handle = table.blocks[0]
    if uncompressed and handle.size > SMALL_BLOCK:
        return _Shard(file, first_value(file.blob), ValueTable(table))
    block = Block(file.blob, handle).read()
    key, start, stop = next(entries(block, file.url), (None, 0, 0))
    if key != b"":
        raise CorruptCheckpoint(f"{file.url}: the table does not start with a list of tensors.")
    return _Shard(file, block[start:stop], ValueTable(table))


def _gather(shard: _Shard, tensors: dict[bytes, _Tensor]) -> None:
    url = shard.file.url
    shapes: dict[bytes, tuple[int, ...]] = {b"": ()}
    for number, _, described in fields(messages.last_values(shard.listing)[1]):
        if number != 1:
            continue
        found, slices = messages.with_repeated(described, 4)
        name, shape = found[1], found.get(2, b"")
        if shape not in shapes:
            shapes[shape] = messages.shape_of(shape, url)
        own = _Tensor(messages.dtype_of(found.get(3, 0)), shapes[shape], [])
        tensor = tensors.setdefault(name, own)
        if tensor[:2] != own[:2]:
            raise CorruptCheckpoint(
                f"{url}: {messages.name_of(name)!r} is {own.dtype} {list(own.shape)} here, but "
                f"{tensor.dtype} {list(tensor.shape)} before. The shards may be of different saves."
            )
        tensor.slices.extend((shard, message) for message in slices)
    limits.check("variables", len(tensors), f"{url}: the number of variables")


def _source(first: Target, name: bytes, tensor: _Tensor) -> Source:
    from ..._engine.tiled import Tile, Tiled

    dtype, label = tensor.dtype, repr(messages.name_of(name))
    tiles = []
    for shard, message in tensor.slices:
        if isinstance(shard.values, CkptlensError):
            raise CorruptCheckpoint(*shard.values.args)
        extents = messages.extents_of(message)
        origin, shape = messages.box_of(extents, tensor.shape)
        key = messages.slice_key(name, extents)
        source = partial(shard.values.source, key, shape, dtype, f"{shard.file.url}: {label}")
        if len(tensor.slices) == 1 and shape == tensor.shape:
            return source()
        # An array of objects is filled as it is made, so first see that the bytes exist.
        tiles.append(Tile(origin, shape, source if dtype.block_bytes else source()))
    what = f"{first.url}: {label}"
    return Tiled(tensor.shape, dtype, tiles, what, is_local=first.location.is_local)


def _check_blocks(values: ValueTable) -> bool:
    """Covers the blocks that hold no values. The variables share the work on the others."""
    table = values.table
    width = table.blob._io.bulk_width
    handles = [*table.blocks, table.meta_block]
    parallel_each(lambda handle: values.block(handle).stored._verify(), handles, width)
    return True
