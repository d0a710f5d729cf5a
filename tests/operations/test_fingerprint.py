import json
import re
import subprocess
import sys
import tracemalloc
from pathlib import Path

import h5py
import ml_dtypes
import numpy as np
import pytest
from blake3 import blake3
from fastapi.testclient import TestClient

from ckptlens.checkpoint import (
    AlreadyExists,
    CkptlensError,
    InvalidArgument,
    UnsupportedFeature,
    convert,
    diff,
    fingerprint,
    open_checkpoint,
    verify,
)
from support import cli
from support.formats import FIXTURES, cases, expected
from support.http_server import serve_folder
from support.pytorch import FOUR_FLOATS, mapping, tensor, write_archive
from support.service import app_for, documented, get

ROOT = Path(__file__).parents[2]
LOCK_V1 = Path(__file__).with_name("model-v1.lock")
RANDOM = np.random.default_rng(0)
SMALL = {
    "w": np.arange(6, dtype=np.float32).reshape(2, 3),
    "layer.10": np.array([-0.0, np.nan, np.inf], np.float16),
    "layer.2": np.array([True, False]),
    "é": np.array(7, np.int64),
    "empty": np.zeros((0, 3), np.uint8),
}
WEIGHTS = SMALL | {"large": RANDOM.normal(size=(1100, 1300)).astype(np.float32)}


def by_the_manual(arrays):
    code = re.search(r"```python\n(.*?)\n+import numpy", (ROOT / "docs/trust.md").read_text(), re.S)
    assert len([line for line in code[1].splitlines() if line]) <= 10
    exec(code[1], scope := {})
    return scope["digests"](arrays)


def digests(result):
    return result.digest, {each.name: each.digest for each in result.variables}


def test_the_digests_are_the_manuals_however_the_values_are_kept(saved, tmp_path):
    path, wanted = saved(WEIGHTS), by_the_manual(WEIGHTS)
    turned = {k: np.array(x, x.dtype.newbyteorder(">"), order="F") for k, x in WEIGHTS.items()}
    np.savez(tmp_path / "turned.npz", **turned)
    np.savez_compressed(tmp_path / "deflated.npz", **WEIGHTS)
    with h5py.File(tmp_path / "tiled.h5", "w") as file:
        for name, x in WEIGHTS.items():
            file.create_dataset(name, data=x, chunks=(300, 70) if name == "large" else None)
    shards = convert(path, f"{tmp_path}/shards/", max_shard_size=1000)
    assert len(shards.files) > 2
    for each in path, "turned.npz", "deflated.npz", "tiled.h5", shards.uri:
        for workers in 1, 4:
            assert digests(fingerprint(tmp_path / each, workers=workers)) == wanted, each
    with serve_folder(tmp_path) as server:
        assert digests(fingerprint(f"{server.url}/{path.name}")) == wanted


