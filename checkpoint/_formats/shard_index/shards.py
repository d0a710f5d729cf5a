"""Opens the shards that an index names, and joins what they hold."""

import re
from itertools import filterfalse
from typing import Any

from ....fs import CkptlensError, NotFound
from ..._model.listing import Listing
from ..._support.errors import CorruptCheckpoint
from ..._support.names import some_names
from ..._support.shard_names import shard_name
from ..base import list_with
from ..parts import open_parts
from ..sniffing import identify
from ..target import Target
from .index import Index

_KEYED_BY_VARIABLE = ("safetensors", "pytorch")
_OTHER_FORMAT = {
    "model.safetensors.index.json": "pytorch_model.bin",
    "pytorch_model.bin.index.json": "model.safetensors",
}


def open_shards(target: Target) -> Listing:
    index = Index(target.blob)
    names = index.files
    if len({target.sibling(name) for name in names}) < len(names):
        raise CorruptCheckpoint(f"{target.url}: the index spells one file in several ways.")

    def open_shard(name: str, shard: Target) -> Listing:
        shard._header_hint = index.header_estimate(name)
        reader = identify(shard)
        if reader.name == "shard-index":
            raise CorruptCheckpoint(f"{target.url}: the shard {name!r} is itself an index.")
        return list_with(reader, shard)

    parts = open_parts(target, names, target.sibling, open_shard, "shard")
    shards = {name: part for name, part in zip(names, parts, strict=True) if part.format}
    if not shards:
        is_absent = all(isinstance(part.problems[0], NotFound) for part in parts)
        spare = _spare(target) if is_absent else None
        raise spare or _stale(target, names) or parts[0].problems[0]
    own = index.metadata if isinstance(index.metadata, dict) else None
    joined = Listing.join(
        [Listing(files={target.url: target.blob.size}), *parts, Listing(metadata=own)]
    )
    if all(
        index.promises_exactly(name, part.names) for name, part in zip(names, parts, strict=True)
    ):
        return joined
    weight_map = index.weight_map
    joined = joined.take(_one_row_each(shards, weight_map, target.url))
    if joined.format not in _KEYED_BY_VARIABLE:
        return joined
    broken = _broken_promises(weight_map, joined, shards, target.url)
    return joined.replace(problems=[*joined.problems, *broken])


def _spare(index: Target) -> NotFound | None:
    """Return an error for an index that has none of its shards, if the other format is there."""
    other = _OTHER_FORMAT.get(index.name)
    if not (other and (there := index.parent._first_file([other, f"{other}.index.json"]))):
        return None
    return NotFound(
        f"{index.url}: none of the shards that it names is there. {there.name!r} is: open that."
    )


def _stale(index: Target, promised: list[str]) -> NotFound | None:
    """Return an error for an index that has none of its shards, if a whole other set is there."""
    entries = index.parent.entries or {}
    if any(name in entries for name in promised):
        return None
    sets: dict[tuple[str, int, str], list[str]] = {}
    for name in entries:
        if (shard := shard_name(name)) and shard.ending.startswith("."):
            sets.setdefault((shard.stem, shard.total, shard.ending), []).append(name)
    whole = [names for (_, total, _), names in sets.items() if len(names) == total]
    single = re.sub(r"\.index(\.\w+)?\.json$", "", index.name)
    if not whole and not (single != index.name and single in entries):
        return None
    there = some_names(whole[0] if whole else [single])
    return NotFound(
        f"{index.url}: the index is stale. None of the {len(promised):,} shards that it names is "
        f"there, but a complete set of {len(whole[0]) if whole else 1:,} is: {there}. "
        "Write the index again, or open those files one by one."
    )


def _one_row_each(shards: dict[str, Listing], weight_map: dict[str, Any], url: str) -> list[int]:
    """Choose among the joined rows that share a name: the one in the shard that the index gives."""
    for file, shard in shards.items():
        shard.check_names_differ(f"{url}: in {file!r},")
    chosen: dict[str, int] = {}
    rows = ((name, file) for file, shard in shards.items() for name in shard.names)
    for row, (name, file) in enumerate(rows):
        if name not in chosen or weight_map.get(name) == file:
            chosen[name] = row
        elif name not in weight_map:
            raise CorruptCheckpoint(
                f"{url}: {name!r} is in more than one shard, and the index does not say "
                "which to use."
            )
    return list(chosen.values())


def _broken_promises(
    weight_map: dict[str, Any], joined: Listing, shards: dict[str, Listing], url: str
) -> list[CkptlensError]:
    unlisted = filterfalse(joined.__contains__, weight_map)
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
