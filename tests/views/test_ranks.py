"""Folders of per-rank files open as whole tensors, and say which rank is missing or foreign.

test_every_case.py holds each fixture's stored view to its framework's values, on disk and on S3.
"""

import json
import pickle
import random
import re
import shutil

import numpy as np
import pytest
from fastapi.testclient import TestClient

from ckptlens.checkpoint import (
    CorruptCheckpoint,
    UnknownFormat,
    UnsupportedFeature,
    convert,
    diff,
    open_checkpoint,
    scan,
    stats,
    verify,
)
from ckptlens.checkpoint._support.notes import Caveat
from ckptlens.fs import NotFound
from support import cli
from support.builders import write_safetensors
from support.damage import exercise
from support.formats import FIXTURES, assert_reads_as, case_path, cases, digest, expected
from support.pytorch import rezipped
from support.ranks import save_like_torch, write_zero
from support.service import app_for, get

CASES = [case for case in cases() if case.startswith("ranks/")]
ARRAYS = {"a": np.arange(35, dtype="f4").reshape(5, 7), "b": -np.arange(4, dtype="f4")}
OPTIMIZER = "zero_pp_rank_{}_mp_rank_00_optim_states.pt".format
# A case, and the file of a rank in its middle and of the one before.
RANK_FILES = [
    ("zero2-round-robin", "global_step2/bf16_" + OPTIMIZER("{}"), 1),
    ("zero3-subgroups", "global_step2/bf16_" + OPTIMIZER("{}"), 1),
    ("zero3-subgroups", "global_step2/zero_pp_rank_{}_mp_rank_00_model_states.pt", 2),
    ("fsdp-over-tensor-parallel", "model_world_size_4_rank_{}.pt", 3),
    ("sharded-tensors", "model_world_size_3_rank_{}.pt", 1),
    ("llama3", "consolidated.{:02}.pth", 1),
    ("dcp-safetensors", "shard-{:05}-model-00001-of-00002.safetensors", 2),
]


@pytest.fixture
def copy(tmp_path):
    return lambda case, name="save": shutil.copytree(FIXTURES / "ranks" / case, tmp_path / name)


def digests(checkpoint):
    return {name: digest(values) for name, values in checkpoint.read_all().items()}


def recorded(case):
    return {name: each["sha256"] for name, each in expected(case)["variables"].items()}


def caveats(checkpoint):
    return [note for note in checkpoint.notes if isinstance(note, Caveat)]


@pytest.mark.parametrize("case", CASES)
def test_the_model_view_is_what_the_framework_joins_even_when_pickled(case):
    checkpoint = open_checkpoint(case_path(case), view="model")
    assert digests(pickle.loads(pickle.dumps(checkpoint))) == recorded(case)
    assert checkpoint.steps[0].startswith("joined")
    assert verify(case_path(case), finite=True, strict=True).ok


def test_megatrons_layers_are_unstacked_in_the_model_view_only():
    folder = FIXTURES / "ranks/megatron"
    wanted = json.loads((folder / "expected-model.json").read_text())["variables"]
    model, stored = open_checkpoint(folder, view="model"), open_checkpoint(folder)
    assert digests(model) == {name: each["sha256"] for name, each in wanted.items()}
    stack = stored["decoder.layers.mlp.linear_fc1.weight"].read()
    assert_reads_as(model["decoder.layers.2.mlp.linear_fc1.weight"], stack[2])


@pytest.mark.parametrize(
    ("name", "error"),
    [("mlp.experts.experts.linear_fc1.weight", UnsupportedFeature), ("b", CorruptCheckpoint)],
)
def test_stacks_of_experts_or_of_unlike_depths_are_refused(tmp_path, name, error):
    stacks = {"decoder.layers.a": (2, 3), f"decoder.layers.{name}": (4, 3)}
    path = write_safetensors(tmp_path / "model.safetensors", stacks)
    assert list(open_checkpoint(path, view="model")) == list(stacks)
    (tmp_path / "metadata.json").write_text('{"sharded_backend": "torch_dist"}')
    with pytest.raises(error, match=name):
        open_checkpoint(path, view="model")


@pytest.mark.parametrize("stage", [2, 3])
@pytest.mark.parametrize("ranks", [1, 2, 11, 40])
def test_ranks_join_in_the_order_of_their_numbers_and_may_be_empty(tmp_path, stage, ranks):
    arrays = ARRAYS | {"scalar": np.array(3, "f4"), "none": np.ones((0, 2), "f4")}
    checkpoint = open_checkpoint(write_zero(tmp_path, arrays, ranks, stage))
    for name, array in arrays.items():
        assert_reads_as(checkpoint[name], array)


