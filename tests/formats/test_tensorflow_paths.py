"""The ways to name a TensorFlow checkpoint, and finding each one in a folder once."""

import shutil

import numpy as np
import pytest

from ckptlens.checkpoint import (
    CorruptCheckpoint,
    NotFound,
    UnknownFormat,
    UnsupportedFeature,
    open_checkpoint,
)
from ckptlens.checkpoint._formats.catalog import built_in_formats
from ckptlens.checkpoint._formats.discovery import checkpoints_in
from ckptlens.checkpoint._formats.target import Target
from ckptlens.fs import Registry
from support.builders import write_safetensors
from support.formats import FIXTURES
from support.http_server import serve_folder
from support.tensorflow import cut, write_bundle, write_v1

pytestmark = pytest.mark.usefixtures("no_safety_net")

CASES = FIXTURES / "tensorflow"


def bundle(prefix, step=0, **options):
    return write_bundle(prefix, {"step": np.int64(step), "w": np.ones(3, "f4")}, **options)


def step_of(uri, **options):
    return open_checkpoint(uri, **options)["step"][()]


def found_in(folder):
    found = checkpoints_in(Target(Registry().locate(folder)), built_in_formats(), by_content=True)
    return [each.entry.name for each in found]


@pytest.mark.parametrize("over_http", [False, True])
@pytest.mark.parametrize(
    "name", ["m-7", "m-7.index", "m-7.data-00001-of-00002", "m-7.meta", "checkpoint", ""]
)
def test_a_bundle_opens_by_prefix_any_file_state_file_or_folder(name, over_http, tmp_path):
    bundle(tmp_path / "run/m-7", 7, shards=2)
    bundle(tmp_path / "run/m-8", 8)
    (tmp_path / "run/m-7.meta").write_bytes(b"\n\x04meta")
    (tmp_path / "run/checkpoint").write_text('model_checkpoint_path: "m-7"\n')
    with serve_folder(tmp_path) as server:
        assert step_of(f"{server.url if over_http else tmp_path}/run/{name}") == 7


@pytest.mark.parametrize("over_http", [False, True])
@pytest.mark.parametrize(
    "name", ["", "saved_model.pb", "fingerprint.pb", "variables", "variables/variables"]
)
def test_a_saved_model_opens_by_any_of_its_parts(name, over_http):
    with serve_folder(CASES) as server:
        opened = open_checkpoint(f"{server.url if over_http else CASES}/saved-model/export/{name}")
    assert opened.format == "tensorflow"
    assert opened["kernel/.ATTRIBUTES/VARIABLE_VALUE"].shape == (4, 3)


@pytest.mark.parametrize("ending", ["", "-?????-of-00002", "-*", "-00001-of-00002", ".meta"])
def test_sharded_v1_opens_by_prefix_glob_or_any_file(ending, tmp_path):
    folder = shutil.copytree(CASES / "v1-sharded", tmp_path / "run")
    (folder / "model.ckpt-500.meta").write_bytes(b"\n\x04meta")
    opened = open_checkpoint(folder / f"model.ckpt-500{ending}")
    assert (opened.format, list(opened)) == (
        "tensorflow-v1",
        ["dense/bias", "dense/kernel", "part"],
    )


def test_a_glob_that_matches_several_checkpoints_names_them(tmp_path):
    for step in 1, 2:
        write_v1(tmp_path / f"model-{step}", {"step": np.array(step)})
    with pytest.raises(UnknownFormat, match="'model-1', 'model-2'"):
        open_checkpoint(tmp_path / "model-*")


@pytest.mark.parametrize(
    "text",
    [
        b'model_checkpoint_path: "/home/ana/train/caf\\303\\251-9"\n',
        b'model_checkpoint_path: "C:\\\\Users\\\\ana\\\\caf\\xc3\\xa9-9"\r\n',
        'model_checkpoint_path: "D:\\new\\train\\café-9"'.encode(),
        'model_checkpoint_path: "old-name/café-9"'.encode(),
        'model_checkpoint_path: "gs://bucket/job/café-9"'.encode(),
        'model_checkpoint_path: "./café-9.index"'.encode(),
        b'model_checkpoint_path: "caf\\u00e9-9"',
        'model_checkpoint_path: "café-9"\r\n'.encode("utf-8-sig"),
        'model_checkpoint_path: "café-9"\r\n'.encode("utf-16"),
        '\ufeffmodel_checkpoint_path: "café-9"\r\n'.encode("utf-16-be"),
        b'model_checkpoint_path: "/home/jos\xe9/caf\xc3\xa9-9"',  # A folder named in Latin-1.
        "#model_checkpoint_path: 'café-10'\n  model_checkpoint_path :'café' '-9'".encode(),
        'all_model_checkpoint_paths: "café-10"\nmodel_checkpoint_path: "café-9"'.encode(),
    ],
)
def test_a_stale_or_hand_edited_state_file_still_leads_to_its_checkpoint(text, tmp_path):
    bundle(tmp_path / "café-9", 9)
    bundle(tmp_path / "café-10", 10)
    (tmp_path / "checkpoint").write_bytes(text)
    assert step_of(tmp_path) == step_of(tmp_path / "checkpoint") == 9


