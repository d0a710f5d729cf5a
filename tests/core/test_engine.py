"""Every kind of source gives what NumPy gives for the same index."""

import zlib

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from ckptlens.checkpoint import CorruptCheckpoint, DType, InvalidSlice, LimitExceeded, Variable
from ckptlens.checkpoint._encodings.checksum import ChecksummedBlob, crc
from ckptlens.checkpoint._encodings.deflate import InflatedBlob
from ckptlens.checkpoint._engine import packed, strided
from ckptlens.checkpoint._engine.indexing import parse_slice
from ckptlens.checkpoint._engine.packed import Packed, low_bits_first
from ckptlens.checkpoint._engine.planner import Plan
from ckptlens.checkpoint.plugin import Decoded, Gridded, Strided, Tile, Tiled
from ckptlens.fs._internal import LOCAL_IO, BytesBlob

INT32 = DType.named("int32")
shapes = npst.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=7)


@pytest.fixture(autouse=True)
def tiny_requests(monkeypatch):
    """Makes small arrays take the paths that large ones do."""
    monkeypatch.setattr(strided, "_MAX_REQUEST", 40)
    monkeypatch.setattr("ckptlens.fs._backends.blob.LOCAL_IO", LOCAL_IO._replace(max_gap=8))
    monkeypatch.setattr(strided, "_MIN_THREADED_LOCAL_REQUEST", 32)
    monkeypatch.setattr(packed, "_ELEMENTS_PER_DECODE", 16)


def counting(shape, dtype="int32"):
    return np.arange(np.prod(shape, dtype=int)).astype(dtype).reshape(shape)


def stored(values):
    return Strided(BytesBlob(values.tobytes(), "blob"), 0, values.shape, INT32)


def variable_of(source):
    return Variable("v", source.shape, source.dtype, source)


def assert_indexes_like(source, reference, data):
    variable = variable_of(source)
    index = data.draw(npst.basic_indices(reference.shape, allow_newaxis=True))
    got, want = variable[index], reference[index]
    assert (type(got), got.shape, got.tobytes()) == (type(want), want.shape, want.tobytes())

    max_bytes = data.draw(st.integers(1, 200))
    assert b"".join(x.tobytes() for x in variable._stream(index, max_bytes)) == want.tobytes()
    in_order = [variable[chunk].tobytes() for chunk in variable.iter_chunks(max_bytes)]
    assert b"".join(in_order) == reference.tobytes()
    visits = np.zeros(reference.shape, int)
    for chunk in variable.iter_chunks(max_bytes, ordered=False):
        visits[chunk] += 1
    assert (visits == 1).all()


@given(shapes, st.sampled_from(["int32", "bfloat16", "complex128", "uint8"]), st.data())
def test_strided_values_follow_any_strides_and_byte_order(shape, name, data):
    dtype = DType.named(name)
    storage = counting((1000,), dtype.numpy)
    steps = [data.draw(st.integers(0, 40)) for _ in shape]
    reference = np.asarray(storage[3 + np.tensordot(steps, np.indices(shape), 1).astype(int)])
    big_endian = data.draw(st.booleans())
    words = storage.view(f"u{min(storage.itemsize, 8)}")
    source = Strided(
        BytesBlob((words.byteswap() if big_endian else words).tobytes(), "blob"),
        3 * storage.itemsize,
        shape,
        dtype,
        strides=[step * storage.itemsize for step in steps],
        big_endian=big_endian,
    )
    assert_indexes_like(source, reference, data)


@given(shapes, st.data())
def test_row_major_values_are_sliced_like_numpy(shape, data):
    assert_indexes_like(stored(counting(shape)), counting(shape), data)


@given(shapes, st.data())
def test_packed_values_are_sliced_whether_or_not_rows_end_on_a_byte(shape, data):
    nibbles = np.random.default_rng(0).integers(0, 16, shape, np.uint8)
    flat = np.append(nibbles, np.zeros(nibbles.size % 2, np.uint8))
    dtype = DType.named("int4").packed(2, 1)
    blob = BytesBlob((flat[::2] | flat[1::2] << 4).tobytes(), "blob")
    source = Packed(blob, 0, shape, dtype, low_bits_first(dtype))
    assert_indexes_like(source, nibbles.view(ml_dtypes.int4), data)


@given(shapes, st.data())
def test_tiles_of_any_shape_are_joined(shape, data):
    reference = counting(shape)
    boxes = [tuple(slice(0, size) for size in shape)]
    for _ in range(4 if shape else 0):
        box = boxes.pop(data.draw(st.integers(0, len(boxes) - 1)))
        axis = data.draw(st.integers(0, len(shape) - 1))
        cut = data.draw(st.integers(box[axis].start, box[axis].stop))
        for half in slice(box[axis].start, cut), slice(cut, box[axis].stop):
            boxes.append((*box[:axis], half, *box[axis + 1 :]))
    tiles = [
        Tile(tuple(s.start for s in box), reference[box].shape, stored(reference[box]))
        for box in boxes
    ]
    assert_indexes_like(Tiled(shape, INT32, tiles, "v", is_local=False), reference, data)


