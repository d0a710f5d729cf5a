"""Reads NumPy arrays, NumPy scalars and bytes, whose values are inside the pickle.

_reconstruct(class, ...), then the state (version, shape, dtype, is_fortran, bytes)
_frombuffer(bytes, dtype, shape, order[, axes])       in protocol 5
_mareconstruct(...), then such a state followed by (the mask's bytes, fill value)
scalar(dtype, bytes)
dtype(code, ...), then the state (version, byte order, ...)
"""

import re
import struct
from math import prod
from typing import Any

from ....fs import Blob
from ....fs._internal import BytesBlob
from ..._encodings.pickle.objects import Dict, Global, Record, Span, is_record, items_of, unpack
from ..._engine.dtypes import DType
from ..._engine.source import Source, unreadable
from ..._engine.wrappers import Checksummed, Converted, Transposed
from ..._model.rows import Row, TensorSpec
from ..._support.errors import CorruptCheckpoint, Malformed, UnsupportedFeature
from .store import Store, natural, naturals

_CORES = ("numpy.core", "numpy._core")
_RECONSTRUCT = tuple(f"{core}.multiarray._reconstruct" for core in _CORES)
_FROM_BUFFER = tuple(f"{core}.numeric._frombuffer" for core in _CORES)
_WRAPPING = ("dill._dill._create_array", "jax._src.array._reconstruct_array")
ARRAY_MAKERS = (*_RECONSTRUCT, *_FROM_BUFFER, *_WRAPPING)
SCALAR_MAKERS = tuple(f"{core}.multiarray.scalar" for core in _CORES)
BYTES_MAKERS = ("_codecs.encode", "builtins.bytes", "builtins.bytearray")

_BOOL = Record(Global("numpy.dtype"), ("b1",))
_CHEAP_TO_CHECK = 16 << 20
_NUMBERS = "b1:? f2:e f4:f f8:d c8:ff c16:dd i1:b i2:h i4:i i8:q u1:B u2:H u4:I u8:Q"
_STRUCT_CODES = dict(pair.split(":") for pair in _NUMBERS.split())


def inline_bytes(value: Any) -> bytes | Span:
    """Return bytes, however the protocol spells them. A span of text stands for its Latin-1."""
    if is_record(value, "builtins.bytes", "builtins.bytearray") and len(value.args) < 2:
        value = value.args[0] if value.args else b""
    if is_record(value, *BYTES_MAKERS):
        [value] = unpack(value.args, 1)
        value = value.encode("latin-1") if type(value) is str else value
    if type(value) is str:  # Python 2's string.
        value = value.encode("utf-8", "surrogateescape")
    if type(value) is not bytes and type(value) is not Span:
        raise Malformed("an array's values are not bytes")
    return value


def inline_blob(value: Any, url: str) -> Blob:
    from ..._encodings.pickle.latin1 import Latin1Blob

    data = inline_bytes(value)
    if isinstance(data, bytes):
        return BytesBlob(data, url)
    if data.decoded is None:
        data.decoded = Latin1Blob(data.blob)
    return data.decoded


def scalar(record: Record) -> Any:
    """Return a NumPy scalar as a Python one, or else its type in angle brackets."""
    descr = _descr(*unpack(record.args, 1))
    order, code = descr[0], descr[1:]
    if code in _STRUCT_CODES or code[0] in "SU":
        data = inline_bytes(record.args[1]) if len(record.args) > 1 else b""
        if isinstance(data, bytes) and code in _STRUCT_CODES:
            parts = struct.unpack(order + _STRUCT_CODES[code], data)
            return parts[0] if len(parts) == 1 else complex(*parts)
        if isinstance(data, bytes):
            codec = "utf-32-be" if order == ">" else "utf-32-le"
            return data if code[0] == "S" else data.decode(codec, "replace")
    return f"<numpy {code}>"


def array(name: str, record: Record, store: Store) -> Row | list[Any]:
    """Return a row for the array, or its items if they are Python objects."""
    from ..._encodings.array_descr import ArrayDescr

    store.budget.spend(40)
    url, axes = store.blob.url, None
    if record.kind in _FROM_BUFFER:
        data, dtype, shape, order, permutation = unpack(record.args, 4, 1)
        is_fortran = order == "F"
        if order == "K" and permutation is not None:
            axes = naturals(permutation, url)
    else:
        state = unpack(record.args, 3)[2] if record.kind in _WRAPPING else record.state
        shape, dtype, is_fortran, data = unpack(items_of(state)[-4:], 4)
    if type(data) is list:
        return data
    shape, descr, what = naturals(shape, url), _descr(dtype), f"{url}: {name!r}"
    if store.in_paddle and descr[1:] == "u2":
        descr = f"{descr[0]}bfloat16"
    try:
        element = DType.named(descr[1:])  # One of ml_dtypes', which go by name.
        layout = ArrayDescr(f"{descr[0]}u{element.block_bytes}")
    except UnsupportedFeature:
        try:
            layout = ArrayDescr(descr)
        except Malformed:
            error = UnsupportedFeature(f"{what} has the NumPy dtype {descr[1:]}, which is unknown.")
            return Row(name, TensorSpec(shape, DType.opaque(descr[1:])), unreadable(error))
        element = layout.dtype
    nbytes, pickle = prod(shape) * layout.itemsize, store.pickle

    def source() -> Source:
        blob = inline_blob(data, url)
        if blob.size != nbytes or layout.is_pickled:
            raise CorruptCheckpoint(
                f"{what} is {element} {list(shape)}, which does not fit its {blob.size:,} bytes."
            )
        stored = layout.source(blob, 0, shape, fortran_order=bool(is_fortran))
        if element is not layout.dtype:
            stored = Converted(stored, element, lambda values: values.view(element.numpy))
        stored = Transposed(stored, axes) if axes else stored
        if pickle is None:
            return stored
        # The one checksum is over the whole pickle, which may be far more than was asked for.
        is_cheap = pickle.size <= max(_CHEAP_TO_CHECK, 8 * nbytes)
        return Checksummed(stored, pickle._verify, on_whole_read=is_cheap)

    if axes and sorted(axes) != list(range(len(shape))):
        raise Malformed("an array's axes are not a permutation")
    shown = [shape[at] for at in axes] if axes else shape
    return Row(name, TensorSpec(shown, element, nbytes), source)


def masked_parts(record: Record) -> Dict:
    """Split a masked array into two plain ones."""
    _, shape, dtype, is_fortran, data, mask, _ = items_of(record.state, 7)
    parts = Dict()
    for key, element, values in (("data", dtype, data), ("mask", _BOOL, mask)):
        part = Record(Global(_RECONSTRUCT[0]), ())
        part.state = shape, element, is_fortran, values
        parts += key, part
    return parts


def _descr(dtype: Any) -> str:
    """Return a byte order, then NumPy's code for the type or else the name of its class."""
    if not isinstance(dtype, Record):
        raise Malformed("an array has no dtype")
    code = unpack(dtype.args, 1)[0] if is_record(dtype, "numpy.dtype") else dtype.maker
    code = code.name.rpartition(".")[2] if type(code) is Global else code
    if type(code) is not str or not re.fullmatch(r"\w{1,40}", code):
        code = "unknown"
    state = dtype.state if type(dtype.state) is tuple else ()
    if code in ("M8", "m8") and len(state) > 8:
        unit, multiple = unpack(unpack(state[8], 2)[1], 2)
        if isinstance(unit := inline_bytes(unit), bytes) and unit != b"generic":
            code += f"[{natural(multiple)}{unit[:2].decode()}]"
    return (">" if state[1:2] == (">",) else "<") + code
