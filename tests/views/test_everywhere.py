"""A view is lazy, and works wherever a checkpoint does. An adapter has the most moving parts."""

import io
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
from fastapi.testclient import TestClient

from ckptlens.checkpoint import FileChanged, diff, open_checkpoint, stats, verify
from ckptlens.fs import Registry
from support.adapters import CASES, random_adapter, read
from support.builders import write_safetensors
from support.formats import FIXTURES
from support.http_server import serve_folder
from support.service import app_for, documented, get, problem

NAME = "model.layers.0.mlp.up_proj.weight"


@pytest.fixture
def case(tmp_path):
    return shutil.copytree(CASES / "dora", tmp_path / "case")


def change_base(case):
    base = case / "base.safetensors"
    write_safetensors(base, {name: -x for name, x in read(base).items()}, {"changed": "yes"})


@pytest.mark.parametrize("is_dora", [False, True])
def test_listing_reads_no_values_and_a_slice_about_what_it_covers(tmp_path, is_dora):
    want = random_adapter(tmp_path, (4096, 1024), 8, is_dora=is_dora)
    with serve_folder(tmp_path) as server:
        urls = f"{server.url}/adapter/adapter_model.safetensors", f"{server.url}/base.safetensors"
        weight = open_checkpoint(urls[0], base=urls[1], registry=Registry())["m.weight"]
        assert server.request_count <= 5
        assert server.bytes_sent <= 2 * 65_536 + 1000
        server.reset()
        np.testing.assert_allclose(weight[3000:3128], want[3000:3128], atol=1e-6)
        assert server.request_count <= 4
        assert server.bytes_sent <= 128 * 1024 * 4 + 4 * 65_536


@pytest.mark.parametrize(
    "arguments",
    [
        [CASES / "dora/adapter", "--base", CASES / "dora/base.safetensors"],
        [FIXTURES / "views/gguf/qwen2_moe.gguf", "--view", "model"],
    ],
)
def test_listing_imports_no_numpy(arguments):
    script = "import sys; from ckptlens.cli import main; main(sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", script, "ls", *arguments]
    assert "numpy" not in subprocess.check_output(command, text=True).split()


def test_a_pickled_view_reopens_both_parts_and_notices_a_changed_base(case):
    checkpoint = open_checkpoint(case / "adapter", base=case / "base.safetensors")
    want, pickled = checkpoint[NAME].read(), pickle.dumps(checkpoint)
    assert np.array_equal(pickle.loads(pickled)[NAME].read(), want)
    assert np.array_equal(pickle.loads(pickle.dumps(checkpoint[NAME])).read(), want)
    change_base(case)
    with pytest.raises(FileChanged):
        pickle.loads(pickled)[NAME].read()


def test_verify_covers_the_base_too(case):
    base = case / "base.safetensors"
    result = verify(case / "adapter", base=base, finite=True)
    assert (result.ok, result.files, result.variables) == (True, 2, 21)
    write_safetensors(base, read(base) | {NAME: np.full((7, 12), np.nan, "f4")})
    assert [x.variable for x in verify(case / "adapter", base=base, finite=True).problems] == [NAME]
    base.write_bytes(base.read_bytes()[:-100])
    assert not verify(case / "adapter", base=base).ok


def test_the_service_applies_a_base_and_follows_its_changes(case):
    client = TestClient(app_for({"m": case}))

    def tensor():
        query = {"uri": "m://adapter", "base": "m://base.safetensors", "name": NAME}
        return np.load(io.BytesIO(get(client, "tensor", format="npy", **query).content))

    before = tensor()
    np.testing.assert_allclose(before, read(case / "merged.safetensors")[NAME], atol=1e-6)
    close = {"a": "m://merged.safetensors", "b": "m://adapter", "atol": 1e-6}
    assert documented(get(client, "diff", base="m://base.safetensors", **close))["same"]
    implied = get(client, "diff", a="m://base.safetensors", b="m://adapter", view="model")
    assert {each["verdict"] for each in documented(implied)["variables"]} == {"equal", "differs"}
    change_base(case)
    assert not np.allclose(tensor(), before)


@pytest.mark.parametrize("route", ["checkpoint", "variables", "stats", "verify", "scan", "diff"])
def test_the_service_confines_the_base(case, route):
    client, outside = TestClient(app_for({"m": case / "adapter"})), case / "base.safetensors"
    (case / "adapter/link").symlink_to(outside)
    sides = {"a": "m://", "b": "m://"} if route == "diff" else {"uri": "m://"}
    for base in str(outside), f"file://{outside}", "m://../base.safetensors", "m://link":
        reply = get(client, route, base=base, **sides)
        if route == "scan" and reply.status_code == 200:
            assert all(each["error"] for each in reply.json()["checkpoints"])
        else:
            assert problem(reply)["code"] == problem(get(client, "variables", uri=base))["code"]


@pytest.mark.full
def test_dask_workers_give_the_same_values(case):
    from distributed import Client

    adapter, base = case / "adapter", case / "base.safetensors"
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=2, threads_per_worker=1, **options) as client:
        assert stats(adapter, base=base, client=client) == stats(adapter, base=base)
        assert verify(adapter, base=base, finite=True, client=client).ok
        assert diff(base, adapter, view="model", client=client) == diff(base, adapter, view="model")
