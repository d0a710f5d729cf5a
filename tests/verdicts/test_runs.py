"""`scan` says what a run lacks, and copes with one that is still being written."""

import shutil
import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest

from ckptlens.checkpoint import convert, open_checkpoint, scan
from support import cli
from support.formats import FIXTURES
from support.http_server import serve_folder

W = {"model.w": np.ones(4, np.float32)}
STATE = {"state.0.exp_avg": np.ones(4, np.float32)}
TORCH = (FIXTURES.parents[1] / "examples/checkpoints/run/step-100.pt").read_bytes()


@pytest.mark.parametrize(
    ("weights", "state"),
    [
        ("checkpoint-{}/model.safetensors", "checkpoint-{}/optimizer.pt"),
        ("model_{}.pt", "optimizer_{}.pt"),
        ("step_{}/actor/model.pt", "step_{}/state/rng_state.pth"),
    ],
)
def test_a_step_without_weights_is_named(saved, tmp_path, weights, state):
    for run in "ab":
        for step in 10, 20:
            saved(W, f"{run}/{weights.format(step)}"), saved(STATE, f"{run}/{state.format(step)}")
    assert scan(tmp_path, finite=True, strict=True).notes == ()
    (tmp_path / "b" / weights.format(20)).unlink()
    [note] = scan(tmp_path, finite=True).notes
    assert f"step 20 has no weights, only 'b/{state.format(20)}'" in note
    assert "in what was examined" in cli.call("scan", tmp_path, "--finite").stdout


def test_a_step_with_no_checkpoint_at_all_is_named(saved, tmp_path):
    saved(W, "checkpoint-10/model.safetensors")
    for name in "checkpoint-20", "logs", "checkpoint-10/tokenizer":
        (tmp_path / name).mkdir()
    (tmp_path / "checkpoint-20/trainer_state.json").write_text("{}")
    [note] = scan(tmp_path).notes
    assert "'checkpoint-20' has no weights" in note


@pytest.mark.parametrize(
    ("name", "numbers"),
    [
        ("model-{:05}-of-00003.safetensors", (1, 2, 3)),
        ("model_world_size_3_rank_{}.pt", (0, 1, 2)),
        ("consolidated.{:02}.pth", (0, 1, 2)),
        ("mp_rank_{:02}/model_optim_rng.pt", (0, 1, 2)),
    ],
)
@pytest.mark.parametrize("lost", [0, 1, 2])
def test_a_step_that_lacks_a_part_is_named(saved, tmp_path, name, numbers, lost):
    for step in 100, 200:
        for number in numbers:
            saved(W, f"step-{step}/{name.format(number)}")
    assert scan(tmp_path, strict=True).notes == ()
    (tmp_path / "step-200" / name.format(numbers[lost])).unlink()
    result = scan(tmp_path, finite=True)
    assert "step-200" in result.notes[0]
    assert "has 2 of " in result.notes[0]
    assert [x.complete for x in result.checkpoints] == [True] * 3 + [False] * 2


def test_a_missing_shard_of_an_index_is_an_error(saved, tmp_path):
    source = saved({"a": np.ones(9), "b": np.ones(9)})
    files = convert(source, f"{tmp_path}/run/step-1/", max_shard_size=8).files
    (tmp_path / files[0]).unlink()
    assert cli.call("scan", tmp_path / "run").returncode == 1


def test_a_file_in_which_nothing_was_selected_is_not_finite(saved, tmp_path):
    saved(W, "step-1/model.safetensors"), saved(STATE, "step-1/optimizer.pt")
    result = scan(tmp_path, finite=True, include="model.*", strict=True)
    assert [x.non_finite for x in result.checkpoints] == [(), None]
    saved({"renamed.w": np.ones(4)}, "step-2/model.safetensors")
    [note] = scan(tmp_path, finite=True, include="model.*").notes
    assert "step-2/model.safetensors: No variable was selected" in note


@pytest.mark.parametrize(
    "name",
    [
        "model_world_size_8_rank_0.pt",
        "consolidated.01.pth",
        "model_tp_2_pp_4.pt",
        "random_states_3.pkl",
        "layer_01-model_00-model_states.pt",
    ],
)
def test_a_count_of_ranks_is_no_step(saved, tmp_path, name):
    saved(W, f"final/{name}"), saved(W, f"model_500/{name}"), saved(W, name)
    assert [x.step for x in scan(tmp_path).checkpoints] == [500, None, None]


