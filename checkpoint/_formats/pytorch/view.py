"""Finds the values of a dense tensor, which is a view of a storage."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import NamedTuple

from ..._engine.dtypes import DType
from ..._engine.source import Array, Source
from ..._engine.wrappers import Converted
from ..._support.errors import CorruptCheckpoint, UnsupportedFeature
from .store import Storage

_HALF_PAIR = DType("complex32", "other", 4, read_as="V4")
_DEFERRED: dict[str, Callable[[Array], Array]] = {
    "conj": lambda values: values.conj(),
    "neg": lambda values: -values,
}


class View(NamedTuple):
    """A tensor's place in its storage, in elements. Calling it gives the source of the values.

    That is put off until a read, because finding a storage in its file takes a request.
    """

    name: str
    storage: Storage
    dtype: DType
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    flags: tuple[str, ...]
    """The operations on the values that PyTorch has put off."""

    def identity(self) -> Hashable:
        """Return a key that is equal for the same view of the same storage."""
        _, storage, dtype, offset, shape, strides, flags = self
        # As text, because crafted numbers could make their hashes collide.
        numbers = str((storage.window, offset, shape, strides))
        return id(storage.store), storage.key, dtype.name, numbers, flags

    def __call__(self) -> Source:
        from ..._engine.strided import Strided, c_strides  # A listing has no need of it.

        name, storage, dtype, offset, shape, strides, flags = self
        what, size = f"{storage.store.blob.url}: {name!r}", dtype.block_bytes
        if dtype.kind == "other":
            raise UnsupportedFeature(f"{what} has the dtype {dtype}, whose layout is unknown.")
        if len(strides) != len(shape):
            raise CorruptCheckpoint(f"{what} has shape {list(shape)} but strides {list(strides)}.")
        blob = storage.store.open(storage)
        if storage.window:
            blob = blob.window(*storage.window)
        last = offset + sum((count - 1) * step for count, step in zip(shape, strides, strict=True))
        if 0 not in shape and (end := dtype.stored_bytes(last + 1)) > blob.size:
            raise CorruptCheckpoint(
                f"{what} ends at byte {end:,} of a storage that has {blob.size:,}."
            )
        if dtype.block_elements > 1:
            from ..._engine.packed import Packed, low_bits_first

            steps = zip(shape, strides, c_strides(shape, 1), strict=True)
            if offset or any(count > 1 and step != plain for count, step, plain in steps):
                raise UnsupportedFeature(f"{what} is a view of packed {dtype} elements.")
            return Packed(blob, 0, shape, dtype, low_bits_first(dtype))

        big_endian = storage.store.is_big_endian()
        start, byte_strides = offset * size, [step * size for step in strides]
        source: Source
        if dtype == "complex32":
            pairs = Strided(blob, start, shape, _HALF_PAIR, strides=byte_strides)
            half = ">f2" if big_endian else "<f2"
            source = Converted(
                pairs, dtype, lambda raw: raw[..., None].view(half).astype("f4").view("c8")[..., 0]
            )
        else:
            source = Strided(blob, start, shape, dtype, strides=byte_strides, big_endian=big_endian)
        for flag in flags:
            if flag not in _DEFERRED:
                raise UnsupportedFeature(f"{what} has the flag {flag!r}, whose meaning is unknown.")
            if flag == "neg" and dtype.kind == "bool":
                raise CorruptCheckpoint(f"{what} holds booleans, but is marked as negated.")
            source = Converted(source, dtype, _DEFERRED[flag])
        return source
