"""The values of a view of a storage. Imported at the first read."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..._engine.dtypes import DType
from ..._engine.packed import Packed, low_bits_first
from ..._engine.source import Array, Source
from ..._engine.strided import Strided, c_strides
from ..._engine.wrappers import Converted
from ..._support.errors import CorruptCheckpoint, UnsupportedFeature
from .store import Storage

_HALF_PAIR = DType("complex32", "other", 4, read_as="V4")


def view_source(
    storage: Storage,
    dtype: DType,
    offset: int,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    flags: Sequence[str],
    what: str,
) -> Source:
    """`offset` and `strides` count elements. `flags` are operations that PyTorch put off."""
    if dtype.kind == "other":
        raise UnsupportedFeature(f"{what} has the dtype {dtype}, whose layout is unknown.")
    if len(strides) != len(shape):
        raise CorruptCheckpoint(f"{what} has shape {list(shape)} but strides {list(strides)}.")
    blob, size = storage.open(), dtype.block_bytes
    last = offset + sum((count - 1) * step for count, step in zip(shape, strides, strict=True))
    if 0 not in shape and dtype.stored_bytes(last + 1) > blob.size:
        raise CorruptCheckpoint(
            f"{what} ends at byte {dtype.stored_bytes(last + 1):,} of a storage "
            f"that has {blob.size:,}."
        )
    if dtype.block_elements > 1:
        steps = zip(shape, strides, c_strides(shape, 1), strict=True)
        if offset or any(count > 1 and step != plain for count, step, plain in steps):
            raise UnsupportedFeature(f"{what} is a view of packed {dtype} elements.")
        return Packed(blob, 0, shape, dtype, low_bits_first(dtype))

    big_endian = storage.store.is_big_endian()
    byte_strides = [step * size for step in strides]
    source: Source
    if dtype == "complex32":
        pairs = Strided(blob, offset * size, shape, _HALF_PAIR, strides=byte_strides)
        half = ">f2" if big_endian else "<f2"
        source = Converted(
            pairs, dtype, lambda raw: raw[..., None].view(half).astype("f4").view("c8")[..., 0]
        )
    else:
        source = Strided(
            blob, offset * size, shape, dtype, strides=byte_strides, big_endian=big_endian
        )
    for flag in flags:
        if flag not in _DEFERRED:
            raise UnsupportedFeature(f"{what} has the flag {flag!r}, whose meaning is unknown.")
        source = Converted(source, dtype, _DEFERRED[flag])
    return source


_DEFERRED: dict[str, Callable[[Array], Array]] = {
    "conj": lambda values: values.conj(),
    "neg": lambda values: -values,
}
