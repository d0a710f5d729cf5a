"""Keys that are not paths, narrow rights and large copies."""

import numpy as np
import pytest

from ckptlens.fs import AccessDenied, AlreadyExists, Registry
from support import cli
from support.builders import write_safetensors
from support.s3_server import Gateway, s3_server


@pytest.fixture(scope="module")
def s3():
    with s3_server() as server:
        yield server


@pytest.fixture
def bucket(s3):
    return s3.new_bucket()


@pytest.fixture(autouse=True)
def gateway(s3, monkeypatch):
    with Gateway(s3) as gateway:
        for name, value in (s3.environment | {"AWS_ENDPOINT_URL": gateway.url}).items():
            monkeypatch.setenv(name, value)
        yield gateway


def keys(s3, bucket):
    return {entry["Key"] for entry in s3.client.list_objects_v2(Bucket=bucket).get("Contents", [])}


@pytest.mark.parametrize(
    ("key", "data", "named"),
    [
        ("run//b", b"x", "'/b'"),
        ("run/sub//b", b"x", "'sub//b'"),
        ("run/sub//", b"", "'sub//'"),
        ("run/sub/../b", b"x", "'sub/../b'"),
        ("run/sub/", b"not a marker", "'sub/'"),
        ("run/sub", b"", "'sub'"),
        ("run", b"", "also a folder"),
    ],
)
def test_a_key_that_cannot_be_copied_stops_cp_and_mv(s3, bucket, tmp_path, key, data, named):
    s3.put(bucket, "run/sub/a", b"a")
    s3.put(bucket, key, data)
    for command in ["cp", "-r"], ["mv"]:
        result = cli.call("fs", *command, f"s3://{bucket}/run", tmp_path / "out")
        assert result.returncode == 2
        assert named in result.stderr
    assert keys(s3, bucket) == {"run/sub/a", key}
    assert not (tmp_path / "out").exists()


def test_rm_says_what_it_could_not_reach(s3, bucket):
    for key in "run/a", "run//b":
        s3.put(bucket, key, b"x")
    result = cli.call("fs", "rm", "-r", f"s3://{bucket}/run")
    assert (result.returncode, keys(s3, bucket)) == (2, {"run//b"})
    assert "'/b'" in result.stderr


def test_markers_move_as_folders_and_empty_files_as_files(s3, bucket):
    for key in "run/", "run/empty/", "run/sub/", "run/sub/_SUCCESS", "run/old_$folder$":
        s3.put(bucket, key, b"")
    assert cli.call("fs", "mv", f"s3://{bucket}/run", f"s3://{bucket}/new").returncode == 0
    assert keys(s3, bucket) == {"new/empty/", "new/sub/_SUCCESS", "new/old_$folder$"}


class TestWithoutListBucket:
    @pytest.fixture(autouse=True)
    def source(self, gateway, tmp_path):
        gateway.may_list = False
        (tmp_path / "in/empty").mkdir(parents=True)
        write_safetensors(tmp_path / "in/m.safetensors", {"w": np.ones(9), "v": np.ones(9)})
        return tmp_path / "in/m.safetensors"

    def test_every_command_writes(self, s3, bucket, source):
        to = f"s3://{bucket}/out"
        for command in [
            ("fs", "cp", source, f"{to}/a"),
            ("fs", "cp", "-n", source, f"{to}/"),
            ("fs", "cp", "-r", source.parent, f"{to}/tree"),
            ("fs", "mv", f"{to}/a", f"{to}/b"),
            ("convert", source, f"{to}/c.npz"),
            ("convert", source, f"{to}/d/model.safetensors"),
            ("show", source, "w", "--out", f"{to}/w.npy"),
        ]:
            result = cli.call(*command)
            assert result.returncode == 0, (command, result.stderr)
        names = "b m.safetensors tree/m.safetensors tree/empty/ c.npz d/model.safetensors w.npy"
        assert {key for key in keys(s3, bucket) if key != "out/"} >= {
            f"out/{n}" for n in names.split()
        }
        assert s3.get(bucket, "out/b") == source.read_bytes()

    def test_a_reader_is_still_told_of_the_refusal(self, bucket):
        with pytest.raises(AccessDenied):
            Registry().locate(f"s3://{bucket}/absent").exists()

    @pytest.mark.parametrize("data", [b"", b"new"])
    def test_an_object_that_cannot_be_seen_is_not_replaced(self, s3, bucket, gateway, data):
        gateway.fault = lambda request, reply: request.method == "HEAD" and reply.replace(403)
        location = Registry().locate(s3.put(bucket, "a", b"old"))
        with pytest.raises(AlreadyExists), location.create() as file:
            file.write(data)
        assert s3.get(bucket, "a") == b"old"


def test_a_copy_of_terabytes_fits_in_ten_thousand_parts(s3, bucket, gateway):
    size = 3 * 10**12 + 1

    def huge(request, reply):
        if request.method == "HEAD" and reply.status == 200:
            reply.headers["Content-Length"] = size
        elif "partNumber" in request.target:
            reply.replace(403)

    gateway.fault = huge
    assert cli.call("fs", "cp", s3.put(bucket, "a", b"x"), f"s3://{bucket}/b").returncode == 2
    first = gateway.requests[-1].headers["x-amz-copy-source-range"]
    assert size <= 10_000 * (int(first.removeprefix("bytes=0-")) + 1) < size + 10_000
