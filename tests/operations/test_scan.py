import shutil

import numpy as np
import pytest

from ckptlens.checkpoint import InvalidArgument, NotFound, UnknownVariable, convert, scan
from ckptlens.checkpoint._operations.scan.steps import steps_in_order
from ckptlens.fs import Registry
from support.formats import FIXTURES, cases
from support.http_server import serve_folder

NAN, INF = np.nan, np.inf


@pytest.fixture
def run(saved, tmp_path):
    """Writes a checkpoint for each step, and gives the folder."""

    def write(steps, file="model.safetensors"):
        for step, values in steps.items():
            arrays = {name: np.array(each, "f4") for name, each in values.items()}
            saved(arrays, f"run/checkpoint-{step}/{file}")
        return tmp_path / "run"

    return write


@pytest.mark.parametrize(
    ("path", "step"),
    [
        ("checkpoint-900/model.safetensors", 900),
        ("checkpoint-900/rng_state_3.pth", 900),
        ("epoch=3-step=1200.ckpt", 1200),
        ("global_step50/mp_rank_00_model_states.pt", 50),
        ("iter_0002000/mp_rank_00/model_optim_rng.pt", 2000),
        ("run-7/model.ckpt-2550000.index", 2550000),
        ("run-7/model_100.pt", 100),
        ("v2/300/state", 300),
        ("weights.02-0.35.h5", 2),
        ("save_40/model-00001-of-00002.gguf", 40),
        ("model.fp16.safetensors", None),
        ("final/model.h5", None),
        ("model100.pt", 100),
        ("lr1e-4/model.pt", None),
        ("version_0/checkpoints/last.ckpt", None),
        ("trial-7/final/model.pt", None),
        ("2024-05-01_10-30/gpt2-7b-q4_0.gguf", None),
    ],
)
def test_the_step_is_read_from_the_path(path, step):
    assert steps_in_order([path]) == {path: step}


@pytest.mark.parametrize(
    "pattern",
    [
        "resnet-50-{}.pt",
        "llama-3-8b-{}.pt",
        "model_20240101_{}.pt",
        "loss=0.31-{}.pt",
        "ep2-ba{}-rank0.pt",
        "warmup_steps_500/checkpoint-{}/model.pt",
        "checkpoint-{}/custom_checkpoint_0.pkl",
        "{}/checkpoint_0",
    ],
)
def test_the_step_is_the_number_that_changes(pattern):
    steps = steps_in_order(map(pattern.format, [1000, 20, 900]))
    assert list(steps.items()) == [(pattern.format(step), step) for step in (20, 900, 1000)]


@pytest.mark.parametrize(
    "paths",
    [
        ["epoch1_step100.pt", "epoch1_step500.pt", "epoch2_step100.pt", "best.pt"],
        ["step_500.pt", "step_2k.pt", "step_2500.pt"],
        ["step9/layer_02.pt", "step10/layer_01.pt", "step10/layer_02.pt"],
    ],
)
def test_paths_come_in_the_order_of_training(paths):
    assert list(steps_in_order(reversed(paths))) == paths


def test_checkpoints_come_once_each_in_step_order(run, saved, tmp_path):
    folder = run({1000: {"w": [1]}, 20: {"w": [1]}})
    source = saved({"a": np.ones(9), "b": np.ones(9)}, "run/final/model.safetensors")
    convert(source, f"{folder}/checkpoint-900/", max_shard_size=1)
    (folder / "notes.txt").write_text("not a checkpoint")
    saved({}, "run/.cache/model.safetensors")
    found = scan(folder).checkpoints
    assert [(each.step, each.variables) for each in found] == [
        (20, 1),
        (900, 2),
        (1000, 1),
        (None, 2),
    ]
    assert found[1].uri == f"{folder}/checkpoint-900/model.safetensors.index.json"


@pytest.mark.parametrize("case", [case for case in cases() if "manager" not in case])
def test_a_checkpoint_of_any_format_counts_once(case):
    view = "model" if case.startswith("ranks/") else None  # The stored view has a row a file.
    [found] = scan(FIXTURES / case, view=view).checkpoints
    assert found.error is None


def test_the_first_nan_is_found_past_an_unreadable_checkpoint(run):
    good, bad = {"w": [1], "v": [1]}, {"w": [1], "v": [NAN]}
    folder = run({9: good, 10: good, 100: bad, 200: {"w": [INF], "v": [NAN]}})
    (folder / "checkpoint-10/model.safetensors").write_bytes(b"")
    result = scan(folder, finite=True)
    assert [each.non_finite for each in result.checkpoints] == [(), None, ("v",), ("v", "w")]
    assert "empty" in result.checkpoints[1].error.message
    assert result.to_json()["first_non_finite"] == {
        "uri": f"{folder}/checkpoint-100/model.safetensors",
        "step": 100,
        "variables": ["v"],
    }
    assert scan(folder).first_non_finite is None
    assert scan(folder, finite=True, exclude="v").first_non_finite.step == 200


