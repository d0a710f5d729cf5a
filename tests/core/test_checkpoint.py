"""Opening, finding and refusing, whatever the format."""

import gzip
import pickle
import re
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ckptlens.checkpoint import (
    CkptlensError,
    FileChanged,
    InvalidArgument,
    LimitExceeded,
    NotFound,
    UnknownFormat,
    UnknownScheme,
    UnknownVariable,
    UnsupportedFeature,
    limits,
    open_checkpoint,
)
from ckptlens.checkpoint._support.names import unique_name
from ckptlens.checkpoint._support.order import natural_sorted
from ckptlens.fs import BlockCache, Registry
from ckptlens.fs._internal import parallel_map
from support.builders import write_safetensors
from support.formats import case_path
from support.http_server import serve_folder

KERNEL = np.arange(12, dtype="f4").reshape(3, 4)


@pytest.fixture
def model(tmp_path):
    arrays = {"layer10/kernel": KERNEL, "layer2/kernel": KERNEL.T.copy(), "w[1]": np.int64(7)}
    return write_safetensors(tmp_path / "model.bin", arrays, {"note": "hi"})


def test_a_checkpoint_is_a_mapping_in_natural_order(model):
    with open_checkpoint(model) as checkpoint:
        assert list(checkpoint) == ["layer2/kernel", "layer10/kernel", "w[1]"]
        assert (checkpoint.format, checkpoint.files) == ("safetensors", [str(model)])
        assert checkpoint.metadata == {"note": "hi"}
        assert checkpoint.get("nothing") is None
        variable = checkpoint["layer10/kernel"]
        assert (variable.shape, str(variable.dtype), variable.nbytes) == ((3, 4), "float32", 48)
        assert np.asarray(variable, "f8").tolist() == KERNEL.tolist()
        assert np.from_dlpack(variable).tolist() == KERNEL.tolist()
        assert checkpoint.read_all(names=["w[1]"]) == {"w[1]": 7}


def test_globs_select_and_a_name_matches_itself(model):
    checkpoint = open_checkpoint(model)
    assert [v.name for v in checkpoint.select("*/kernel", ["layer1*"])] == ["layer2/kernel"]
    assert [v.name for v in checkpoint.select("w[1]")] == ["w[1]"]


def test_dlpack_refuses_strings():
    with pytest.raises(UnsupportedFeature, match="DLPack"):
        np.from_dlpack(open_checkpoint(case_path("numpy/stored"))["words"])


def test_an_unknown_variable_comes_with_near_names(model):
    with pytest.raises(UnknownVariable, match="Did you mean 'layer2/kernel'") as caught:
        open_checkpoint(model)["layer2/kernal"]
    assert isinstance(caught.value, KeyError)
    assert pickle.loads(pickle.dumps(caught.value)).near_names[0] == "layer2/kernel"


def test_a_missing_path_comes_with_near_names(model):
    with pytest.raises(NotFound, match=r"modle\.bin.*Did you mean 'model\.bin'"):
        open_checkpoint(model.with_name("modle.bin"))


def test_an_unknown_scheme_comes_with_near_names():
    with pytest.raises(UnknownScheme, match="https"):
        open_checkpoint("htps://127.0.0.1/model.pt")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n", "Git LFS"),
        (b"\n<!DOCTYPE html><html>Sign in</html>", "HTML"),
        (gzip.compress(b"weights", mtime=0), "gzip"),
        (b"Just some notes.", "not in any known"),
    ],
)
def test_what_stands_in_for_weights_is_named(tmp_path, content, cause):
    (tmp_path / "model.safetensors").write_bytes(content)
    for path in tmp_path / "model.safetensors", tmp_path:
        with pytest.raises(CkptlensError, match=r"model\.safetensors") as caught:
            open_checkpoint(path)
        if path != tmp_path or cause != "not in any known":
            assert isinstance(caught.value, UnknownFormat)
            assert cause in str(caught.value)


def test_a_folder_opens_its_only_checkpoint_and_lists_several(model):
    assert open_checkpoint(model.parent).files == [str(model)]
    np.save(model.parent / "other.npy", KERNEL)
    with pytest.raises(UnknownFormat, match=r"2 checkpoints.*'model\.bin', 'other\.npy'"):
        open_checkpoint(model.parent)


