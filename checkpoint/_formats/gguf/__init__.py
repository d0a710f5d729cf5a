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

import re
from collections.abc import Iterable

from ..._model.listing import Listing
from ..base import Format, Group
from ..target import Target

_SPLIT_NAME = re.compile(r"(.*)-([0-9]{5})-of-([0-9]{5})\.gguf", re.DOTALL)


class Gguf(Format):
    name = "gguf"
    suffixes = (".gguf",)

    def sniff(self, file: Target) -> bool:
        return file.head.startswith(b"GGUF")

    def groups(self, folder: Target) -> Iterable[Group]:
        models: dict[tuple[str, str], list[str]] = {}
        for match in filter(None, map(_SPLIT_NAME.fullmatch, folder.entries or ())):
            models.setdefault((match[1], match[3]), []).append(match[0])
        # If the first split is the one that is missing, opening it says so.
        return [
            Group(folder.child(f"{stem}-00001-of-{count}.gguf"), names)
            for (stem, count), names in models.items()
        ]

    def open(self, target: Target) -> Listing:
        from .splits import open_model

        return open_model(target, _SPLIT_NAME.fullmatch(target.name))


FORMAT = Gguf()
