"""`verify` of a folder covers every checkpoint in it, and the checksums that were published."""

import hashlib
import json
import shutil
import subprocess

import numpy as np
import pytest

from ckptlens.checkpoint import convert, open_checkpoint, verify
from ckptlens.fs import Registry
from support import cli
from support.formats import FIXTURES
from support.http_server import serve_folder
from support.hub_server import serve_hub

EXAMPLES = FIXTURES.parents[1] / "examples/checkpoints"
TORCH = (EXAMPLES / "run/step-100.pt").read_bytes()
W = {"w": np.ones(400, np.float32)}


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def spoil(path):
    """Change the last value, which no structure shows."""
    path.write_bytes(path.read_bytes()[:-1] + b"\x01")


def messages(result):
    return " ".join(problem.message for problem in result.problems)


@pytest.mark.parametrize("name", ["optimizer.pt", "optimizer.bin", "model.fp16.safetensors"])
@pytest.mark.parametrize("content", [TORCH[:-200], b"", b"version https://git-lfs.github.com/"])
def test_a_damaged_file_beside_the_weights_is_found(saved, tmp_path, name, content):
    weights = saved(W)
    (tmp_path / name).write_bytes(content)
    result = verify(tmp_path)
    assert (result.ok, name in messages(result)) == (False, True)
    assert (result.format, result.files, result.variables) == ("safetensors", 1, 1)
    assert verify(open_checkpoint(tmp_path)) == result
    assert verify(weights).ok


def test_sound_files_beside_the_weights_pass_and_are_named(saved, tmp_path):
    saved(W)
    (tmp_path / "optimizer.pt").write_bytes(TORCH)
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "tokenizer.model").write_bytes(b"\n\x0e\n\x05<unk>")
    (tmp_path / "runs/today").mkdir(parents=True)
    [other] = verify(tmp_path, strict=True).others
    assert (other.ok, other.variables, other.checksum_good) == (True, 21, 21)
    assert "optimizer.pt: 21 variables" in cli.call("verify", tmp_path).stdout


def test_finite_covers_the_other_files(saved, tmp_path):
    saved(W), saved({"m": np.float32([np.nan])}, "optimizer.safetensors")
    [problem] = verify(tmp_path, finite=True).problems
    assert (problem.code, problem.variable) == ("non_finite", None)
    assert "optimizer.safetensors: 'm'" in problem.message


def test_a_file_beside_a_distributed_checkpoint_is_verified(tmp_path):
    shutil.copytree(FIXTURES / "pytorch-dcp/two-ranks/step-40", tmp_path, dirs_exist_ok=True)
    (tmp_path / "common.pt").write_bytes(TORCH[:-200])
    assert "common.pt" in messages(verify(tmp_path))


def test_what_is_left_out_is_said(saved, tmp_path):
    folder = shutil.copytree(EXAMPLES / "tensorflow", tmp_path / "tf")
    for path in list(folder.glob("*.index"))[:1] + list(folder.glob("*.data-*"))[:1]:
        shutil.copy(path, folder / f"earlier-0.{path.name.rpartition('.')[2]}")
    result = verify(folder)
    assert (result.ok, result.complete) == (True, False)
    assert "other steps are left out" in result.notes[0]
    assert "'earlier-0.index'" in result.notes[0]

    saved(W, "m/model.safetensors"), saved(W, "m/more/deeper/model.safetensors")
    assert verify(tmp_path / "m").notes[0].endswith("subfolders are left out: 'more'.")


