"""An archive opens as a folder would, and a compressed or cut-up file as the file inside."""

import json
import os
import pickle
import tarfile
import zipfile
from itertools import cycle

import numpy as np
import pytest

from ckptlens.checkpoint import (
    CorruptCheckpoint,
    UnknownFormat,
    convert,
    diff,
    open_checkpoint,
    scan,
    stats,
    verify,
)
from ckptlens.fs import (
    AccessDenied,
    FailedPrecondition,
    FileChanged,
    LimitExceeded,
    NotFound,
    Registry,
    StorageError,
    limits,
)
from support import cli
from support.archives import COMPRESSORS, files_in, pack, tar_of, zip_of
from support.builders import write_safetensors
from support.formats import FIXTURES, case_path, cases, digest, expected
from support.http_server import serve_folder, status

RNG = np.random.default_rng(0)
ARRAYS = {f"w{n}": RNG.normal(size=(40, 50)).astype("f4") for n in range(3)}


@pytest.fixture
def weights(tmp_path_factory):
    return write_safetensors(tmp_path_factory.mktemp("plain") / "m", ARRAYS).read_bytes()


def assert_opens(path, arrays=ARRAYS):
    with open_checkpoint(path) as checkpoint:
        np.testing.assert_equal(checkpoint.read_all(), arrays)
        return checkpoint


def written(path, data):
    path.write_bytes(data)
    return path


@pytest.mark.parametrize(("case", "name"), [*zip(cases(), cycle(["all.tar.gz", "all.d.zip"]))])
def test_every_format_reads_inside_an_archive(case, name, tmp_path):
    archive = pack(tmp_path / name, files_in(FIXTURES / case, "saved/"))
    wanted = {k: v["sha256"] for k, v in expected(case)["variables"].items() if v["sha256"]}
    with open_checkpoint(archive / "saved" / expected(case)["open"]) as checkpoint:
        assert {k: digest(v) for k, v in checkpoint.read_all(wanted).items()} == wanted


@pytest.mark.parametrize("ending", COMPRESSORS)
def test_a_compressed_file_is_the_file_inside(ending, weights, tmp_path):
    compress = COMPRESSORS[ending]
    joined = compress(weights[:999]) + compress(weights[999:]) + bytes(700)
    for data in compress(weights), joined:
        path = written(tmp_path / f"m.safetensors.{ending}", data)
        checkpoint = assert_opens(path)
        assert checkpoint.files == [str(path)]
        assert "reading all" in checkpoint.notes[0]
        result = verify(path, strict=True)
        assert (result.ok, result.checksum_good) == (True, 3)


