import pickle

import numpy as np
import pytest

from ckptlens.checkpoint import (
    CorruptCheckpoint,
    LimitExceeded,
    UnknownFormat,
    UnsupportedFeature,
    open_checkpoint,
    verify,
)
from ckptlens.checkpoint._formats.flax import FORMAT
from ckptlens.checkpoint._formats.target import Target
from ckptlens.fs import Blob, Registry
from support.damage import without_safety_net
from support.formats import FIXTURES, case_path
from support.http_server import serve_folder
from support.random_trees import assert_holds, flatten, random_tree

DTYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128", "bfloat16", "int4", "uint2"),
    *("float8_e4m3fn", "float8_e5m2", "float4_e2m1fn"),
)


def pack(value):
    """Enough of msgpack for these tests. Bytes are taken as already packed."""
    if isinstance(value, bytes):
        return value
    if isinstance(value, int):
        return b"\xd3" + value.to_bytes(8, signed=True)
    if isinstance(value, str):
        return b"\xdb" + len(value).to_bytes(4) + value.encode()
    if isinstance(value, list):
        return b"\xdd" + len(value).to_bytes(4) + b"".join(map(pack, value))
    return b"\xdf" + len(value).to_bytes(4) + b"".join(pack(k) + pack(v) for k, v in value.items())


def binary(data):
    return b"\xc6" + len(data).to_bytes(4) + data


def array(shape=(2,), dtype="uint8", data=b"\1\2"):
    body = pack([list(shape), dtype, binary(data)])
    return b"\xc9" + len(body).to_bytes(4) + b"\1" + body


@pytest.fixture(autouse=True)
def no_catch_all():
    with without_safety_net:
        yield


@pytest.fixture
def write(tmp_path):
    def write(tree, name="state.msgpack"):
        (tmp_path / name).write_bytes(pack(tree))
        return tmp_path / name

    return write


def test_scalars_are_plain_metadata():
    metadata = open_checkpoint(case_path("flax/state")).metadata
    assert metadata == {"step": 7, "loss": 0.5, "phase": 1 + 2j, "note": "é", "betas": [0.9, 0.99]}
    assert type(metadata["loss"]) is float


def test_a_model_folder_opens_its_weights():
    assert "params/table" in open_checkpoint(FIXTURES / "flax/chunked")


@pytest.mark.parametrize("name", ["checkpoint_100", "checkpoint"])
def test_a_file_is_known_by_content_even_after_long_settings(name, write):
    path = write({"config": "x" * 9000, "params": {"w": array()}}, name)
    assert list(open_checkpoint(path)) == ["params/w"]


def test_other_files_are_not_taken(write):
    rng = np.random.default_rng(0)
    noise = (bytes([0x80 + number % 32]) + rng.bytes(5000) for number in range(320))
    for content in (pack({"plain": 1}), pickle.dumps({}), b"\x89PNG\r\n" + bytes(99), *noise):
        assert not FORMAT.sniff(Target(Registry().locate(write(content, "other"))))


def test_arrays_of_another_library_do_not_list_as_nothing(write):
    with pytest.raises(UnknownFormat, match="not Flax arrays"):
        open_checkpoint(write({"w": {"type": "<f4", "data": binary(bytes(8))}}))


def test_a_lone_array_and_clashing_names_are_reachable(write):
    assert list(open_checkpoint(write(array()))) == ["tensor"]
    assert list(open_checkpoint(write({"a/0": array(), "a": {0: array()}}))) == ["a/0", "a/0#2"]


def test_listing_steps_over_the_values(write, tmp_path):
    write({f"w{n}": array([2 << 20], data=bytes(2 << 20)) for n in range(8)})
    with serve_folder(tmp_path) as server:
        url = f"{server.url}/state.msgpack"
        assert len(open_checkpoint(url, registry=Registry(), format="flax")) == 8
        assert server.request_count <= 8
        assert server.bytes_sent < 1 << 20


@pytest.mark.parametrize("case", ["flax/state", "flax/chunked"])
def test_a_file_cut_anywhere_is_corrupt(case, write):
    data = case_path(case).read_bytes()
    for length in range(1, len(data), 3):
        with pytest.raises(CorruptCheckpoint, match="stopped early"):
            open_checkpoint(write(data[:length]))


def test_what_precedes_a_cut_can_be_read(write):
    path = write(pack({"params": {"a": array(), "b": array()}})[:-1])
    assert_holds(open_checkpoint(path, partial=True), {"params/a": np.array([1, 2], "uint8")})


def test_whole_arrays_are_plain_rows_that_share_a_spec(write):
    listing = open_checkpoint(write({"a": array(), "b": array()}))._listing
    assert [isinstance(place, Blob) for place in listing.places] == [True, True]
    assert len(listing.spec_counts()) == 1


@pytest.mark.parametrize(
    "fields",
    [
        {"shape": {"0": 2}, "chunks": {"1": array()}},
        {"shape": {"0": 2}, "chunks": {"0": 5}},
        {"shape": {"0": 2}, "chunks": 5},
        {"shape": {"0": "2"}, "chunks": {"0": array()}},
    ],
)
def test_a_malformed_chunked_array_is_named(fields, write):
    with pytest.raises(CorruptCheckpoint, match="chunked array 'w' does not have"):
        open_checkpoint(write({"w": {"__msgpack_chunked_array__": 1, **fields}}))


def test_verify_finds_bytes_after_the_tree(write):
    assert "3 bytes follow" in str(verify(write(pack({"w": array()}) + b"abc")).problems)


@pytest.mark.parametrize(
    ("bad", "error", "words"),
    [
        (array([1 << 40]), CorruptCheckpoint, "does not fit the 2 bytes"),
        (array(dtype="float128"), UnsupportedFeature, "float128"),
    ],
)
def test_one_unreadable_array_hides_no_other(bad, error, words, write):
    checkpoint = open_checkpoint(write({"bad": bad, "good": array()}))
    assert checkpoint["good"].read().tolist() == [1, 2]
    with pytest.raises(error, match=words):
        checkpoint["bad"].read()


@pytest.mark.parametrize(
    ("hostile", "error"),
    [
        (b"\x91" * 5000, LimitExceeded),
        (b"\xdd\xff\xff\xff\xff", CorruptCheckpoint),
        (b"\xdb\xff\xff\xff\xff", CorruptCheckpoint),
        ({"k" * 50_000: [b"\x90"] * 50_000}, LimitExceeded),
        ({"12ab" * 5000: [array()] * 2000}, LimitExceeded),
    ],
    ids=["nesting", "items", "text", "names", "names-to-sort"],
)
def test_a_small_file_cannot_claim_much(hostile, error, write):
    with pytest.raises(error):
        open_checkpoint(write({"w": array(), "x": hostile}))


@pytest.mark.full
@pytest.mark.parametrize("seed", range(8))
def test_random_trees_read_back_as_flax_reads_them(seed, write, monkeypatch):
    from flax import serialization

    monkeypatch.setattr(serialization, "MAX_CHUNK_SIZE", 50 if seed % 2 else 1 << 30)
    tree = random_tree(np.random.default_rng(seed), DTYPES)
    data = (serialization.to_bytes if seed < 4 else serialization.msgpack_serialize)(tree)
    assert_holds(open_checkpoint(write(data)), flatten(serialization.msgpack_restore(data), "/"))