@pytest.mark.parametrize(("case", "name", "rank"), RANK_FILES)
def test_a_missing_rank_is_named(copy, case, name, rank):
    folder = copy(case)
    (folder / name.format(rank)).unlink()
    if case == "llama3":  # With one file left it is that file's folder, until the model is wanted.
        assert "rank 0 of 2" in caveats(open_checkpoint(folder))[0]
    elif case == "dcp-safetensors":
        (folder / name.format(rank).replace("00001-of", "00002-of")).unlink()
    with pytest.raises(NotFound, match=f"rank {rank} is missing"):
        open_checkpoint(folder, view="model")
    result = verify(folder, view="model")
    assert f"rank {rank} is missing" in result.problems[0].message


@pytest.mark.parametrize(("case", "name", "rank"), RANK_FILES)
def test_a_rank_that_is_a_copy_of_another_is_named(copy, case, name, rank):
    folder = copy(case)
    shutil.copy(folder / name.format(rank - 1), folder / name.format(rank))
    with pytest.raises(CorruptCheckpoint, match=r"twice|copied") as error:
        open_checkpoint(folder)
    assert name.format(rank).rpartition("/")[2] in str(error.value)


@pytest.mark.parametrize(("case", "name", "rank"), RANK_FILES)
def test_a_rank_that_is_cut_short_is_named(copy, case, name, rank):
    path = copy(case) / name.format(rank)
    path.write_bytes(path.read_bytes()[:-40])
    result = verify(path.parent)
    assert not result.ok
    assert all(path.name in problem.message for problem in result.problems)


@pytest.mark.parametrize(
    ("case", "name", "other"),
    [
        ("zero1-bf16-optimizer", "global_step2/bf16_" + OPTIMIZER(1), "zero2-round-robin"),
        ("zero3-subgroups", "global_step2/bf16_" + OPTIMIZER(0), "zero2-round-robin"),
        ("zero2-round-robin", "global_step2/bf16_" + OPTIMIZER(1), "zero1"),
        ("zero2-round-robin", "global_step2/mp_rank_00_model_states.pt", "zero1"),
        ("fsdp-over-tensor-parallel", "model_world_size_4_rank_2.pt", "odd-meshes"),
        ("odd-meshes", "model_world_size_4_rank_0.pt", "fsdp-over-tensor-parallel"),
        ("sharded-tensors", "model_world_size_4_rank_3.pt", "odd-meshes"),
        ("llama3", "consolidated.01.pth", "llama2"),
    ],
)
def test_a_rank_of_another_save_is_named(copy, case, name, other):
    folder = copy(case)
    shutil.copy(FIXTURES / "ranks" / other / name, folder / name)
    with pytest.raises(CorruptCheckpoint, match=f"{name.rpartition('/')[2]}' does not fit"):
        open_checkpoint(folder)


@pytest.mark.parametrize("stage", [2, 3])
@pytest.mark.parametrize(
    "other", [{"step": 2}, {"ranks": 4}, {"arrays": ARRAYS | {"c": np.ones(9)}}], ids=str
)
def test_a_zero_rank_of_another_step_or_size_is_named(tmp_path, stage, other):
    usual = {"arrays": ARRAYS, "ranks": 3, "stage": stage}
    folder = write_zero(tmp_path / "a", **usual)
    shutil.copy(write_zero(tmp_path / "b", **usual | other) / OPTIMIZER(1), folder)
    with pytest.raises(CorruptCheckpoint, match="does not fit as rank 1"):
        open_checkpoint(folder)


def test_a_copy_is_noticed_though_the_archive_has_no_name(tmp_path):
    write_zero(tmp_path, ARRAYS, 3, inner_name="archive")
    assert len(open_checkpoint(tmp_path)) == 2
    shutil.copy(tmp_path / OPTIMIZER(0), tmp_path / OPTIMIZER(2))
    with pytest.raises(CorruptCheckpoint, match="twice"):
        open_checkpoint(tmp_path)


def test_two_files_of_one_rank_are_refused(tmp_path):
    write_zero(tmp_path, ARRAYS, 2)
    shutil.copy(tmp_path / OPTIMIZER(1), tmp_path / f"bf16_{OPTIMIZER(1)}")
    with pytest.raises(CorruptCheckpoint, match="rank 1 is there twice"):
        open_checkpoint(tmp_path)


