"""Parses the JSON that describes a zarr array. Version 2 is restated in the terms of version 3."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from math import prod
from typing import Any, NamedTuple

from ....fs import limits
from ..._encodings.array_descr import ArrayDescr
from ..._encodings.json_schema import check_json
from ..._encodings.json_text import parse_json
from ..._engine.dtypes import DType
from ..._engine.strided import c_strides
from ..._model.rows import TensorSpec
from ..._support.errors import CorruptCheckpoint, UnsupportedFeature

DOCUMENTS = (".zarray", "zarr.json")
CODEC = (str, {"name": object, "configuration?": (dict, None)})
_VERSION_2 = {
    "shape": [int],
    "dtype": object,
    "chunks": [int],
    "order": ("C", "F"),
    "filters?": ([{"id": object}], None),
    "compressor": ({"id": object}, None),
    "fill_value": object,
    "dimension_separator?": (".", "/"),
}
_VERSION_3 = {
    "shape": [int],
    "data_type": object,
    "chunk_grid": CODEC,
    "chunk_key_encoding": CODEC,
    "codecs": [CODEC],
    "storage_transformers?": [CODEC],
    "fill_value": object,
}


class Codec(NamedTuple):
    name: str
    settings: dict[str, Any]


class ZarrArray(NamedTuple):
    spec: TensorSpec
    chunk_shape: list[int]
    codecs: list[Codec]
    """The codecs, in the order in which a writer applies them."""
    fill: Any
    separator: str
    key_start: tuple[str, ...] = ()

    def key(self, position: Sequence[int]) -> str:
        return self.separator.join([*self.key_start, *map(str, position)]) or "0"

    def chunk_keys(self) -> Iterator[str]:
        """Yield the key of each chunk, lazily, since a small file can declare any number."""
        grid = grid_of(self.spec.shape, self.chunk_shape)
        axes = list(zip(c_strides(grid, 1), grid, strict=True))
        for number in range(prod(grid)):
            yield self.key([number // pitch % count for pitch, count in axes])


def grid_of(shape: Sequence[int], chunk_shape: Sequence[int]) -> list[int]:
    """Return the number of chunks along each axis."""
    return [-(-size // side) for size, side in zip(shape, chunk_shape, strict=True)]


def parse_array(text: bytes, what: str) -> ZarrArray | None:
    """Return the array that `text` describes, or None for a group. `what` names the file."""
    document = parse_json(text, what)
    check_json(document, {"zarr_format": object}, what)
    if (version := document["zarr_format"]) not in (2, 3):
        raise UnsupportedFeature(f"{what}: is zarr version {str(version)[:20]}, not 2 or 3.")
    if document.get("node_type") == "group":
        return None
    check_json(document, _VERSION_2 if version == 2 else _VERSION_3, what)
    shape = document["shape"]
    limits.check("rank", len(shape), f"{what}: the rank")
    if min(shape, default=0) < 0:
        raise CorruptCheckpoint(f"{what}: {str(shape)[:100]} is not a shape.")
    array = _version_2(document) if version == 2 else _version_3(document, what)
    check_chunk_shape(array.chunk_shape, shape, what)
    return array


def check_chunk_shape(sides: list[int], shape: list[int], what: str) -> None:
    if len(sides) != len(shape) or min(sides, default=1) < 1:
        raise CorruptCheckpoint(
            f"{what}: chunks of shape {str(sides)[:100]} cannot make up shape {shape}."
        )


def parse_codec(entry: Any) -> Codec:
    """Return the codec for an entry that fits `CODEC`."""
    if isinstance(entry, str):
        return Codec(entry, {})
    return Codec(str(entry["name"]), entry.get("configuration") or {})


def _version_2(document: dict[str, Any]) -> ZarrArray:
    shape, descr = document["shape"], document["dtype"]
    codecs = [Codec(f"filter {each['id']}", {}) for each in document.get("filters") or ()]
    if document["order"] == "F":
        codecs.append(Codec("transpose", {"order": list(range(len(shape)))[::-1]}))
    codecs.append(Codec("bytes", {"endian": "big" if str(descr).startswith(">") else "little"}))
    if compressor := document["compressor"]:
        codecs.append(Codec(str(compressor["id"]), {}))
    spec = TensorSpec(shape, _dtype(descr))
    separator = document.get("dimension_separator", ".")
    return ZarrArray(spec, document["chunks"], codecs, document["fill_value"], separator)


def _version_3(document: dict[str, Any], what: str) -> ZarrArray:
    grid, keys = parse_codec(document["chunk_grid"]), parse_codec(document["chunk_key_encoding"])
    if grid.name != "regular" or keys.name not in ("default", "v2"):
        raise UnsupportedFeature(f"{what}: has a {grid.name!r} grid with {keys.name!r} keys.")
    check_json(grid.settings, {"chunk_shape": [int]}, what, "chunk_grid")
    check_json(keys.settings, {"separator?": (".", "/")}, what)
    codecs = [*document["codecs"], *document.get("storage_transformers", ())]
    return ZarrArray(
        TensorSpec(document["shape"], _dtype(document["data_type"])),
        grid.settings["chunk_shape"],
        list(map(parse_codec, codecs)),
        document["fill_value"],
        keys.settings.get("separator", "/" if keys.name == "default" else "."),
        ("c",) if keys.name == "default" else (),
    )


def _dtype(spelled: Any) -> DType:
    """Return the dtype, which is opaque unless it is a number's. Orbax keeps strings in JSON."""
    name = str(spelled)[:64]
    if name[1:2] in ("b", "i", "u", "f", "c") and name[0] in "<>|":
        dtype = ArrayDescr(name).dtype
        return dtype if dtype.kind != "other" else DType.opaque(dtype.name)
    with suppress(UnsupportedFeature):
        if name != "string":
            return DType.named(name)
    return DType.opaque(f"zarr {name}")
