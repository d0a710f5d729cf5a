"""What opening notices: parts, other weights, unexplained bytes, other kinds of file."""

import bz2
import gzip
import io
import json
import pickle
import re
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

from ckptlens.checkpoint import (
    CkptlensError,
    CorruptCheckpoint,
    NotFound,
    UnknownFormat,
    convert,
    open_checkpoint,
    stats,
    verify,
)
from ckptlens.checkpoint.plugin import Caveat
from ckptlens.fs import Registry
from support import cli
from support.formats import FIXTURES, case_path, cases, expected, on_disk
from support.http_server import serve_folder
from support.hub_server import serve_hub

W = {"w": np.ones(4, np.float32)}


def caveats(path, **options):
    with open_checkpoint(path, **options) as opened:
        return [note for note in opened.notes if isinstance(note, Caveat)]


@pytest.mark.parametrize(
    ("name", "beside", "says"),
    [
        ("model-00001-of-00003.safetensors", None, "shard 1 of 3"),
        ("model-00000-of-00002.safetensors", None, "shard 0 of 2"),
        ("model-00001-of-00001.safetensors", None, None),
        ("model_world_size_8_rank_0.pt", None, "rank 0 of 8"),
        ("model_world_size_1_rank_0.pt", None, None),
        ("consolidated.00.pth", "consolidated.01.pth", "rank 0 of several"),
        ("consolidated.00.pth", None, None),
        ("consolidated.01.pth", None, "rank 1"),
        ("mp_rank_00_model_states.pt", None, None),
        ("mp_rank_00/model_optim_rng.pt", "mp_rank_01/model_optim_rng.pt", "rank 0"),
        ("zero_pp_rank_3_mp_rank_00_optim_states.pt", None, "rank 3"),
        ("model-rank0.pt", "model-rank1.pt", "rank 0"),
        ("model-rank12.pt", "model-rank0.pt", "rank 12"),
        ("lora_rank_8.safetensors", "lora_rank_16.safetensors", None),
        ("shard-00002-model-00001-of-00001.safetensors", None, "rank 2"),
        ("model_00001.weights.h5", "model.weights.json", "a shard of"),
        ("epoch-3-of-10.pt", None, None),
        ("lora_rank8/layer_12.pt", None, None),
        ("lowrank-model_500.pt", None, None),
        ("layer_01-model_00-model_states.pt", None, "rank 1"),
        ("ckpt_00010.weights.h5", None, None),
    ],
)
def test_a_part_of_a_model_says_so_on_any_storage(saved, tmp_path, name, beside, says):
    for each in filter(None, (name, beside)):
        saved(W, each)
    with serve_folder(tmp_path) as server:
        for path in tmp_path / name, f"{server.url}/{name}":
            assert [says in note for note in caveats(path)] == ([True] if says else [])


def test_a_lone_rank_of_metas_is_told_by_its_shape(saved):
    path = saved({"layers.0.attention.wq.weight": (4, 8)}, "consolidated.00.pth")
    assert "rank 0 of 2" in caveats(path)[0]


@pytest.mark.full
def test_pieces_of_distributed_tensors_are_caveats_under_any_name(tmp_path):
    from support.ranks import run_ranks

    run_ranks(_save_pieces, 2, tmp_path)
    assert "DTensors" in caveats(tmp_path / "cut.pt")[0]
    assert "ShardedTensors" in caveats(tmp_path / "sharded.pt")[0]
    assert caveats(tmp_path / "replicated.pt") == []


def _save_pieces(rank, folder):
    import torch
    from torch.distributed._shard import sharded_tensor
    from torch.distributed._shard.sharding_spec import ChunkShardingSpec
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh

    mesh, whole = init_device_mesh("cpu", (2,)), torch.ones(4, 2)
    tensors = {
        "cut": distribute_tensor(whole, mesh, [Shard(0)]),
        "replicated": distribute_tensor(whole, mesh, [Replicate()]),
        "sharded": sharded_tensor.ones(ChunkShardingSpec(0, ["rank:0/cpu", "rank:1/cpu"]), 4, 2),
    }
    for name, tensor in tensors.items() if rank == 0 else ():
        torch.save({"w": tensor}, folder / f"{name}.pt")


def test_a_folder_that_was_saved_to_twice_names_the_other_set(saved, tmp_path):
    source = saved({"a": np.ones(9), "b": np.ones(9)}, "source.safetensors")
    convert(source, f"{tmp_path}/m/", max_shard_size=8)
    assert open_checkpoint(tmp_path / "m").notes == []
    saved(W, "m/model.safetensors")
    [note] = caveats(tmp_path / "m")
    assert "'model.safetensors' was opened, and not 'model.safetensors.index.json'." in note
    with serve_folder(tmp_path) as server:
        assert "two sets" in caveats(f"{server.url}/m/")[0]
    result = verify(tmp_path / "m", strict=True)  # Which goes through both.
    assert [(x.variables, x.ok) for x in result.others] == [(2, True)]


def test_other_formats_and_variants_are_a_hint_and_training_state_is_none(saved, tmp_path):
    for name in "model.safetensors", "optimizer.pt", "rng_state_0.pth", "training_args.bin":
        saved(W, name)
    assert open_checkpoint(tmp_path).notes == []
    saved(W, "model.fp16.safetensors"), saved(W, "pytorch_model.bin")
    [note] = stats(tmp_path, strict=True).notes
    assert note.endswith("also holds 'model.fp16.safetensors', 'pytorch_model.bin'.")


