import json
import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from fastapi.testclient import TestClient

from ckptlens.checkpoint import scan
from ckptlens.checkpoint._operations.scan.series import series_of_weights
from ckptlens.checkpoint._operations.scan.steps import steps_in_order
from ckptlens.checkpoint._operations.scan.walk import Candidate
from ckptlens.fs._backends.local.backend import LocalBlob
from support import cli
from support.pytorch import literal, mapping, tensor, write_archive
from support.service import API, app_for

EVEN = range(10, 101, 10)
SCHEDULES = {
    "constant": lambda step: 1,
    "warm-up and decay": lambda step: min(step / 40, (101 - step) / 61),
    "restarts": lambda step: 1 + np.cos(np.pi * (step % 50) / 50),
}


def training(saves=EVEN, rate=SCHEDULES["constant"], events=None):
    """Yield the steps of a run in which every weight moves as it does under Adam."""
    rng = np.random.default_rng(0)
    state = {name: rng.normal(0, 0.02, (16, 16)) for name in ("a.weight", "b.weight", "frozen")}
    state |= {"a.bias": np.zeros(16), "mask": np.array([0, -np.inf])}
    heading = {name: rng.normal(size=state[name].shape) for name in state if "." in name}
    for step in range(1, max(saves) + 1):
        for name, way in heading.items():
            state[name] = state[name] + 1e-4 * rate(step) * (way + rng.normal(size=way.shape))
        for name, factor in (events or {}).get(step, {}).items():
            state[name] = state[name] * factor
        if step in saves:
            yield step, state | {"bn.num_batches_tracked": np.array(step**3)}


@pytest.fixture
def run(saved, tmp_path):
    def write(steps, name="run"):
        for step, arrays in steps:
            saved(arrays, f"{name}/checkpoint-{step}/model.safetensors")
        return tmp_path / name

    return write


def test_drift_is_the_relative_l2_of_the_floats_since_the_step_before(run):
    steps = dict(training([10, 20, 30]))
    rows = scan(run(steps.items()), drift=True).checkpoints
    assert rows[0].drift is None
    for (before, row), sides in zip(pairwise(rows), pairwise(steps.values()), strict=True):
        names = "a.weight", "b.weight", "a.bias", "frozen"
        x, y = (np.concatenate([side[name].ravel() for name in names]) for side in sides)
        assert row.drift.relative_l2 == pytest.approx(np.linalg.norm(y - x) / np.linalg.norm(x))
        assert row.drift.previous == before.uri
        assert [each.name for each in row.drift.top][2:] == ["a.bias"]


def test_a_bias_near_zero_moved_most_only_if_it_leapt(run):
    rows = scan(run(training(events={65: {"a.bias": 30}})), drift=True).checkpoints
    assert [x.step for x in rows[1:7] if x.drift.top[0].name == "a.bias"] == [70]


@pytest.mark.parametrize("saves", [EVEN, [1, 2, 100], [1, 50, 51, 52, 100], [20, 45, 48, 50, 60]])
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_a_calm_run_has_no_jump(run, saves, schedule):
    result = scan(run(training(saves, SCHEDULES[schedule])), drift=True, strict=True)
    assert result.first_jump is None


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize(
    ("step", "leap"),
    [(65, {"b.weight": 3}), (65, {"frozen": 3}), (15, {"a.weight": 50}), (95, {"a.weight": 0})],
)
def test_only_what_leapt_is_named(run, schedule, step, leap):
    jump = scan(run(training(EVEN, SCHEDULES[schedule], {step: leap})), drift=True).first_jump
    assert (jump.step, jump.variables) == (step + 5, (*leap,))


def test_the_furthest_leap_comes_first(run):
    steps = training(events={65: {"a.weight": 3, "b.weight": 9}})
    assert scan(run(steps), drift=True).first_jump.variables == ("b.weight", "a.weight")