@contextmanager
def growing(path, start, pause):
    """A thread adds to the file after each `pause`, or never if that is None.

    A thread can stall, so the file also grows for every 0.3 s that `scan` means to watch it.
    """
    path.write_bytes(start)
    stop, watched = threading.Event(), []

    def write():
        while not stop.wait(pause):
            file.write(bytes(64))

    def sleep(seconds):
        watched.append(seconds)
        if sum(watched) >= 0.3:
            watched.clear()
            file.write(bytes(64))

    clock = SimpleNamespace(time=time.time, sleep=sleep)
    with (
        open(path, "ab", buffering=0) as file,
        patch("ckptlens.checkpoint._operations.scan.live.time", clock),
    ):
        (writer := threading.Thread(target=write)).start()
        try:
            yield
        finally:
            stop.set()
            writer.join()


@pytest.mark.parametrize("name", ["step_400.pt.tmp", "step_400.pt", "tmp-step_400/model.pt"])
@pytest.mark.parametrize("start", [TORCH[:900], b""], ids=["begun", "empty"])
@pytest.mark.parametrize("pause", [0, 0.001, None])
def test_a_live_run_reports_its_finished_saves(saved, tmp_path, name, start, pause):
    for step in 100, 200:
        saved(W, f"step_{step}.pt")
    (tmp_path / name).parent.mkdir(exist_ok=True)
    with growing(tmp_path / name, start, pause):
        for _ in range(10):
            result = scan(tmp_path, finite=True)
            assert [(x.step, x.non_finite) for x in result.checkpoints] == [(100, ()), (200, ())]
            assert [f"{name}: is being written" in x for x in result.notes] == [True]
            assert not result.complete


def test_a_growing_log_spoils_nothing(saved, tmp_path):
    saved(W, "step_100.pt")
    with growing(tmp_path / "stdout", b"loss", 0):
        for _ in range(10):
            assert len(scan(tmp_path, strict=True).checkpoints) == 1
            assert list(open_checkpoint(tmp_path)) == ["model.w"]


def test_a_save_that_is_removed_meanwhile_is_no_damage(saved, tmp_path, monkeypatch):
    old, _ = saved(W, "step_100.pt"), saved(W, "step_200.pt")
    monkeypatch.setattr(
        "ckptlens.checkpoint._operations.scan.scan.expect_progress", lambda _: old.unlink()
    )
    result = scan(tmp_path)
    assert [x.step for x in result.checkpoints] == [200]
    assert "removed meanwhile" in result.notes[0]


def test_a_cut_off_file_that_does_not_grow_is_damage(saved, tmp_path):
    saved(W, "step_100.pt")
    (tmp_path / "step_200.bin").write_bytes(TORCH[:900])
    assert [bool(x.error) for x in scan(tmp_path).checkpoints] == [False, True]


@pytest.mark.parametrize("name", ["temp_0.7/step-2/model.pt", "step-2/temp_scaler.pt"])
def test_a_name_with_temp_in_it_excuses_no_damage(saved, tmp_path, name):
    saved(W, "step-1/model.pt"), saved(W, name).write_bytes(TORCH[:900])
    assert cli.call("scan", tmp_path).returncode == 1


@pytest.mark.parametrize("name", ["mp_rank_{:02}/model.pt", "rank_{}.pt", "model_{}.safetensors"])
def test_a_step_with_fewer_weights_than_the_one_before_is_named(saved, tmp_path, name):
    saved(W, f"iter_10/{name.format(0)}"), saved(W, f"iter_10/{name.format(1)}")
    saved(W, f"iter_20/{name.format(0)}")
    assert "step 20 lacks weights that step 10 has" in scan(tmp_path).notes[0]


def test_training_state_alone_is_no_model(saved, tmp_path):
    saved(W, "run/resnet_cosine_scheduler_step1.pt"), saved({}, "run/step2/trainer_state.pt")
    [note] = scan(tmp_path / "run").notes
    assert "step 2 has no weights" in note
    saved(STATE, "last/optimizer.pt")
    for command in "scan", "verify":
        done = cli.call(command, tmp_path / "last", "--strict")
        assert (done.returncode, "no weights" in done.stderr) == (2, True)


def test_a_folder_that_cannot_be_listed_is_scanned_in_part(saved, tmp_path):
    saved(W)
    with serve_folder(tmp_path) as server:
        assert "cannot be listed" in scan(f"{server.url}/").notes[0]


def test_a_checkpoint_that_is_a_folder_can_be_growing_too(saved, tmp_path):
    saved(W, "step-1/model.pt")
    folder = shutil.copytree(FIXTURES / "pytorch-dcp/two-ranks/step-40", tmp_path / "step-40")
    with growing(folder / "__0_0.distcp", b"PK", None):
        assert "step-40: is being written" in scan(tmp_path).notes[0]
