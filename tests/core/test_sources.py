"""Every kind of source keeps the contract, by itself and on top of the others."""

from math import prod

import ml_dtypes
import numpy as np
import pytest
from hypothesis import strategies as st

from ckptlens.checkpoint import DType
from ckptlens.checkpoint._engine import computed, packed, reshaped, strided
from ckptlens.checkpoint._engine.computed import Computed, Operand
from ckptlens.checkpoint._engine.packed import Packed, low_bits_first
from ckptlens.checkpoint._engine.reshaped import Cropped, Reshaped
from ckptlens.checkpoint._engine.wrappers import Checksummed, Converted, Transposed, Wrapper
from ckptlens.checkpoint.plugin import Gridded, Strided, Tile, Tiled
from ckptlens.fs._internal import LOCAL_IO
from support.source_contract import (
    INT32,
    SourceContract,
    Storage,
    counting,
    shapes,
    variable_of,
)


@pytest.fixture(autouse=True)
def tiny_requests(monkeypatch):
    """Makes small arrays take the paths that large ones do."""
    monkeypatch.setattr(strided, "_MAX_REQUEST", 40)
    monkeypatch.setattr("ckptlens.fs._backends.blob.LOCAL_IO", LOCAL_IO._replace(max_gap=8))
    monkeypatch.setattr(strided, "_MIN_THREADED_LOCAL_REQUEST", 32)
    monkeypatch.setattr(packed, "_ELEMENTS_PER_DECODE", 16)
    monkeypatch.setattr(computed, "_ELEMENTS_AT_ONCE", 16)
    monkeypatch.setattr(reshaped, "_MAX_RUN_BYTES", 40)


def in_chunks(storage, values, sides, absent=()):
    padded = np.pad(values, (0, 4)) if values.ndim else values

    def chunk(position):
        box = [slice(at * n, (at + 1) * n) for at, n in zip(position, sides, strict=True)]
        return None if position in absent else storage.compressed(padded[(*box, ...)])

    return Gridded(values.shape, INT32, sides, chunk, "v", fill=-7, is_local=True)


def stored_somehow(draw, storage, values, ways=("row_major", "column_major", "compressed", None)):
    if way := draw(st.sampled_from(ways)):
        return getattr(storage, way)(values)
    return in_chunks(storage, values, [draw(st.integers(1, 4)) for _ in values.shape])


class TestStoredInEachWay(SourceContract):
    def build(self, draw, storage):
        values = counting(draw(shapes))
        return stored_somehow(draw, storage, values), values


class TestAnyStridesAndByteOrder(SourceContract):
    passes = None  # Elements may overlap, and then one request serves any number.

    def build(self, draw, storage):
        shape = draw(shapes)
        dtype = DType.named(draw(st.sampled_from(["int32", "bfloat16", "complex128", "uint8"])))
        flat = counting((1000,), dtype.numpy)
        steps = [draw(st.integers(0, 40)) for _ in shape]
        reference = np.asarray(flat[3 + np.tensordot(steps, np.indices(shape), 1).astype(int)])
        big_endian = draw(st.booleans())
        words = flat.view(f"u{min(flat.itemsize, 8)}")
        blob = storage.blob((words.byteswap() if big_endian else words).tobytes())
        layout = {"strides": [step * flat.itemsize for step in steps], "big_endian": big_endian}
        return Strided(blob, 3 * flat.itemsize, shape, dtype, **layout), reference


class TestPacked(SourceContract):
    passes = 2  # A chunk may start in the middle of a byte.

    def build(self, draw, storage):
        nibbles = np.random.default_rng(0).integers(0, 16, draw(shapes), np.uint8)
        flat = np.append(nibbles, np.zeros(nibbles.size % 2, np.uint8))
        dtype = DType.named("int4").packed(2, 1)
        blob = storage.blob((flat[::2] | flat[1::2] << 4).tobytes())
        source = Packed(blob, 0, nibbles.shape, dtype, low_bits_first(dtype))
        return source, nibbles.view(ml_dtypes.int4)


class TestTilesOfAnyShape(SourceContract):
    def build(self, draw, storage):
        values = counting(shape := draw(shapes))
        boxes = [tuple(slice(0, size) for size in shape)]
        for _ in range(4 if shape else 0):
            box = boxes.pop(draw(st.integers(0, len(boxes) - 1)))
            axis = draw(st.integers(0, len(shape) - 1))
            cut = draw(st.integers(box[axis].start, box[axis].stop))
            for half in slice(box[axis].start, cut), slice(cut, box[axis].stop):
                boxes.append((*box[:axis], half, *box[axis + 1 :]))
        tiles = [
            Tile(tuple(s.start for s in box), values[box].shape, storage.row_major(values[box]))
            for box in boxes
        ]
        return Tiled(shape, INT32, tiles, "v", is_local=False), values


class TestCropped(SourceContract):
    passes = None  # Reading the holes between its rows may be cheaper than skipping them.

    def build(self, draw, storage):
        values = counting(draw(shapes))
        origin = [draw(st.integers(0, size)) for size in values.shape]
        kept = values[(*(slice(start, None) for start in origin), ...)]
        return Cropped(stored_somehow(draw, storage, values), origin, kept.shape), kept