@pytest.mark.parametrize("ending", COMPRESSORS)
@pytest.mark.parametrize("damage", ["flip", "cut", "cut trailer", "append"])
def test_a_damaged_stream_has_failed(ending, damage, weights, tmp_path):
    data = bytearray(COMPRESSORS[ending](weights))
    data[len(data) // 2] ^= damage == "flip"
    data = {"cut": data[:-900], "cut trailer": data[:-2], "append": data + b"junk" * 9}.get(
        damage, data
    )
    done = cli.call("verify", written(tmp_path / f"m.{ending}", data))
    assert (done.returncode, "FAILED" in done.stdout) == (1, True)


@pytest.mark.parametrize("name", ["a.zip", "a.d.zip"])
@pytest.mark.parametrize("victim", ["model.safetensors", "vocabulary.txt"])
def test_verify_tests_the_crc_of_every_member(name, victim, weights, tmp_path):
    members = {"model.safetensors": weights, "vocabulary.txt": RNG.bytes(9000)}
    path = pack(tmp_path / name, members)
    assert verify(path, strict=True).checksum_good == 3
    data = bytearray(path.read_bytes())
    data[zipfile.ZipFile(path).getinfo(victim).header_offset + 5000] ^= 1
    path.write_bytes(data)
    assert victim in verify(path).problems[0].message
    assert verify(path / "model.safetensors").ok == (victim == "vocabulary.txt")


@pytest.mark.parametrize("name", ["a.tar", "a.zip", "a.tar.xz"])
def test_verify_tells_a_damaged_archive_from_one_without_a_checkpoint(name, weights, tmp_path):
    path = pack(tmp_path / name, {"notes.txt": b"hello"})
    done = cli.call("verify", path)
    assert (done.returncode, "archive holds no checkpoint" in done.stderr) == (2, True)
    data = pack(path, {"model.safetensors": weights, "notes.txt": RNG.bytes(9000)}).read_bytes()
    assert cli.call("verify", written(path, data[:30_000])).returncode == 1


def test_a_tar_does_not_end_quietly_at_a_bad_header_or_at_a_cut_between_members(weights, tmp_path):
    data = tar_of({"model.safetensors": weights, "later.txt": b"x"})
    second = data.index(b"later.txt")
    for damaged in data[:second], data[:second] + b"L" + data[second + 1 :]:
        with pytest.raises(CorruptCheckpoint):
            open_checkpoint(written(tmp_path / "a.tar", damaged))
    assert not verify(written(tmp_path / "a.tar", data + data)).complete


def test_verify_covers_the_other_checkpoints_and_the_published_digest(weights, tmp_path):
    path = pack(tmp_path / "a.tar", {"model.safetensors": weights, "ema.safetensors": weights[:-4]})
    assert "ema.safetensors" in verify(path).problems[0].message
    pack(path, {"model.safetensors": weights})
    (tmp_path / "SHA256SUMS").write_text(f"{'0' * 64}  a.tar\n")
    assert "SHA256SUMS" in verify(path).problems[0].message


def test_the_checkpoint_is_found_below_the_folders_that_were_packed_with_it(weights, tmp_path):
    members = {"./home/me/run/final/model.safetensors": weights, "__MACOSX/home/._me": b"x"}
    assert_opens(pack(tmp_path / "a.zip", members))
    assert_opens(pack(tmp_path / "windows.zip", {"run\\model.safetensors": weights}) / "run")


def test_several_checkpoints_are_named_and_a_missing_member_is_not_damage(weights, tmp_path):
    path = pack(tmp_path / "a.zip", {"actor.safetensors": weights, "critic.safetensors": weights})
    with pytest.raises(UnknownFormat, match=r"actor\.safetensors.*critic\.safetensors"):
        open_checkpoint(path)
    with pytest.raises(NotFound, match="actor"):
        verify(path / "actr.safetensors")


def test_archives_nest(weights, tmp_path):
    inner = COMPRESSORS["gz"](tar_of({"m.safetensors.xz": COMPRESSORS["xz"](weights)}))
    path = pack(tmp_path / "a.d.zip", {"model.tar.gz": inner})
    for each in path, path / "model.tar.gz", path / "model.tar.gz/m.safetensors.xz":
        assert_opens(each)


def test_a_listing_says_when_it_read_all_of_a_deflated_member(tmp_path):
    np.savez(inner := tmp_path / "m.npz", w=RNG.bytes(2 << 20))
    front = write_safetensors(tmp_path / "m", {"w": RNG.normal(size=500_000)}).read_bytes()
    path = pack(tmp_path / "a.d.zip", {"m.npz": inner.read_bytes(), "m.safetensors": front})
    assert "reading all" in open_checkpoint(path / "m.npz").notes[0]
    assert open_checkpoint(path / "m.safetensors").notes == []


def test_a_folder_stands_for_its_packed_checkpoint_only_if_it_has_no_other(weights, tmp_path):
    pack(tmp_path / "model.tar.gz", {"model.safetensors": weights})
    assert_opens(tmp_path)
    write_safetensors(tmp_path / "plain.safetensors", {"x": np.ones(2)})
    assert_opens(tmp_path, {"x": np.ones(2)})


def test_parts_are_joined_from_any_of_them_and_a_missing_one_is_named(weights, tmp_path):
    step = -(-len(weights) // 12)
    for n in range(12):
        written(tmp_path / f"m.part{n + 1}of12", weights[n * step :][:step])
    for each in tmp_path / "m.part1of12", tmp_path / "m.part11of12", tmp_path:
        assert len(assert_opens(each).files) == 12
    assert len(scan(tmp_path).checkpoints) == 1
    (tmp_path / "m.part7of12").unlink()
    assert "m.part7of12" in verify(tmp_path / "m.part1of12").problems[0].message


@pytest.mark.parametrize("case", ["training", "torchscript", "big-endian"])
def test_an_unzipped_pytorch_file_is_the_same_checkpoint(case, tmp_path):
    zipfile.ZipFile(original := case_path(f"pytorch/{case}")).extractall(tmp_path)
    [folder] = tmp_path.iterdir()
    for each in tmp_path, folder, folder / "data.pkl":
        assert diff(original, each, strict=True).same
    assert verify(folder, strict=True).ok
    assert [each.uri for each in scan(tmp_path).checkpoints] == [str(folder)]
    (folder / "data/0").write_bytes(b"x")
    assert not verify(folder).ok


def test_links_are_followed_inside_and_never_out(weights, tmp_path):
    written(tmp_path / "secret.safetensors", weights)
    link = tarfile.SYMTYPE
    members = {
        "blobs/1": weights,
        "a/soft": (link, "../blobs/1"),
        "a/hard": (tarfile.LNKTYPE, "blobs/1"),
        "up": (link, "../secret.safetensors"),
        "absolute": (link, str(tmp_path / "secret.safetensors")),
        "loop": (link, "loop"),
        "../escaped.safetensors": weights,
    }
    path = pack(tmp_path / "a.tar", members)
    assert_opens(path / "a/hard")
    assert "escaped.safetensors" in assert_opens(path / "a/soft").notes[0]
    for name, error in (
        ("up", AccessDenied),
        ("absolute", AccessDenied),
        ("loop", FailedPrecondition),
    ):
        with pytest.raises(error):
            open_checkpoint(path / name)
    index = json.dumps({"weight_map": {"w0": "../secret.safetensors"}}).encode()
    with pytest.raises(AccessDenied):
        open_checkpoint(pack(path, {"model.safetensors.index.json": index}))


def test_bombs_meet_the_limits(tmp_path, monkeypatch):
    monkeypatch.setenv("CKPTLENS_LIMIT_EXPANSION_BYTES", "1MiB")
    zeros, gz = bytes(8 << 20), COMPRESSORS["gz"]
    deep = b"x"
    for _ in range(limits.nesting + 1):
        deep = gz(deep)
    bombs = {
        "a.bz2": COMPRESSORS["bz2"](b"x" + zeros),
        "a.zst": COMPRESSORS["zst"](b"x" + zeros),
        "blank.gz": gz(zeros),
        "twice.gz": gz(gz(b"x" + zeros)),
        "a.zip": zip_of({"m.pt": zeros}, zipfile.ZIP_BZIP2),
        "inner.zip": zip_of({"m.pt.gz": gz(b"x" + zeros)}, zipfile.ZIP_DEFLATED),
        "deep.gz": deep,
        "deep.tar": tar_of({"a/" * 200 + "m.pt": b""}),
        "many.tar.xz": COMPRESSORS["xz"](tar_of({str(n): b"" for n in range(3000)})),
    }
    for name, data in bombs.items():
        with pytest.raises(LimitExceeded):
            open_checkpoint(written(tmp_path / name, data))
    monkeypatch.setenv("CKPTLENS_LIMIT_VARIABLES", "5")
    for name in "six.tar", "six.zip":
        with pytest.raises(LimitExceeded, match="members"):
            open_checkpoint(pack(tmp_path / name, dict.fromkeys("abcdef", b"")))


def test_a_checkpoint_in_an_archive_is_pickled_and_is_readable_once_closed(weights, tmp_path):
    path = pack(tmp_path / "a.tar.zst", {"model.safetensors": weights})
    for each in path, path / "model.safetensors":
        closed = assert_opens(each)
        for copy in closed, pickle.loads(pickle.dumps(closed)):
            np.testing.assert_equal(copy["w1"][3], ARRAYS["w1"][3])


def test_a_member_that_was_reached_by_listing_is_pickled_as_its_path(weights, tmp_path):
    path = pack(tmp_path / "a.zip", {"b.tar": tar_of({"model.safetensors": weights})})
    [(member, _)] = Registry().locate(f"{path}/b.tar/").walk()
    sent = pickle.dumps(open_checkpoint(member))
    np.testing.assert_equal(pickle.loads(sent).read_all(), ARRAYS)
    pack(path, {"b.tar": tar_of({"model.safetensors": weights[:-4] + bytes(4)})})
    with pytest.raises(FileChanged):
        pickle.loads(sent).read_all()


def test_a_packed_run_keeps_the_caveat_on_its_other_steps(tmp_path):
    packed = verify(pack(tmp_path / "a.tar", files_in(run := case_path("orbax/manager"), "run/")))
    assert (packed.complete, len(packed.notes)) == (False, len(verify(run).notes))


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="It counts descriptors.")
def test_closing_gives_the_temporary_copy_back(weights, tmp_path):
    import gc

    path = pack(tmp_path / "a.tar.gz", {"model.safetensors": weights})
    gc.collect()
    before = len(os.listdir("/proc/self/fd"))
    kept = [assert_opens(path), assert_opens(path / "model.safetensors"), scan(tmp_path)]
    assert len(kept) == 3
    assert len(os.listdir("/proc/self/fd")) <= before  # A timer may close another test's copy.


def test_a_temporary_folder_that_fails_is_not_damage(weights, tmp_path, monkeypatch):
    path = pack(tmp_path / "a.tar.gz", {"model.safetensors": weights})
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "gone"))
    with pytest.raises(StorageError, match="TMPDIR"):
        verify(path)


