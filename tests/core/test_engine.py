"""The planner, indexing, the limits on sources, and the blobs that check or inflate bytes."""

import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ckptlens.checkpoint import CorruptCheckpoint, InvalidSlice, LimitExceeded
from ckptlens.checkpoint._engine.indexing import parse_slice
from ckptlens.checkpoint._engine.planner import Plan
from ckptlens.checkpoint.plugin import Strided, Tile, Tiled
from ckptlens.fs._backends.archive.checksum import ChecksummedBlob, crc
from ckptlens.fs._backends.archive.deflate import InflatedBlob
from ckptlens.fs._internal import BytesBlob
from support.source_contract import INT32, Storage, counting, variable_of

stored = Storage().row_major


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
