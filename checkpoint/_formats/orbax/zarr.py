"""The JSON that describes a zarr array. Version 2 is restated in the terms of version 3.

2  {"shape", "chunks", "dtype", "order", "compressor", "fill_value", "dimension_separator"}
3  {"shape", "chunk_grid", "data_type", "codecs", "fill_value", "chunk_key_encoding"}
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from ....fs import limits
from ..._encodings.array_descr import ArrayDescr
from ..._encodings.json_text import parse_json
from ..._engine.dtypes import DType
from ..._support.errors import CorruptCheckpoint, UnsupportedFeature

DOCUMENTS = (".zarray", "zarr.json")


class Codec(NamedTuple):
    name: str
    settings: dict[str, Any]


class ZarrArray(NamedTuple):
    shape: tuple[int, ...]
    dtype: DType
    chunk_shape: tuple[int, ...]
    codecs: list[Codec]
    """In the order in which a writer applies them."""
    fill: Any
    separator: str
    key_start: tuple[str, ...]

    @property
    def grid(self) -> list[int]:
        return grid_of(self.shape, self.chunk_shape)

    def key(self, position: Sequence[int]) -> str:
        return self.separator.join([*self.key_start, *map(str, position)]) or "0"

    def chunk_keys(self) -> Iterator[str]:
        """Lazily, since a small file can declare any number of them."""
        grid = self.grid
        position = [0] * len(grid)
        more = 0 not in grid
        while more:
            yield self.key(position)
            more = False
            for axis in reversed(range(len(grid))):
                position[axis] = (position[axis] + 1) % grid[axis]
                if more := position[axis] > 0:
                    break


def grid_of(shape: Sequence[int], chunk_shape: Sequence[int]) -> list[int]:
    return [-(-size // side) for size, side in zip(shape, chunk_shape, strict=True)]


def parse_array(text: bytes, what: str) -> ZarrArray | None:
    """None for a group. `what` names the file."""
    document = parse_json(text, what)
    version = document["zarr_format"]
    if version not in (2, 3):
        raise UnsupportedFeature(f"{what}: is zarr version {str(version)[:20]}, not 2 or 3.")
    if document.get("node_type") == "group":
        return None
    array = _version_2(document) if version == 2 else _version_3(document, what)
    limits.check("rank", len(array.shape), f"{what}: the rank")
    if not all(type(size) is int and size >= 0 for size in array.shape):
        raise CorruptCheckpoint(f"{what}: {str(array.shape)[:100]} is not a shape.")
    check_chunk_shape(array.chunk_shape, array.shape, what)
    if array.separator not in (".", "/"):
        raise CorruptCheckpoint(f"{what}: the separator of its chunks' keys is not . or /.")
    return array


def check_chunk_shape(sides: Sequence[Any], shape: Sequence[int], what: str) -> None:
    if len(sides) != len(shape) or not all(type(side) is int and side > 0 for side in sides):
        raise CorruptCheckpoint(
            f"{what}: chunks of shape {str(list(sides))[:100]} cannot make up shape {list(shape)}."
        )


def parse_codec(entry: Any) -> Codec:
    if isinstance(entry, str):
        return Codec(entry, {})
    return Codec(str(entry["name"]), dict(entry.get("configuration") or {}))


def _version_2(document: dict[str, Any]) -> ZarrArray:
    shape, descr = tuple(document["shape"]), document["dtype"]
    codecs = [Codec(f"filter {each['id']}", {}) for each in document.get("filters") or ()]
    if {"C": False, "F": True}[document["order"]]:
        codecs.append(Codec("transpose", {"order": list(range(len(shape)))[::-1]}))
    codecs.append(Codec("bytes", {"endian": "big" if str(descr).startswith(">") else "little"}))
    if compressor := document["compressor"]:
        codecs.append(Codec(str(compressor["id"]), {}))
    return ZarrArray(
        shape,
        _dtype(descr),
        tuple(document["chunks"]),
        codecs,
        document["fill_value"],
        document.get("dimension_separator", "."),
        (),
    )


def _version_3(document: dict[str, Any], what: str) -> ZarrArray:
    grid, keys = parse_codec(document["chunk_grid"]), parse_codec(document["chunk_key_encoding"])
    if grid.name != "regular" or keys.name not in ("default", "v2"):
        raise UnsupportedFeature(f"{what}: has a {grid.name!r} grid with {keys.name!r} keys.")
    codecs = [*document["codecs"], *document.get("storage_transformers", ())]
    return ZarrArray(
        tuple(document["shape"]),
        _dtype(document["data_type"]),
        tuple(grid.settings["chunk_shape"]),
        list(map(parse_codec, codecs)),
        document["fill_value"],
        keys.settings.get("separator", "/" if keys.name == "default" else "."),
        ("c",) if keys.name == "default" else (),
    )


def _dtype(spelled: Any) -> DType:
    """Types other than numbers are opaque. Orbax keeps strings in a JSON file."""
    name = str(spelled)[:64]
    if name[1:2] in ("b", "i", "u", "f", "c") and name[0] in "<>|":
        dtype = ArrayDescr(name).dtype
        return dtype if dtype.kind != "other" else DType.opaque(dtype.name)
    with suppress(UnsupportedFeature):
        if name != "string":
            return DType.named(name)
    return DType.opaque(f"zarr {name}")
