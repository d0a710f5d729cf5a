"""Finds each constant of the graph in the .bin file."""

import re
from functools import partial

from ....fs import Blob, CkptlensError, NotFound, limits
from ..._encodings.string_table import string_table
from ..._engine.dtypes import DType
from ..._engine.source import Array, Source, unreadable
from ..._model.listing import Listing
from ..._model.rows import Row, TensorSpec
from ..._support.errors import CorruptCheckpoint, CutShort, UnsupportedFeature
from ..._support.names import unique_name
from ..._support.notes import unexplained_bytes
from ..sniffing import is_stand_in, unrecognised
from ..target import Target
from .graph import Attributes, Graph

_BYTE_TYPES = {"f8e4m3": "float8_e4m3fn", "f8e5m2": "float8_e5m2", "f8e8m0": "float8_e8m0fnu"}
_DTYPES = {
    **{f"f{bits}": DType.named(f"float{bits}") for bits in (16, 32, 64)},
    **{f"i{bits}": DType.named(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"u{bits}": DType.named(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{code: DType.named(name) for code, name in _BYTE_TYPES.items()},
    "bf16": DType.named("bfloat16"),
    "boolean": DType.named("bool"),
    "string": DType.named("string"),
    "i4": DType.named("int4").packed(2, 1),
    "u4": DType.named("uint4").packed(2, 1),
    "f4e2m1": DType.named("float4_e2m1fn").packed(2, 1),
    "nf4": DType("nf4", "float", 1, block_elements=2, read_as="float32"),
    "u1": DType("uint1", "uint", 1, block_elements=8, read_as="uint8"),
}
_NF4_VALUES = (
    "-1.0 -0.6961928 -0.52507305 -0.3949175 -0.28444138 -0.18477343 -0.091050036 0.0 0.0795803 "
    "0.1609302 0.2461123 0.33791524 0.44070983 0.562617 0.72295684 1.0"
)
_NUMBER = r"\s*[0-9]{1,19}\s*"


def open_model(xml: Target) -> Listing:
    graph = Graph(xml.blob)
    limits.check("variables", len(graph.constants), f"{xml.url}: the number of constants")
    file = xml.sibling(f"{xml.name.rpartition('.')[0] or xml.name}.bin")
    files = {xml.url: xml.blob.size}
    if not graph.constants:
        return Listing(files=files, metadata=graph.metadata)
    absence = None
    if file.is_file:
        files[file.url] = file.blob.size
    else:
        absence = NotFound(
            f"{xml.url}: its weights, {file.name!r}, are missing. They have to be copied with it."
        )
    rows: dict[str, Row] = {}
    problems: dict[type, CkptlensError] = {}  # The first of each kind: one cut spoils many rows.
    end = 0
    for constant in graph.constants:
        name = unique_name(constant["name"], rows)
        what = f"{xml.url}: {name!r}"
        spec, offset = _described(constant, what)
        end = max(end, offset + spec.nbytes)
        if error := absence or _shortfall(file, offset + spec.nbytes, what):
            rows[name] = Row(name, spec, unreadable(problems.setdefault(type(error), error)))
        elif spec.dtype._is_numeric and spec.dtype.block_elements == 1:
            rows[name] = Row(name, spec, file.blob, offset)
        else:
            data = file.blob.window(offset, spec.nbytes)
            rows[name] = Row(name, spec, partial(_source, data, spec, what))
    if CutShort in problems and is_stand_in(file):
        raise unrecognised(file, None)
    rest = 0 if problems else file.blob.size - end
    return Listing.of(
        rows.values(),
        files=files,
        metadata=graph.metadata,
        problems=list(problems.values()),
        notes=unexplained_bytes(file.url, rest, "belong to no constant of this model"),
    )


def _described(constant: Attributes, what: str) -> tuple[TensorSpec, int]:
    """Return a constant's spec and offset."""
    if absent := {"element_type", "shape", "offset", "size"} - constant.keys():
        raise CorruptCheckpoint(f"{what} has no {min(absent)}.")
    dimensions = constant["shape"].split(",") if constant["shape"].strip() else []
    limits.check("rank", len(dimensions), f"{what}: its rank")
    texts = [constant["offset"], constant["size"], *dimensions]
    for text in texts:
        if not re.fullmatch(_NUMBER, text):
            raise CorruptCheckpoint(f"{what} has {text[:40]!r} for an offset, a size or an axis.")
    offset, size, *shape = (int(text.strip()) for text in texts)
    dtype = _DTYPES.get(constant["element_type"]) or DType.opaque(constant["element_type"][:40])
    spec = TensorSpec(shape, dtype, None if dtype._is_numeric else size)
    # An empty constant is written with the one byte that was allocated for it.
    if size != spec.nbytes and spec.size:
        raise CorruptCheckpoint(
            f"{what} has {size:,} bytes, but {dtype} of shape {shape} needs {spec.nbytes:,}."
        )
    return spec, offset


def _shortfall(file: Target, end: int, what: str) -> CutShort | None:
    if end <= (size := file.blob.size):
        return None
    return CutShort(f"{what} ends at byte {end:,} of {file.name!r}, which has only {size:,}.")


def _source(data: Blob, spec: TensorSpec, what: str) -> Source:
    from ..._engine.packed import Packed, low_bits_first

    dtype = spec.dtype
    if dtype.kind == "string":
        return string_table(data, spec.shape, what)
    if dtype.kind == "other":  # Releases of OpenVINO differ in how they pack u2, u3 and u6.
        raise UnsupportedFeature(f"{what} has the element type {dtype}, which is not read.")
    decode = {"nf4": _normal_floats, "uint1": _bits}.get(dtype.name) or low_bits_first(dtype)
    return Packed(data, 0, spec.shape, dtype, decode)


def _bits(blocks: Array) -> Array:
    import numpy as np

    return np.unpackbits(blocks, axis=1)


def _normal_floats(blocks: Array) -> Array:
    import numpy as np

    table = np.array(_NF4_VALUES.split(), np.float32)
    values: Array = table[blocks >> np.array([0, 4], np.uint8) & 15]
    return values