def test_convert_never_replaces_the_archive(weights, tmp_path):
    path = written(tmp_path / "m.safetensors", tar_of({"model.safetensors": weights}))
    assert cli.call("convert", path / "model.safetensors", path, "--force").returncode == 2
    assert_opens(path)


def test_scan_lists_archives_that_hold_checkpoints(weights, tmp_path):
    pack(tmp_path / "step-1.tar.gz", {"model.safetensors": weights})
    written(tmp_path / "step-2.safetensors.zst", COMPRESSORS["zst"](weights))
    run = pack(tmp_path / "run.zip", {f"step-{n}/model.safetensors": weights for n in (3, 4)})
    pack(tmp_path / "code.zip", {"train.py": b"pass"})
    written(tmp_path / "events.gz", COMPRESSORS["gz"](b"text"))
    result = scan(tmp_path, finite=True, strict=True)
    assert sorted((x.step, x.variables) for x in result.checkpoints) == [
        (n, 3) for n in (1, 2, 3, 4)
    ]
    assert [each.step for each in scan(run).checkpoints] == [3, 4]

    for name in "step-5.tar.gz", "images.tar.gz":
        written(tmp_path / name, (tmp_path / "step-1.tar.gz").read_bytes()[:-99])
        os.utime(tmp_path / name, (0, 0))
    result = scan(tmp_path)
    assert [each.step for each in result.checkpoints if each.error] == [5]
    assert any("images.tar.gz" in note for note in result.notes)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Two shards of 3 MiB, whose order of storage is the reverse of their names'."""
    folder = tmp_path_factory.mktemp("large")
    shards = {
        f"model-0000{n}-of-00002.safetensors": {
            f"w{n}.{m:02}": RNG.normal(size=(256, 256)).astype("f4") for m in range(12, 0, -1)
        }
        for n in (2, 1)
    }
    members = {x: write_safetensors(folder / "x", y).read_bytes() for x, y in shards.items()}
    index = {"weight_map": {name: shard for shard in shards for name in shards[shard]}}
    members["model.safetensors.index.json"] = json.dumps(index).encode()
    for name in "a.tar", "a.zip", "a.d.zip", "a.tar.gz", "a.tar.zst", "a.tar.lz4":
        pack(folder / name, members)
    return folder


