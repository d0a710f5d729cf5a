import argparse
import shutil
import struct

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from gguf.scripts.gguf_convert_endian import convert_byteorder

from ckptlens.checkpoint import (
    CorruptCheckpoint,
    LimitExceeded,
    NotFound,
    UnsupportedFeature,
    open_checkpoint,
    verify,
)
from ckptlens.checkpoint._formats.gguf import header
from ckptlens.checkpoint._formats.gguf.dtypes import DTYPES
from ckptlens.fs import Blob, Registry
from support.formats import FIXTURES, case_path
from support.gguf_files import quantised, random_blocks, read_gguf, write_gguf
from support.http_server import serve_folder
from support.random_trees import assert_holds, random_shape

pytestmark = pytest.mark.usefixtures("no_safety_net")

BLOCK_TYPES = [kind for kind in Type if gguf.GGML_QUANT_SIZES[kind][0] > 1]
WEIGHT = {"w": np.arange(8, dtype="float32")}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gguf"


def text(value):
    return struct.pack("<Q", len(value)) + value


def by_hand(path, keys=(), tensors=(), version=3, counts=None):
    """`tensors` are (name, dims, type, offset), and 256 zero bytes hold their values."""
    data = b"GGUF" + struct.pack("<IQQ", version, *(counts or (len(tensors), len(keys))))
    data += b"".join(keys)
    for name, dims, *rest in tensors:
        data += text(name) + struct.pack(f"<I{len(dims)}QIQ", len(dims), *dims, *rest)
    path.write_bytes(data + bytes(-len(data) % 32 + 256))
    return path


def test_the_table_of_sizes_is_the_packages():
    ours = {code: (dtype.block_elements, dtype.block_bytes) for code, dtype in DTYPES.items()}
    assert ours == gguf.GGML_QUANT_SIZES
    assert [DTYPES[kind] for kind in BLOCK_TYPES] == [kind.name.lower() for kind in BLOCK_TYPES]


@pytest.mark.parametrize("kind", BLOCK_TYPES, ids=lambda kind: kind.name)
def test_every_block_type_reads_as_the_package_dequantises_it(kind, path):
    rng = np.random.default_rng(kind)
    shapes = [random_shape(rng, 1)[:3] for _ in range(3)]
    write_gguf(path, {f"w{n}": random_blocks(rng, kind, x) for n, x in enumerate(shapes)})
    checkpoint = open_checkpoint(path)
    try:
        arrays, _ = read_gguf(path)
    except NotImplementedError:
        with pytest.raises(UnsupportedFeature, match="cannot dequantise"):
            checkpoint["w0"].read()
    else:
        assert_holds(checkpoint, arrays)


class TestBigEndian:
    def test_blocks_swapped_by_the_packages_converter_are_read(self, rng, path, monkeypatch):
        kinds = (Type.Q4_0, Type.Q8_0, Type.MXFP4, Type.BF16)
        tensors = {kind.name: quantised(rng, kind, (4, 64)) for kind in kinds}
        for kind, scales in ((Type.Q4_K, slice(0, 4)), (Type.Q6_K, slice(208, 210))):
            blocks, _ = tensors[kind.name] = random_blocks(rng, kind, (8,), 1)
            halves = blocks[:, scales].view("float16")
            halves[...] = rng.uniform(0.01, 0.03, halves.shape)
        arrays, _ = read_gguf(write_gguf(path, tensors))
        monkeypatch.setattr("builtins.input", lambda _: "YES")
        options = argparse.Namespace(order="big", dry_run=False)
        convert_byteorder(gguf.GGUFReader(path, "r+"), options)
        assert path.read_bytes()[4:8] == b"\0\0\0\3"
        assert_holds(open_checkpoint(path), arrays)

    @pytest.mark.parametrize("kind", [Type.Q4_0, Type.Q8_0, Type.Q5_1, Type.BF16])
    def test_blocks_that_the_writer_left_unswapped_are_refused(self, kind, rng, path):
        tensors = {f"w{n}": quantised(rng, kind, (1 + n % 8, 32)) for n in range(200)}
        write_gguf(path, tensors, endianess=gguf.GGUFEndian.BIG)
        checkpoint, refused = open_checkpoint(path), 0
        for name, stored in tensors.items():
            try:
                assert np.array_equal(checkpoint[name].read(), gguf.dequantize(*stored))
            except UnsupportedFeature:
                refused += 1
        assert refused > 190  # The others are a few blocks that read the same in either order.


