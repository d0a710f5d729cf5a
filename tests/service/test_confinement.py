"""Nothing leads out of a mount. Each way is tried against a file that is there to be found."""

import json
import shutil
import struct

import h5py
import numpy as np
import pytest
from fastapi.testclient import TestClient

from ckptlens.fs import Registry
from ckptlens.service import create_app
from support.builders import write_safetensors
from support.formats import FIXTURES, case_path, cases, expected, on_disk
from support.http_server import serve_folder
from support.s3_server import s3_server
from support.service import app_for, get, problem
from support.tensorflow import field, write_bundle

SECRET = np.array([1234567.0], np.float32)
ROUTES = "checkpoint", "variables", "variable", "tensor", "stats", "verify", "scan", "files", "diff"
ROUTES += "hash", "audit"


@pytest.fixture
def outside(root):
    """Beside the mount, with a name that starts as the mount's does."""
    folder = root.with_name(f"{root.name}-not")
    write_safetensors(folder / "model.safetensors", {"w": SECRET})
    write_bundle(folder / "ckpt", {"w": SECRET})
    (folder / "raw").write_bytes(SECRET.tobytes())
    with h5py.File(folder / "plain.h5", "w") as file:
        file["w"] = SECRET
    return folder


def ask_everything(client, uri):
    query = {"uri": uri, "name": "w", "finite": True, "a": "m://model.safetensors", "b": uri}
    return {route: get(client, route, **query) for route in ROUTES}


def assert_kept_out(client, uri):
    replies = ask_everything(client, uri)
    assert replies["tensor"].is_client_error
    assert not replies["verify"].json().get("checksum_good")
    for reply in replies.values():
        assert reply.status_code < 500, reply.text
        assert "1234567" not in reply.text


def ways_to(name, root, outside):
    return [
        str(outside / name),
        f"../{outside.name}/{name}",
        f"sub/../../{outside.name}/{name}",
        f"link/{name}",
        f"file://{outside}/{name}",
    ]


@pytest.fixture(params=range(5), ids=["absolute", "parent", "down-and-up", "link", "url"])
def way_to(request, root, outside):
    (root / "sub").mkdir()
    (root / "link").symlink_to(outside)
    return lambda name: ways_to(name, root, outside)[request.param]


def test_the_check_would_notice_a_leak(root, outside):
    (root / "link").symlink_to(outside)
    registry = Registry()
    registry.mount("m", root, follow_symlinks=True)
    client = TestClient(create_app(registry))
    assert get(client, "tensor", uri="m://link/ckpt", name="w").json()["values"] == [1234567]
    with pytest.raises(AssertionError):
        assert_kept_out(client, "m://link/model.safetensors")


def test_no_uri_leads_out(client, root, outside):
    (root / "file-link").symlink_to(outside / "model.safetensors")
    (root / "folder-link").symlink_to(outside)
    for template in (
        "{path}",
        "file://{path}",
        "local://{path}",
        "../{folder}/model.safetensors",
        "m://{path}",
        "m://../{folder}/model.safetensors",
        "m://../{folder}",
        "m://x/../../{folder}/model.safetensors",
        "m://..\\{folder}\\model.safetensors",
        "m://%2e%2e/{folder}/model.safetensors",
        "m://model.safetensors::file://{path}",
        "simplecache::file://{path}",
        "m://file://{path}",
        "m://model.safetensors\0",
        "m://file-link",
        "m://folder-link",
        "m://folder-link/model.safetensors",
        "m://folder-link/ckpt",
    ):
        uri = template.format(path=outside / "model.safetensors", folder=outside.name)
        for route, reply in ask_everything(client, uri).items():
            assert reply.status_code in (400, 403, 404), (route, uri)


def test_no_other_url_is_fetched_and_a_remote_mount_is_not_left(root, outside):
    with serve_folder(root.parent) as storage:
        client = TestClient(app_for({"m": root, "web": f"{storage.url}/{root.name}"}))
        rest = f"{outside.name}/model.safetensors"
        climbs = "..", "%2e%2e", "%252e%252e", "..;", "x/..%2f.."
        for uri in f"{storage.url}/{rest}", *(f"web://{up}/{rest}" for up in climbs):
            for reply in ask_everything(client, uri).values():
                assert problem(reply)["status"] in (403, 404)
        assert storage.request_count == 0


def test_links_out_are_neither_listed_nor_scanned_but_links_within_work(client, root, outside):
    (root / "out").symlink_to(outside)
    (root / "out.safetensors").symlink_to(outside / "model.safetensors")
    (root / "within.safetensors").symlink_to("model.safetensors")
    inside = ["m://model.safetensors", "m://within.safetensors"]
    assert [each["uri"] for each in get(client, "files", uri="m://").json()["entries"]] == inside
    assert get(client, "variables", uri=inside[1]).is_success
    [scanned] = get(client, "scan", uri="m://").json()["checkpoints"]
    assert scanned["uri"] in inside