@pytest.mark.parametrize("name", ["a.d.zip", "a.tar.gz", "a.tar.zst", "a.tar.lz4"])
def test_a_whole_operation_fetches_a_compressed_archive_once(name, large, tmp_path):
    size = (large / name).stat().st_size
    operations = [
        stats,
        lambda url: verify(url, finite=True),
        lambda url: diff(large / "a.tar", url),
        lambda url: convert(url, tmp_path / "out.npz"),
        lambda url: open_checkpoint(url).read_all(),
    ]
    for operation in operations:
        with serve_folder(large) as server:
            operation(f"{server.url}/{name}")
            assert size * 0.99 < server.bytes_sent < size * 1.08
            assert sum(request.status < 300 for request in server.requests) <= 14


def test_a_deflated_keras_file_is_fetched_once_in_any_order(tmp_path):
    import h5py

    with h5py.File(tmp_path / "w.h5", "w") as file:
        for n in range(12, 0, -1):
            file[f"w{n}"] = RNG.normal(size=(256, 256))
    data = zip_of({"model.weights.h5": (tmp_path / "w.h5").read_bytes()}, zipfile.ZIP_DEFLATED)
    written(tmp_path / "m.keras", data)
    for operation in stats, verify, lambda url: convert(url, tmp_path / "out.npz"):
        with serve_folder(tmp_path) as server:
            operation(f"{server.url}/m.keras")
            assert len(data) * 0.99 < server.bytes_sent < len(data) * 1.08


def test_a_failed_request_does_not_spoil_a_stream(large):
    with serve_folder(large) as server:
        checkpoint = open_checkpoint(f"{server.url}/a.d.zip")
        server.fault = status(403)
        with pytest.raises(AccessDenied):
            checkpoint["w1.01"].read()
        server.fault = None
        assert diff(checkpoint, large / "a.tar").same


@pytest.mark.parametrize("name", ["a.tar", "a.zip"])
def test_a_stored_member_costs_about_its_own_bytes(name, large):
    with serve_folder(large) as server:
        checkpoint = open_checkpoint(f"{server.url}/{name}/model-00001-of-00002.safetensors")
        assert server.request_count <= 5
        assert server.bytes_sent < 300_000
        server.reset()
        assert checkpoint["w1.06"][:8].shape == (8, 256)
        assert server.request_count == 1
        assert server.bytes_sent <= 128 << 10