class TestCompressedTiles(SourceContract):
    def build(self, draw, storage):
        values, side = counting((6, 7)), draw(st.integers(1, 7))
        parts = {at: values[:, at : at + side] for at in range(0, 7, side)}
        tiles = [Tile((0, at), x.shape, storage.compressed(x)) for at, x in parts.items()]
        return Tiled(values.shape, INT32, tiles, "v", is_local=True), values


class TestAbsentChunks(SourceContract):
    def build(self, draw, storage):
        values = counting(draw(shapes))
        sides = [draw(st.integers(1, 4)) for _ in values.shape]
        source = in_chunks(storage, values.copy(), sides, absent=[(0,) * values.ndim])
        values[(*map(slice, sides), ...)] = -7
        return source, values


class TestWrappers(SourceContract):
    def build(self, draw, storage):
        values = counting(draw(shapes))
        source = stored_somehow(draw, storage, values)
        for wrap in draw(st.permutations([Wrapper, Converted, Transposed, Checksummed])):
            if wrap is Transposed:
                axes = draw(st.permutations(range(values.ndim)))
                source, values = Transposed(source, axes), values.transpose(axes)
            elif wrap is Converted:
                source, values = Converted(source, INT32, np.negative), np.asarray(-values)
            else:
                source = Wrapper(source) if wrap is Wrapper else Checksummed(source, lambda: True)
        return source, values


class TestReshaped(SourceContract):
    passes = 3  # A box may start in one stored chunk and end in another.

    def build(self, draw, storage):
        values = counting(draw(shapes.filter(lambda shape: 0 not in shape)))
        kept = values.shape[draw(st.integers(0, values.ndim)) :]
        shape = (*draw(st.lists(st.integers(0, 5), max_size=3)), *kept)
        while prod(shape) > values.size:
            shape = shape[1:]
        start = draw(st.integers(0, values.size - prod(shape)))
        start -= start % prod(kept) * draw(st.booleans())
        reference = values.ravel()[start : start + prod(shape)].reshape(shape)
        stored = stored_somehow(draw, storage, values, ("row_major", "compressed", None))
        return Reshaped(stored, shape, start), reference


class TestPermutedRows(SourceContract):
    def build(self, draw, storage):
        heads, pairs = draw(st.integers(1, 4)), draw(st.integers(1, 4))
        columns = 3  # So that a row is more than the gap that a request may span.
        values = counting((heads * 2 * pairs, columns))
        split = heads, 2, pairs, columns
        swapped = Transposed(Reshaped(storage.row_major(values), split), (0, 2, 1, 3))
        reference = values.reshape(split).swapaxes(1, 2).reshape(values.shape)
        return Reshaped(swapped, values.shape), reference


class TestComputed(SourceContract):
    passes = 2  # The boxes of one row each read its bias.

    def build(self, draw, storage):
        """Values stored transposed, with a scale for each block and a bias for each row."""
        rows, columns, high, wide = (draw(st.integers(1, most)) for most in (9, 9, 3, 4))
        values, bias = counting((rows, columns)), counting((rows,))
        scales = counting((-(-rows // high), -(-columns // wide))) + 1

        def scaled(box, values, scales, bias):
            spread = scales.repeat(high, 0).repeat(wide, 1)[: len(box[0]), : len(box[1])]
            return values.T * spread + bias[:, None]

        operands = [
            Operand(stored_somehow(draw, storage, values.T), (1, 0)),
            Operand(storage.row_major(scales), (0, 1), (high, wide)),
            Operand(storage.row_major(bias), (0,)),
        ]
        whole = range(rows), range(columns)
        return Computed(values.shape, INT32, operands, scaled), scaled(
            whole, values.T, scales, bias
        )


class TestComputedFromWholeAxes(SourceContract):
    passes = 9  # Each box reads the rows and columns that meet in it.

    def build(self, draw, storage):
        rows, rank, columns = (draw(st.integers(1, 9)) for _ in range(3))
        left, right = counting((rows, rank)), counting((rank, columns))
        operands = [
            Operand(storage.row_major(left), (0, None)),
            Operand(storage.row_major(right), (None, 1)),
        ]
        return Computed((rows, columns), INT32, operands, lambda _, a, b: a @ b), left @ right


def test_a_slice_of_a_flat_buffer_costs_its_own_bytes():
    storage = Storage()
    variable = variable_of(Reshaped(storage.row_major(counting((9000,))), (80, 100), 500))
    assert storage.cost_of(lambda: variable[::10, 20:30]) == 8 * 10 * 4


def test_a_layer_of_a_stack_keeps_the_chunks_of_the_stack():
    storage = Storage()
    layer = Reshaped(in_chunks(storage, counting((3, 8, 8)), (1, 4, 2)), (8, 8), 128)
    assert layer.grain == (4, 2)
    assert storage.cost_of(lambda: variable_of(layer)[:, 3]) == 2 * (4 * 2 * 4)


def test_a_run_must_lie_inside_its_source():
    with pytest.raises(ValueError, match="from element 3"):
        Reshaped(Storage().row_major(counting((6,))), (2, 2), 3)