def test_a_stale_index_is_called_stale_and_an_unfinished_download_is_not(saved, tmp_path):
    names = {f"w{n}": f"model-0000{n}-of-00004.safetensors" for n in range(1, 5)}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": names}))
    saved(W, "model-00001-of-00002.safetensors")
    with pytest.raises(NotFound, match="stopped early"):
        open_checkpoint(tmp_path)
    saved(W, "model-00002-of-00002.safetensors")
    with pytest.raises(NotFound, match=r"stale.* 4 shards.*00002-of-00002") as raised:
        open_checkpoint(tmp_path)
    assert "download" not in str(raised.value)
    result = verify(tmp_path)
    assert (len(result.problems), [x.ok for x in result.others]) == (1, [True, True])


def files_of(case):
    with open_checkpoint(case_path(case)) as opened:
        return [str(on_disk(Path(url)).relative_to(FIXTURES / case)) for url in opened.files]


@pytest.mark.parametrize("case", [x for x in cases() if not x.startswith("orbax")])
@pytest.mark.parametrize("appended", ["itself", "junk"])
def test_bytes_after_any_file_never_pass_a_strict_verify(tmp_path, case, appended):
    """Orbax is left out since its files are a database's, which may hold dead bytes by design."""
    before = set(verify(case_path(case)).notes)
    for number, name in enumerate(files_of(case)[:3]):
        copy = shutil.copytree(FIXTURES / case, tmp_path / str(number))
        with open(copy / name, "ab") as file:
            file.write((copy / name).read_bytes() if appended == "itself" else b"\x07junk" * 3000)
        try:
            result = verify(copy / expected(case)["open"])
        except CkptlensError:
            continue
        notes = {x.replace(str(copy), str(FIXTURES / case)) for x in result.notes} - before
        is_merged = name.endswith(".onnx") and appended == "itself"  # As protobuf defines it.
        is_merged |= appended == "itself" and any("one after another" in note for note in notes)
        assert not result.ok or is_merged or (notes and not result.complete), name


@pytest.mark.parametrize("case", cases())
def test_what_a_framework_wrote_has_no_unexplained_bytes(case):
    with open_checkpoint(case_path(case)) as opened:
        assert [note for note in opened.notes if "only one is shown" in note] == []


def tar_bytes():
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo("notes.txt"))
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (b"7z\xbc\xaf\x27\x1c\0\x04" + bytes(40), "7z archive"),
        (b"Rar!\x1a\x07\x01\0" + bytes(40), "RAR archive"),
        (gzip.compress(b"text"), "gzip"),
        (bz2.compress(b"text"), "bzip2"),
        (tar_bytes(), "tar archive"),
        (b"\x89PNG\r\n\x1a\n" + bytes(40), "image"),
        (pickle.dumps({"lr": 0.1}), "pickle"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_sound_file_of_another_kind_has_not_failed(tmp_path, content, says):
    (tmp_path / "weights.pt").write_bytes(content)
    done = cli.call("verify", tmp_path / "weights.pt")
    assert (done.returncode, done.stdout, says in done.stderr) == (2, "", True)


@pytest.mark.parametrize("content", [bytes(5000), b"<!DOCTYPE html>", b"\x13\x37" * 99, b""])
def test_junk_has_failed(tmp_path, content):
    (tmp_path / "weights.pt").write_bytes(content)
    done = cli.call("verify", tmp_path / "weights.pt")
    assert (done.returncode, "FAILED" in done.stdout) == (1, True)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_an_lfs_pointer_gives_the_real_size(tmp_path, newline):
    lines = "version https://git-lfs.github.com/spec/v1", f"oid sha256:{'a' * 64}", "size 548105171"
    (tmp_path / "m.bin").write_bytes(newline.join([*lines, ""]).encode())
    with pytest.raises(UnknownFormat, match=r"548.1 MB \(548,105,171 bytes\)"):
        open_checkpoint(tmp_path / "m.bin")


@pytest.mark.parametrize("name", ["last.ckpt", "no-ending"])
def test_a_cut_off_pytorch_file_is_called_one(tmp_path, name):
    whole = (FIXTURES.parents[1] / "examples/checkpoints/run/step-100.pt").read_bytes()
    (tmp_path / name).write_bytes(whole[:-200])
    with pytest.raises(CorruptCheckpoint, match="starts as a PyTorch file"):
        open_checkpoint(tmp_path / name)


def test_a_missing_path_with_backslashes_gets_a_hint(tmp_path):
    with pytest.raises(NotFound, match="not with a backslash"):
        open_checkpoint(f"{tmp_path}/run\\model.pt")


def test_nothing_is_looked_for_beside_a_repository(tmp_path):
    with serve_hub(tmp_path) as hub:
        hub.commit("org/model", {"README.md": b"", "docs/a.txt": b"a"})
        options = {"storage_options": {"endpoint": hub.url}, "registry": Registry()}
        with pytest.raises(UnknownFormat, match="holds no checkpoint"):
            open_checkpoint("hf://org/model", **options)
        with pytest.raises(CkptlensError, match=r"^hf://org/absent: "):
            open_checkpoint("hf://org/absent", **options)
        assert [
            x.target for x in hub.requests if re.search(r"(model|absent)\.index", x.target)
        ] == []