@given(shapes, st.data())
def test_absent_chunks_hold_the_fill_value_and_edge_chunks_are_cut(shape, data):
    sides = [data.draw(st.integers(1, 4)) for _ in shape]
    padded = counting([size + 4 for size in shape])
    padded[(*(slice(side) for side in sides), ...)] = -7

    def chunk(position):
        box = tuple(slice(at * n, (at + 1) * n) for at, n in zip(position, sides, strict=True))
        return Decoded(sides, INT32, lambda: padded[box], "chunk") if any(position) else None

    source = Gridded(shape, INT32, sides, chunk, "v", fill=-7, is_local=True)
    assert_indexes_like(source, padded[(*map(slice, shape), ...)], data)


@pytest.mark.parametrize(
    ("origins", "cause"),
    [([0], "hold 2 elements"), ([0, 1], "overlap"), ([0, 0], "overlap"), ([0, 3], "outside")],
)
def test_tiles_that_do_not_cover_the_array_once_are_refused(origins, cause):
    tiles = [Tile((origin,), (2,), stored(counting((2,)))) for origin in origins]
    with pytest.raises(CorruptCheckpoint, match=cause):
        Tiled((4,), INT32, tiles, "v", is_local=True)


def test_a_column_of_a_huge_matrix_is_planned_in_few_requests():
    plan = Plan(0, [1_000_000], [4096], 4, max_gap=1 << 16, max_request=4 << 20)
    assert len(plan) == len(list(plan)) == 977
    assert max(request.length for request in plan) <= 4 << 20


def test_rows_far_apart_are_fetched_alone():
    plan = Plan(100, [3, 512], [1 << 20, 4], 4, max_gap=1 << 16, max_request=4 << 20)
    assert [request[:2] for request in plan] == [(100 + (row << 20), 2048) for row in range(3)]


def test_a_few_bytes_cannot_claim_terabytes_but_can_be_sliced():
    source = Strided(BytesBlob(bytes(4), "blob"), 0, (1 << 20, 1 << 20), INT32, strides=(0, 0))
    variable = variable_of(source)
    for read_whole in variable.read, variable.iter_chunks:
        with pytest.raises(LimitExceeded, match="CKPTLENS_LIMIT_EXPANSION_BYTES"):
            read_whole()
    assert variable[5, :3].tolist() == [0, 0, 0]


@pytest.mark.parametrize("index", [5, -3, (0, 0, 0), slice(0, 1, 0), [0], 0.5, True, (..., ...)])
def test_a_bad_index_names_the_variable_and_its_shape(index):
    with pytest.raises(InvalidSlice, match=r"'v' has shape \[2, 3\]"):
        variable_of(stored(counting((2, 3))))[index]


def test_slices_are_parsed_from_text_and_never_evaluated():
    assert parse_slice("[0:2, ..., -1, ::4]") == (slice(0, 2), ..., -1, slice(None, None, 4))
    assert parse_slice("") == (...,)
    for text in "1+1", "a:b", "0:1:2:3", "1,,2", "__import__('os')":
        with pytest.raises(InvalidSlice):
            parse_slice(text)


def test_crcs_match_their_published_check_values():
    assert crc("CRC-32C", b"123456789") == 0xE3069283
    assert crc("CRC-32C", b"6789", crc("CRC-32C", b"12345")) == 0xE3069283
    assert crc("CRC-32", b"123456789") == 0xCBF43926


@given(st.binary(min_size=1, max_size=300), st.sampled_from(["CRC-32", "CRC-32C"]), st.data())
def test_a_checksum_is_checked_however_the_reads_are_cut_and_ordered(content, algorithm, data):
    cuts = sorted({0, len(content), *data.draw(st.lists(st.integers(0, len(content))))})
    parts = data.draw(st.permutations(list(zip(cuts, np.diff(cuts).tolist(), strict=False))))
    right = crc(algorithm, content)
    good = ChecksummedBlob(BytesBlob(content, "blob"), algorithm, right, "it")
    bad = ChecksummedBlob(BytesBlob(content, "blob"), algorithm, right ^ 1, "it")
    for part in parts:
        good.read(*part)
    for part in parts[:-1]:
        bad.read(*part)
    with pytest.raises(CorruptCheckpoint, match="checksum"):
        bad.read(*parts[-1])


class CountingBlob(BytesBlob):
    fetched = 0

    def _read_into(self, offset, view):
        self.fetched += len(view)
        super()._read_into(offset, view)


def deflated(content):
    return CountingBlob(zlib.compress(content, 1, -15), "blob")


def test_a_deflate_stream_is_read_at_any_offset():
    rng = np.random.default_rng(0)
    content = rng.integers(0, 4, 600_000, np.uint8).tobytes() + bytes(400_000)
    blob = InflatedBlob(deflated(content), len(content))
    blob._interval = 100_000
    for offset in [*rng.integers(0, 900_000, 30).tolist(), 900_000]:
        assert blob.read(offset, 100_000) == content[offset : offset + 100_000]


def test_a_deflate_stream_read_in_order_is_walked_once():
    content = np.random.default_rng(0).bytes(4_000_000)
    compressed = deflated(content)
    blob = InflatedBlob(compressed, len(content))
    assert b"".join(blob.read(at, 100_000) for at in range(0, blob.size, 100_000)) == content
    assert compressed.fetched < 1.1 * compressed.size


def test_a_deflate_stream_shorter_than_declared_is_refused():
    with pytest.raises(CorruptCheckpoint, match="decompresses to 100 bytes"):
        InflatedBlob(deflated(bytes(100)), 101).read()
