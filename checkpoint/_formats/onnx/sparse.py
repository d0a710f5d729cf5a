"""Reads sparse initializers as dense arrays.

Indices are either a row of coordinates for each value, or its position in the flattened array.
"""

from collections.abc import Sequence
from math import prod

import numpy as np

from ....fs import limits
from ..._engine.source import Array, Region, Source
from ..._support.errors import CorruptCheckpoint

_MAX_POSITION = 2**63 - 1


class Sparse(Source):
    """An array of zeros, but for `values` at `indices`. Making one reads and checks both."""

    def __init__(self, shape: Sequence[int], values: Source, indices: Source, what: str) -> None:
        super().__init__(shape, values.dtype)
        count = prod(values.shape)
        fits = indices.shape in ((count,), (count, len(shape))) and indices.dtype.kind == "int"
        if not (fits and shape) or count > prod(shape):
            raise CorruptCheckpoint(
                f"{what} has {count:,} sparse values in shape {list(shape)}, "
                f"but {indices.dtype} indices of shape {list(indices.shape)}."
            )
        if prod(filter(None, shape)) > _MAX_POSITION or min(values.shape, default=0) < 0:
            raise CorruptCheckpoint(
                f"{what} cannot have shape {list(shape)} and values of shape {list(values.shape)}."
            )
        limits.check("decoded_bytes", 8 * prod(indices.shape), f"{what}: the size of its indices")
        places = _flat(indices).reshape(indices.shape).astype(np.int64)
        bounds = prod(shape) if places.ndim == 1 else np.array(shape)
        if ((places < 0) | (places >= bounds)).any():
            raise CorruptCheckpoint(f"{what} has a sparse index outside shape {list(shape)}.")
        if places.ndim == 2:
            places = np.ravel_multi_index(tuple(places.T), shape)
        self._places, firsts = np.unique(places, return_index=True)
        if len(firsts) < count:
            raise CorruptCheckpoint(f"{what} has a sparse index more than once.")
        self._values = _flat(values)[firsts]

    def read_into(self, region: Region, out: Array) -> None:
        corners = np.ravel_multi_index([(axis[0], axis[-1]) for axis in region], self.shape)
        between = slice(*np.searchsorted(self._places, np.add(corners, (0, 1))))
        coordinates = np.unravel_index(self._places[between], self.shape)
        wanted = np.ones(len(coordinates[0]), bool)
        steps = []
        for axis, coordinate in zip(region, coordinates, strict=True):
            step, remainder = np.divmod(coordinate - axis.start, axis.step)
            wanted &= (remainder == 0) & (step >= 0) & (step < len(axis))
            steps.append(step)
        out[...] = b"" if self.dtype.kind == "string" else np.zeros((), out.dtype)
        out[tuple(step[wanted] for step in steps)] = self._values[between][wanted]

    def verify(self) -> bool:
        return False  # Everything stored has been read and checked by now.


def _flat(source: Source) -> Array:
    if 0 in source.shape:
        return np.empty(0, source.dtype.numpy)
    return source.read(tuple(map(range, source.shape))).reshape(-1)
