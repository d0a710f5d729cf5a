"""Pickles that are not PyTorch's: joblib's, Paddle's, and those inside arrays and byte strings."""

import argparse
import bz2
import gzip
import lzma
import pickle
import shutil
import zlib

import numpy as np
import pytest

from ckptlens.checkpoint import (
    CorruptCheckpoint,
    LimitExceeded,
    UnknownFormat,
    UnsupportedFeature,
    diff,
    open_checkpoint,
    verify,
)
from ckptlens.fs import Registry
from support.formats import assert_reads_as, case_path
from support.http_server import serve_folder
from support.pytorch import literal, mapping

pytestmark = pytest.mark.usefixtures("no_safety_net")

W = np.arange(6, dtype="f4").reshape(2, 3)


def dumped(path, value, protocol=4):
    path.write_bytes(pickle.dumps(value, protocol))
    return path


def joblib_file(path, elements, shape=(2, 3), kind="NumpyArrayWrapper", **fields):
    """A file as joblib wrote it before it padded arrays."""
    state = mapping(shape=literal(shape), order=literal("C"), dtype=literal(W.dtype), **fields)
    wrapper = f"csklearn.externals.joblib.numpy_pickle\n{kind}\n)".encode() + b"\x81"
    path.write_bytes(b"\x80\x02" + wrapper + state + b"b" + elements + b".")
    return path


def test_joblib_says_what_it_is_and_keeps_its_plain_values():
    metadata = open_checkpoint(case_path("pytorch/joblib")).metadata
    assert (metadata["pytorch_layout"], metadata["fps"]) == ("joblib", 30)


@pytest.mark.parametrize("compress", [zlib.compress, gzip.compress, bz2.compress, lzma.compress])
def test_a_compressed_joblib_file_reads_the_same(tmp_path, compress):
    plain = case_path("pytorch/joblib")
    (tmp_path / "motion.pkl").write_bytes(compress(plain.read_bytes()))
    assert diff(plain, tmp_path / "motion.pkl").same


@pytest.mark.parametrize("case", ["pytorch/joblib", "pytorch/export"])
def test_a_folder_opens_a_scaler_or_an_export_only_if_it_has_nothing_else(tmp_path, case):
    shutil.copy(case_path(case), tmp_path)
    assert len(open_checkpoint(tmp_path)) > 1
    np.savez(tmp_path / "weights.npz", w=W)
    assert list(open_checkpoint(tmp_path)) == ["w"]


def test_an_old_joblib_file_has_no_padding(tmp_path):
    assert_reads_as(open_checkpoint(joblib_file(tmp_path / "m", W.tobytes()))["tensor"], W)


@pytest.mark.parametrize(
    ("fields", "error", "words"),
    [
        ({"shape": (2**40, 2**40)}, CorruptCheckpoint, "stopped early"),
        ({"shape": (-1,)}, CorruptCheckpoint, "natural numbers"),
        ({"shape": (1,) * 99}, LimitExceeded, "rank"),
        ({"kind": "NDArrayWrapper", "filename": literal("a")}, UnsupportedFeature, r"before 0\.10"),
    ],
)
def test_a_joblib_array_is_checked(tmp_path, fields, error, words):
    with pytest.raises(error, match=words):
        open_checkpoint(joblib_file(tmp_path / "m", W.tobytes(), **fields))


def test_uint16_is_bfloat16_only_in_what_paddle_wrote(tmp_path):
    counts = np.arange(3, dtype="u2")
    value = {"paddle": {"w": counts, "StructuredToParameterName@@": {}}, "pair": ("w", counts)}
    value["about"] = {"key": "StructuredToParameterName@@", "w": counts}
    dtypes = {x: str(v.dtype) for x, v in open_checkpoint(dumped(tmp_path / "m", value)).items()}
    assert dtypes == {"paddle.w": "bfloat16", "pair.1": "uint16", "about.w": "uint16"}
    assert open_checkpoint(dumped(tmp_path / "m.pdparams", {"w": counts}))["w"].dtype == "bfloat16"