def test_one_ranks_file_and_a_folder_of_it_alone_list_what_it_stores(copy, tmp_path):
    file = copy("sharded-tensors") / "model_world_size_3_rank_1.pt"
    (lone := tmp_path / "lone").mkdir()
    shutil.copy(file, lone)
    for checkpoint in map(open_checkpoint, (file, lone)):
        assert "0.weight.0.0.tensor" in checkpoint
        assert "rank 1 of 3" in caveats(checkpoint)[-1]
    with pytest.raises(NotFound, match="ranks 0, 2 are missing"):
        open_checkpoint(lone, view="model")


def test_whole_weights_beside_the_ranks_are_what_the_folder_opens(copy):
    folder = copy("zero1")
    save_like_torch({"w": np.ones(2)}, folder / "pytorch_model.bin")
    assert list(open_checkpoint(folder, view="model")) == ["w"]


def test_a_folder_whose_only_subfolder_is_lightnings_opens_as_that():
    case = "ranks/zero3-lightning"
    assert digests(open_checkpoint(FIXTURES / case)) == recorded(case)


def test_a_save_in_an_archive_joins(tmp_path):
    archive = shutil.make_archive(tmp_path / "job", "gztar", FIXTURES / "ranks", "zero3-subgroups")
    assert digests(open_checkpoint(archive)) == recorded("ranks/zero3-subgroups")


def test_latest_names_the_step_however_it_was_edited(tmp_path):
    for step in 1, 2:
        write_zero(tmp_path / f"global_step{step}", {"w": np.full(4, step)}, 2)
    (tmp_path / "latest").write_bytes(b"\xef\xbb\xbfglobal_step1\r\n")
    assert open_checkpoint(tmp_path)["w"][0] == 1
    (inner := tmp_path / "inner").mkdir()
    (inner / "latest").write_text("../global_step1")
    with pytest.raises(UnknownFormat):
        open_checkpoint(inner)


def test_files_under_other_names_join_if_they_say_where_they_belong(copy):
    folder = copy("odd-meshes")
    for rank in range(4):  # Nor need the numbers be the ranks'.
        (folder / f"model_world_size_4_rank_{rank}.pt").rename(folder / f"net-rank{3 - rank}.pth")
    assert digests(open_checkpoint(folder)) == recorded("ranks/odd-meshes")
    (folder / "net-rank3.pth").unlink()
    with pytest.raises(NotFound, match=r"net-rank3\.pth"):
        open_checkpoint(folder)


def test_plain_tensors_join_only_if_they_are_copies(tmp_path):
    for rank in 0, 1:
        save_like_torch(ARRAYS, tmp_path / f"same/model_world_size_2_rank_{rank}.pt")
        save_like_torch({"w": np.full(2, rank)}, tmp_path / f"cut/a_world_size_2_rank_{rank}.pt")
        save_like_torch(ARRAYS, tmp_path / f"adapters/lora_rank_{8 << rank}.pt")
    assert list(open_checkpoint(tmp_path / "same")) == ["a", "b"]
    with pytest.raises(UnsupportedFeature, match="plain tensors"):
        open_checkpoint(tmp_path / "cut")
    with pytest.raises(UnknownFormat, match="2 checkpoints"):
        open_checkpoint(tmp_path / "adapters")


def test_copies_that_differ_are_a_caveat(copy):
    folder = copy("fsdp-over-tensor-parallel")
    file, seen = folder / "model_world_size_4_rank_2.pt", (41).to_bytes(8, "little")
    rezipped(file, file, lambda name, data: bytes(8) if data == seen else data)
    assert "different values for 'seen'" in caveats(open_checkpoint(folder))[0]


def test_a_lost_last_rank_of_safetensors_cannot_be_ruled_out(copy):
    folder = copy("dcp-safetensors")
    assert caveats(open_checkpoint(folder)) == []
    (folder / "shard-00003-model-00002-of-00002.safetensors").unlink()
    assert "shard-00003-model-00002" in caveats(open_checkpoint(folder))[0]
    (folder / "shard-00003-model-00001-of-00002.safetensors").unlink()
    assert "how many ranks" in caveats(open_checkpoint(folder))[0]


@pytest.mark.parametrize(
    ("name", "says"),
    [
        ("zero_pp_rank_0_mp_rank_01_optim_states.pt", "tensor or pipeline parallelism"),
        ("layer_01-model_00-model_states.pt", "tensor or pipeline parallelism"),
        ("layer_01-model_states.pt", "tensor or pipeline parallelism"),
        ("layer_0_expert_3_mp_rank_00_model_states.pt", "expert parallelism"),
        ("offloaded_tensors/rank0/0.tensor.swp", "NVMe"),
    ],
)
def test_other_layouts_of_deepspeed_are_refused_by_name(tmp_path, name, says):
    save_like_torch(ARRAYS, write_zero(tmp_path, ARRAYS, 2) / name)
    with pytest.raises(UnsupportedFeature, match=says):
        open_checkpoint(tmp_path)


