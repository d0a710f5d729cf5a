"""Checkpoints and variables can be sent to another process, which reopens the same version."""

import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

from ckptlens.checkpoint import FileChanged, Variable, open_checkpoint
from ckptlens.fs import Registry
from support.builders import write_safetensors
from support.formats import case_path, cases, digest, expected
from support.http_server import serve_folder

WEIGHTS = {"w": np.arange(12, dtype="f4").reshape(3, 4), "b": np.ones(3, "f4")}


@pytest.fixture(scope="module")
def in_child():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield lambda function, *arguments: pool.submit(function, *arguments).result()


@pytest.mark.parametrize("case", cases())
def test_every_format_is_read_in_a_spawned_process(in_child, case):
    wanted = {k: v["sha256"] for k, v in expected(case)["variables"].items() if v["sha256"]}
    with open_checkpoint(case_path(case)) as checkpoint:
        arrays = in_child(type(checkpoint).read_all, checkpoint, list(wanted))
        assert {name: digest(values) for name, values in arrays.items()} == wanted
        last = list(wanted)[-1]
        assert digest(in_child(Variable.read, checkpoint[last])) == wanted[last]


def test_a_mount_and_its_options_reach_the_child(in_child, tmp_path):
    write_safetensors(tmp_path / "model.safetensors", WEIGHTS)
    with serve_folder(tmp_path) as server:
        registry = Registry()
        registry.mount("models", server.url, headers={"X-Key": "secret"})
        checkpoint = open_checkpoint("models://model.safetensors", registry=registry)
        server.reset()
        assert in_child(Variable.__getitem__, checkpoint["w"], 1).tolist() == [4, 5, 6, 7]
        assert {request.headers["X-Key"] for request in server.requests} == {"secret"}
    copy = pickle.loads(pickle.dumps(checkpoint))
    assert copy.uri == "models://model.safetensors"
    assert "secret" not in repr(vars(copy))


def test_a_pickle_holds_no_values_no_listing_and_no_other_mount(tmp_path):
    write_safetensors(tmp_path / "x", {f"w{n}": (1000,) for n in range(2000)})
    registry = Registry()
    registry.mount("here", tmp_path)
    registry.mount("there", "http://127.0.0.1:1", headers={"X-Key": "secret"})
    checkpoint = open_checkpoint("here://x", registry=registry)
    checkpoint["w1"].read()
    for pickled in map(pickle.dumps, [checkpoint, checkpoint["w1"]]):
        assert len(pickled) < 2000
        assert b"secret" not in pickled


def test_a_copy_can_be_pickled_again(tmp_path):
    checkpoint = open_checkpoint(write_safetensors(tmp_path / "x", WEIGHTS))
    copy, variable = checkpoint, checkpoint["w"]
    for _ in range(2):
        copy, variable = pickle.loads(pickle.dumps((copy, variable)))
        assert variable[2, 3] == copy["w"][2, 3] == 11


def test_a_copy_refuses_another_version_of_the_file(in_child, tmp_path):
    checkpoint = open_checkpoint(write_safetensors(tmp_path / "x", WEIGHTS))
    write_safetensors(tmp_path / "new", WEIGHTS | {"b": np.zeros(3, "f4")}).replace(tmp_path / "x")
    for function, argument in (Variable.read, checkpoint["b"]), (len, checkpoint):
        with pytest.raises(FileChanged, match="another version"):
            in_child(function, argument)