def test_no_jump_counts_after_nan(run):
    folder = run(training(events={35: {"a.weight": np.nan}, 65: {"b.weight": 100}}))
    result = scan(folder, drift=True, finite=True)
    assert (result.first_jump, result.first_non_finite.step) == (None, 40)
    assert [np.isnan(x.drift.relative_l2) for x in result.checkpoints[1:]] == [0, 0] + [1] * 7
    plain = scan(folder, finite=True)
    assert [x.non_finite for x in result.checkpoints] == [x.non_finite for x in plain.checkpoints]
    assert result.masks == plain.masks == ("mask",)


def test_training_state_and_other_runs_are_not_compared(run, saved, tmp_path):
    run(((n, x | {"optimizer.state.0.exp_avg": np.full(20, 9.0**n)}) for n, x in training()), "a")
    run(((n + 5, {"a.weight": x["a.weight"] * 100}) for n, x in training()), "b")
    for step in EVEN:
        saved({"a.weight": np.full(20, 9.0**step)}, f"a/checkpoint-{step}/optimizer.safetensors")
    result = scan(tmp_path, drift=True, strict=True)
    assert result.first_jump is None
    drifts = {x.uri: x.drift.relative_l2 for x in result.checkpoints if x.drift}
    assert len(drifts) == 18
    assert max(drifts.values()) < 0.1


@pytest.mark.parametrize(
    "expected",
    [
        [["run1/step-1.pt", "run1/step-3.pt"], ["run2/step-2.pt", "run2/step-4.pt"]],
        [["seed1_step1.pt", "seed1_step3.pt"], ["seed2_step2.pt", "seed2_step4.pt"]],
        [["model1_step_10"], ["model2_step_15"]],
        [["net_1-step1.pt", "net_1-step2.pt"], ["net_2-step3.pt", "net_2-step4.pt"]],
        [["7b-step10/model.pt", "7b-step30/model.pt"], ["13b-step20/model.pt"]],
        [["step10-resnet18.pt", "step30-resnet18.pt"], ["step20-resnet50.pt"]],
        [["step500-tokens2B/model.pt", "step1000-tokens4B/model.pt"]],
        [["ep0-ba10-rank0.pt", "ep1-ba20-rank0.pt"]],
        [["gpt2_5k.pt", "gpt2_10k.pt"]],
        [["ckpt-5/model_5.pt", "ckpt-9/model_9.pt"]],
        [["net_20240105_1130_step5_val_acc91.pt", "net_20240106_0915_step9_val_acc93.pt"]],
        [["step5_loss0.91.pt", "step9_loss1.20.pt"]],
        [["epoch=0-step=5-loss=0.91.ckpt", "epoch=1-step=10-loss=0.52.ckpt"]],
        [[f"step={n}-loss={x}.ckpt" for n, x in enumerate(["0.91", "-0.20", "inf", "nan"])]],
        [[f"ema_{x}_step{n}.pt" for n in (5, 9)] for x in ("0.99", "0.999")],
        [["epoch_1/step_5.pt", "epoch_2/step_5.pt", "epoch_2/step_9.pt"]],
        [["exp_5/checkpoint-5/model.pt", "exp_5/checkpoint-9/model.pt"]],
        [["optimizer_sweep/5/model.pt", "optimizer_sweep/9/model.pt"]],
        [["checkpoint-5/global_step5/model.pt", "checkpoint-9/global_step9/model.pt"]],
        [["5/part0.pt", "9/part0.pt"], ["5/part1.pt", "9/part1.pt"], ["5/ema.pt", "9/ema.pt"]],
    ],
)
def test_series(expected):
    paths = [path for series in expected for path in series] + ["5/rng_state.pth", "final/model.pt"]
    found = series_of_weights(
        [Candidate(x, None, step=n) for x, n in steps_in_order(paths).items()]
    )
    assert sorted([each.path for each in series] for series in found) == sorted(expected)


