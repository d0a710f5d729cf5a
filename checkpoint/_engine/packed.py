"""Elements that are stored several to a block: 4-bit integers, GGUF's quantised types."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod

from ...fs import Blob
from ...fs._internal import IoProfile, parallel_each
from .chunking import split_in_order
from .dtypes import DType
from .source import Array, Region, Source, as_slices
from .strided import Strided, c_strides

_BYTE = DType.named("uint8")
_ELEMENTS_PER_DECODE = 1 << 20
"""Decoders make temporaries many times their input, so large regions are decoded in parts."""


class Packed(Source):
    """Blocks that run through the elements in C order, starting at `offset`.

    `decode` takes bytes of shape (n, dtype.block_bytes) and returns the n * dtype.block_elements
    values in them.
    """

    def __init__(
        self,
        blob: Blob,
        offset: int,
        shape: Sequence[int],
        dtype: DType,
        decode: Callable[[Array], Array],
    ) -> None:
        super().__init__(shape, dtype)
        self._decode = decode
        self._width = blob._width
        # A line is the shortest run of trailing axes that is a whole number of blocks, or else
        # the whole array. Lines can be picked like the rows of any other array.
        self._outer = max(len(shape) - 1, 0)
        while self._outer and prod(shape[self._outer :]) % dtype.block_elements:
            self._outer -= 1
        blocks = -(-prod(shape[self._outer :]) // dtype.block_elements)
        self._blocks = Strided(
            blob, offset, (*shape[: self._outer], blocks, dtype.block_bytes), _BYTE
        )

    @property
    def in_turn(self) -> bool:
        return self._blocks.in_turn

    @property
    def _storage_io(self) -> IoProfile:
        return self._blocks._storage_io

    def _stored_extent(self) -> tuple[Blob, int, int]:
        return self._blocks._stored_extent()

    def verify(self) -> bool:
        return self._blocks.verify()

    def read_into(self, region: Region, out: Array) -> None:
        def decode_part(box: Region) -> None:
            part = tuple(axis[at.start : at.stop] for axis, at in zip(region, box, strict=True))
            out[as_slices(box)] = self._values(part)

        # Each selected element brings with it those that lie between it and the next.
        line_axis = region[self._outer : self._outer + 1]
        spread = prod(axis.step for axis in line_axis) * prod(self.shape[self._outer + 1 :])
        spread = spread // prod(out.shape[self._outer + 1 :]) if line_axis else 1
        boxes = split_in_order(out.shape, max(_ELEMENTS_PER_DECODE // spread, 1), [1] * out.ndim)
        parallel_each(decode_part, list(boxes), self._width)

    def _values(self, region: Region) -> Array:
        from numpy.lib.stride_tricks import as_strided

        lines, within = region[: self._outer], region[self._outer :]
        pitches = c_strides(self.shape[self._outer :], 1)
        first = sum(axis[0] * pitch for axis, pitch in zip(within, pitches, strict=True))
        last = sum(axis[-1] * pitch for axis, pitch in zip(within, pitches, strict=True))
        per_block, block_bytes = self.dtype.block_elements, self.dtype.block_bytes
        blocks = range(first // per_block, last // per_block + 1)

        stored = self._blocks.read((*lines, blocks, range(block_bytes)))
        values = self._decode(stored.reshape(-1, block_bytes))
        values = values.reshape(*stored.shape[:-2], len(blocks) * per_block)
        values = values[..., first % per_block :]
        steps = [
            axis.step * pitch * values.strides[-1] if len(axis) > 1 else 0
            for axis, pitch in zip(within, pitches, strict=True)
        ]
        # as_strided cannot describe ml_dtypes' types, so it is shown integers of the same size.
        picked: Array = as_strided(
            values.view(f"u{values.itemsize}"),
            [len(axis) for axis in region],
            [*values.strides[:-1], *steps],
        )
        return picked.view(values.dtype)


def low_bits_first(dtype: DType) -> Callable[[Array], Array]:
    """Return the decoder for 2- and 4-bit elements that fill each byte from its low end."""
    bits = 8 // dtype.block_elements

    def decode(blocks: Array) -> Array:
        import numpy as np

        fields: Array = (blocks >> np.arange(0, 8, bits, dtype=np.uint8)) & ((1 << bits) - 1)
        return fields.view(dtype.numpy)

    return decode
