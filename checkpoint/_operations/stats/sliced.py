"""The same slice of each row of a listing, for work to which the order of values is nothing."""

from __future__ import annotations

from functools import partial

from ..._engine.indexing import Index, Selection, select
from ..._engine.layout import Seams
from ..._engine.source import Array, Region, Source, layout_of
from ..._engine.wrappers import Wrapper
from ..._model.listing import Listing
from ..._model.rows import Row, TensorSpec
from ..._model.variable import Variable


class _Sliced(Wrapper):
    """What a selection takes of another source, with every axis running forwards."""

    def __init__(self, whole: Source, selection: Selection) -> None:
        super().__init__(whole)
        self.shape = selection.shape
        self._ranges = forwards(selection)
        # Axes of one element come and go. The others pair up in order.
        own = [axis for axis, size in enumerate(self.shape) if size != 1]
        inner = [axis for axis, taken in enumerate(self._ranges) if len(taken) != 1]
        self._own_axis = dict(zip(inner, own, strict=True))

    @property
    def grain(self) -> tuple[int, ...]:
        grain = [1] * len(self.shape)
        for inner, own in self._own_axis.items():
            grain[own] = -(-self._inner.grain[inner] // self._ranges[inner].step)
        return tuple(grain)

    @property
    def axis_order(self) -> tuple[int, ...]:
        long = [self._own_axis[axis] for axis in self._inner.axis_order if axis in self._own_axis]
        return *(axis for axis in range(len(self.shape)) if axis not in long), *long

    @property
    def _seams(self) -> Seams:
        seams = layout_of(self._inner).within(self._ranges).seams
        own = {axis: seams[inner] for inner, axis in self._own_axis.items()}
        return tuple(own.get(axis, ()) for axis in range(len(self.shape)))

    def read_into(self, region: Region, out: Array) -> None:
        ranges = list(self._ranges)
        for inner, own in self._own_axis.items():
            ranges[inner] = ranges[inner][region[own].start : region[own].stop : region[own].step]
        self._inner.read_into(tuple(ranges), out.reshape([len(axis) for axis in ranges]))

    def _stored_extent(self) -> None:
        return None


def forwards(selection: Selection) -> Region:
    return tuple(axis if axis.step > 0 else axis[::-1] for axis in selection.ranges)


def sliced(listing: Listing, index: Index) -> Listing:
    """Return a listing of `variable[index]` for each row, or raise `InvalidSlice`."""
    return listing.with_rows(_row(variable, index) for variable in listing.variables())


def _row(variable: Variable, index: Index) -> Row:
    selection = select(index, variable.shape, variable._what)
    spec = TensorSpec(selection.shape, variable.dtype)
    return Row(variable.name, spec, partial(_source, variable, selection))


def _source(variable: Variable, selection: Selection) -> Source:
    return _Sliced(variable._resolve(), selection)