def test_optimizer_state_in_its_own_file_counts(run):
    run({1: {"w": [1]}, 2: {"w": [1]}, 3: {"w": [NAN]}})
    folder = run({1: {"m": [1]}, 2: {"m": [INF]}, 3: {"m": [INF]}}, "optimizer.safetensors")
    first = scan(folder, finite=True).first_non_finite
    assert (first.step, first.variables) == (2, ("m",))


@pytest.mark.parametrize(
    ("history", "step"),
    [
        ([[0, -INF], [0, -INF], [0, -INF]], None),
        ([INF, INF, 0.5], None),
        ([[0, -INF], [0, -INF], [-INF, -INF]], 2),
        ([[0, -INF], [NAN, -INF]], 1),
        ([[0, 0], [0, -INF]], 1),
        ([None, [0, -INF]], 1),
        ([[0, NAN], [0, NAN]], 0),
        ([[0, INF], [0, INF]], 0),
    ],
)
def test_a_mask_is_noted_and_all_else_is_blamed(run, history, step):
    steps = {n: {} if values is None else {"x": values} for n, values in enumerate(history)}
    result = scan(run(steps), finite=True)
    assert (result.first_non_finite and result.first_non_finite.step) == step
    if step is None:
        assert result.masks == ("x",)


def test_a_change_of_file_name_does_not_make_a_mask(saved, tmp_path):
    saved({"w": np.array([0.0, 0.0])}, "step1-loss=0.5.safetensors")
    saved({"w": np.array([0.0, -INF])}, "step2-loss=inf.safetensors")
    assert scan(tmp_path, finite=True).first_non_finite.step == 2


def test_a_variable_is_followed_over_the_steps(run):
    folder = run({1: {"w": [1, 3]}, 2: {"v": [0]}, 10: {"w": [5, 7], "v": [0]}})
    found = scan(folder, names="w").checkpoints
    assert [[stats.mean for stats in each.stats] for each in found] == [[2], [], [6]]
    with pytest.raises(UnknownVariable, match="no checkpoint has a variable 'ww'"):
        scan(folder, names="ww")
    with pytest.raises(InvalidArgument, match="selects no variable"):
        scan(folder, include="ww", finite=True)


def test_links_neither_loop_nor_count_twice(run, saved, tmp_path):
    folder = run({1: {"w": [1]}, 2: {"w": [1]}})
    saved({}, "elsewhere/model.safetensors")
    links = {
        "best": "checkpoint-2",
        "best.safetensors": "checkpoint-1/model.safetensors",
        "checkpoint-1/up": "..",
        "checkpoint-2/up": "..",
        "checkpoint-3": "../elsewhere",
        "itself": "itself",
        "dangling": "nowhere",
    }
    for name, target in links.items():
        (folder / name).symlink_to(target)
    assert [each.step for each in scan(folder).checkpoints] == [1, 2, 3]


def test_a_confined_scan_shows_only_what_is_on_its_mount(run, saved, tmp_path):
    folder = run({1: {"w": [1]}})
    saved({}, "outside/model.safetensors")
    (folder / "checkpoint-2").symlink_to(tmp_path / "outside")
    registry = Registry()
    registry.mount("runs", folder)
    result = scan(registry.locate("runs://", confined=True), finite=True)
    assert [each.uri for each in result.checkpoints] == ["runs://checkpoint-1/model.safetensors"]


def test_a_checkpoint_that_is_deleted_meanwhile_does_not_end_the_scan(run):
    folder = run({1: {"w": [1]}, 2: {"w": [1]}})
    (folder / "checkpoint-1/model.safetensors").unlink()
    (folder / "checkpoint-1/model.safetensors").symlink_to("gone")
    assert [each.error and each.error.code for each in scan(folder).checkpoints] == [
        "not_found",
        None,
    ]


def test_storage_without_listings_gives_the_one_checkpoint_it_can_find(run):
    with serve_folder(run({1: {"w": [NAN]}})) as server:
        assert scan(f"{server.url}/checkpoint-1", finite=True).first_non_finite.variables == ("w",)


def test_finding_nothing_is_an_error(run, tmp_path):
    with pytest.raises(NotFound):
        scan(tmp_path / "absent")
    folder = run({1: {}})
    shutil.move(folder / "checkpoint-1/model.safetensors", tmp_path)
    with pytest.raises(NotFound, match="no checkpoint in this folder"):
        scan(folder)


def test_a_file_without_tensors_beside_a_checkpoint_is_listed_only_if_damaged(run):
    run({1: {"w": [1]}, 2: {"w": [1]}})
    folder = run({1: {}, 2: {}, 3: {}}, "scheduler.safetensors")
    (folder / "checkpoint-2/scheduler.safetensors").write_bytes(b"")
    found = [(each.step, each.variables) for each in scan(folder).checkpoints]
    assert found == [(1, 1), (2, 1), (2, None), (3, 0)]
