"""Opens the shards that an index names, and joins what they hold."""

from itertools import filterfalse
from typing import Any

from ....fs import CkptlensError, NotFound, StorageError
from ....fs._parallel import REMOTE_WIDTH, parallel_map
from ....fs._remote import expecting_header
from ..._detect import identify
from ..._errors import CUT_SHORT, CorruptCheckpoint, parsing
from ..._format import Contents
from ..._target import Target
from ..._variable import Variable
from . import ShardIndex
from .index import Index

_KEYED_BY_VARIABLE = ("safetensors", "pytorch")


def open_shards(target: Target) -> Contents:
    index = Index(target.blob)
    names = index.files
    if len({target.sibling(name) for name in names}) < len(names):
        raise CorruptCheckpoint(f"{target.url}: the index spells one file in several ways.")
    as_promised: set[str] = set()

    def open_one(name: str) -> Contents | CkptlensError:
        with expecting_header(index.header_estimate(name)):
            shard = _open_shard(target, name)
        if isinstance(shard, Contents) and index.promises_exactly(name, shard.variables):
            as_promised.add(name)
        return shard

    opened = parallel_map(open_one, names, 1 if target.location.is_local else REMOTE_WIDTH)
    shards = {
        name: shard
        for name, shard in zip(names, opened, strict=True)
        if isinstance(shard, Contents)
    }
    problems = [shard for shard in opened if isinstance(shard, CkptlensError)]
    if not shards:
        raise problems[0]
    problems += [problem for shard in shards.values() for problem in shard.problems]
    format_name = next(iter(shards.values())).format
    if len(as_promised) == len(names):
        variables = [variable for shard in shards.values() for variable in shard.variables]
    else:
        weight_map = index.weight_map()
        by_name = _merge(shards, weight_map, target.url)
        variables = list(by_name.values())
        if format_name in _KEYED_BY_VARIABLE:
            problems += _broken_promises(weight_map, by_name, shards, target.url)
    own = index.metadata  # Unlike the index, this is small enough to keep.

    def metadata() -> dict[str, Any]:
        merged: dict[str, Any] = {}
        for shard in shards.values():
            merged |= shard.metadata() if callable(shard.metadata) else shard.metadata or {}
        return merged | own if isinstance(own, dict) else merged

    def close() -> None:
        for shard in shards.values():
            if shard.close is not None:
                shard.close()

    files = {url: size for shard in shards.values() for url, size in shard.files.items()}
    return Contents(
        variables,
        {target.url: target.blob.size} | files,
        metadata,
        problems,
        list(dict.fromkeys(note for shard in shards.values() for note in shard.notes)),
        [check for shard in shards.values() for check in shard.checks],
        format_name,
        close,
    )


def _open_shard(index: Target, name: str) -> Contents | CkptlensError:
    shard = index.sibling(name)
    try:
        with parsing(shard.url):
            reader = identify(shard)
            if isinstance(reader, ShardIndex):
                raise CorruptCheckpoint(f"{index.url}: the shard {name!r} is itself an index.")
            contents = reader.open(shard)
    except NotFound:
        return NotFound(f"{index.url}: the shard {name!r} is missing. {CUT_SHORT}")
    except StorageError:
        raise  # It says nothing about the checkpoint.
    except CkptlensError as error:
        return error
    return contents._replace(format=contents.format or reader.name)


def _merge(
    shards: dict[str, Contents], weight_map: dict[str, Any], url: str
) -> dict[str, Variable]:
    merged: dict[str, Variable] = {}
    for file_name, shard in shards.items():
        for variable in shard.variables:
            name = variable.name
            if name not in merged or weight_map.get(name) == file_name:
                merged[name] = variable
            elif name not in weight_map:
                raise CorruptCheckpoint(
                    f"{url}: {name!r} is in more than one shard, and the index does not say "
                    "which to use."
                )
    return merged


def _broken_promises(
    weight_map: dict[str, Any],
    variables: dict[str, Variable],
    shards: dict[str, Contents],
    url: str,
) -> list[CkptlensError]:
    unlisted = filterfalse(variables.__contains__, weight_map)
    absent = [name for name in unlisted if str(weight_map[name]) in shards]
    if not absent:
        return []
    name = min(absent)
    more = f" So it is with {len(absent) - 1:,} more." if len(absent) > 1 else ""
    return [
        CorruptCheckpoint(
            f"{url}: the index puts {name!r} in {weight_map[name]!r}, which does not have it."
            f"{more} The files may come from different saves."
        )
    ]