@pytest.mark.parametrize("recorded", ["best/ckpt", "/moved/from/run/best/ckpt"])
def test_a_state_file_can_name_a_checkpoint_in_a_subfolder(recorded, tmp_path):
    bundle(tmp_path / "run/best/ckpt", 1)
    bundle(tmp_path / "run/ckpt", 2)
    (tmp_path / "run/checkpoint").write_text(f'model_checkpoint_path: "{recorded}"')
    assert step_of(tmp_path / "run") == 1


@pytest.mark.parametrize(
    "recorded",
    [
        "../secret",
        "..\\\\secret",
        "{root}/secret",
        "file://{root}/secret",
        "run/../../secret",
        "..",
    ],
)
def test_a_state_file_never_leads_out_of_its_folder(recorded, tmp_path):
    bundle(tmp_path / "secret")
    bundle(tmp_path / "run")
    state = tmp_path / "run/checkpoint"
    state.parent.mkdir()
    state.write_text(f'model_checkpoint_path: "{recorded.format(root=tmp_path)}"')
    with pytest.raises(NotFound, match="which is not in its folder"):
        open_checkpoint(state)


@pytest.mark.parametrize("recorded", ["gone-3", "\\377\\000", "x" * 300, "/", "."])
def test_with_no_usable_state_the_only_bundle_opens_or_the_candidates_are_listed(
    recorded, tmp_path
):
    bundle(tmp_path / "run/ckpt-900", 900, shards=2)
    (tmp_path / "run/checkpoint").write_text(f'model_checkpoint_path: "{recorded}"')
    bundle(tmp_path / "run", -1)
    assert step_of(tmp_path / "run/checkpoint") == 900
    (tmp_path / "run.index").unlink()
    assert step_of(tmp_path / "run") == 900
    bundle(tmp_path / "run/ckpt-1000")
    for path in tmp_path / "run", tmp_path / "run/checkpoint":
        with pytest.raises((NotFound, UnknownFormat), match=r"'ckpt-900.index', 'ckpt-1000.index'"):
            open_checkpoint(path)


def test_an_empty_file_at_the_prefix_does_not_hide_the_bundle(tmp_path):
    bundle(tmp_path / "model", 3).touch()
    assert step_of(tmp_path / "model") == 3


def test_a_data_shard_without_its_index_says_so(tmp_path):
    bundle(tmp_path / "model")
    (tmp_path / "model.index").unlink()
    for path in tmp_path, tmp_path / "model.data-00000-of-00001":
        with pytest.raises(NotFound, match=r"'model\.index'.* is not beside it"):
            open_checkpoint(path)


def test_a_saved_model_without_variables_does_not_list_as_empty(tmp_path):
    shutil.copy(CASES / "saved-model/export/saved_model.pb", tmp_path)
    for path in tmp_path, tmp_path / "saved_model.pb":
        with pytest.raises(UnsupportedFeature, match="constants in the graph"):
            open_checkpoint(path)


@pytest.mark.parametrize("name", ["model", "model.index"])
@pytest.mark.parametrize("kept", [1, 10, 30, 100, -1])
def test_a_cut_off_index_is_corrupt_by_any_name(name, kept, tmp_path):
    cut(f"{bundle(tmp_path / 'model')}.index", kept)
    with pytest.raises(CorruptCheckpoint, match="may have stopped early"):
        open_checkpoint(tmp_path / name)


def test_an_index_that_is_a_git_lfs_pointer_is_called_one(tmp_path):
    bundle(tmp_path / "model")
    (tmp_path / "model.index").write_text("version https://git-lfs.github.com/spec/v1\nsize 9\n")
    with pytest.raises(UnknownFormat, match="Git LFS"):
        open_checkpoint(tmp_path / "model")


def test_files_that_are_only_named_like_tensorflows_are_left_alone(tmp_path):
    write_safetensors(tmp_path / "voice/weights.bin", {"step": np.array(4)})
    for name in "voice.index", "voice/added.index", "voice/train-00000-of-00002":
        (tmp_path / name).write_bytes(b"IxF2\x80\0\0\0" * 20)
    assert step_of(tmp_path / "voice") == 4


def test_each_checkpoint_in_a_folder_is_found_once(tmp_path):
    folder = shutil.copytree(CASES / "v1-sharded", tmp_path / "run")
    for step in 900, 1000:
        bundle(folder / f"ckpt-{step}", shards=2)
        (folder / f"ckpt-{step}.meta").write_bytes(b"\n\x04meta")
    write_v1(folder / "export", {"step": np.array(1)})
    assert found_in(folder) == [
        "ckpt-900.index",
        "ckpt-1000.index",
        "export",
        "model.ckpt-500-00000-of-00002",
    ]


def test_a_saved_model_is_one_checkpoint_and_hides_none_beside_it(tmp_path):
    folder = shutil.copytree(CASES / "saved-model/export", tmp_path / "export")
    assert found_in(folder) == ["export"]
    bundle(folder / "ckpt-1")
    assert found_in(folder) == ["ckpt-1.index"]
    assert found_in(folder / "variables") == ["variables.index"]


def test_the_example_is_a_trained_model_with_its_optimizer():
    example = open_checkpoint(FIXTURES.parents[1] / "examples/checkpoints/tensorflow")
    assert example.read_all()["step/.ATTRIBUTES/VARIABLE_VALUE"] == 200
    assert len(example.select("*.OPTIMIZER_SLOT*")) == 12