def test_a_file_that_becomes_a_link_is_no_longer_served(client, root, outside):
    path = write_safetensors(root / "swapped", {"w": np.ones(1, np.float32)})
    assert ask_everything(client, "m://swapped")["tensor"].is_success
    path.unlink()
    path.symlink_to(outside / "model.safetensors")
    assert_kept_out(client, "m://swapped")


def test_no_shard_index_leads_out(client, root, way_to):
    index = {"weight_map": {"w": way_to("model.safetensors")}}
    (root / "model.safetensors.index.json").write_text(json.dumps(index))
    assert_kept_out(client, "m://model.safetensors.index.json")


def test_no_state_file_leads_out(client, root, way_to):
    (root / "model.safetensors").rename(root / "sub/model.safetensors")
    (root / "checkpoint").write_text(f'model_checkpoint_path: "{way_to("ckpt")}"\n')
    for uri in "m://checkpoint", "m://":
        assert_kept_out(client, uri)


def onnx_model(location):
    external = field(13, field(1, b"location") + field(2, location.encode())) + field(14, 1)
    initializer = field(1, 1) + field(2, 1) + field(8, b"w") + external
    graph = field(2, b"graph") + field(5, initializer)
    return field(1, 8) + field(7, graph) + field(8, field(2, 17))


def test_no_onnx_external_path_leads_out(client, root, way_to):
    (root / "inside").write_bytes(struct.pack("<f", 5))
    (root / "good.onnx").write_bytes(onnx_model("inside"))
    assert get(client, "tensor", uri="m://good.onnx", name="w").json()["values"] == [5]
    (root / "model.onnx").write_bytes(onnx_model(way_to("raw")))
    assert_kept_out(client, "m://model.onnx")


@pytest.mark.parametrize("kind", ["external storage", "external link", "virtual dataset"])
def test_no_hdf5_reference_leads_out(client, root, outside, kind):
    with h5py.File(root / "model.h5", "w") as file:
        if kind == "external storage":
            file.create_dataset("w", (1,), "f4", external=[(str(outside / "raw"), 0, 4)])
        elif kind == "external link":
            file["w"] = h5py.ExternalLink(str(outside / "plain.h5"), "w")
        else:
            layout = h5py.VirtualLayout((1,), "f4")
            layout[:] = h5py.VirtualSource(str(outside / "plain.h5"), "w", (1,))
            file.create_virtual_dataset("w", layout)
    with h5py.File(root / "model.h5") as file:
        assert file["w"][0] == SECRET[0]
    assert_kept_out(client, "m://model.h5")


def test_no_dcp_metadata_leads_out(root):
    folder = shutil.copytree(FIXTURES / "pytorch-dcp/two-ranks/step-40", root / "step")
    shutil.copy(folder / "__0_0.distcp", root / "0_0.distc")
    metadata = folder / ".metadata"
    metadata.write_bytes(metadata.read_bytes().replace(b"__0_0.distcp", b"../0_0.distc"))
    reply = get(TestClient(app_for({"m": folder})), "tensor", uri="m://", name="model.rows")
    assert problem(reply)["status"] in (403, 404)


@pytest.mark.full
def test_a_bucket_is_served_below_its_prefix_only(root, outside):
    with s3_server() as s3:
        bucket, registry = s3.new_bucket(), Registry()
        for prefix, folder in ("prod", root), ("prod-not", outside):
            s3.put(
                bucket, f"{prefix}/model.safetensors", (folder / "model.safetensors").read_bytes()
            )
        registry.mount("m", f"s3://{bucket}/prod", **s3.options)
        client = TestClient(create_app(registry))
        replies = ask_everything(client, "m://model.safetensors")
        assert replies["variables"].json()["total"] == 5
        assert get(client, "files", uri="m://").json()["total"] == 1
        assert not any(bucket in reply.text for reply in replies.values())
        for way in "m://../prod-not", "m://-not", f"m://{bucket}/prod-not":
            assert_kept_out(client, f"{way}/model.safetensors")


@pytest.mark.parametrize("case", cases())
def test_no_file_of_any_format_is_read_through_a_link_out(client, root, tmp_path, case):
    """Covers the files that formats find by themselves: shards, splits, chunks and data files."""
    shutil.copytree(FIXTURES / case, root / "case")
    uri = f"m://case/{case_path(case).relative_to(FIXTURES / case)}"
    listed = get(client, "checkpoint", uri=uri).json()["files"]
    files = [file for file in listed if on_disk(root / file.removeprefix("m://")).is_file()]
    assert files
    for file in files[:6]:
        path = on_disk(root / file.removeprefix("m://"))
        path.symlink_to(path.rename(tmp_path / "moved"))
        reply = get(client, "verify", uri=uri)
        is_whole = reply.json().get("variables") == len(expected(case)["variables"])
        is_used = file in get(client, "checkpoint", uri=uri).json().get("files", [])
        assert not (is_used and is_whole and reply.json()["ok"]), file
        (tmp_path / "moved").replace(path)