def test_a_named_format_is_the_only_one_tried(model):
    assert len(open_checkpoint(model, format="safetensors")) == 3
    with pytest.raises(UnknownFormat, match="not in the numpy format"):
        open_checkpoint(model, format="numpy")
    with pytest.raises(InvalidArgument, match="safetensors"):
        open_checkpoint(model, format="caffe")


def test_a_replaced_file_is_never_mixed_with_its_old_listing(model):
    checkpoint = open_checkpoint(model)
    assert checkpoint._opening.is_current()
    write_safetensors(model.with_name("new"), {"w[1]": np.int64(8)}).replace(model)
    assert not checkpoint._opening.is_current()
    with pytest.raises(FileChanged):
        checkpoint["w[1]"].read()
    assert open_checkpoint(model)["w[1]"].read() == 8


@pytest.mark.parametrize(("name", "value"), [("variables", 2), ("rank", 1), ("header_bytes", 50)])
def test_a_limit_names_itself_and_can_be_raised(model, monkeypatch, name, value):
    variable = f"CKPTLENS_LIMIT_{name.upper()}"
    monkeypatch.setenv(variable, str(value))
    with pytest.raises(LimitExceeded, match=f"model.bin.*{name} = {value}.*{variable}"):
        open_checkpoint(model)
    setattr(limits, name, "1KiB")
    try:
        assert len(open_checkpoint(model)) == 3
    finally:
        delattr(limits, name)


@given(st.lists(st.tuples(st.integers(0, 10**20), st.integers(0, 200)), unique=True), st.booleans())
def test_numbers_in_names_sort_by_value(pairs, with_nul):
    def name(pair):
        return "a{}/b{}".format(*pair) + "\0" * with_nul

    assert natural_sorted(map(name, pairs)) == list(map(name, sorted(pairs)))


@given(
    st.lists(
        st.lists(st.sampled_from([*"019./:a~\x7f", "0" * 5, "9" * 6]), max_size=6).map("".join),
    ),
    st.sampled_from([[], ["é1"], ["1" * 13], ["a\0b"]]),
)
def test_unusual_names_do_not_change_the_order_of_the_others(names, unusual):
    def key(name):
        pieces = re.findall(r"[0-9]+|[^0-9]", name)
        return [("0", int(piece)) if piece[0] in "0123456789" else (piece, 0) for piece in pieces]

    assert natural_sorted(names + unusual) == sorted(names + unusual, key=key)


def test_the_views_of_a_checkpoint_are_in_order_and_its_own_list_is_not_given_out(model):
    checkpoint = open_checkpoint(model)
    checkpoint.select().clear()
    assert [variable.name for variable in checkpoint.values()] == list(checkpoint)
    assert list(checkpoint.items()) == [(name, checkpoint[name]) for name in checkpoint]
    assert len(checkpoint.items()) == 3
    assert ("w[1]", checkpoint["w[1]"]) in checkpoint.items()


def test_a_repeated_name_gets_a_number():
    taken = []
    for _ in range(6):
        taken.append(unique_name("w", taken))
    assert taken == ["w", "w#2", "w#3", "w#4", "w#5", "w#6"]


def test_nested_parallel_work_finishes_in_order_and_leaves_no_thread():
    before = set(threading.enumerate())
    rows = parallel_map(lambda n: sum(parallel_map(abs, range(n), 32)), range(100), 32)
    assert rows == [sum(range(n)) for n in range(100)]
    with pytest.raises(KeyError, match=r"^3$"):
        parallel_map({0: 0, 1: 1, 2: 2}.__getitem__, range(50), 8)
    assert set(threading.enumerate()) <= before


@pytest.mark.parametrize(("cache_bytes", "most_requests"), [("256MiB", 8), (0, 102)])
def test_read_all_fetches_small_neighbours_together_and_nothing_twice(
    tmp_path, cache_bytes, most_requests
):
    arrays = {f"w{n}": np.full(25_000, n, "f4") for n in range(100)}
    write_safetensors(tmp_path / "model", arrays)
    with serve_folder(tmp_path) as server:
        registry = Registry(BlockCache(cache_bytes))
        checkpoint = open_checkpoint(f"{server.url}/model", registry=registry)
        server.reset()
        values = checkpoint.read_all()
        assert server.request_count <= most_requests
        assert server.bytes_sent < 10_100_000
    assert all(np.array_equal(values[name], array) for name, array in arrays.items())
