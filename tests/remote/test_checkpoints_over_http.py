"""Whole checkpoints through the public interface: what they cost, and what faults do to them."""

import json
import os

import numpy as np
import pytest

from ckptlens.checkpoint import open_checkpoint
from ckptlens.fs import Registry
from support.builders import transformer_shapes, write_safetensors
from support.cli import run
from support.formats import FIXTURES, case_path, cases, digest, expected
from support.hdf5 import write_transformer
from support.http_server import flaky, serve_folder
from support.hub_server import serve_hub
from support.tensorflow import write_bundle


def write_model(root, kind):
    if kind == "safetensors":
        return write_safetensors(root / "m.safetensors", transformer_shapes())
    if kind == "hdf5":
        return write_transformer(root / "m.h5")
    return write_bundle(root / "m", {name: np.zeros(100, "f4") for name in transformer_shapes()})


@pytest.mark.parametrize(
    ("kind", "max_requests", "max_bytes"),
    [("safetensors", 1, 65_536), ("tensorflow", 4, 200_000), ("hdf5", 291, 8_000_000)],
)
def test_291_tensors_list_cheaply_and_again_for_no_bytes(
    server, root, kind, max_requests, max_bytes
):
    url, registry = f"{server.url}/{write_model(root, kind).name}", Registry()
    with open_checkpoint(url, registry=registry) as checkpoint:
        assert len(checkpoint) == 291
    assert server.request_count <= max_requests
    assert server.bytes_sent <= max_bytes
    server.reset()
    open_checkpoint(url, registry=registry).close()
    assert server.bytes_sent == 0


def test_an_index_tells_how_much_of_a_shard_to_fetch(server, root):
    names = [f"model.layers.{n}.weight" for n in range(1500)]
    shard = write_safetensors(root / "a.safetensors", dict.fromkeys(names, (100,)))
    assert int.from_bytes(shard.read_bytes()[:8], "little") > 100_000
    index = {"weight_map": dict.fromkeys(names, shard.name)}
    (root / "m.safetensors.index.json").write_text(json.dumps(index))
    url = f"{server.url}/m.safetensors.index.json"
    with open_checkpoint(url, registry=Registry()) as checkpoint:
        assert len(checkpoint) == len(names)
    assert [request.path for request in server.requests].count("/a.safetensors") == 1


def test_every_fixture_reads_the_same_with_15_percent_of_faults():
    registry = Registry()
    with serve_folder(FIXTURES, fault=flaky(0.15)) as server:
        registry.mount("models", server.url, retry_delay=0)
        for case in (case for case in cases() if not case_path(case).is_dir()):
            variables = expected(case)["variables"]
            wanted = {name: want["sha256"] for name, want in variables.items() if want["sha256"]}
            uri = f"models://{case_path(case).relative_to(FIXTURES).as_posix()}"
            with open_checkpoint(uri, registry=registry) as checkpoint:
                values = checkpoint.read_all(wanted)
            assert {name: digest(array) for name, array in values.items()} == wanted, case
    assert any(request.status == 503 for request in server.requests)


def test_awkward_names_below_a_mount_are_quoted(server, root):
    registry, name = Registry(), "é [1] 50%2F?#&+.bin"
    (root / name).write_bytes(b"found")
    registry.mount("models", server.url)
    assert registry.open(f"models://{name}").read() == b"found"


def test_a_second_command_fetches_no_bytes_with_the_disk_tier(server, root, tmp_path):
    url = f"{server.url}/{write_model(root, 'safetensors').name}"
    config = tmp_path / "config.toml"
    config.write_text(f'[cache]\ndisk_path = "{tmp_path / "cache"}"\n')
    outputs, sent = [], []
    for _ in range(2):
        server.reset()
        result = run(
            *("show", url, "lm_head.weight", "--slice", "20000"),
            env=os.environ | {"CKPTLENS_CONFIG": str(config)},
        )
        assert (result.returncode, result.stderr) == (0, "")
        outputs.append(result.stdout)
        sent.append(server.bytes_sent)
    assert outputs[0] == outputs[1]
    assert 0 == sent[1] < sent[0] < 256_000


def test_all_shards_come_from_one_commit_though_the_branch_moves_while_opening(tmp_path):
    def files(value):
        shards = {f"{name}.safetensors": {name: np.full(30_000, value, "f4")} for name in "ab"}
        index = b'{"weight_map": {"a": "a.safetensors", "b": "b.safetensors"}}'
        return {"model.safetensors.index.json": index} | {
            name: write_safetensors(tmp_path / name, arrays).read_bytes()
            for name, arrays in shards.items()
        }

    def values():
        with open_checkpoint("models://", registry=registry) as checkpoint:
            return [array.max() for array in checkpoint.read_all().values()]

    registry = Registry()
    with serve_hub(tmp_path) as hub:
        hub.commit("org/model", files(1))
        registry.mount("models", "hf://org/model", endpoint=hub.url)
        hub.inject(lambda *_: hub.commit("org/model", files(2)))  # Just after the first answer.
        assert values() == [1, 1]
        assert values() == [2, 2]
