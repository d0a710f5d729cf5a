"""Elements that are stored several to a block: 4-bit integers, GGUF's quantised types."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import gcd, prod

from ...fs import Blob
from ...fs._internal import IoProfile, parallel_each
from .chunking import split_in_order
from .dtypes import DType
from .layout import Seams, part_of
from .source import Array, Region, Source, as_slices, layout_of
from .strided import Strided, c_strides
from .wrappers import Wrapper

_BYTE = DType.named("uint8")
_ELEMENTS_PER_DECODE = 1 << 20
"""Large regions are fetched and decoded in parts of this size."""
_PIECE_ELEMENTS = 1 << 17
"""Decoders make temporaries many times their input. Those of such a piece stay in the cache."""


class Mislabelled(DType):
    """A float type that a file gives to bytes of packed integers. NaN among them means nothing."""

    __slots__ = ()
    REASON = "holds packed integers that are only labelled as floats. --view model decodes them."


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
            self._decode_into(part_of(region, box), out[as_slices(box)])

        # Each selected element brings with it those that lie between it and the next.
        line_axis = region[self._outer : self._outer + 1]
        spread = prod(axis.step for axis in line_axis) * prod(self.shape[self._outer + 1 :])
        spread = spread // prod(out.shape[self._outer + 1 :]) if line_axis else 1
        boxes = split_in_order(out.shape, max(_ELEMENTS_PER_DECODE // spread, 1), [1] * out.ndim)
        parallel_each(decode_part, list(boxes), self._width)

    def _decode_into(self, region: Region, out: Array) -> None:
        import numpy as np
        from numpy.lib.stride_tricks import as_strided

        lines, within = region[: self._outer], region[self._outer :]
        pitches = c_strides(self.shape[self._outer :], 1)
        first = sum(axis[0] * pitch for axis, pitch in zip(within, pitches, strict=True))
        last = sum(axis[-1] * pitch for axis, pitch in zip(within, pitches, strict=True))
        per_block, block_bytes = self.dtype.block_elements, self.dtype.block_bytes
        blocks = range(first // per_block, last // per_block + 1)

        stored = self._blocks.read((*lines, blocks, range(block_bytes)))
        every_block = stored.reshape(-1, block_bytes)
        is_direct = out.size == len(every_block) * per_block and out.flags.c_contiguous
        values = out if is_direct else np.empty(len(every_block) * per_block, out.dtype)
        by_block, count = values.reshape(-1, per_block), max(_PIECE_ELEMENTS // per_block, 1)
        for start in range(0, len(every_block), count):
            piece = slice(start, start + count)
            by_block[piece] = self._decode(every_block[piece]).reshape(-1, per_block)
        if is_direct:
            return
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
        out[...] = picked.view(values.dtype)


class Unpacked(Wrapper):
    """The first `size` fields of `bits` bits that run along one axis of another source, as uint8.

    Fields fill each little-endian word from its low end, and go on into the next word. With an
    `order`, element `i` of each run of that length is field `order[i]` of the run.
    """

    def __init__(
        self, words: Source, bits: int, axis: int, size: int, order: Sequence[int] = ()
    ) -> None:
        super().__init__(words, _BYTE)
        self.shape = (*words.shape[:axis], size, *words.shape[axis + 1 :])
        self._bits, self._axis, self._order = bits, axis, order
        # A run is the fewest words that hold a whole number of fields.
        word_bits = 8 * words.dtype.block_bytes
        self._run_words = bits // gcd(bits, word_bits)
        self._run_fields = word_bits // gcd(bits, word_bits)

    @property
    def grain(self) -> tuple[int, ...]:
        grain = list(self._inner.grain)
        grain[self._axis] = -(-grain[self._axis] // self._run_words) * self._run_fields
        if self._run_words > 1:  # A part of each line of a run would be fetched with the gaps.
            for axis in self.axis_order[self.axis_order.index(self._axis) + 1 :]:
                grain[axis] = self.shape[axis]
        return tuple(grain)

    @property
    def _seams(self) -> Seams:
        axis, seams = self._axis, self._inner._seams
        starts = (at // self._run_words * self._run_fields for at in seams[axis])
        own = [at for at in dict.fromkeys(starts) if 0 < at < self.shape[axis]]
        return *seams[:axis], own, *seams[axis + 1 :]

    def words_of(self, region: Region) -> Region:
        """Return the region of whole runs of words that holds a region of fields."""
        axis, fields = self._axis, region[self._axis]
        start = fields[0] // self._run_fields * self._run_words
        stop = (fields[-1] // self._run_fields + 1) * self._run_words
        return *region[:axis], range(start, min(stop, self._inner.shape[axis])), *region[axis + 1 :]

    def read_into(self, region: Region, out: Array) -> None:
        axis, step = self._axis, region[self._axis].step
        if step > self._run_fields and axis != self.axis_order[-1]:  # Whole lines can be skipped.
            whole = [*map(range, out.shape)]
            boxes = [(*whole[:axis], range(at, at + 1), *whole[axis + 1 :]) for at in whole[axis]]
        else:
            most = max(_ELEMENTS_PER_DECODE // step, 1)
            boxes = list(layout_of(self).within(region).split(most))

        def unpack_part(box: Region) -> None:
            out[as_slices(box)] = self._values(part_of(region, box))

        parallel_each(unpack_part, boxes, 1 if self.in_turn else self._storage_io.bulk_width)

    def _values(self, region: Region) -> Array:
        import numpy as np

        words = self._inner.read(self.words_of(region)).swapaxes(self._axis, -1)
        unsigned = words.view(f"u{words.itemsize}")
        stored = np.ascontiguousarray(unsigned, f"<u{words.itemsize}").view(np.uint8)
        fields = bit_fields(stored, self._bits)
        if self._order:
            runs = fields.reshape(-1, len(self._order))
            ordered = np.empty_like(runs)
            for element, field in enumerate(self._order):
                ordered[:, element] = runs[:, field]
            fields = ordered.reshape(fields.shape)
        wanted = region[self._axis]
        first = wanted[0] % self._run_fields
        picked = fields[..., first : first + wanted[-1] - wanted[0] + 1 : wanted.step]
        return picked.swapaxes(self._axis, -1)


def bit_fields(stored: Array, bits: int) -> Array:
    """Cut the bytes along the last axis into fields of up to 8 bits, lowest bits first."""
    import numpy as np

    if bits == 8:
        return stored
    if bits == 4:  # The usual case, in passes that have no strides.
        pairs = stored.astype("<u2")
        pairs |= pairs << 4
        pairs &= 0x0F0F
        return pairs.view(np.uint8)
    run_bytes, run_fields = bits // gcd(bits, 8), 8 // gcd(bits, 8)
    if missing := -stored.shape[-1] % run_bytes:
        stored = np.pad(stored, [(0, 0)] * (stored.ndim - 1) + [(0, missing)])
    columns = stored.reshape(-1, run_bytes).T.copy()
    fields = np.empty((columns.shape[1], run_fields), np.uint8)
    for field in range(run_fields):
        byte, shift = divmod(field * bits, 8)
        value = columns[byte] >> shift
        if shift + bits > 8:
            value |= columns[byte + 1] << (8 - shift)
        fields[:, field] = value & ((1 << bits) - 1)
    return fields.reshape(*stored.shape[:-1], -1)


def low_bits_first(dtype: DType) -> Callable[[Array], Array]:
    """Return the decoder for 2- and 4-bit elements that fill each byte from its low end."""
    bits = 8 // dtype.block_elements
    return lambda blocks: bit_fields(blocks, bits).view(dtype.numpy)
