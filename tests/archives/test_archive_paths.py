"""A path goes on into an archive in `fs`, in `Location` and in the service."""

import json
import os
import tarfile

import numpy as np
import pytest
from fastapi.testclient import TestClient

from ckptlens.checkpoint import open_checkpoint
from ckptlens.fs import CkptlensError, Registry
from support import cli
from support.archives import COMPRESSORS, pack, zip_of
from support.builders import write_safetensors
from support.http_server import serve_folder
from support.s3_server import s3_server
from support.service import app_for, get, problem

MEMBERS = {"README": b"hello", "code/run.py": b"pass", "inner.zip": zip_of({"deep": b"down"})}
NAMES = ["a.tar", "a.tar.gz", "a.zip", "a.d.zip"]


@pytest.fixture(params=NAMES)
def archive(request, tmp_path):
    return pack(tmp_path / request.param, MEMBERS)


def listed(*arguments):
    document = json.loads(cli.call("fs", "ls", "--json", *arguments).stdout)
    return [entry["name"] for entry in document["entries"]]


def test_only_a_slash_or_a_longer_path_enters(archive):
    assert listed(archive) == [str(archive)]
    assert sorted(listed(f"{archive}/")) == ["README", "code", "inner.zip"]
    assert listed(archive / "code") == ["run.py"]
    assert listed(f"{archive}/inner.zip/") == ["deep"]
    assert listed("-r", archive.parent) == [archive.name]
    assert listed("-r", f"{archive}/") == ["README", "code", "code/run.py", "inner.zip"]
    assert cli.call("fs", "glob", archive.parent / "**").stdout == f"{archive}\n"
    assert (
        cli.call("fs", "cat", archive / "README", archive / "inner.zip/deep").stdout == "hellodown"
    )
    assert Registry().open(archive).read() == archive.read_bytes()


def test_a_location_in_an_archive_is_read_like_any_other(archive):
    registry = Registry()
    file = registry.locate(archive / "code/run.py")
    assert (file.stat().size, file.open().read(), bytes(file.map())) == (4, b"pass", b"pass")
    assert registry.exists([archive / "code", archive / "gone"]) == [True, False]
    assert registry.filesystem("file").cat_file(str(archive / "README")) == b"hello"


def test_members_are_copied_out_and_never_changed(archive, tmp_path):
    before = archive.read_bytes()
    assert cli.call("fs", "cp", "-r", f"{archive}/", tmp_path / "out").returncode == 0
    assert (tmp_path / "out/code/run.py").read_bytes() == b"pass"
    member, other = archive / "README", tmp_path / "out/README"
    for command in (
        ["rm", member],
        ["rm", "-r", f"{archive}/"],
        ["mv", member, tmp_path / "moved"],
        ["cp", other, member],
        ["cp", other, f"{archive}/"],
        ["mkdir", archive / "new"],
    ):
        assert cli.call("fs", *command).returncode == 2, command
    with pytest.raises(CkptlensError):
        Registry().locate(member).rename(Registry().locate(tmp_path / "moved"))
    assert (archive.read_bytes(), (tmp_path / "moved").exists()) == (before, False)


def test_a_compressed_file_holds_one_member(tmp_path):
    (tmp_path / "notes.txt.xz").write_bytes(COMPRESSORS["xz"](b"text"))
    assert listed(f"{tmp_path}/notes.txt.xz/") == ["notes.txt"]
    assert cli.call("fs", "cat", tmp_path / "notes.txt.xz/notes.txt").stdout == "text"


def test_a_path_enters_an_archive_on_http_and_s3(tmp_path):
    for name in NAMES:
        pack(tmp_path / name, MEMBERS)
    registry = Registry()
    with serve_folder(tmp_path) as server, s3_server() as s3:
        s3.put_folder(bucket := s3.new_bucket(), tmp_path)
        registry.mount("bucket", f"s3://{bucket}", **s3.options)
        for url in (f"{top}/{name}" for top in (server.url, "bucket:/") for name in NAMES):
            assert registry.open(f"{url}/inner.zip/deep").read() == b"down"
            assert {x.name for x in registry.locate(f"{url}/").children()} >= {"code", "README"}
        server.reset()
        assert not registry.locate(f"{server.url}/run/step-1/gone.json").exists()
        assert {request.path.rstrip("/") for request in server.requests} == {
            "/run/step-1/gone.json"
        }


def model(tmp_path, value):
    return write_safetensors(tmp_path / "plain", {"w": np.full(4, value, "f4")}).read_bytes()


@pytest.mark.parametrize("name", ["a.tar.gz", "a.zip"])
@pytest.mark.parametrize("member", ["", "/model.safetensors"])
def test_the_service_follows_a_replaced_archive(name, member, tmp_path):
    client = TestClient(app_for({"m": tmp_path}))
    tags = []
    for value in 1, 2:
        new = pack(tmp_path / f"new-{name}", {"model.safetensors": model(tmp_path, value)})
        os.replace(new, tmp_path / name)
        for _ in range(2):
            reply = get(client, "tensor", uri=f"m://{name}{member}", name="w")
            assert reply.json()["values"] == [value] * 4
            tags.append(reply.headers["etag"])
    assert tags[0] == tags[1] != tags[2] == tags[3]


def test_the_service_lists_an_archive_and_stays_in_its_mount(tmp_path):
    (root := tmp_path / "root").mkdir()
    members = {"run/model.safetensors": model(tmp_path, 1), "out": (tarfile.SYMTYPE, "../../plain")}
    pack(root / "a.tar", members)
    (root / "link.tar").symlink_to(pack(tmp_path / "secret.tar", members))
    client = TestClient(app_for({"m": root, "one": root / "a.tar"}))
    top = get(client, "files", uri="m://a.tar/").json()
    assert (top["parent"], top["entries"][0]["uri"]) == ("m://", "m://a.tar/run")
    run = get(client, "files", uri="m://a.tar/run").json()
    assert (run["parent"], run["entries"][0]["format"]) == ("m://a.tar/", "safetensors")
    assert get(client, "files", uri="m://a.tar").status_code >= 400
    for uri in "one://", "one://run/model.safetensors":
        reply = get(client, "checkpoint", uri=uri)
        assert (reply.status_code, str(tmp_path) in reply.text) == (200, False)
    for uri in "m://a.tar/out", "m://link.tar/run", "m://a.tar/../../plain":
        problem(get(client, "checkpoint", uri=uri), 403)
    problem(get(client, "files", uri="m://link.tar/"), 403)


def test_the_files_beside_a_member_or_a_compressed_file_are_found(tmp_path):
    shard = model(tmp_path, 1)
    index = json.dumps({"weight_map": {"w": "shard.safetensors"}}).encode()
    (tmp_path / "shard.safetensors").write_bytes(shard)
    (packed := tmp_path / "model.safetensors.index.json.gz").write_bytes(COMPRESSORS["gz"](index))
    members = {"model.safetensors.index.json": index, "shard.safetensors": shard}
    for path in packed, pack(tmp_path / "a.zip", members):
        assert open_checkpoint(path)["w"].read().tolist() == [1] * 4
