"""What the service keeps between requests: that it is reused, stays fresh and is weighed truly."""

import gc
import json
import tracemalloc

import jiter
import ml_dtypes
import numpy as np
import pytest
from fastapi.testclient import TestClient

from ckptlens.service import Settings
from ckptlens.service._state import folders
from support.builders import write_safetensors
from support.http_server import serve_folder
from support.hub_server import serve_hub
from support.service import app_for, get, metric

FP8 = (
    {"quant_method": "fp8", "weight_block_size": [128, 128]},
    {
        "weight": np.zeros((2, 8), ml_dtypes.float8_e4m3fn),
        "weight_scale_inv": np.ones((1, 1), np.float32),
    },
)
INT4 = (
    {
        "quant_method": "compressed-tensors",
        "format": "pack-quantized",
        "config_groups": {
            "0": {"targets": ["Linear"], "weights": {"num_bits": 4, "strategy": "channel"}}
        },
    },
    {
        "weight_packed": np.zeros((2, 1), np.int32),
        "weight_scale": np.ones((2, 1), np.float32),
        "weight_shape": np.array([2, 8], np.int32),
    },
)


def write_experts(folder, scheme, layers):
    settings, parts = scheme
    arrays = {
        f"language_model.layers.{n // 384}.mlp.experts.{n % 384}.gate_proj.{suffix}": values
        for n in range(layers)
        for suffix, values in parts.items()
    }
    write_safetensors(folder / "model.safetensors", arrays)
    (folder / "config.json").write_text(json.dumps({"quantization_config": settings}))
    return len(arrays)


def browse(client, uri, view):
    name = get(client, "variables", uri=uri, view=view, limit=1).json()["variables"][0]["name"]
    for route, query in ("tree", {}), ("checkpoint", {}), ("variable", {"name": name}):
        assert get(client, route, uri=uri, view=view, **query).is_success


@pytest.mark.parametrize("view", ["stored", "model"])
@pytest.mark.parametrize("scheme", [FP8, INT4], ids=["fp8", "int4"])
def test_listings_are_weighed_truly_and_two_of_a_trillion_parameters_fit(tmp_path, scheme, view):
    write_experts(tmp_path / "small", scheme, 2)
    tensors = write_experts(tmp_path / "large", scheme, 1500)
    app = app_for({"m": tmp_path}, reply_cache_bytes=0)
    with TestClient(app) as client:
        browse(client, "m://small", view)  # For the imports.
        before = metric(client, "cache_bytes", cache="checkpoints")
        jiter.cache_clear()
        tracemalloc.start()
        try:
            browse(client, "m://large", view)
            jiter.cache_clear()
            gc.collect()
            held = tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()
        estimate = metric(client, "cache_bytes", cache="checkpoints") - before
    assert 0.8 < estimate / held < 1.3
    assert 2 * (estimate * 210_000 / tensors) < Settings().open_checkpoint_bytes


def test_a_sorted_listing_counts_against_the_cache(tmp_path):
    tensors = write_experts(tmp_path, FP8, 100)
    client = TestClient(app_for({"m": tmp_path}))
    weights = []
    for sort in "name", "size", "-name", "dtype":
        get(client, "variables", uri="m://", sort=sort)
        weights.append(metric(client, "cache_bytes", cache="checkpoints"))
    assert weights[1] - weights[0] == weights[2] - weights[1] >= 32 * tensors
    assert weights[3] == weights[2]


@pytest.mark.parametrize("is_remote", [False, True])
@pytest.mark.parametrize("view", ["stored", "model"])
def test_a_summary_is_cached_until_its_config_changes(root, is_remote, view):
    config, tags = root / "config.json", set()
    with serve_folder(root) as server:
        client = TestClient(app_for({"m": server.url if is_remote else root}, revalidate_seconds=0))
        for hits, model_type in enumerate([None, "Llama", "Mistral", None], 1):
            config.unlink(missing_ok=True)
            if model_type:
                config.write_text(json.dumps({"model_type": model_type}))
            for _ in range(2):
                reply = get(client, "checkpoint", uri="m://model.safetensors", view=view)
                assert reply.json()["model"]["architecture"] == model_type
                tags.add((model_type, reply.headers["etag"]))
            assert metric(client, "cache_hits_total", cache="replies") == hits
    assert len(tags) == len(dict(tags)) == len({tag for _, tag in tags})


def fill(folder, count):
    folder.mkdir(exist_ok=True)
    for n in range(count):
        (folder / f"step-{n}.{'pt' if n % 2 else 'txt'}").touch()


def test_later_pages_of_a_large_folder_come_from_a_recent_listing(tmp_path):
    fill(tmp_path, 2500)
    app, now = app_for({"m": tmp_path}), [0]
    app.state.ckptlens.folders._cache._clock = lambda: now[0]
    client = TestClient(app)

    def page(offset, limit=700):
        return get(client, "files", uri="m://", offset=offset, limit=limit).json()

    whole = page(0, 10_000)["entries"]
    (tmp_path / "z.pt").touch()
    assert [each for at in range(1, 4000, 700) for each in page(at)["entries"]] == whole[1:]
    assert [each["format"] for each in whole[-2:]] == [None, "pytorch"]
    now[0] += folders.KEPT_SECONDS + 1
    assert page(2500)["entries"][0]["name"] == "z.pt"
    (tmp_path / "zz.pt").touch()
    assert [page(at)["total"] for at in (1, 0, 1)] == [2501, 2502, 2502]


@pytest.mark.parametrize(("count", "settings"), [(5, {}), (1001, {"revalidate_seconds": 0})])
def test_other_folders_are_listed_for_every_page(tmp_path, count, settings):
    fill(tmp_path, count)
    client = TestClient(app_for({"m": tmp_path}, **settings))
    get(client, "files", uri="m://")
    (tmp_path / "new").touch()
    assert get(client, "files", uri="m://", offset=1).json()["total"] == count + 1


def test_kept_folders_are_bounded(tmp_path):
    for name in "abc":
        fill(tmp_path / name, 1001)
    app = app_for({"m": tmp_path})
    app.state.ckptlens.folders = folders.Folders(120_000)
    client = TestClient(app)
    for name in "abc":
        get(client, "files", uri=f"m://{name}", limit=1)
    assert 30_000 < metric(client, "cache_bytes", cache="folders") <= 120_000


def test_a_later_page_of_a_remote_folder_asks_nothing_of_storage(tmp_path, monkeypatch):
    with serve_hub(tmp_path) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        hub.page_size = 500
        hub.commit("org/many", {f"{n}.txt": b"x" for n in range(1100)})
        client = TestClient(app_for({"m": "hf://org/many"}))
        first = get(client, "files", uri="m://").json()
        hub.reset()
        assert len(client.get(first["next"]).json()["entries"]) == 100
        assert hub.request_count == 0
