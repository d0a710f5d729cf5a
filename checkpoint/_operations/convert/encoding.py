"""Encodes values as the bytes of a .npy or safetensors file, a bounded piece at a time."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from io import BytesIO
from itertools import chain
from math import prod
from typing import Literal, NamedTuple

import numpy as np
from numpy.lib import format as npy

from ....fs._internal import OnePass, holding
from ..._engine.chunking import CHUNK_BYTES
from ..._engine.dtypes import DType
from ..._engine.indexing import Index, select
from ..._engine.source import Array
from ..._formats.safetensors.dtypes import DTYPES
from ..._model.variable import Variable
from ..._support.errors import UnsupportedFeature
from ..execution.in_order import Run, runs_of

_SAFETENSORS_CODES = {dtype.name: code for code, dtype in DTYPES.items()}
_MAX_NPY_1_HEADER = 60_000


class Encoded(NamedTuple):
    size: int
    pieces: Iterator[memoryview]
    """Nothing is read until these are asked for."""


def encode_tensor(
    variable: Variable, index: Index, format: Literal["npy", "safetensors", "raw"]
) -> Encoded:
    """Encode `variable[index]` as a file. `raw` is the values alone, little-endian and in C order.

    npy has no names for ml_dtypes' types, so it gets the same values in a wider one.
    """
    selection = select(index, variable.shape, variable._what)
    shape = selection.shape
    variable._resolve()
    variable._check_expansion(prod(shape))
    dtype: DType | None = as_read(variable.dtype)
    if dtype is not None and format == "npy" and not is_numpys_own(dtype):
        dtype = widened(dtype)
    elif dtype is not None and format == "safetensors":
        dtype = safetensors_dtype(dtype, shape) or safetensors_dtype(widened(dtype), shape)
    if dtype is None:
        raise UnsupportedFeature(
            f"{variable._what} is {variable.dtype}, which {format} cannot hold."
        )

    header = b""
    if format == "npy":
        header = npy_header(shape, dtype)
    elif format == "safetensors":
        name = variable.name if variable.name != "__metadata__" else "tensor"
        header = safetensors_header([(name, shape, dtype)], {})
    values = as_bytes(_values(variable, selection.ranges, dtype), dtype)
    pieces = chain([memoryview(header)] if header else [], values)
    return Encoded(len(header) + dtype.stored_bytes(prod(shape)), pieces)


def _values(variable: Variable, ranges: Sequence[range], dtype: DType) -> Iterator[Array]:
    """Yield the values in C order. Each read is for the job of the thread that asks for it."""
    itemsize, one_pass = max(dtype.numpy.itemsize, 1), OnePass()
    for run in runs_of(variable, max(CHUNK_BYTES // itemsize, 1), ranges):
        yield _read(run, itemsize, one_pass)


def _read(run: Run, itemsize: int, one_pass: OnePass) -> Array:
    with holding(nbytes := run.size * itemsize), one_pass.step():
        if nbytes > CHUNK_BYTES:
            return run.read()
        # The heap reuses one chunk for the next. Mapping each anew would halve a download's speed.
        return run.read(np.empty([*map(len, run.box)], run.variable.dtype.numpy))


def as_read(dtype: DType) -> DType | None:
    """Return the type that reading gives, such as float32 for q4_k, or None for objects."""
    if dtype.numpy.hasobject:
        return None
    return DType(dtype.numpy.name, dtype.kind, dtype.numpy.itemsize, read_as=dtype.numpy)


def is_numpys_own(dtype: DType) -> bool:
    return dtype.numpy.type.__module__ == "numpy"


def widened(dtype: DType) -> DType:
    """Return a type of NumPy's that holds every value of one of ml_dtypes'."""
    if is_numpys_own(dtype):
        return dtype
    return DType.named({"int": "int8", "uint": "uint8"}.get(dtype.kind, "float32"))


def safetensors_dtype(dtype: DType, shape: Sequence[int]) -> DType | None:
    """Return the dtype that safetensors stores this one as, if it can."""
    stored = DTYPES.get(_SAFETENSORS_CODES.get(dtype.name, ""))
    if stored is None or stored.block_elements > 2 or prod(shape) % stored.block_elements:
        return None
    return stored


def npy_header(shape: Sequence[int], dtype: DType) -> bytes:
    descr = npy.dtype_to_descr(dtype.numpy.newbyteorder("<"))
    fields = {"descr": descr, "fortran_order": False, "shape": tuple(shape)}
    if not repr(descr).isascii() or len(repr(descr)) > _MAX_NPY_1_HEADER:
        raise UnsupportedFeature(f"The fields of the dtype {dtype} do not fit a .npy header.")
    npy.write_array_header_1_0(header := BytesIO(), fields)
    return header.getvalue()


def safetensors_header(
    tensors: Iterable[tuple[str, Sequence[int], DType]], metadata: Mapping[str, str]
) -> bytes:
    """Build the header for names, shapes and dtypes whose values will follow in that order."""
    entries = [f'"__metadata__":{json.dumps(dict(metadata))}'] if metadata else []
    end = 0
    for name, shape, dtype in tensors:
        start, end = end, end + dtype.stored_bytes(prod(shape))
        entries.append(
            f'{json.dumps(name)}:{{"dtype":"{_SAFETENSORS_CODES[dtype.name]}",'
            f'"shape":[{",".join(map(str, shape))}],"data_offsets":[{start},{end}]}}'
        )
    text = f"{{{','.join(entries)}}}".encode()
    text += b" " * (-len(text) % 8)  # So that the values are aligned when the file is mapped.
    return len(text).to_bytes(8, "little") + text


def as_bytes(chunks: Iterable[Array], dtype: DType) -> Iterator[memoryview]:
    """Yield the bytes of chunks that are in C order, as `dtype` stores them."""
    left_over: Array = np.empty(0, np.uint8)
    for chunk in chunks:
        with np.errstate(invalid="ignore"):  # Widening a signalling NaN warns.
            flat = chunk.astype(dtype.numpy, copy=False).reshape(-1)
        data: Array = (flat if sys.byteorder == "little" else flat.byteswap()).view(np.uint8)
        if dtype.block_elements == 2:
            data = np.concatenate([left_over, data & 0xF])
            data, left_over = np.split(data, [data.size - data.size % 2])
            data = data[::2] | data[1::2] << 4
        if data.size:
            yield data.data