class TestMetadata:
    def test_every_kind_of_value_is_read(self, path):
        def describe(writer):
            writer.add_int8("small", -3)
            writer.add_uint64("large", 2**63)
            writer.add_float64("ratio", 0.1)
            writer.add_bool("flag", True)
            writer.add_array("nested", [[1, 2], [3]])
            writer.add_array("scores", [0.5] * 100)

        assert open_checkpoint(write_gguf(path, WEIGHT, describe)).metadata == {
            "general.architecture": "llama",
            "small": -3,
            "large": 2**63,
            "ratio": 0.1,
            "flag": True,
            "nested": [[1, 2], [3]],
            "scores": [0.5] * 100,
        }

    @pytest.mark.parametrize("fetch", [8, 100, 1 << 20])
    def test_a_vocabulary_is_skipped_wherever_a_fetch_ends(self, fetch, path, monkeypatch):
        monkeypatch.setattr(header, "_MAX_FETCH", fetch)
        tokens = ["é" * (n * n % 300 + 1) for n in range(2000)] + ["x" * 100_000]
        checkpoint = open_checkpoint(write_gguf(path, WEIGHT, lambda x: x.add_token_list(tokens)))
        assert_holds(checkpoint, WEIGHT)
        assert repr(checkpoint.metadata["tokenizer.ggml.tokens"]) == "<2,001 strings>"
        assert checkpoint.metadata["tokenizer.ggml.tokens"] == tokens

    def test_a_large_vocabulary_costs_few_requests(self, path):
        def strings(key, count):
            return text(key) + struct.pack("<IIQ", 9, 8, count) + text(b"a token") * count

        types = text(b"types") + struct.pack("<IIQ", 9, 5, 128_000) + bytes(512_000)
        keys = [strings(b"tokens", 128_000), types, strings(b"merges", 280_000)]
        by_hand(path, keys, [(b"w", [8], 0, 0)])
        with serve_folder(path.parent) as server:
            assert list(open_checkpoint(f"{server.url}/{path.name}", registry=Registry())) == ["w"]
            assert server.request_count <= 4

    def test_a_repeated_key_keeps_both_values_in_version_2(self, path):
        keys = [text(b"key") + struct.pack("<II", 4, value) for value in (1, 2)]
        assert open_checkpoint(by_hand(path, keys, version=2)).metadata == {"key": 1, "key#2": 2}


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"version": 1}, UnsupportedFeature, "version 1"),
        ({"counts": (1 << 60, 0)}, CorruptCheckpoint, "tensors are declared"),
        ({"keys": [text(b"k") + struct.pack("<IIQ", 9, 8, 1 << 60)]}, CorruptCheckpoint, "items"),
        ({"keys": [text(b"k") + struct.pack("<I", 13)]}, CorruptCheckpoint, "unknown type 13"),
        (
            {"keys": [text(b"k") + b"\t\0\0\0" + struct.pack("<IQ", 9, 1) * 200]},
            LimitExceeded,
            "nesting",
        ),
        (
            {"keys": [text(b"general.alignment") + struct.pack("<II", 4, 0)]},
            CorruptCheckpoint,
            "alignment",
        ),
        (
            {"keys": [text(b"split.count") + struct.pack("<I", 8) + text(b"2")]},
            CorruptCheckpoint,
            "not integers",
        ),
        ({"tensors": [(b"w", [1 << 40], 0, 0)]}, CorruptCheckpoint, "'w' ends at byte"),
        ({"tensors": [(b"w", [1] * 40, 0, 0)]}, LimitExceeded, "rank"),
    ],
)
def test_a_bad_header_is_refused(options, error, words, path):
    with pytest.raises(error, match=words):
        open_checkpoint(by_hand(path, **options))


@pytest.mark.parametrize(
    ("bad", "error", "words"),
    [
        ((b"bad", [8], 200, 32), UnsupportedFeature, "ggml type 200"),
        ((b"bad", [8], 0, 36), CorruptCheckpoint, "not aligned"),
        ((b"bad", [16, 2], 8, 32), CorruptCheckpoint, "blocks of 32"),
    ],
)
def test_one_unreadable_tensor_hides_no_other(bad, error, words, path):
    checkpoint = open_checkpoint(by_hand(path, tensors=[(b"good", [8], 0, 0), bad]))
    assert checkpoint["good"].read().tolist() == [0] * 8
    with pytest.raises(error, match=words):
        checkpoint["bad"].read()


def test_only_aligned_whole_byte_tensors_are_plain_rows(path):
    tensors = [(b"a", [8], 0, 0), (b"b", [8], 0, 36), (b"c", [32], 8, 96)]
    listing = open_checkpoint(by_hand(path, tensors=tensors))._listing
    assert [isinstance(place, Blob) for place in listing.places] == [True, False, False]
    assert listing.specs[0] is listing.specs[1]


def test_verify_finds_tensors_that_overlap(path):
    by_hand(path, tensors=[(b"a", [16], 0, 0), (b"b", [8], 0, 32)])
    assert "inside 'a'" in str(verify(path).problems)


class TestSplits:
    @pytest.fixture
    def splits(self, tmp_path):
        return sorted(shutil.copytree(FIXTURES / "gguf/split", tmp_path / "x").glob("*.gguf"))

    def test_their_folder_is_one_checkpoint(self):
        checkpoint = open_checkpoint(case_path("gguf/split").parent)
        assert (len(checkpoint), len(checkpoint.files)) == (5, 4)

    def test_a_later_one_opens_only_itself(self, splits):
        checkpoint = open_checkpoint(splits[1])
        assert len(checkpoint) == 2
        assert "split 2 of 4" in checkpoint.notes[0]

    def test_a_missing_one_is_named(self, splits):
        splits[2].unlink()
        with pytest.raises(NotFound, match=splits[2].name):
            open_checkpoint(splits[0])
        assert len(open_checkpoint(splits[0], partial=True)) == 3

    def test_one_in_the_wrong_place_is_refused(self, splits):
        shutil.copy(splits[1], splits[2])
        with pytest.raises(CorruptCheckpoint, match="renamed"):
            open_checkpoint(splits[0])

    def test_a_renamed_first_one_does_not_pass_for_the_model(self, splits, path):
        with pytest.raises(NotFound, match="first of 4 splits"):
            open_checkpoint(splits[0].rename(path))
