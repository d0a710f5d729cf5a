"""Sources that change one thing about another source, and forward the rest of what it knows."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ...fs import Blob
from ...fs._internal import IoProfile
from .dtypes import DType
from .layout import Seams
from .source import Array, Region, Source


class Wrapper(Source):
    """A source that is laid out as `inner` is. A subclass overrides only what it changes."""

    def __init__(self, inner: Source, dtype: DType | None = None) -> None:
        super().__init__(inner.shape, dtype or inner.dtype)
        self._inner = inner

    @property
    def grain(self) -> tuple[int, ...]:
        return self._inner.grain

    @property
    def axis_order(self) -> tuple[int, ...]:
        return self._inner.axis_order

    @property
    def in_turn(self) -> bool:
        return self._inner.in_turn

    @property
    def _seams(self) -> Seams:
        # Those of another shape would not cut this one into boxes that cover it.
        return self._inner._seams if self.shape == self._inner.shape else super()._seams

    @property
    def _storage_io(self) -> IoProfile:
        return self._inner._storage_io

    def read_into(self, region: Region, out: Array) -> None:
        self._inner.read_into(region, out)

    def verify(self) -> bool:
        return self._inner.verify()

    def _stored_extent(self) -> tuple[Blob, int, int] | None:
        return self._inner._stored_extent()


class Converted(Wrapper):
    """Another source's values, passed element by element through `convert`."""

    def __init__(self, stored: Source, dtype: DType, convert: Callable[[Array], Array]) -> None:
        super().__init__(stored, dtype)
        self._convert = convert

    def read_into(self, region: Region, out: Array) -> None:
        out[...] = self._convert(self._inner.read(region))


class Transposed(Wrapper):
    """Another source with its axes in another order: axis `i` is its axis `axes[i]`."""

    def __init__(self, stored: Source, axes: Sequence[int]) -> None:
        super().__init__(stored)
        self.shape = tuple(stored.shape[axis] for axis in axes)
        self._axes = axes
        self._inverse = tuple(sorted(range(len(axes)), key=axes.__getitem__))

    @property
    def grain(self) -> tuple[int, ...]:
        return tuple(self._inner.grain[axis] for axis in self._axes)

    @property
    def axis_order(self) -> tuple[int, ...]:
        return tuple(self._inverse[axis] for axis in self._inner.axis_order)

    @property
    def _seams(self) -> Seams:
        return tuple(map(self._inner._seams.__getitem__, self._axes))

    def read_into(self, region: Region, out: Array) -> None:
        within = tuple(region[axis] for axis in self._inverse)
        self._inner.read_into(within, out.transpose(self._inverse))


class Checksummed(Wrapper):
    """Another source's values, inside a checksum that it does not know of and `verify` tests."""

    def __init__(
        self, stored: Source, verify: Callable[[], bool], *, on_whole_read: bool = False
    ) -> None:
        super().__init__(stored)
        self._verify = verify
        self._on_whole_read = on_whole_read

    def read_into(self, region: Region, out: Array) -> None:
        if self._on_whole_read and out.shape == self.shape:
            self._verify()
        self._inner.read_into(region, out)

    def verify(self) -> bool:
        return self._verify()
