"""What results say of how they were made, so that a client can open the same variables."""

import numpy as np

from ckptlens.checkpoint import diff, fingerprint, scan, verify

ONES = {"w": np.ones(2), "v": np.ones(2)}


def test_a_scan_tells_runs_apart_and_weights_from_training_state(saved, tmp_path):
    paths = [f"{run}/checkpoint-{step}" for step in (5, 10) for run in ("a", "b")]
    for path in paths:
        saved(ONES, f"{path}/model.safetensors")
    saved(ONES, "a/checkpoint-5/optimizer.safetensors")
    saved(ONES, "final.safetensors")
    a, b = (f"{tmp_path}/{run}/checkpoint-5/model.safetensors" for run in "ab")
    found = [(each.run, each.series) for each in scan(tmp_path).checkpoints]
    assert found == [("a", a), ("a", None), ("b", b), ("a", a), ("b", b), (None, None)]


def test_a_diff_gives_the_prefixes_that_it_suggests():
    wrapped = {f"module.{name}": values for name, values in ONES.items()}
    assert diff(wrapped, ONES).suggested_prefixes == ("module.",)
    assert diff(wrapped, ONES, strip_prefix="module.").suggested_prefixes == ()


def test_a_check_against_a_lock_gives_the_view_that_it_took(saved, tmp_path):
    path = saved(ONES, "model.safetensors")
    fingerprint(path, view="model", out=tmp_path / "model.lock")
    assert verify(path, against=tmp_path / "model.lock").against.view == "model"


def test_the_model_is_suggested_before_its_moving_average():
    live = {"a": np.ones(1), "b": np.ones(1)}
    assert diff({"ema": live, "model": live}, live).suggested_prefixes == ("model.",)
