"""Values that are computed from several sources, such as integers times their group's scale."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from itertools import product
from math import lcm, prod
from typing import NamedTuple

from ...fs._internal import IoProfile, parallel_each, slowest_io
from .dtypes import DType
from .layout import Seams, part_of
from .packed import Unpacked
from .source import Array, Region, Source, as_slices, layout_of
from .wrappers import Transposed, Wrapper

_ELEMENTS_AT_ONCE = 1 << 20


class Operand(NamedTuple):
    """One input of a `Computed`, and how it lies along the result."""

    source: Source
    axes: Sequence[int | None]
    """For each of its axes, the result's axis that it runs along, or None if all is needed."""
    blocks: Sequence[int] = ()
    """For each of its axes, how many of the result's elements one step covers. By default, 1."""
    whole_blocks: bool = True
    """Whether boxes are widened to its blocks. If not, a box may start or end inside one."""

    def along(self) -> Iterator[tuple[int | None, int]]:
        return zip(self.axes, self.blocks or [1] * len(self.axes), strict=True)


class Computed(Source):
    """An array that is computed box by box, and laid out as its first and largest operand is.

    `compute(box, *arrays)` is given the part of each operand that covers `box`, and returns the
    values in `box`. A box starts and ends on the operands' whole blocks, or at the array's edge.
    `constants` are the sources that `compute` was made from, which `verify` has to test too.
    """

    def __init__(
        self,
        shape: Sequence[int],
        dtype: DType,
        operands: Sequence[Operand],
        compute: Callable[..., Array],
        constants: Sequence[Source] = (),
    ) -> None:
        super().__init__(shape, dtype)
        self._operands = operands
        self._compute = compute
        self._constants = constants
        aligned = [each for each in operands if each.whole_blocks]
        self._units = [
            lcm(*(block for each in aligned for at, block in each.along() if at == axis))
            for axis in range(len(shape))
        ]

    @property
    def grain(self) -> tuple[int, ...]:
        first, grain = self._operands[0], list(self._units)
        for (axis, block), side in zip(first.along(), first.source.grain, strict=True):
            if axis is not None:
                grain[axis] = lcm(grain[axis], block * side)
        return tuple(grain)

    @property
    def axis_order(self) -> tuple[int, ...]:
        first = self._operands[0]
        known = [first.axes[axis] for axis in first.source.axis_order]
        others = [axis for axis in range(len(self.shape)) if axis not in known]
        return *others, *(axis for axis in known if axis is not None)

    @property
    def in_turn(self) -> bool:
        return any(each.source.in_turn for each in self._operands)

    @property
    def _seams(self) -> Seams:
        first = self._operands[0]
        seams: list[Sequence[int]] = [()] * len(self.shape)
        for (axis, block), stored in zip(first.along(), first.source._seams, strict=True):
            if axis is not None:
                unit = self._units[axis]
                starts = dict.fromkeys(at * block // unit * unit for at in stored)
                seams[axis] = [at for at in starts if 0 < at < self.shape[axis]]
        return tuple(seams)

    @property
    def _storage_io(self) -> IoProfile:
        return slowest_io(each.source._storage_io for each in self._operands)

    def verify(self) -> bool:
        # A list, so that an operand without a checksum does not hide damage in a later one.
        sources = [*(each.source for each in self._operands), *self._constants]
        checksummed = [source.verify() for source in sources]
        return all(checksummed)

    def read_into(self, region: Region, out: Array) -> None:
        def compute_part(place: Region) -> None:
            part = part_of(region, place)
            box, picks = (
                zip(*map(_widened, part, self._units, self.shape), strict=True)
                if part
                else ((), ())
            )
            arrays = [each.source.read(_covering(each, box)) for each in self._operands]
            values = self._compute(box, *arrays)
            out[as_slices(place)] = values[(*picks, ...)]

        places = list(self._places(region))
        parallel_each(compute_part, places, 1 if self.in_turn else self._storage_io.bulk_width)

    def _places(self, region: Region) -> Iterator[Region]:
        """Cut the result into parts that stay bounded, and free of holes, once widened."""
        units = list(zip(region, self._units, strict=True))
        is_sparse = [axis.step > unit > 1 for axis, unit in units]
        dense = tuple(
            axis[:1] if alone else axis for axis, alone in zip(region, is_sparse, strict=True)
        )
        spread = prod(min(axis.step, unit) if len(axis) > 1 else unit for axis, unit in units)
        for box in layout_of(self).within(dense).split(max(_ELEMENTS_AT_ONCE // spread, 1)):
            yield from product(
                *(
                    [range(at, at + 1) for at in range(len(axis))] if alone else [side]
                    for axis, side, alone in zip(region, box, is_sparse, strict=True)
                )
            )


def _widened(axis: range, unit: int, size: int) -> tuple[range, slice]:
    """Widen an axis of a region to whole units, and say where its own elements then are."""
    if unit == 1:
        return axis, slice(None)
    start, stop = axis[0] // unit * unit, min((axis[-1] // unit + 1) * unit, size)
    return range(start, stop), slice(axis[0] - start, axis[-1] - start + 1, axis.step)


def _covering(operand: Operand, box: Region) -> Region:
    return tuple(
        range(size) if axis is None else _in_blocks(box[axis], block)
        for (axis, block), size in zip(operand.along(), operand.source.shape, strict=True)
    )


def _in_blocks(axis: range, block: int) -> range:
    return axis if block == 1 else range(axis[0] // block, axis[-1] // block + 1)


def input_bytes(source: Source) -> int:
    """Return the memory that `preloaded` takes for the whole of a source."""
    if isinstance(source, Computed):
        return sum(input_bytes(each.source) for each in source._operands)
    if isinstance(source, Transposed | Unpacked):
        return input_bytes(source._inner)
    return prod(source.shape) * source.dtype.numpy.itemsize


def preloaded(source: Source, box: Region) -> Source:
    """Read what a box is computed from, and return a source that gives its parts from memory."""
    loaded = copy(source)
    if isinstance(loaded, Computed):
        wide = tuple(axis for axis, _ in map(_widened, box, loaded._units, loaded.shape))
        loaded._operands = [
            each._replace(source=preloaded(each.source, _covering(each, wide)))
            for each in loaded._operands
        ]
    elif isinstance(loaded, Transposed):
        loaded._inner = preloaded(loaded._inner, tuple(box[axis] for axis in loaded._inverse))
    elif isinstance(loaded, Unpacked):
        loaded._inner = preloaded(loaded._inner, loaded.words_of(box))
    else:
        return _Loaded(source, box)
    return loaded


class _Loaded(Wrapper):
    """One box of another source, held in memory. Nothing outside the box may be asked for."""

    def __init__(self, source: Source, box: Region) -> None:
        super().__init__(source)
        self._box = box
        self._values = source.read(box)

    @property
    def _seams(self) -> Seams:
        return ((),) * len(self.shape)

    def read_into(self, region: Region, out: Array) -> None:
        within = tuple(
            range(axis.start - held.start, axis.stop - held.start, axis.step)
            for axis, held in zip(region, self._box, strict=True)
        )
        out[...] = self._values[as_slices(within)]