def test_megatrons_folders_of_ranks_are_refused_by_name(tmp_path):
    for rank in 0, 1:
        save_like_torch(ARRAYS, tmp_path / f"mp_rank_0{rank}/model_optim_rng.pt")
    with pytest.raises(UnsupportedFeature, match="Megatron"):
        open_checkpoint(tmp_path)


@pytest.mark.parametrize(
    ("params", "error", "says"),
    [
        ({"n_kv_heads": 1}, UnsupportedFeature, "heads repeated"),
        ({"vocab_size": 15}, CorruptCheckpoint, r"15 rows, .* \[14, 8\]"),
    ],
)
def test_metas_params_must_fit_the_shapes(copy, params, error, says):
    path = copy("llama3") / "params.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | params))
    with pytest.raises(error, match=says):
        open_checkpoint(path.parent)


def test_a_tensor_of_metas_whose_cut_is_unknown_is_refused(tmp_path):
    tensors = {"layers.0.attention.wq.weight": np.ones((2, 4)), "vision.w": np.ones((2, 2))}
    for rank in 0, 1:
        save_like_torch(tensors, tmp_path / f"consolidated.0{rank}.pth")
    with pytest.raises(UnsupportedFeature, match=r"vision\.w"):
        open_checkpoint(tmp_path)


def test_verify_covers_the_optimizers_state_which_is_not_listed(tmp_path):
    path = write_zero(tmp_path, {"w": np.full(8, 3)}, 2) / OPTIMIZER(1)
    moments, nan = np.full(4, 1.5, "<f4").tobytes(), np.full(4, np.nan, "<f4").tobytes()
    intact = path.read_bytes()
    path.write_bytes(intact.replace(moments, nan))
    assert "checksum" in verify(tmp_path).problems[0].message
    path.write_bytes(intact)
    rezipped(path, path, lambda name, data: data.replace(moments, nan))
    assert verify(tmp_path).ok
    assert "exp_avg' has 4 NaN" in verify(tmp_path, finite=True).problems[0].message


def test_verify_misses_no_rank_of_the_optimizers_own_files(copy):
    folder = copy("sharded-tensors")
    for rank in 0, 2:
        save_like_torch(ARRAYS, folder / f"optim_world_size_3_rank_{rank}.pt")
    assert digests(open_checkpoint(folder)) == recorded("ranks/sharded-tensors")
    assert "optim_world_size_3_rank_1.pt" in verify(folder).problems[0].message


def test_a_scan_of_the_model_view_has_one_row_a_step(tmp_path):
    for step in 10, 20, 30, 40:
        arrays = ARRAYS | {"b": np.full(4, np.nan if step > 10 else 1)}
        write_zero(tmp_path / f"global_step{step}", arrays, 2)
    (tmp_path / "latest").write_text("global_step40")
    (tmp_path / "global_step30" / OPTIMIZER(1)).unlink()
    result = scan(tmp_path, finite=True, view="model")
    rows = [(x.step, x.variables, x.error and x.error.code) for x in result.checkpoints]
    assert rows == [(10, 2, None), (20, 2, None), (30, None, "not_found"), (40, 2, None)]
    assert (result.first_non_finite.step, result.first_non_finite.variables) == (20, ("b",))
    assert len(scan(tmp_path).checkpoints) > 4


def test_a_scan_of_the_model_view_passes_over_a_trainers_files_beside_latest(tmp_path):
    for step in 10, 20:
        write_zero(tmp_path / f"checkpoint-{step}/global_step{step}", ARRAYS, 2)
        (tmp_path / f"checkpoint-{step}/latest").write_text(f"global_step{step}")
        save_like_torch({"cpu": np.ones(2)}, tmp_path / f"checkpoint-{step}/rng_state_0.pth")
    assert [x.step for x in scan(tmp_path, view="model", strict=True).checkpoints] == [10, 20]
    assert list(open_checkpoint(tmp_path / "checkpoint-10", view="model")) == ["a", "b"]


def test_a_scan_counts_the_optimizers_files_to_their_save(copy, tmp_path):
    for step in 1, 2:
        folder = copy("sharded-tensors", f"global_step_{step}/actor")
        for rank in range(3):
            save_like_torch(ARRAYS, folder / f"optim_world_size_3_rank_{rank}.pt")
    assert [x.step for x in scan(tmp_path, view="model", strict=True).checkpoints] == [1, 2]