def test_what_could_not_be_compared_is_said(run):
    steps = dict(training([10, 20, 30]))
    assert not scan(run([(10, steps[10])]), drift=True).complete
    steps[30]["a.bias"] = np.zeros(3)
    folder = run(steps.items())
    (folder / "checkpoint-20/model.safetensors").write_bytes(b"\0" * 99)
    result = scan(folder, drift=True)
    first, damaged, last = result.checkpoints
    assert damaged.error
    assert last.drift.previous == first.uri
    assert not last.complete
    assert "'a.bias'" in last.notes[0]


def test_the_loss_is_the_last_that_was_logged_since_the_step_before(run):
    folder = run(training([10, 20, 30, 40]))
    history = [{"step": 5, "loss": 3}, {"step": 10, "loss": 2.5}, {"step": 10, "eval_loss": 9.0}]
    history += [{"step": 28, "loss": float("nan")}]
    for step in 10, 20, 30:
        state = json.dumps({"log_history": history})
        (folder / f"checkpoint-{step}/trainer_state.json").write_text(state)
    (folder / "checkpoint-40/trainer_state.json").write_text("{")
    result = scan(folder, drift=True)
    assert [x["loss"] for x in result.to_json()["checkpoints"]] == [2.5, None, "NaN", None]
    assert "The loss could not be read" in result.notes[0]


def test_optimizer_state_is_named_after_its_parameter(tmp_path):
    groups = [{"params": [0], "param_names": ["a"]}, {"params": [1], "param_names": ["head.bias"]}]
    state = mapping(**{"1": mapping(exp_avg=tensor())})
    opcodes = mapping(state=state, param_groups=literal(groups))
    write_archive(tmp_path / "optimizer-5.pt", opcodes, {"0": np.full(4, np.nan, "f4")})
    [row] = scan(tmp_path, finite=True).checkpoints
    assert row.non_finite == ("state.1.exp_avg",)
    assert [(x.name, x.parameter) for x in row.optimizer_state] == [(*row.non_finite, "head.bias")]
    assert "state.1.exp_avg (of head.bias)" in cli.call("scan", tmp_path, "--finite").stdout


def test_the_command_and_the_route_agree_with_the_library(run):
    folder = run(training(events={65: {"b.weight": 3}}))
    done = cli.call("scan", folder, "--drift")
    assert done.returncode == 1
    assert "The first jump is at step 70" in done.stdout
    assert cli.call("scan", folder, "--drift", "--exclude", "b.*").returncode == 0
    expected = scan(folder, drift=True).to_json()
    assert json.loads(cli.call("scan", folder, "--drift", "--json").stdout) == expected
    client = TestClient(app_for({"m": folder}))
    reply = client.get(f"{API}/scan", params={"uri": "m://", "drift": True})
    assert (
        json.loads(reply.text.replace("m://", f"{folder}/"))["first_jump"] == expected["first_jump"]
    )


@pytest.mark.parametrize(("room", "reads"), [("1GiB", 4), ("4MB", 5.5), (0, 7)])
def test_a_step_is_read_once_if_it_fits_and_else_twice(run, monkeypatch, room, reads):
    weights = {
        name: np.random.default_rng(1).normal(size=(500, 1000)).astype("f4") for name in "ab"
    }
    folder = run((step, {k: x + step for k, x in weights.items()}) for step in range(1, 5))
    sizes, read_into, shown = [], LocalBlob._read_into, []

    def counted(self, offset, view):
        sizes.append(view.nbytes)
        read_into(self, offset, view)

    monkeypatch.setattr(LocalBlob, "_read_into", counted)
    monkeypatch.setenv("CKPTLENS_LIMIT_DRIFT_BYTES", str(room))
    names = "b" if room else None
    result = scan(folder, drift=True, finite=True, names=names, progress=lambda *x: shown.append(x))
    assert sum(sizes) / 4e6 == pytest.approx(reads, abs=0.05)
    assert shown[-1] == pytest.approx((4, 4))
    monkeypatch.undo()
    assert result == scan(folder, drift=True, finite=True, names=names, workers=1)


