"""GGUF: typed metadata, a table of tensors, then their values, most often in quantised blocks.

    +------+---------+---------+------+-------------+-------------+---------+--------+
    | GGUF | version | tensors | keys | key, type,  | name, dims, | padding | values |
    |      | u32     | u64     | u64  | value ...   | type, offset|         |        |
    +------+---------+---------+------+-------------+-------------+---------+--------+
    A string is a u64 length and UTF-8. An array is a u32 type, a u64 count and its items.

Only the version shows the byte order. Dimensions are stored fastest first, the reverse of NumPy's.
Nothing gives the size of the metadata, so every string of a vocabulary has to be stepped over.
A split model is several whole files, of which the first has the metadata.
"""

from collections.abc import Iterable

from ..._model.listing import Listing
from ..._support.shard_names import ShardName, shard_name
from ..base import Format, Group
from ..target import Target


class Gguf(Format):
    name = "gguf"
    suffixes = (".gguf",)

    def sniff(self, file: Target) -> bool:
        return file.head.startswith(b"GGUF")

    def groups(self, folder: Target) -> Iterable[Group]:
        models: dict[str, list[str]] = {}
        for name in folder.entries or ():
            if split := _split_name(name):
                models.setdefault(split.sibling(1), []).append(name)
        # If the first split is the one that is missing, opening it says so.
        return [Group(folder.child(first), names) for first, names in models.items()]

    def open(self, target: Target) -> Listing:
        from .splits import open_model

        return open_model(target, _split_name(target.name))


def _split_name(name: str) -> ShardName | None:
    """Parse a split's name. llama.cpp finds the others only if both numbers have five digits."""
    split = shard_name(name) if name.endswith(".gguf") else None
    is_padded = split and len(split.number_text) == len(split.total_text) == 5
    return split if split and is_padded and split.ending == ".gguf" else None


FORMAT = Gguf()