def test_the_model_view_names_paddle_tensors_by_their_keys():
    names = open_checkpoint(case_path("pytorch/plain-paddle-training"), view="model")
    assert list(names) == list(open_checkpoint(case_path("pytorch/plain-paddle")))


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize("name", ["model.pkl", "pytorch_model.bin"])
def test_arrays_may_come_late_in_a_pickle(tmp_path, protocol, name):
    path = dumped(tmp_path / name, {"words": [*map(str, range(5000))], "w": W}, protocol)
    assert_reads_as(open_checkpoint(tmp_path if name.endswith(".bin") else path)["w"], W)


def test_a_long_pickle_without_arrays_is_no_checkpoint_nor_a_rival_to_one(tmp_path):
    with pytest.raises(UnknownFormat, match="no tensor or array"):
        open_checkpoint(dumped(tmp_path / "words.pkl", [*map(str, range(5000))]))
    dumped(tmp_path / "weights.pkl", {"w": W})
    assert list(open_checkpoint(tmp_path)) == ["w"]


@pytest.mark.parametrize("outer", [2, 4])
@pytest.mark.parametrize("inner", [0, 2, 5])
@pytest.mark.parametrize("repeats", [1, 4000])
def test_a_pickle_in_a_byte_string_is_listed_under_its_key(tmp_path, outer, inner, repeats):
    array = np.tile(W, repeats)
    twice = pickle.dumps(argparse.Namespace(state=pickle.dumps({"w": array}, inner)), 4)
    checkpoint = open_checkpoint(dumped(tmp_path / "m", {"a": [1, bytearray(twice)]}, outer))
    assert (list(checkpoint), checkpoint.notes) == (["a.1.state.w"], [])
    assert_reads_as(checkpoint["a.1.state.w"], array)


def test_a_damaged_inner_pickle_is_a_caveat(tmp_path):
    result = verify(dumped(tmp_path / "m", {"w": W, "worker": pickle.dumps({"w": W})[:-20]}))
    assert (result.variables, result.complete) == (1, False)
    assert "'worker' starts as a pickle" in " ".join(result.notes)


def test_pickles_inside_pickles_meet_the_limit_on_nesting(tmp_path):
    value = W
    for _ in range(150):
        value = pickle.dumps(value)
    with pytest.raises(LimitExceeded, match="nesting"):
        open_checkpoint(dumped(tmp_path / "m", value))


@pytest.mark.parametrize("holder", ["bytes", "npy", "joblib"])
def test_listing_skips_the_values(tmp_path, holder):
    large = np.zeros((1000, 2000), "f4")
    if holder == "npy":
        with open(tmp_path / "m", "wb") as file:
            np.save(file, {"w": large})
    elif holder == "bytes":
        dumped(tmp_path / "m", {"worker": pickle.dumps({"w": large})})
    else:
        joblib_file(tmp_path / "m", large.tobytes(), large.shape)
    with serve_folder(tmp_path) as server:
        [variable] = open_checkpoint(f"{server.url}/m", registry=Registry()).values()
        assert variable.shape == large.shape
        assert len(server.requests) <= 3
        assert sum(each.bytes_sent for each in server.requests) < large.nbytes // 20


def test_an_array_of_arrays_is_listed_by_position(tmp_path):
    np.save(tmp_path / "w.npy", np.array([W, W[0]], object))
    assert {x: v.shape for x, v in open_checkpoint(tmp_path / "w.npy").items()} == {
        "0": (2, 3),
        "1": (3,),
    }


def test_plain_values_in_an_npz_are_metadata(tmp_path):
    np.savez(tmp_path / "a.npz", config={"lr": 0.1}, layers={"w": W, "depth": 2})
    checkpoint = open_checkpoint(tmp_path / "a.npz")
    assert list(checkpoint) == ["config", "layers.w"]
    assert (checkpoint.metadata["config.lr"], checkpoint.metadata["layers.depth"]) == (0.1, 2)


def test_a_flipped_bit_in_a_pickled_member_is_caught(tmp_path):
    np.savez(path := tmp_path / "a.npz", layers={"w": np.zeros(50_000)})
    data = bytearray(path.read_bytes())
    data[200_000] ^= 1
    path.write_bytes(data)
    with pytest.raises(CorruptCheckpoint, match="CRC-32"):
        open_checkpoint(path)["layers.w"].read()


def test_a_cut_dict_in_an_npy_fails_verify(tmp_path):
    (tmp_path / "a.npy").write_bytes(case_path("numpy/dict").read_bytes()[:-50])
    assert not verify(tmp_path / "a.npy").ok