def test_weights_that_no_other_step_has_get_a_caveat(run, saved):
    folder = run(training([10, 20]))
    saved({"w": np.ones(3)}, "run/other/checkpoint-10/model.safetensors")
    [note] = scan(folder, drift=True).notes
    assert "no other step to compare 'other/checkpoint-10/model.safetensors' with" in note


@pytest.mark.parametrize("room", ["1GiB", "0"])
def test_damage_is_blamed_on_the_step_that_has_it(tmp_path, monkeypatch, room):
    monkeypatch.setenv("CKPTLENS_LIMIT_DRIFT_BYTES", room)
    for step in 1, 2, 3:
        np.savez(tmp_path / f"step-{step}.npz", w=np.full(50_000, 0.1))
    path = tmp_path / "step-2.npz"
    path.write_bytes(path.read_bytes().replace(np.float64(0.1).tobytes(), bytes(8), 1))
    first, damaged, last = scan(tmp_path, drift=True).checkpoints
    assert "checksum" in damaged.error.message
    assert (last.drift.previous, last.drift.relative_l2) == (first.uri, 0)


def test_a_run_in_an_archive_has_its_note_once(run, tmp_path):
    archive = shutil.make_archive(tmp_path / "packed", "gztar", run(training([10, 20, 30])))
    result = scan(archive, drift=True)
    assert [bool(each.drift) for each in result.checkpoints] == [False, True, True]
    assert len(result.notes) <= 1


@pytest.mark.parametrize("leap", [None, 55])
def test_steps_may_be_counted_anew_in_each_epoch(saved, tmp_path, leap):
    for step, arrays in training(range(10, 91, 10), events={leap: {"b.weight": 3}}):
        saved(arrays, f"epoch{(step - 1) // 30}-step{(step - 1) % 30 + 1}.safetensors")
    jump = scan(tmp_path, drift=True, strict=True).first_jump
    assert (jump and Path(jump.uri).stem) == (leap and "epoch1-step30")


@pytest.mark.parametrize(
    ("later", "complete"),
    [("version_0/step-{}/other.safetensors", False), ("version_1/step-{}/model.safetensors", True)],
)
def test_a_break_in_a_run_is_said(saved, tmp_path, later, complete):
    for step, arrays in training([10, 20, 30, 40]):
        saved(
            arrays, later.format(step) if step > 20 else f"version_0/step-{step}/model.safetensors"
        )
    result = scan(tmp_path, drift=True)
    assert result.complete == complete
    assert f"{later.format(30)!r} is not compared with 'version_0/step-20/" in result.notes[0]


def test_a_break_is_said_though_another_series_spans_it(saved, tmp_path):
    for step, arrays in training([10, 20, 30, 40]):
        saved(arrays, f"{'first' if step < 30 else 'then'}-step{step}.safetensors")
        saved(arrays, f"other-step{step}.safetensors")
    [caveat] = scan(tmp_path, drift=True).caveats
    assert "'then-step30.safetensors' is not compared with 'first-step20" in caveat


def test_keras_state_is_not_compared_and_its_statistics_never_leap(run):
    state = "optimizer/vars/2", "metrics/mean/vars/0", "optimizer_weights/adam/w_momentum"
    variance = "layers/batch_normalization_1/vars/3"
    steps = (
        (n, x | {name: np.full(20, 50.0 if n > 50 else 0.01) for name in (*state, variance)})
        for n, x in training()
    )
    result = scan(run(steps), drift=True)
    assert result.first_jump is None
    moved = {each.name for row in result.checkpoints[1:] for each in row.drift.top}
    assert moved & {*state, variance} == {variance}
    assert all(row.drift.top[0].name != variance for row in result.checkpoints[1:])


@pytest.mark.parametrize("factor", [1, 10])
def test_a_leap_between_the_first_two_saves_is_told_by_the_other_variables(run, factor):
    steps = training([10, 20], events={15: {"b.weight": factor}})
    jump = scan(run((n, x | {"norm": np.ones(16)}) for n, x in steps), drift=True).first_jump
    assert (jump and jump.variables) == (("b.weight",) if factor > 1 else None)
