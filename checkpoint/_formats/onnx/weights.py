"""Lists a model's weights, and finds the files that hold its external data."""

from functools import partial
from math import prod

from ....fs import AccessDenied, Blob, CkptlensError, IsAFolder, NotFound, OutOfRange, limits
from ....fs._internal import parallel_map
from ..._engine.dtypes import DType
from ..._engine.source import Source, unreadable
from ..._model.listing import Check, Listing
from ..._model.rows import Row, TensorSpec
from ..._support.errors import CorruptCheckpoint, CutShort
from ..._support.names import unique_name
from ..._support.notes import Caveat, unexplained_bytes
from ..target import Target
from .model import FLOAT_FIELDS, RAW_DATA, STRING_DATA, Model, Span, Tensor, Weight

_NAMES = (
    "float32 uint8 int8 uint16 int16 int32 int64 string bool float16 float64 uint32 uint64 "
    "complex64 complex128 bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz"
)
_DTYPES = {code: DType.named(name) for code, name in enumerate(_NAMES.split(), 1)} | {
    21: DType.named("uint4").packed(2, 1),
    22: DType.named("int4").packed(2, 1),
    23: DType.named("float4_e2m1fn").packed(2, 1),
    24: DType.named("float8_e8m0fnu"),
    25: DType.named("uint2").packed(4, 1),
    26: DType.named("int2").packed(4, 1),
    27: DType.named("float6_e2m3fn").packed(4, 3),
    28: DType.named("float6_e3m2fn").packed(4, 3),
}
_MAX_OPERAND_BYTES = 256  # A constant up to this size is part of the graph, such as a shape.

_DataFiles = dict[str, Blob | CkptlensError]


def open_model(target: Target) -> Listing:
    blob = target.blob
    model = Model(blob)
    problems: list[CkptlensError] = []
    try:
        model.read()
    except OutOfRange:
        problems.append(
            CutShort(f"{blob.url}: the ONNX model goes on past the file's {blob.size:,} bytes.")
        )
    if not model.has_graph:
        raise CutShort(f"{blob.url}: the ONNX model ends before its graph.")
    weights, notes = _weights(model, is_whole=not problems)
    if problems and not weights:
        raise problems[0]

    external = [
        tensor.external
        for weight in weights
        for tensor in (weight.values, weight.indices)
        if tensor and tensor.external is not None
    ]
    data_files = _open_data_files(target, [entry.get("location", "") for entry in external])
    problems += [file for file in data_files.values() if isinstance(file, CkptlensError)]
    rows: dict[str, Row] = {}
    specs: dict[str, TensorSpec] = {}  # By text, since crafted shapes could share a hash.
    # Subgraphs may reuse a name. The outermost use keeps it.
    for weight in sorted(weights, key=lambda weight: weight.depth):
        name, tensor = unique_name(weight.name, rows), weight.values
        strings = tensor.stored.get(STRING_DATA) if _dtype(tensor).kind == "string" else None
        nbytes = strings.total_length if strings else None
        if (kind := f"{tensor.code} {weight.dims} {nbytes}") not in specs:
            specs[kind] = TensorSpec(weight.dims, _dtype(tensor), nbytes)
        try:
            rows[name] = _row(name, specs[kind], weight, blob, data_files)
        except CkptlensError as error:
            rows[name] = Row(name, specs[kind], unreadable(error))
            problems.append(error)

    files = [blob, *(file for file in data_files.values() if isinstance(file, Blob))]
    return Listing.of(
        rows.values(),
        files={file.url: file.size for file in files},
        metadata=model.metadata,
        problems=list(dict.fromkeys(problems)),
        notes=notes + _unused_data(weights, data_files) if not problems else notes,
        checks=_checks(external, data_files),
    )


def _unused_data(weights: list[Weight], data_files: _DataFiles) -> list[str]:
    """Return caveats for data files with bytes before or after every tensor. Saving appends."""
    spans: dict[Blob, list[tuple[int, int]]] = {}
    for weight in weights:
        for tensor in weight.values, weight.indices:
            file = tensor and tensor.external and data_files[tensor.external.get("location", "")]
            if (
                tensor
                and isinstance(file, Blob)
                and (span := _raw_span(file, data_files, tensor, ""))
            ):
                spans.setdefault(file, []).append((span.offset, span.offset + span.length))
    return [
        note
        for file, used in spans.items()
        for unused in [min(used)[0] + file.size - max(end for _, end in used)]
        for note in unexplained_bytes(file.url, unused, "belong to no tensor of this model")
    ]


def _checks(external: list[dict[str, str]], data_files: _DataFiles) -> list[Check]:
    """Return one SHA-1 check for each file, however many tensors give its checksum."""
    digests: dict[str, tuple[Blob, set[str]]] = {}
    for entry in external:
        file = data_files[entry.get("location", "")]
        if entry.get("checksum") and isinstance(file, Blob):
            digests.setdefault(file.url, (file, set()))[1].add(entry["checksum"].lower())
    return [Check(url, partial(_check_sha1, *each)) for url, each in digests.items()]


