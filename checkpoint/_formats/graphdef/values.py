"""Reads the constants whose values are in the field for their type, with the last one repeated."""

from itertools import accumulate, islice, pairwise

import numpy as np

from ....fs import Blob, limits
from ....fs._internal import BytesBlob, WrappingBlob
from ..._encodings.cursor import Cursor
from ..._encodings.protobuf import DELIMITED, occurrences, read_varints, walk
from ..._encodings.varints import VarintBlob
from ..._engine.source import Array, Decoded, Source
from ..._engine.strided import Strided
from ..._model.rows import TensorSpec
from ..._support.errors import CorruptCheckpoint, UnsupportedFeature
from ..tensorflow.messages import AS_IN_MEMORY, typed_field

_STRINGS, _FLOAT8 = 8, 18


def typed_source(message: Blob, content: Blob, spec: TensorSpec, what: str) -> Source:
    dtype = spec.dtype
    limits.check_expansion(max(spec.nbytes, spec.size), message.size, what)
    if dtype.kind == "string":
        return Decoded(spec.shape, dtype, lambda: _strings(message, content, spec.size, what), what)
    is_float8 = dtype.name.startswith("float8")
    if (field := _FLOAT8 if is_float8 else typed_field(dtype)) is None:
        raise UnsupportedFeature(f"{what} is a {dtype}, which ckptlens does not read from a graph.")
    values = _packed(message, field)
    if not (is_float8 or dtype.name in AS_IN_MEMORY):
        values = VarintBlob(values, dtype.block_bytes, what)
    if values.size > spec.nbytes or values.size % dtype.block_bytes:
        raise CorruptCheckpoint(
            f"{what} has {values.size:,} bytes of values, which do not fit {dtype} of shape "
            f"{list(spec.shape)}."
        )
    return Strided(_Padded(values, dtype.block_bytes, spec.nbytes), 0, spec.shape, dtype)


def _packed(message: Blob, field: int) -> Blob:
    fields = walk(Cursor(message), message.size)
    found = list(islice((rest for number, *rest in fields if number == field), 2))
    if len(found) == 1 and found[0][0] == DELIMITED:
        return message.window(found[0][1], found[0][2])
    # Protobuf lets a writer give the numbers one by one, or in several runs.
    return BytesBlob(b"".join(occurrences(message, 0, message.size, field)), message.url)


def _strings(message: Blob, content: Blob, count: int, what: str) -> Array:
    if content.size:  # The length of each as a varint, and then all of them.
        limits.check("decoded_bytes", content.size, f"{what}: its size")
        data = content.read()
        lengths, start = read_varints(data, 0, count, what)
        if start + sum(lengths) != len(data):
            raise CorruptCheckpoint(f"{what}: the lengths of its strings do not add up.")
        found = [data[a:b] for a, b in pairwise(accumulate(lengths, initial=start))]
    else:
        found = occurrences(message, 0, message.size, _STRINGS)
        found += (found[-1:] or [b""]) * (count - len(found))
        limits.check_expansion(sum(map(len, found)), message.size, what)
    return np.fromiter(found, object, len(found))


class _Padded(WrappingBlob):
    """`values`, and then their last element of `width` bytes again and again, up to `size`."""

    def __init__(self, values: Blob, width: int, size: int) -> None:
        super().__init__(values, size)
        self._values = values
        self._last = values.read(values.size - width) if values.size else bytes(width)

    def _read_into(self, offset: int, view: memoryview) -> None:
        stored = min(max(self._values.size - offset, 0), len(view))
        if stored:
            self._values.read_into(offset, view[:stored])
        phase, length = (offset + stored) % len(self._last), len(view) - stored
        view[stored:] = (self._last * (length // len(self._last) + 2))[phase : phase + length]