SPELLINGS = {
    "SHA256SUMS": "{sha256}  {name}\n",
    "sha256sums.txt": "# made on Tuesday\r\n\r\n{SHA256} *./{name}\r\n",
    "checklist.chk": "{md5}  {name}\n",
    "MD5SUMS": "MD5 ({name}) = {md5}\n",
    "checksums.txt": "SHA2-256({name})= {sha256}\n",
    "model.safetensors.sha256": "{sha256}",
    "model.sha256": "{SHA256}\r\n",
    "model.safetensors.md5": "{md5}  C:\\downloads\\{name}\n",
    "all.sha256": "{sha256}  /somewhere/else/{name}\n",
    "windows.md5": "{md5} *Model.SafeTensors\n",
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("listed", SPELLINGS)
def test_a_list_beside_the_weights_is_checked(saved, tmp_path, listed, encoding):
    path = saved(W)
    md5, digest = hashlib.md5(path.read_bytes()).hexdigest(), sha256(path)
    text = SPELLINGS[listed].format(name=path.name, md5=md5, sha256=digest, SHA256=digest.upper())
    (tmp_path / listed).write_bytes(text.encode(encoding))
    for given in path, tmp_path:
        result = verify(given, strict=True)
        assert (result.ok, result.checksum_good, result.no_checksum) == (True, 1, 0)
        assert [(x.source, x.ok) for x in result.published] == [(listed, True)]
    spoil(path)
    for given in path, tmp_path:
        result = verify(given)
        assert (result.ok, result.checksum_good, result.no_checksum) == (False, 0, 0)
        assert f"{path}: does not have" in messages(result)
        assert listed in messages(result)


@pytest.mark.parametrize("program", ["sha256sum", "sha256sum --tag", "md5sum -b", "sha512sum"])
def test_the_file_that_differs_is_named_and_only_its_variables_lose_their_checksum(
    saved, tmp_path, program
):
    source = saved({name: np.ones(9) for name in "abc"})
    convert(source, f"{tmp_path}/m/", max_shard_size=8)
    folder = tmp_path / "m"
    (folder / "params.json").write_text("{}")
    subprocess.run(
        f"{program} * > ../list; mv ../list CHECKSUMS", shell=True, cwd=folder, check=True
    )
    assert verify(folder, strict=True).checksum_good == 3
    spoil(folder / "model-00002-of-00003.safetensors"), spoil(folder / "params.json")
    result = verify(folder)
    failed = [each.file.rpartition("/")[2] for each in result.published if not each.ok]
    assert failed == ["model-00002-of-00003.safetensors", "params.json"]
    assert (result.checksum_good, result.no_checksum) == (2, 0)
    assert verify(folder / "model-00001-of-00003.safetensors").ok


def test_what_a_list_cannot_vouch_for_is_a_caveat(saved, tmp_path):
    path, outside = saved(W, "m/model.safetensors"), saved(W, "secret.safetensors")
    lines = [f"{sha256(path)}  {x}" for x in (path.name, "absent.bin", f"../{outside.name}")]
    (tmp_path / "m/SHA256SUMS").write_text("\n".join([*lines, "1234  short.bin"]))
    result = verify(tmp_path / "m")
    assert (result.ok, result.complete, len(result.published)) == (True, False, 1)
    assert "line 4 is not a checksum" in result.notes[0]
    assert "'absent.bin', '../secret.safetensors'" in result.notes[1]


def test_a_list_is_found_where_storage_cannot_list_and_an_etag_is_no_checksum(saved, tmp_path):
    path = saved({"w": np.ones(3_000_000)})
    with serve_folder(tmp_path) as server:
        assert verify(f"{server.url}/{path.name}", strict=True).no_checksum == 1
        (tmp_path / f"{path.name}.sha256").write_text(sha256(path))
        before = server.bytes_sent
        assert verify(f"{server.url}/{path.name}", registry=Registry()).checksum_good == 1
        assert server.bytes_sent - before < 1.05 * path.stat().st_size


@pytest.mark.parametrize("pattern", ["blobs/{}", "blobs/sha256-{}", "elsewhere/sha256-{}"])
def test_a_file_that_is_named_by_its_digest_or_linked_to_one_is_checked(saved, tmp_path, pattern):
    path = saved(W)
    blob = tmp_path / pattern.format(sha256(path))
    blob.parent.mkdir()
    path.rename(blob)
    (link := tmp_path / "snapshots/main/model.safetensors").parent.mkdir(parents=True)
    link.symlink_to(blob)
    assert [verify(x).checksum_good for x in (blob, link, link.parent)] == [1, 1, 1]
    spoil(blob)
    assert [verify(x).ok for x in (blob, link, link.parent)] == [False] * 3


def test_a_small_file_in_the_hubs_cache_is_named_as_git_names_it(saved, tmp_path):
    path = saved(W)
    name = subprocess.check_output(["git", "hash-object", path], text=True).strip()
    (tmp_path / "blobs").mkdir()
    assert verify(path.rename(tmp_path / "blobs" / name)).checksum_good == 1


def test_a_name_that_may_be_the_digest_of_an_address_is_not_blamed(saved):
    result = verify(saved(W, hashlib.sha256(b"https://example.org/m").hexdigest()))
    assert (result.ok, result.complete, result.no_checksum) == (True, False, 1)


@pytest.mark.parametrize("can_list", [True, False])
def test_the_hubs_digest_is_checked(saved, tmp_path, can_list):
    data = saved(W).read_bytes()
    (tmp_path / "hub").mkdir()
    with serve_hub(tmp_path / "hub") as hub:
        hub.can_list = can_list
        commit = hub.commit("org/model", {"model.safetensors": data, "config.json": b"{}"})

        def verified():
            (registry := Registry()).mount("m", "hf://org/model", endpoint=hub.url)
            return verify("m://model.safetensors", registry=registry).to_json()

        assert verified()["checksum_good"] == 1
        spoil(tmp_path / "hub" / commit / "model.safetensors")
        assert "that the Hub gives" in json.dumps(verified()["problems"])


@pytest.mark.parametrize(
    ("command", "listed"),
    [
        ("cd m; find . -type f -exec sha256sum {} + > SHA256SUMS", 3),
        ("sha256sum $(find $PWD/m -type f) > list; mv list m/sha256_checksums.txt", 3),
        ("sha256sum $(find m -type f) > list; mv list m/model-checksums.txt", 3),
        ("sha256sum $(find m -type f) > SHA256SUMS", 1),
        ("cd m; b2sum model.safetensors > checksums.txt", 1),
        ("cd m; sha256sum < model.safetensors > model_sha256.txt", 1),
        (
            "cd m; printf -- '-----BEGIN PGP SIGNED MESSAGE-----\\nHash: SHA256\\n\\n%s\\n"
            '-----BEGIN PGP SIGNATURE-----\\nxyz\' "$(md5sum model.*)" > MD5SUMS.asc',
            1,
        ),
    ],
)
def test_a_list_works_wherever_it_was_made(saved, tmp_path, command, listed):
    path = saved(W, "m/model.safetensors")
    (tmp_path / "m/pooling").mkdir()
    for name in "config.json", "pooling/config.json":
        (tmp_path / "m" / name).write_text(json.dumps(name))
    subprocess.run(command, shell=True, cwd=tmp_path, check=True)
    assert [x.ok for x in verify(path.parent, strict=True).published] == [True] * listed
    spoil(path)
    assert not verify(path).ok


def test_a_list_that_may_be_of_another_folder_is_not_blamed(saved, tmp_path):
    path = saved(W)
    (tmp_path / "SHA256SUMS").write_text(f"{sha256(path)}  out/{path.name}")
    assert verify(path, strict=True).checksum_good == 1
    spoil(path)
    assert (verify(path).ok, verify(path).complete) == (True, False)
    assert verify(saved(W, "other/model.chk"), strict=True).ok


@pytest.mark.parametrize(
    ("name", "content", "ok"),
    [
        ("random_states_0.pkl", b"", False),
        ("ema.bin", bytes(5000), True),
        ("raw_model.bin", b"\x13\x37" * 99, True),
        ("model.fp16-00001-of-00003.safetensors", TORCH, True),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_no_file_that_is_named_like_a_checkpoint_passes_unseen(saved, tmp_path, name, content, ok):
    saved(W)
    (tmp_path / name).write_bytes(content)
    result = verify(tmp_path)
    assert (result.ok, result.ok and result.complete) == (ok, False)


def test_every_link_in_a_snapshot_is_checked(saved, tmp_path):
    saved(W, "snapshot/model.safetensors")
    (blob := tmp_path / "blobs" / ("0" * 40)).parent.mkdir()
    blob.write_text("{}")
    (tmp_path / "snapshot/config.json").symlink_to(blob)
    assert "config.json: does not have" in messages(verify(tmp_path / "snapshot"))
