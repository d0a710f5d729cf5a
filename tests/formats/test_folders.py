"""Folders as tools leave them: pipelines, caches, stores, subfolders and partial downloads."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from ckptlens.checkpoint import (
    CorruptCheckpoint,
    NotFound,
    UnknownFormat,
    UnsupportedFeature,
    open_checkpoint,
    scan,
    verify,
)
from ckptlens.fs import Registry
from support.builders import write_safetensors
from support.formats import FIXTURES, case_path, expected
from support.http_server import serve_folder

pytestmark = pytest.mark.usefixtures("no_safety_net")
WEIGHTS = "diffusion_pytorch_model"


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def save(path, value=1, dtype="float32"):
    return write_safetensors(path, {"w": np.full(2, value, dtype)})


def values(path, **options):
    return {name: x.read().tolist()[0] for name, x in open_checkpoint(path, **options).items()}


def notes(result):
    return " ".join(result.notes)


def scanned(folder):
    return [each.uri.removeprefix(f"{folder}/") for each in scan(folder).checkpoints]


@pytest.fixture
def pipe(tmp_path):
    index = {
        "_class_name": "Pipeline",
        "unet": ["diffusers", "UNet2DModel"],
        "text_encoder": ["transformers", "CLIPTextModel"],
        "scheduler": ["diffusers", "DDIMScheduler"],
        "safety_checker": [None, None],
    }
    write(tmp_path / "model_index.json", index)
    for component, stem, value in ("unet", WEIGHTS, 1), ("text_encoder", "model", 2):
        save(tmp_path / component / f"{stem}.safetensors", value)
        write(tmp_path / component / "config.json", {})
    return tmp_path


BOTH = {"unet.w": 1, "text_encoder.w": 2}


@pytest.mark.parametrize("stray", ["adapter_model.safetensors", "model.safetensors", "lora.sft"])
def test_weights_in_a_pipelines_root_are_not_the_model(pipe, stray):
    save(pipe / stray, 9)
    assert values(pipe) == values(pipe / "model_index.json") == BOTH
    assert [each.uri for each in verify(pipe).others] == [str(pipe / stray)]


def test_a_single_file_with_only_a_pipelines_configuration_opens(pipe):
    for file in pipe.glob("*/*.safetensors"):
        file.unlink()
    save(pipe / "v1-5.safetensors", 9)
    assert values(pipe) == {"w": 9}
    assert scanned(pipe) == ["v1-5.safetensors"]


def test_a_variant_beside_the_plain_weights_is_named_verified_and_scanned(pipe):
    variant = save(pipe / "unet" / f"{WEIGHTS}.fp16.safetensors", np.inf, "float16")
    assert values(pipe) == BOTH
    assert variant.name in notes(open_checkpoint(pipe))
    assert verify(pipe, strict=True).ok
    assert not verify(pipe, finite=True).ok
    assert scanned(pipe) == ["model_index.json", f"unet/{variant.name}"]


def test_a_variant_is_taken_throughout_if_one_component_has_no_other(pipe):
    (pipe / "unet" / f"{WEIGHTS}.safetensors").rename(pipe / "unet" / f"{WEIGHTS}.fp16.safetensors")
    assert values(pipe) == BOTH
    save(pipe / "text_encoder/model.fp16.safetensors", 3)
    assert values(pipe) == BOTH | {"text_encoder.w": 3}
    assert "the fp16 variant was opened" in notes(open_checkpoint(pipe))


def test_variants_that_make_no_one_pipeline_are_refused(pipe):
    for file, variant in zip(sorted(pipe.glob("*/*.safetensors")), ("ema", "fp16"), strict=True):
        file.rename(file.with_suffix(f".{variant}.safetensors"))
    with pytest.raises(UnknownFormat, match="'ema', 'fp16'"):
        open_checkpoint(pipe)


def test_a_component_without_weights_is_damage_and_an_absent_one_a_caveat(pipe):
    (pipe / "text_encoder/model.safetensors").unlink()
    with pytest.raises(NotFound, match="text_encoder: this component has no whole set"):
        open_checkpoint(pipe)
    assert values(pipe, partial=True) == {"unet.w": 1}
    assert not verify(pipe).ok
    shutil.rmtree(pipe / "text_encoder")
    result = verify(pipe)
    assert (result.ok, result.complete) == (True, False)
    assert "'text_encoder'" in notes(result)


def test_a_component_cannot_be_outside_the_pipeline(pipe):
    index = {"unet": ["diffusers", "Model"], "../text_encoder": ["diffusers", "Model"]}
    write(pipe / "inner/model_index.json", index)
    save(pipe / "inner/unet/model.safetensors", 5)
    assert values(pipe / "inner") == {"unet.w": 5}


def test_checksums_are_taken_from_the_root_and_from_each_component(pipe):
    file = pipe / "unet" / f"{WEIGHTS}.safetensors"
    write(pipe / "SHA256SUMS", f"{hashlib.sha256(file.read_bytes()).hexdigest()}  unet/{file.name}")
    write(pipe / "text_encoder/SHA256SUMS", f"{'0' * 64}  config.json")
    assert sorted(each.ok for each in verify(pipe).published) == [False, True]


def test_a_run_below_a_pipeline_is_still_scanned(pipe):
    save(pipe / "checkpoint-5/unet" / f"{WEIGHTS}.safetensors")
    assert set(scanned(pipe)) == {"model_index.json", f"checkpoint-5/unet/{WEIGHTS}.safetensors"}


def test_a_pipeline_opens_where_folders_cannot_be_listed(pipe):
    with serve_folder(pipe.parent) as server:
        assert values(f"{server.url}/{pipe.name}") == BOTH


def test_each_component_is_viewed_with_its_own_config(pipe):
    import ml_dtypes

    stored = {
        "fc.weight": np.full((2, 2), 3, ml_dtypes.float8_e4m3fn),
        "fc.weight_scale_inv": np.full((1, 1), 0.5, np.float32),
    }
    write_safetensors(pipe / "text_encoder/model.safetensors", stored)
    quantization = {"quant_method": "fp8", "weight_block_size": [2, 2]}
    config = {"torch_dtype": "float16", "quantization_config": quantization}
    write(pipe / "text_encoder/config.json", config)
    viewed = open_checkpoint(pipe, view="model")
    assert {name: (x.dtype, x.read().ravel()[0]) for name, x in viewed.items()} == {
        "text_encoder.fc.weight": ("float16", 1.5),
        "unet.w": ("float32", 1),
    }
    assert [step.partition(":")[0] for step in viewed.steps] == ["text_encoder"]


@pytest.fixture
def cache(tmp_path):
    folder = tmp_path / "models--org--name"
    for value, commit in enumerate(("a" * 40, "b" * 40)):
        draft = save(folder / "blobs/draft", value)
        blob = draft.rename(draft.with_name(hashlib.sha256(draft.read_bytes()).hexdigest()))
        (folder / "snapshots" / commit).mkdir(parents=True)
        (folder / "snapshots" / commit / "model.safetensors").symlink_to(f"../../blobs/{blob.name}")
    write(folder / "refs/main", "b" * 40)
    return folder


@pytest.mark.parametrize("encoding", ["ascii", "utf-8-sig", "utf-16"])
def test_a_cache_opens_the_snapshot_that_main_names(cache, encoding):
    (cache / "refs/main").write_text("a" * 40 + "\r\n", encoding)
    assert values(cache) == {"w": 0}


def test_a_cache_opens_through_a_mount_and_over_http(cache):
    registry = Registry()
    registry.mount("hub", str(cache.parent))
    assert values(f"hub://{cache.name}", registry=registry) == {"w": 1}
    with serve_folder(cache.parent) as server:
        assert values(f"{server.url}/{cache.name}") == {"w": 1}


def test_verify_tests_a_cached_file_by_its_name_and_names_other_snapshots(cache):
    result = verify(cache)
    assert (result.ok, result.checksum_good, result.complete) == (True, 1, False)
    assert "a" * 40 in notes(result)
    save((cache / "snapshots" / ("b" * 40) / "model.safetensors").resolve(), 7)
    assert not verify(cache).ok


def test_a_scan_of_a_cache_gives_each_snapshot_and_no_blob(cache):
    index = write(cache / "blobs" / ("c" * 40), {"weight_map": {"w": "model.safetensors"}})
    for snapshot in (cache / "snapshots").iterdir():
        (snapshot / "model.safetensors.index.json").symlink_to(index)
    assert scanned(cache) == [f"snapshots/{x * 40}/model.safetensors.index.json" for x in "ab"]
    assert not any(each.error for each in scan(cache).checkpoints)


def test_a_cache_without_a_usable_main_is_never_guessed_at(cache):
    write(cache / "refs/main", "c" * 40)
    with pytest.raises(NotFound, match="c" * 40):
        open_checkpoint(cache)
    write(cache / "refs/main", "../blobs")
    with pytest.raises(CorruptCheckpoint, match="not the hash of a commit"):
        open_checkpoint(cache)
    (cache / "refs/main").unlink()
    with pytest.raises(UnknownFormat, match="2 snapshots"):
        open_checkpoint(cache)
    shutil.rmtree(cache / "snapshots" / ("b" * 40))
    assert values(cache) == {"w": 0}


@pytest.fixture
def store(tmp_path):
    shutil.copytree(FIXTURES / "ollama/with-projector", tmp_path / "models")
    manifest = tmp_path / "models" / expected("ollama/with-projector")["open"]
    layers = json.loads(manifest.read_text())["layers"]
    return manifest, [tmp_path / "models/blobs" / x["digest"].replace(":", "-") for x in layers]


@pytest.mark.parametrize(("number", "kind"), [(0, "model"), (1, "projector"), (2, "template")])
def test_a_missing_or_changed_layer_is_named(store, number, kind):
    manifest, blobs = store
    blobs[number].write_bytes(blobs[number].read_bytes()[:-1] + b"\7")
    [problem] = verify(manifest).problems
    assert blobs[number].name in problem.message
    blobs[number].unlink()
    with pytest.raises(NotFound, match=f"its {kind} layer, blobs/{blobs[number].name}, is missing"):
        open_checkpoint(manifest)


@pytest.mark.parametrize(
    ("old", "new", "error", "said"),
    [
        ("sha256:", "sha256:../", CorruptCheckpoint, "not a SHA-256 digest"),
        ("image.model", "image.tensor", UnsupportedFeature, "a layer for each tensor"),
        ('"size": 13', '"size": 14', CorruptCheckpoint, "has 14 bytes"),
    ],
)
def test_a_bad_manifest_is_refused_with_its_cause(store, old, new, error, said):
    manifest, _ = store
    with pytest.raises(error, match=said):
        open_checkpoint(write(manifest, manifest.read_text().replace(old, new)))


def test_a_manifest_away_from_its_store_says_so(store, tmp_path):
    with pytest.raises(NotFound, match="'manifests' folder"):
        open_checkpoint(shutil.copy(store[0], tmp_path))


def test_the_only_weights_one_level_down_open_and_the_rest_is_verified(tmp_path):
    save(tmp_path / "weights/model.safetensors")
    save(tmp_path / "optimizer/state.safetensors", 2)
    write(tmp_path / "logs/train.log", "")
    assert values(tmp_path) == {"w": 1}
    assert "opened 'weights/model.safetensors'" in notes(open_checkpoint(tmp_path))
    assert "'optimizer'" in notes(verify(tmp_path))
    write(tmp_path / "weights/ema.safetensors", "")
    assert not verify(tmp_path).ok


def test_several_subfolders_with_weights_are_listed_even_if_one_is_damaged(tmp_path):
    save(tmp_path / "a/model.safetensors")
    write(tmp_path / "b/model.onnx", "")
    with pytest.raises(UnknownFormat, match=r"2 subfolders that do\. Name one of them: 'a', 'b'"):
        open_checkpoint(tmp_path)


def test_lone_training_state_opens_with_a_caveat_that_says_where_the_weights_are(tmp_path):
    save(tmp_path / "optimizer.safetensors", 2)
    save(tmp_path / "actor/model.safetensors")
    assert values(tmp_path) == {"w": 2}
    assert "The weights are in 'actor'" in notes(open_checkpoint(tmp_path))


@pytest.mark.parametrize("export", ["tflite/int8", "graphdef/frozen", "openvino/types"])
def test_an_export_does_not_hide_the_checkpoint_beside_it(tmp_path, export):
    shutil.copytree(FIXTURES / export, tmp_path, dirs_exist_ok=True)
    save(tmp_path / "best.safetensors")
    assert values(tmp_path) == {"w": 1}
    assert [each.format for each in verify(tmp_path).others] == [export.partition("/")[0]]


@pytest.mark.parametrize(
    ("case", "index"),
    [
        ("pytorch/sharded", "model.safetensors.index.json"),
        ("safetensors/sharded", "pytorch_model.bin.index.json"),
        ("safetensors/sharded", "model.safetensors.index.fp16.json"),
    ],
)
def test_an_index_of_a_form_that_was_not_downloaded_is_passed_over(tmp_path, case, index):
    shutil.copytree(FIXTURES / case, tmp_path, dirs_exist_ok=True)
    write(tmp_path / index, {"weight_map": {"a": "absent-00001-of-00002"}})
    opened = open_checkpoint(tmp_path)
    assert list(opened) == list(open_checkpoint(case_path(case)))
    assert f"holds {index!r}, but none of the shards" in notes(opened)
    assert verify(tmp_path, strict=True).ok
    assert len(scanned(tmp_path)) == 1


def test_where_folders_cannot_be_listed_a_spare_index_names_the_file_to_open(tmp_path):
    shutil.copytree(FIXTURES / "pytorch/sharded", tmp_path / "m")
    write(tmp_path / "m/model.safetensors.index.json", {"weight_map": {"a": "a.safetensors"}})
    with serve_folder(tmp_path) as server, pytest.raises(NotFound, match=r"bin\.index\.json' is"):
        open_checkpoint(f"{server.url}/m")


def test_an_index_with_some_of_its_shards_is_not_passed_over(tmp_path):
    shutil.copytree(FIXTURES / "pytorch/sharded", tmp_path, dirs_exist_ok=True)
    save(tmp_path / "a.safetensors")
    weight_map = {"w": "a.safetensors", "v": "b.safetensors"}
    write(tmp_path / "model.safetensors.index.json", {"weight_map": weight_map})
    with pytest.raises(NotFound, match=r"b\.safetensors"):
        open_checkpoint(tmp_path)


@pytest.mark.parametrize(
    "case", ["safetensors/sharded", "diffusers/plain", "ollama/with-projector"]
)
def test_a_document_may_have_a_byte_order_mark_and_a_comment_is_called_bad_json(tmp_path, case):
    shutil.copytree(FIXTURES / case, tmp_path, dirs_exist_ok=True)
    path = tmp_path / expected(case)["open"]
    document = Path(open_checkpoint(path).files[0])
    text = document.read_text()
    for encoding in "utf-8-sig", "utf-16":
        document.write_text(text, encoding, newline="\r\n")
        assert set(open_checkpoint(path)) == set(expected(case)["variables"])
    document.write_text(f"// Edited.\n{text}")
    with pytest.raises(CorruptCheckpoint, match="not valid JSON"):
        open_checkpoint(path)


def test_an_empty_list_of_checksums_is_a_caveat(tmp_path):
    save(tmp_path / "model.safetensors")
    write(tmp_path / "SHA256SUMS", "")
    result = verify(tmp_path)
    assert (result.ok, result.complete) == (True, False)
    assert "SHA256SUMS: lists no checksum" in notes(result)