@pytest.mark.parametrize("case", ["ranks/zero3-subgroups", "ranks/dcp-safetensors"])
def test_converting_gives_one_file_of_the_same_tensors(case, tmp_path):
    convert(case_path(case), out := tmp_path / "model.safetensors", view="model")
    assert digests(open_checkpoint(out)) == recorded(case)
    assert "DCP_SHARDING_INFO" not in open_checkpoint(out).metadata
    assert diff(case_path(case), out).same
    assert stats(case_path(case)).variables == stats(out).variables


def test_info_says_what_was_joined():
    assert "3 ranks of ZeRO stage 3" in cli.call("info", case_path("ranks/zero3-subgroups")).stdout


def test_the_service_slices_a_joined_tensor_and_notices_a_lost_rank(tmp_path):
    write_zero(tmp_path / "save", ARRAYS, 3)
    write_zero(tmp_path / "lacking", ARRAYS, 3).joinpath(OPTIMIZER(2)).unlink()
    client = TestClient(app_for({"m": tmp_path}))
    query = {"uri": "m://save", "name": "a", "slice": "1:4,2", "view": "model"}
    assert get(client, "tensor", **query).json()["values"] == ARRAYS["a"][1:4, 2].tolist()
    reply = get(client, "variables", uri="m://lacking")
    assert (reply.status_code, "rank 2 is missing" in reply.text) == (404, True)


@pytest.mark.parametrize(
    "case", ["zero2-round-robin", "zero3-subgroups", "odd-meshes", "sharded-tensors"]
)
def test_a_pickle_that_was_changed_with_its_checksum_gives_a_result_or_our_error(copy, case):
    folder, chance = copy(case), random.Random(case)

    def changed(name, data):
        if name != "data.pkl":
            return data
        numbers = [x.end() for x in re.finditer(b"K", data)]  # Each small integer follows a K.
        at = chance.choice(numbers) if chance.random() < 0.7 else chance.randrange(len(data))
        return data[:at] + bytes([chance.choice([0, 1, 2, 7, 78, 255])]) + data[at + 1 :]

    for _ in range(12):
        path = chance.choice(sorted(folder.rglob("*.pt")))
        intact = path.read_bytes()
        rezipped(path, path, changed)
        exercise(folder)
        path.write_bytes(intact)
    assert exercise(folder)


@pytest.mark.parametrize("leftover", [None, "", "notes.txt"])
def test_a_latest_that_names_a_lost_save_does_not_open_an_older_one(tmp_path, leftover):
    write_zero(tmp_path / "global_step1", ARRAYS, 2)
    (tmp_path / "latest").write_text("global_step3")
    if leftover is not None:
        (tmp_path / "global_step3").mkdir()
        (tmp_path / "global_step3" / leftover).touch()
    with pytest.raises(CorruptCheckpoint, match="'global_step3', which is missing"):
        open_checkpoint(tmp_path)
    assert not verify(tmp_path).ok


@pytest.mark.parametrize("view", ["stored", "model"])
def test_a_zero_2_save_without_any_rank_is_not_clean(copy, view):
    folder = copy("zero2-round-robin")
    for file in folder.glob("*/bf16*"):
        file.unlink()
    [note] = caveats(open_checkpoint(folder, view=view))
    assert f"{OPTIMIZER(0)}' is missing" in note
    assert not verify(folder, view=view).complete


@pytest.mark.parametrize("stage", [2, 3])
@pytest.mark.parametrize("lost", ["*rank_2_*optim*", "*optim*", "*rank_2_*"])
def test_a_scan_of_the_stored_view_misses_no_lost_zero_rank(tmp_path, stage, lost):
    folder = write_zero(tmp_path / "global_step1", ARRAYS, 3, stage)
    assert scan(tmp_path).complete
    for file in folder.glob(lost):
        file.unlink()
    assert any(isinstance(x, Caveat) and "missing" in x for x in scan(tmp_path).notes)


def test_a_scan_of_a_save_that_lacks_a_rank_has_an_unreadable_row(copy):
    folder = copy("sharded-tensors")
    (folder / "model_world_size_3_rank_1.pt").unlink()
    [row] = scan(folder, view="model").checkpoints
    assert "rank 1 is missing" in row.error.message


def test_verify_does_not_call_the_save_that_it_opened_left_out(copy):
    folder = copy("zero3-subgroups")
    for file in folder.glob("*/bf16*"):
        file.unlink()
    result = verify(folder)
    assert not result.ok
    assert not any("left out" in note for note in result.notes)