def _weights(model: Model, *, is_whole: bool) -> tuple[list[Weight], list[str]]:
    """Choose the weights to list, and notes. Constants count only if there are no initializers."""
    if not is_whole:  # A subgraph's tensor could take the name of one that is lost.
        return [weight for weight in model.initializers if not weight.depth], []
    if model.constants and not model.initializers:
        return model.constants, ["The model has no initializers, so its Constant nodes are listed."]
    sizes = [_dtype(each.values).stored_bytes(prod(each.dims)) for each in model.constants]
    held = sum(sizes)
    if max(sizes, default=0) <= _MAX_OPERAND_BYTES:
        return model.initializers, []
    note = Caveat(f"Constant nodes hold {held:,} more bytes, which are not listed.")
    return model.initializers, [note]


def _dtype(tensor: Tensor) -> DType:
    return _DTYPES.get(tensor.code) or DType.opaque(f"onnx_type_{tensor.code}")


def _open_data_files(model: Target, locations: list[str]) -> _DataFiles:
    """Return each location's file, or the error to give the tensors that need it."""

    def open_file(location: str) -> Blob | CkptlensError:
        if not location:
            return CorruptCheckpoint(f"{model.url}: a tensor's external data names no file.")
        try:
            return model.sibling(location).blob
        except (NotFound, IsAFolder):
            return NotFound(
                f"{model.url}: its external data file {location!r} is missing. "
                "It has to be copied along with the model."
            )
        except AccessDenied as error:
            return error

    distinct = list(dict.fromkeys(locations))
    limits.check("shards", len(distinct), f"{model.url}: the number of external data files")
    width = model.location._io.small_width
    return dict(zip(distinct, parallel_map(open_file, distinct, width), strict=True))


def _row(name: str, spec: TensorSpec, weight: Weight, blob: Blob, data_files: _DataFiles) -> Row:
    """Return the row of a weight, or raise if its external data is not all there."""
    what, dtype = f"{blob.url}: {name!r}", spec.dtype
    values = _raw_span(blob, data_files, weight.values, what)
    is_plain = dtype._is_numeric and dtype.block_elements == 1 and not weight.values.segmented
    if is_plain and values and values.length == spec.nbytes and weight.indices is None:
        return Row(name, spec, values.file, values.offset)
    indices = _raw_span(blob, data_files, weight.indices, what) if weight.indices else None
    return Row(name, spec, partial(_source, blob, weight, values, indices, what))


def _source(
    blob: Blob, weight: Weight, values: Span | None, indices: Span | None, what: str
) -> Source:
    from .sparse import Sparse
    from .values import tensor_source

    source = tensor_source(blob, weight.values, _dtype(weight.values), values, what)
    if weight.indices is None:
        return source
    places = tensor_source(blob, weight.indices, _dtype(weight.indices), indices, what)
    return Sparse(weight.dims, source, places, what)


def _raw_span(blob: Blob, data_files: _DataFiles, tensor: Tensor, what: str) -> Span | None:
    """Return where a tensor's values lie, if they are one run of bytes as in `raw_data`."""
    if tensor.external is None:
        stored = tensor.stored.get(RAW_DATA)
        if stored is None and (field := FLOAT_FIELDS.get(_dtype(tensor).name)):
            floats = tensor.stored.get(field)
            stored = floats if floats and floats.occurrences == 1 else None
        return Span(blob, stored.offset, stored.length) if stored else None
    file = data_files[tensor.external.get("location", "")]
    if isinstance(file, CkptlensError):
        raise file.with_traceback(None)
    numbers = [tensor.external.get(key) or "0" for key in ("offset", "length")]
    if not all(number.isdecimal() and len(number) <= 20 for number in numbers):
        raise CorruptCheckpoint(f"{what} has the external offset and length {str(numbers)[:80]}.")
    offset, length = map(int, numbers)
    end = offset + (length or max(_dtype(tensor).stored_bytes(prod(tensor.dims)), 0))
    if end > file.size:
        raise CutShort(f"{what} ends at byte {end:,} of {file.url}, which has only {file.size:,}.")
    return Span(file, offset, end - offset)


def _check_sha1(file: Blob, expected: set[str]) -> bool:
    from ..._encodings.digests import file_digests

    digest = file_digests(file, ["sha1"])["sha1"]
    if wrong := expected - {digest}:
        raise CorruptCheckpoint(
            f"{file.url}: fails its SHA-1 checksum: the model has {min(wrong)[:64]!r}, "
            f"computed {digest!r}. The file is damaged, or belongs to another model."
        )
    return True