def test_plain_numbers_are_hashed_without_numpy_and_to_the_same_digests(saved):
    numbers = {name: x for name, x in WEIGHTS.items() if x.dtype != bool}
    numbers["brain"] = np.arange(5).astype(ml_dtypes.bfloat16)
    script = (
        "import sys; from ckptlens.checkpoint import fingerprint\n"
        "print(fingerprint(sys.argv[1]).digest, 'numpy' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, saved(numbers)], text=True)
    assert printed.split() == [by_the_manual(numbers)[0], "False"]


@pytest.mark.parametrize("case", cases())
def test_both_ways_of_hashing_agree(case, monkeypatch):
    def outcome():
        try:
            return fingerprint(FIXTURES / case / expected(case)["open"]).variables
        except CkptlensError as error:
            return str(error)

    usual = outcome()
    monkeypatch.setattr("ckptlens.checkpoint._operations.fingerprint.plain._MAX_ROWS", -1)
    assert outcome() == usual


@pytest.mark.parametrize(
    "path", ["gguf/tiny-llama-q4_0.gguf", "tensorflow/ckpt-100", "run/step-100.pt"]
)
def test_quantised_values_and_strings_are_hashed_as_the_manual_says(path):
    with open_checkpoint(ROOT / "examples/checkpoints" / path) as checkpoint:
        for each in fingerprint(checkpoint).variables:
            values = checkpoint[each.name].read()
            data = values.tobytes()
            if each.dtype == "string":
                data = b"".join(len(x).to_bytes(8, "little") + x for x in values.flat)
            line = f"{each.dtype} {','.join(map(str, each.shape))}\n"
            assert each.digest == blake3(line.encode() + data).hexdigest()


def test_any_difference_gives_another_digest(saved):
    w = np.zeros((2, 4), np.float16)
    others = [{"w": w}, {"v": w}, {"w": -w}, {"w": w.T}, {"w": w, "v": w}]
    others += [{"w": w.view(ml_dtypes.bfloat16)}, {"w": w.view(np.int16)}]
    assert len({fingerprint(saved(each)).digest for each in others}) == len(others)


def test_spare_bits_of_a_bool_do_not_count(saved):
    odd, plain = (saved({"b": np.uint8([n, 0]).view(bool)}, f"{n}.safetensors") for n in (2, 1))
    assert fingerprint(odd).digest == fingerprint(plain).digest


def test_memory_is_bounded_and_progress_ends(saved):
    path, reports = saved({"w": np.zeros(12 << 20, np.float32)}), []
    tracemalloc.start()
    fingerprint(path, progress=lambda *report: reports.append(report))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12 << 20
    assert reports[-1] == (48 << 20, 48 << 20)


def test_verify_names_what_changed_is_missing_and_is_extra(saved, tmp_path):
    fingerprint(saved(SMALL), out=(lock := tmp_path / "model.lock"))
    now = SMALL | {"w": SMALL["w"] + 1, "é": np.array(7, np.int32), "new": np.ones(1)}
    del now["empty"]
    result = verify(path := saved(now, "now.safetensors"), against=lock)
    found = result.against
    assert (found.changed, found.missing, found.extra) == (("w", "é"), ("empty",), ("new",))
    assert (result.ok, found.matching) == (False, 2)
    assert verify(path, against=lock, include="layer.*").ok
    done = cli.call("verify", path, "--against", lock)
    assert done.returncode == 1
    assert "changed: 'é' is int32 [], and the lock has int64 []." in done.stdout
    assert "Damaged" not in done.stdout


def test_a_cut_off_file_fails_its_lock(saved, tmp_path):
    fingerprint(path := saved(WEIGHTS), out=(lock := tmp_path / "model.lock"))
    path.write_bytes(path.read_bytes()[:-100])
    result = verify(path, against=lock)
    assert (result.ok, bool(result.against.changed)) == (False, True)


def test_a_lock_keeps_its_globs_and_its_view(saved, tmp_path):
    lock = tmp_path / "model.lock"
    fingerprint(saved({"w": FOUR_FLOATS, "x": np.ones(1)}), out=lock, view="model", exclude="x")
    wrapped = write_archive(tmp_path / "a.pt", mapping(**{"module.w": tensor()}))
    done = cli.call("verify", wrapped, "--against", lock)
    assert (done.returncode, "--exclude 'x'" in done.stderr) == (0, True)
    assert verify(wrapped, against=lock, view="stored").against.missing == ("w",)


def test_weights_beside_the_locked_ones_are_a_caveat(saved, tmp_path):
    fingerprint(saved(SMALL, "m/model.safetensors"), out=(lock := tmp_path / "model.lock"))
    write_archive(tmp_path / "m/pytorch_model.bin", mapping(w=tensor()))
    result = verify(tmp_path / "m", against=lock)
    assert (result.ok, result.complete) == (True, False)


def test_what_has_no_digest_is_never_complete(tmp_path):
    np.savez(path := tmp_path / "a.npz", w=np.ones(2), o=np.array([{}], object))
    result = fingerprint(path, out=(lock := tmp_path / "model.lock"))
    assert (result.complete, result.variables[0].digest) == (False, None)
    assert not verify(path, against=lock).complete
    with pytest.raises(InvalidArgument, match="no values to hash"):
        fingerprint(path, include="o")


def test_a_lock_replaces_nothing_unasked_and_never_the_source(saved, tmp_path):
    fingerprint(path := saved(SMALL), out=(lock := tmp_path / "model.lock"))
    with pytest.raises(AlreadyExists):
        fingerprint(path, out=lock)
    fingerprint(path, out=lock, force=True)
    with pytest.raises(InvalidArgument, match="part of the checkpoint"):
        fingerprint(path, out=path, force=True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_lock_of_version_1_is_read_however_it_was_saved(saved, tmp_path, encoding, newline):
    text = LOCK_V1.read_text().replace("blake3", "BLAKE3" if newline == "\r\n" else "blake3")
    (lock := tmp_path / "model.lock").write_text(text, encoding, newline=newline)
    assert verify(saved(SMALL), against=lock, strict=True).against.matching == len(SMALL)


@pytest.mark.parametrize(
    ("edit", "error", "cause"),
    [
        (lambda x: x[:-20], InvalidArgument, "not a whole lock file"),
        (lambda x: "", InvalidArgument, "not a lock file"),
        (lambda x: "{}", InvalidArgument, "not a lock file"),
        (lambda x: x.replace('"w"', '"v"'), InvalidArgument, "edited"),
        (lambda x: x.replace("[2, 3]", "6"), InvalidArgument, "entry for 'w'"),
        (lambda x: x.replace("blake3", "md5"), InvalidArgument, "malformed"),
        (lambda x: x.replace('lock": 1', 'lock": 2'), UnsupportedFeature, "version 2"),
    ],
)
def test_a_bad_lock_is_an_error_and_no_verdict(saved, tmp_path, edit, error, cause):
    (lock := tmp_path / "model.lock").write_text(edit(LOCK_V1.read_text()))
    with pytest.raises(error, match=cause):
        verify(saved(SMALL), against=lock)


def test_the_service_reads_a_lock_only_from_a_mount(saved, tmp_path):
    path = saved(SMALL, "m/model.safetensors")
    (tmp_path / "m/model.lock").write_text(LOCK_V1.read_text())
    (tmp_path / "outside.lock").write_text(LOCK_V1.read_text())
    (tmp_path / "m/link.lock").symlink_to(tmp_path / "outside.lock")
    client, uri = TestClient(app_for({"m": path.parent})), "m://model.safetensors"
    digest = json.loads(LOCK_V1.read_text())["digest"]
    assert documented(get(client, "hash", uri=uri))["digest"] == digest
    result = documented(get(client, "verify", uri=uri, against="m://model.lock"))
    assert (result["ok"], result["against"]["digest"]) == (True, digest)
    for lock in str(tmp_path / "outside.lock"), "m://../outside.lock", "m://link.lock":
        assert get(client, "verify", uri=uri, against=lock).is_client_error


@pytest.mark.parametrize("view", ["stored", "model"])
def test_scales_that_no_digest_covers_are_a_caveat(tmp_path, view):
    path, lock = ROOT / "tests/fixtures/pytorch/quantized/model.pt", tmp_path / "model.lock"
    for result in fingerprint(path, out=lock, view=view), verify(path, against=lock):
        assert result.complete == (view == "model")
        assert ("No digest covers the scales" in str(result.notes)) == (view == "stored")


def test_a_tied_weight_that_one_side_leaves_out_is_explained(tmp_path):
    matrix = tensor(shape=(2, 2), strides=(2, 1))
    both = write_archive(tmp_path / "both.pt", mapping(embed=matrix, head=matrix))
    convert(both, once := tmp_path / "once.safetensors", exclude="head")
    for locked, other, words in (both, once, "equals 'embed'"), (once, both, "tied to 'embed'"):
        fingerprint(locked, out=tmp_path / "lock", force=True)
        [problem] = verify(other, against=tmp_path / "lock").problems
        assert words in problem.message
        assert diff(locked, other).variables[1].note == "tied to embed"
