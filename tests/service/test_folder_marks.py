"""The marks in a folder's listing agree with what opens, and cost little."""

import gzip
import shutil

import numpy as np
import pytest

from ckptlens.checkpoint import open_checkpoint
from ckptlens.checkpoint._documents.folders import folder_document
from ckptlens.checkpoint._formats import target
from ckptlens.fs import Registry
from support.archives import files_in, pack
from support.builders import write_safetensors
from support.formats import FIXTURES
from support.hub_server import serve_hub
from support.service import app_for, documented, get, running

DEMO = FIXTURES.parents[1] / "examples/checkpoints"
TORCH = (DEMO / "run/step-100.pt").read_bytes()


def listed(uri, registry=None):
    """The folder's own format, and its entries by name."""
    page = folder_document((registry or Registry()).locate(str(uri)))
    return page["format"], {entry["name"]: entry for entry in page["entries"]}


def formats(entries):
    return {name: entry["format"] for name, entry in entries.items() if entry["format"]}


def place(entry):
    return entry["part"]["kind"], entry["part"]["number"], entry["part"]["total"]


@pytest.mark.parametrize(
    "path",
    [
        *(DEMO / name for name in ("llama-base", "llama-lora", "llama-zero3", "tensorflow")),
        *(FIXTURES / f"ranks/{name}" for name in ("zero1", "llama3", "dcp-safetensors")),
        *(FIXTURES / name for name in ("gguf/split", "orbax/manager", "diffusers/plain")),
    ],
    ids=lambda path: path.name,
)
def test_a_folder_that_opens_is_marked_itself_and_in_its_parent(path):
    with open_checkpoint(path) as checkpoint:
        assert listed(path)[0] == listed(path.parent)[1][path.name]["format"] == checkpoint.format


@pytest.mark.parametrize("name", [".", "run", "llama-run", "safetensors"])
def test_a_folder_of_several_checkpoints_is_not_one(name):
    assert listed(DEMO / name)[0] is None


def test_a_hub_cache_folder_is_marked(tmp_path):
    with serve_hub(tmp_path / "hub") as hub:
        hub.commit("org/model", files := files_in(DEMO / "llama-base"))
        hub.download("org/model", tmp_path / "cache", files)
    assert formats(listed(tmp_path / "cache")[1]) == {"models--org--model": "safetensors"}


def test_a_file_says_which_share_it_is_and_what_opens_the_whole():
    with running(app_for({"m": DEMO, "f": FIXTURES})) as client:

        def entry(uri, word):
            entries = documented(get(client, "files", uri=uri))["entries"]
            return next(each for each in entries if word in each["name"])

        shard = entry("m://llama-base", "00002-of")
        assert (place(shard), shard["format"]) == (("shard", 2, 3), None)
        assert shard["part"]["whole"] == "m://llama-base/model.safetensors.index.json"
        rank = entry("m://llama-zero3/global_step10", "rank_1_mp_rank_00_optim")
        assert place(rank) == ("rank", 1, None)
        assert rank["part"]["whole"] == "m://llama-zero3/global_step10"
        assert "-00001-of-" in entry("f://gguf/split", "00002-of")["part"]["whole"]
        assert entry("m://tensorflow", "100.data")["part"]["whole"].endswith("ckpt-100.index")
        assert place(entry("m://tensorflow", "checkpoint")) == ("file", None, None)


def test_shards_without_their_index_have_no_whole(tmp_path):
    folder = shutil.copytree(DEMO / "llama-base", tmp_path / "model")
    (folder / "model.safetensors.index.json").unlink()
    own, entries = listed(folder)
    shard = entries["model-00003-of-00003.safetensors"]
    assert (own, place(shard), shard["part"]["whole"]) == (None, ("shard", 3, 3), None)


def test_files_are_marked_by_content_and_by_what_is_packed_in_them(tmp_path):
    (tmp_path / "tied.bin").write_bytes(TORCH)
    (tmp_path / "tutorial.tar").write_bytes(TORCH)
    (tmp_path / "tokens.bin").write_bytes(bytes(range(1, 99)))
    (tmp_path / "net.pt.gz").write_bytes(gzip.compress(TORCH))
    (tmp_path / "big.pt.part1of2").write_bytes(TORCH[:99])
    (tmp_path / "big.pt.part2of2").write_bytes(TORCH[99:])
    pack(tmp_path / "model.tar.gz", files_in(DEMO / "llama-base"))
    _, entries = listed(tmp_path)
    marked = ["big.pt.part1of2", "net.pt.gz", "tied.bin", "tutorial.tar"]
    assert formats(entries) == dict.fromkeys(marked, "pytorch")
    assert place(entries["big.pt.part2of2"]) == ("part", 2, 2)
    assert [name for name, entry in entries.items() if entry["is_archive"]] == ["model.tar.gz"]
    assert listed(f"{tmp_path}/model.tar.gz/")[0] == "safetensors"


def test_damage_never_stops_a_listing(tmp_path):
    (tmp_path / "models--a--b/refs").mkdir(parents=True)
    (tmp_path / "models--a--b/refs/main").write_text("no commit")
    (tmp_path / "model_index.json").write_text("{")
    (tmp_path / "cut.bin").write_bytes(TORCH[:200])
    (tmp_path / "loop").symlink_to("loop")
    assert {"models--a--b", "cut.bin"} <= listed(tmp_path)[1].keys()


MODEL = files_in(DEMO / "llama-base")
REMOTE = {
    "shards": (MODEL, "safetensors", 2),
    "an odd name": ({"tied.bin": TORCH, "README.md": b"Hi"}, "pytorch", 3),
    "ranks": (files_in(DEMO / "llama-zero3"), "pytorch", 4),
    "many files": (MODEL | {f"data-{n}.bin": b"x" for n in range(300)}, "safetensors", 2),
    "many checkpoints": ({f"step-{n}.pt": b"x" for n in range(300)}, None, 0),
    "many folders": ({f"step-{n}/model.pt": b"x" for n in range(60)}, None, 0),
    "one large folder": ({f"data/{n}.bin": b"x" for n in range(300)}, None, 0),
}


@pytest.mark.parametrize(("files", "format", "most"), REMOTE.values(), ids=REMOTE)
def test_remote_marks_take_few_requests(tmp_path, monkeypatch, files, format, most):
    with serve_hub(tmp_path / "hub") as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        hub.commit("org/model", files)
        Registry().locate("hf://org/model").children()
        plain = hub.request_count
        hub.reset()
        assert listed("hf://org/model")[0] == format
        assert hub.request_count <= plain + most


def test_a_huge_local_subfolder_is_not_listed_to_mark_it(tmp_path, monkeypatch):
    write_safetensors(tmp_path / "a/model.safetensors", {"w": np.ones(1)})
    (tmp_path / "data").mkdir()
    for number in range(500):
        (tmp_path / f"data/{number}").touch()
    monkeypatch.setattr("ckptlens.checkpoint._opening.marks._LOCAL_LOOKS", 20)
    seen, list_folder = [], target._list
    monkeypatch.setattr(target, "_list", lambda at: seen.append(at.name) or list_folder(at))
    assert formats(listed(tmp_path)[1]) == {"a": "safetensors"}
    assert seen == [tmp_path.name, "a"]
