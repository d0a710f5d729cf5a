"""From a model's tensors to variables, with the files that hold its external data."""

from functools import partial
from math import prod

from ....fs import AccessDenied, Blob, CkptlensError, IsAFolder, NotFound, OutOfRange, limits
from ....fs._internal import parallel_map
from ..._engine.dtypes import DType
from ..._engine.source import LazySource, Source, unreadable
from ..._model.listing import Check
from ..._model.variable import Variable
from ..._support.errors import CUT_SHORT, CorruptCheckpoint
from ..._support.names import unique_name
from ..base import Contents
from ..target import Target
from .model import STRING_DATA, Model, Tensor, Weight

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
_NOTABLE_CONSTANT_BYTES = 1 << 20
_HASH_STEP = 8 << 20

_DataFiles = dict[str, Blob | CkptlensError]


def read_contents(target: Target) -> Contents:
    blob = target.blob
    model = Model(blob)
    problems: list[CkptlensError] = []
    try:
        model.read()
    except OutOfRange:
        problems.append(
            CorruptCheckpoint(
                f"{blob.url}: the ONNX model goes on past the file's {blob.size:,} bytes. "
                f"{CUT_SHORT}"
            )
        )
    if not model.has_graph:
        raise CorruptCheckpoint(f"{blob.url}: the ONNX model ends before its graph. {CUT_SHORT}")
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
    variables: dict[str, Variable] = {}
    # Subgraphs may reuse a name. The outermost use keeps it.
    for weight in sorted(weights, key=lambda weight: weight.depth):
        name = unique_name(weight.name, variables)
        dtype = _dtype(weight.values)
        source: LazySource
        try:
            source = _source(blob, data_files, weight, f"{blob.url}: {name!r}")
        except CkptlensError as error:
            source = unreadable(error)
            problems.append(error)
        strings = weight.values.stored.get(STRING_DATA) if dtype.kind == "string" else None
        nbytes = strings.total_length if strings else None
        variables[name] = Variable(name, weight.dims, dtype, source, nbytes)

    files = [blob, *(file for file in data_files.values() if isinstance(file, Blob))]
    return Contents(
        list(variables.values()),
        {file.url: file.size for file in files},
        model.metadata,
        list(dict.fromkeys(problems)),
        notes,
        _checks(external, data_files),
    )


def _checks(external: list[dict[str, str]], data_files: _DataFiles) -> list[Check]:
    """One for each file, however many tensors give its checksum."""
    digests: dict[str, tuple[Blob, set[str]]] = {}
    for entry in external:
        file = data_files[entry.get("location", "")]
        if entry.get("checksum") and isinstance(file, Blob):
            digests.setdefault(file.url, (file, set()))[1].add(entry["checksum"].lower())
    return [Check(url, partial(_check_sha1, *each)) for url, each in digests.items()]


def _weights(model: Model, *, is_whole: bool) -> tuple[list[Weight], list[str]]:
    """Constants are part of the program, unless an exporter has put all the weights in them."""
    if not is_whole:  # A subgraph's tensor could take the name of one that is lost.
        return [weight for weight in model.initializers if not weight.depth], []
    if model.constants and not model.initializers:
        return model.constants, ["The model has no initializers, so its Constant nodes are listed."]
    held = sum(_dtype(each.values).stored_bytes(prod(each.dims)) for each in model.constants)
    if held < _NOTABLE_CONSTANT_BYTES:
        return model.initializers, []
    return model.initializers, [f"Constant nodes hold {held:,} more bytes, which are not listed."]


def _dtype(tensor: Tensor) -> DType:
    return _DTYPES.get(tensor.code) or DType.opaque(f"onnx_type_{tensor.code}")


def _open_data_files(model: Target, locations: list[str]) -> _DataFiles:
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


def _source(blob: Blob, data_files: _DataFiles, weight: Weight, what: str) -> LazySource:
    """Raises if the external data that the weight needs is not all there."""
    values = _external_bytes(data_files, weight.values, what)
    indices = _external_bytes(data_files, weight.indices, what) if weight.indices else None
    return partial(_resolve, blob, weight, values, indices, what)


def _resolve(
    blob: Blob, weight: Weight, values: Blob | None, indices: Blob | None, what: str
) -> Source:
    from .sparse import Sparse
    from .values import tensor_source

    source = tensor_source(blob, weight.values, _dtype(weight.values), values, what)
    if weight.indices is None:
        return source
    places = tensor_source(blob, weight.indices, _dtype(weight.indices), indices, what)
    return Sparse(weight.dims, source, places, what)


def _external_bytes(data_files: _DataFiles, tensor: Tensor, what: str) -> Blob | None:
    if tensor.external is None:
        return None
    file = data_files[tensor.external.get("location", "")]
    if isinstance(file, CkptlensError):
        raise file.with_traceback(None)
    numbers = [tensor.external.get(key) or "0" for key in ("offset", "length")]
    if not all(number.isdecimal() and len(number) <= 20 for number in numbers):
        raise CorruptCheckpoint(f"{what} has the external offset and length {str(numbers)[:80]}.")
    offset, length = map(int, numbers)
    end = offset + (length or max(_dtype(tensor).stored_bytes(prod(tensor.dims)), 0))
    if end > file.size:
        raise CorruptCheckpoint(
            f"{what} ends at byte {end:,} of {file.url}, which has only {file.size:,}. {CUT_SHORT}"
        )
    return file.window(offset, end - offset)


def _check_sha1(file: Blob, expected: set[str]) -> bool:
    import hashlib

    digest = hashlib.sha1(usedforsecurity=False)
    for offset in range(0, file.size, _HASH_STEP):
        piece = bytearray(min(_HASH_STEP, file.size - offset))
        file.read_into(offset, piece)
        digest.update(piece)
    if wrong := expected - {digest.hexdigest()}:
        raise CorruptCheckpoint(
            f"{file.url}: fails its SHA-1 checksum: the model has {min(wrong)[:64]!r}, "
            f"computed {digest.hexdigest()!r}. The file is damaged, or belongs to another model."
        )
    return True
