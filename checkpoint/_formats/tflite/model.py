"""Lists the constant tensors of every subgraph, and accounts for the rest of the file."""

from typing import Any

from ....fs import Blob, CkptlensError, limits
from ..._encodings.flatbuffer import FlatBuffer, Table, Vector
from ..._engine.source import unreadable
from ..._model.listing import Listing
from ..._model.rows import Row
from ..._support.errors import CorruptCheckpoint, CutShort, UnsupportedFeature
from ..._support.names import some_names, unique_name
from ..._support.notes import Caveat, unexplained_bytes
from .tensors import (
    BUFFER,
    EXTERNAL_BUFFER,
    NAME,
    QUANTIZATION,
    SCALE,
    SHAPE,
    ZERO_POINT,
    has_other_scheme,
    row_of,
    spec_of,
)

_VERSION, _OPERATOR_CODES, _SUBGRAPHS, _DESCRIPTION, _BUFFERS, _METADATA = 0, 1, 2, 3, 4, 6
_TENSORS, _OPERATORS = 0, 3
_DATA, _OFFSET = 0, 1
_CUSTOM_OPTIONS, _LARGE_OPTIONS = 5, 9
_SCHEMA_VERSION = 3
_NOTABLE_OPTION_BYTES = 64 << 10
_UNVISITED_BYTES = 256  # What padding, and the small tables that are not read, may take at the end.
_ZIP_END, _ZIP_END_BYTES = b"PK\5\6", 22


def read_listing(blob: Blob) -> Listing:
    file = FlatBuffer(blob)
    model = file.root()
    if (version := model.number(_VERSION, "I")) != _SCHEMA_VERSION:
        raise UnsupportedFeature(f"{blob.url}: has TensorFlow Lite's schema {version:,}, not 3.")
    buffers = [_bytes_of(table, _DATA, _OFFSET) for table in model.tables(_BUFFERS)]
    subgraphs = model.tables(_SUBGRAPHS)
    if not subgraphs:
        raise CorruptCheckpoint(f"{blob.url}: the model has no subgraph.")
    tensors: list[Table] = []
    for subgraph in subgraphs:
        tensors += subgraph.tables(_TENSORS)
        limits.check("variables", len(tensors), f"{blob.url}: the number of tensors")
    _prefetch(file, tensors)

    rows: dict[str, Row] = {}
    seen: set[str] = set()
    problems: list[CkptlensError] = []
    metadata: dict[str, Any] = {"description": model.text(_DESCRIPTION)}
    in_blocks = []
    for number, tensor in enumerate(tensors):
        label = tensor.text(NAME) or f"tensor_{number}"
        data = _buffer(buffers, tensor.number(BUFFER, "I"), f"{blob.url}: {label!r}")
        if not (data.length or tensor.number(EXTERNAL_BUFFER, "I")):
            continue
        name = unique_name(label, rows)
        what = f"{blob.url}: {name!r}"
        spec = spec_of(tensor, data, what)
        # Each signature has its own subgraph, and they share the weights.
        identity = f"{label} {data} {spec.shape} {spec.dtype} {tensor.number(EXTERNAL_BUFFER, 'I')}"
        if identity in seen:
            continue
        seen.add(identity)
        try:
            if (end := sum(data)) > blob.size:
                raise CutShort(f"{what} ends at byte {end:,}, but there are only {blob.size:,}.")
            rows[name] = row_of(name, spec, tensor, data, what)
        except CorruptCheckpoint as error:
            rows[name] = Row(name, spec, unreadable(error))
            problems.append(error)
        if has_other_scheme(tensor):
            in_blocks.append(name)
        else:
            metadata |= {f"{name}.{key}": value for key, value in spec.traits.metadata().items()}

    notes = []
    if in_blocks:
        notes.append(f"{blob.url}: the scales of {some_names(in_blocks)} are other variables.")
    if not problems:
        metadata |= _entries(model, buffers)
        notes += _unlisted_bytes(model, subgraphs, buffers)
    return Listing.of(
        rows.values(),
        files={blob.url: blob.size},
        metadata=metadata,
        problems=problems,
        notes=notes,
    )


def _bytes_of(table: Table, inside: int, outside: int) -> Vector:
    """Find bytes that are either a vector or, past 2 GB, an offset and a size. Offset 1 is none."""
    offset = table.number(outside, "Q")
    return Vector(offset, table.number(outside + 1, "Q")) if offset > 1 else table.vector(inside)


def _buffer(buffers: list[Vector], number: int, what: str) -> Vector:
    if number and number >= len(buffers):
        raise CorruptCheckpoint(f"{what} is in buffer {number:,}, of only {len(buffers):,}.")
    return buffers[number] if number else Vector()


def _prefetch(file: FlatBuffer, tensors: list[Table]) -> None:
    file.prefetch(each.pointer(field) for each in tensors for field in (SHAPE, NAME, QUANTIZATION))
    tables = filter(None, (each.table(QUANTIZATION) for each in tensors))
    file.prefetch(each.pointer(field) for each in tables for field in (SCALE, ZERO_POINT))


def _entries(model: Table, buffers: list[Vector]) -> dict[str, str]:
    """Return the one entry of the model's metadata that is text. The others are FlatBuffers."""
    for entry in model.tables(_METADATA):
        if (name := entry.text(0)) == "min_runtime_version":
            data = _buffer(buffers, entry.number(1, "I"), f"{model.file.blob.url}: {name}")
            text = model.file.read(data.offset, min(data.length, 64)).rstrip(b"\0")
            return {name: text.decode(errors="backslashreplace")}
    return {}


def _unlisted_bytes(model: Table, subgraphs: list[Table], buffers: list[Vector]) -> list[str]:
    """Return caveats for what operators hold, and for what follows the last thing pointed to."""
    file, blob = model.file, model.file.blob
    for code in model.tables(_OPERATOR_CODES):
        code.vector(1)
    options = [
        _bytes_of(operator, _CUSTOM_OPTIONS, _LARGE_OPTIONS)
        for subgraph in subgraphs
        for operator in subgraph.tables(_OPERATORS)
    ]
    for data in *buffers, *options:
        file.reach(*data)
    notes: list[str] = []
    if (held := sum(data.length for data in options)) >= _NOTABLE_OPTION_BYTES:
        message = f"custom operators hold {held:,} bytes, which are not listed"
        notes.append(Caveat(f"{blob.url}: {message}. A compiled model keeps its weights there."))
    if (rest := blob.size - file.end) <= _UNVISITED_BYTES:
        return notes
    if blob.read(blob.size - _ZIP_END_BYTES).startswith(_ZIP_END):
        return [*notes, f"{blob.url}: ends with a zip archive of associated files, such as labels."]
    return notes + unexplained_bytes(blob.url, rest, "follow the model")
