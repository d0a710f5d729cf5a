"""The values of a view of a storage. Imported at the first read."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..._dtypes import DType
from ..._engine.packed import Packed, low_bits_first
from ..._engine.source import Array, Converted, Region, Source
from ..._engine.strided import Strided, c_strides
from ..._errors import CorruptCheckpoint, UnsupportedFeature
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


class Vouched(Source):
    """Another source's values, with checksums around them that it does not know of."""

    def __init__(
        self, stored: Source, verify: Callable[[], bool], *, on_whole_read: bool = False
    ) -> None:
        super().__init__(stored.shape, stored.dtype)
        self._stored = stored
        self._verify = verify
        self._on_whole_read = on_whole_read

    @property
    def axis_order(self) -> tuple[int, ...]:
        return self._stored.axis_order

    def read_into(self, region: Region, out: Array) -> None:
        if self._on_whole_read and out.shape == self.shape:
            self._verify()
        self._stored.read_into(region, out)

    def verify(self) -> bool:
        return self._verify()


class Transposed(Source):
    """Axis `i` is the stored source's axis `axes[i]`."""

    def __init__(self, stored: Source, axes: Sequence[int]) -> None:
        super().__init__([stored.shape[axis] for axis in axes], stored.dtype)
        self._stored = stored
        self._inverse = tuple(sorted(range(len(axes)), key=axes.__getitem__))

    @property
    def axis_order(self) -> tuple[int, ...]:
        return self._inverse

    def read_into(self, region: Region, out: Array) -> None:
        within = tuple(region[axis] for axis in self._inverse)
        self._stored.read_into(within, out.transpose(self._inverse))
