"""JSON indexes that join several files, each a checkpoint by itself, into one.

    {"metadata": {...}, "weight_map": {"lm_head.weight": "model-00002-of-00002.safetensors"}}

Transformers writes one for safetensors, PyTorch, HDF5 and Flax shards. Keras writes one whose keys
are HDF5 groups and whose values can be lists of files. The shards say what they hold; the index
only finds them, and is held to its word where its keys are variables' names.
"""

import re
from collections.abc import Iterable
from itertools import filterfalse
from typing import Any

from ...fs import CkptlensError, NotFound, StorageError, limits
from ...fs._parallel import REMOTE_WIDTH, parallel_map
from .._encodings.json_text import read_json
from .._errors import CUT_SHORT, CorruptCheckpoint, parsing
from .._format import Contents, Format, Group
from .._names import natural_sorted
from .._target import Target
from .._variable import Variable

_KEYED_BY_VARIABLE = ("safetensors", "pytorch")
_INDEX_NAME = re.compile(r".+\.(index(\.\w+)?|weights)\.json")
_SHARD_NUMBER = re.compile(r"-\d+-of-\d+|_\d{5}(?=\.weights\.h5$)")


class ShardIndex(Format):
    name = "shard-index"
    suffixes = (".index.json", ".weights.json")

    def sniff(self, file: Target) -> bool:
        if file.head[5:8] == bytes(3):  # A safetensors length, whose low byte can be a brace.
            return False
        # Without its zero bytes and mark, UTF-16 looks like the UTF-8 that is searched for.
        text = file.head.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
        named = _INDEX_NAME.fullmatch(file.name) is not None
        return text.startswith(b"{") and (named or b'"weight_map"' in text)

    def groups(self, folder: Target) -> Iterable[Group]:
        names = list(folder.entries or ())
        for index in filter(_INDEX_NAME.fullmatch, names):
            # model.safetensors.index.json has model-00001-of-00002.safetensors, and so on.
            whole = index.removesuffix(".json").replace(".index", "")
            shards = {
                name
                for name in names
                if _SHARD_NUMBER.search(name)
                and sorted(_SHARD_NUMBER.sub("", name).removesuffix(".h5").split("."))
                == sorted(whole.removesuffix(".h5").split("."))
            }
            if not shards:
                shards = _shards_if_readable(folder.child(index))
            yield Group(folder.child(index), shards)

    def open(self, target: Target) -> Contents:
        index = read_json(target.blob)
        weight_map, names = _weight_map(index, target.url)
        if len({target.sibling(name) for name in names}) < len(names):
            raise CorruptCheckpoint(f"{target.url}: the index spells one file in several ways.")
        width = 1 if target.location.is_local else REMOTE_WIDTH
        opened = parallel_map(lambda name: _open_shard(target, name), names, width)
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
        variables = _merge(shards, weight_map, target.url)
        if format_name in _KEYED_BY_VARIABLE:
            problems += _broken_promises(weight_map, variables, shards, target.url)

        def metadata() -> dict[str, Any]:
            merged: dict[str, Any] = {}
            for shard in shards.values():
                merged |= shard.metadata() if callable(shard.metadata) else shard.metadata or {}
            own = index.get("metadata")
            return merged | own if isinstance(own, dict) else merged

        def close() -> None:
            for shard in shards.values():
                if shard.close is not None:
                    shard.close()

        index.pop("weight_map")  # `metadata` would otherwise keep it alive.
        files = {url: size for shard in shards.values() for url, size in shard.files.items()}
        return Contents(
            list(variables.values()),
            {target.url: target.blob.size} | files,
            metadata,
            problems,
            list(dict.fromkeys(note for shard in shards.values() for note in shard.notes)),
            [check for shard in shards.values() for check in shard.checks],
            format_name,
            close,
        )


def _weight_map(index: Any, url: str) -> tuple[dict[str, Any], list[str]]:
    """The index's map, and the files that it names."""
    weight_map = index.get("weight_map") if isinstance(index, dict) else None
    if not isinstance(weight_map, dict) or not weight_map:
        raise CorruptCheckpoint(f"{url}: the index has no weight_map that names any file.")
    names = set()
    for key, value in weight_map.items():
        if type(value) is str:
            names.add(value)
        elif type(value) is list and set(map(type, value)) == {str}:
            names.update(value)
        else:
            raise CorruptCheckpoint(f"{url}: the weight_map gives no file name for {key!r}.")
    limits.check("shards", len(names), f"{url}: the number of shards")
    return weight_map, natural_sorted(names)


def _shards_if_readable(index: Target) -> set[str]:
    try:
        with parsing(index.url):
            return set(_weight_map(read_json(index.blob), index.url)[1])
    except StorageError:
        raise
    except CkptlensError:
        return set()  # Opening it will say what is wrong.


def _open_shard(index: Target, name: str) -> Contents | CkptlensError:
    from .._detect import identify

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


FORMAT = ShardIndex()
