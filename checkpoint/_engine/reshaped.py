"""A run of another source's elements under a new shape: part of a flat buffer, a layer of a stack.

Trailing axes that the two shapes share pass straight through, so slices and grains along them are
kept. What those axes hold is called a line here, and the axes before them only number the lines.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import prod

from ...fs._internal import parallel_each
from .layout import Seams, part_of
from .source import Array, Region, Source, as_slices, layout_of
from .strided import c_strides
from .wrappers import Wrapper

_MAX_RUN_BYTES = 4 << 20


class Reshaped(Wrapper):
    """The elements of `stored` in C order, from number `start` on, as an array of `shape`."""

    def __init__(self, stored: Source, shape: Sequence[int], start: int = 0) -> None:
        super().__init__(stored)
        self.shape = tuple(shape)
        if not 0 <= start <= prod(stored.shape) - prod(shape):
            raise ValueError(f"{list(stored.shape)} has no {list(shape)} from element {start}.")
        shared, line = 0, 1
        for own, theirs in zip(reversed(shape), reversed(stored.shape), strict=False):
            if own != theirs or not own or start % (line * own):
                break
            shared, line = shared + 1, line * own
        self._outer = self.shape[: len(shape) - shared]
        self._stored_outer = stored.shape[: len(stored.shape) - shared]
        self._pitches = c_strides(self._outer, 1)
        self._first_line = start // line
        self._line_bytes = max(self.dtype.stored_bytes(line), 1)

    @property
    def grain(self) -> tuple[int, ...]:
        grain, outer = self._inner.grain, self._stored_outer
        wide = next((axis for axis in range(len(outer)) if grain[axis] > 1), None)
        lines = 1 if wide is None else grain[wide] * prod(outer[wide + 1 :])
        sides = zip(self._outer, self._pitches, strict=True)
        own = [max(min(-(-lines // max(pitch, 1)), size), 1) for size, pitch in sides]
        return *own, *grain[len(outer) :]

    @property
    def axis_order(self) -> tuple[int, ...]:
        own, theirs = len(self._outer), len(self._stored_outer)
        shared = [axis - theirs + own for axis in self._inner.axis_order if axis >= theirs]
        return *range(own), *shared

    @property
    def _seams(self) -> Seams:
        return *[()] * len(self._outer), *self._inner._seams[len(self._stored_outer) :]

    def read_into(self, region: Region, out: Array) -> None:
        outer, within = region[: len(self._outer)], region[len(self._outer) :]

        def read_run(place: Region) -> None:
            self._read_run(part_of(outer, place), within, out[as_slices(place)])

        # Parts of one grain would each decode it, so a run is never cut finer than that.
        grain_lines = prod(self.grain[: len(outer)])
        most = max(_MAX_RUN_BYTES // self._line_bytes // grain_lines, 2) * grain_lines
        gap = max(self._storage_io.max_gap // self._line_bytes, grain_lines - 1)
        places = list(_runs(outer, self._pitches, gap, most))
        parallel_each(read_run, places, 1 if self.in_turn else self._storage_io.bulk_width)

    def _read_run(self, outer: Region, within: Region, out: Array) -> None:
        """Read all the lines from the first of `outer` to its last, and keep those that it has."""
        import numpy as np

        axes = list(zip(outer, self._pitches, strict=True))
        first = self._first_line + sum(axis[0] * pitch for axis, pitch in axes)
        count, line_shape = _span(outer, self._pitches), out.shape[len(outer) :]
        is_direct = count == prod(map(len, outer)) and out.flags.c_contiguous
        lines = (
            out.reshape(count, *line_shape)
            if is_direct
            else np.empty((count, *line_shape), out.dtype)
        )
        filled = 0
        for box in _boxes_between(first, first + count, self._stored_outer):
            sides = [len(axis) for axis in box]
            part = lines[filled : filled + prod(sides)]
            self._inner.read_into((*box, *within), part.reshape([*sides, *line_shape]))
            filled += len(part)
        if not is_direct:
            steps = [x.step * pitch * lines.strides[0] if len(x) > 1 else 0 for x, pitch in axes]
            out[...] = np.ndarray(out.shape, out.dtype, lines, 0, (*steps, *lines.strides[1:]))


class Cropped(Wrapper):
    """The box of `stored` that starts at `origin` and has `shape`."""

    def __init__(self, stored: Source, origin: Sequence[int], shape: Sequence[int]) -> None:
        super().__init__(stored)
        self.shape = tuple(shape)
        self._origin = origin
        sides = zip(origin, shape, stored.shape, strict=True)
        if not all(0 <= start <= whole - size for start, size, whole in sides):
            raise ValueError(f"{list(stored.shape)} has no {list(shape)} at {list(origin)}.")

    @property
    def _seams(self) -> Seams:
        box = tuple(range(at, at + size) for at, size in zip(self._origin, self.shape, strict=True))
        return layout_of(self._inner).within(box).seams

    def read_into(self, region: Region, out: Array) -> None:
        axes = zip(region, self._origin, strict=True)
        self._inner.read_into(
            tuple(range(x.start + at, x.stop + at, x.step) for x, at in axes), out
        )


def _span(outer: Region, pitches: Sequence[int]) -> int:
    return 1 + sum((axis[-1] - axis[0]) * x for axis, x in zip(outer, pitches, strict=True))


def _runs(outer: Region, pitches: Sequence[int], max_gap: int, most: int) -> Iterator[Region]:
    """Cut a region's places into boxes that span at most `most` lines and have no large gap."""
    if not outer:
        yield ()
        return
    count, stride = len(outer[0]), outer[0].step * pitches[0]
    rest = list(_runs(outer[1:], pitches[1:], max_gap, most))
    each = _span(outer[1:], pitches[1:])
    together = 1 + (most - each) // stride if len(rest) == 1 and stride - each <= max_gap else 1
    for start in range(0, count, together):
        yield from ((range(start, min(start + together, count)), *place) for place in rest)


def _boxes_between(start: int, stop: int, shape: Sequence[int]) -> Iterator[Region]:
    """Yield the boxes, in C order, that hold the elements numbered from `start` up to `stop`."""
    if not shape:
        yield ()
        return
    pitch = prod(shape[1:])
    while start < stop:
        row, into = divmod(start, pitch)
        if not into and (rows := (stop - start) // pitch):
            yield range(row, row + rows), *map(range, shape[1:])
            start += rows * pitch
        else:
            end = min(stop - row * pitch, pitch)
            yield from ((range(row, row + 1), *x) for x in _boxes_between(into, end, shape[1:]))
            start = row * pitch + end
