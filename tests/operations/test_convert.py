import io
import json
import os
import resource
import shlex
import signal
import subprocess
import sys

import h5py
import ml_dtypes
import numpy as np
import pytest

from ckptlens.checkpoint import (
    AccessDenied,
    AlreadyExists,
    CorruptCheckpoint,
    InvalidArgument,
    StorageError,
    UnsupportedFeature,
    convert,
    diff,
    open_checkpoint,
    verify,
)
from ckptlens.checkpoint._formats.safetensors.dtypes import DTYPES
from ckptlens.checkpoint._operations.convert.encoding import as_bytes, encode_tensor
from ckptlens.fs import Location, Registry
from support import cli
from support.builders import write_safetensors
from support.formats import FIXTURES, case_path, cases, expected
from support.http_server import serve_folder

RNG = np.random.default_rng(2)
PLAIN = {
    "layer/big": RNG.normal(size=(700, 1001)).astype("f4"),
    "layer/odd": np.arange(3, dtype="i1"),
    "scalar": np.array(2.5),
    "empty": np.zeros((0, 3), "f2"),
    "flags": np.array([True, False]),
    "größe": np.uint64([2**64 - 1]),
    "complex": np.complex64([1 + 2j]),
}


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def assert_same_arrays(found, wanted):
    assert found.keys() == wanted.keys()
    for name, values in wanted.items():
        np.testing.assert_array_equal(found[name], values, strict=True)


def test_numpy_reads_the_npz(saved, tmp_path):
    convert(saved(PLAIN), tmp_path / "out.npz")
    assert_same_arrays(dict(np.load(tmp_path / "out.npz")), PLAIN)


def test_h5py_reads_the_hdf5(saved, tmp_path):
    values = PLAIN | {f"many/{n}": RNG.normal(size=n % 7 * 100) for n in range(300)}
    convert(saved(values), tmp_path / "out.h5")
    with h5py.File(tmp_path / "out.h5") as file:
        assert_same_arrays({name: file[name][...] for name in values}, values)


@pytest.mark.full
def test_the_safetensors_library_reads_the_shards(saved, tmp_path):
    import torch
    from safetensors.torch import load_file

    small = {name: PLAIN["layer/big"][0].astype(name) for name in ("bfloat16", "float8_e4m3fn")}
    convert(saved(PLAIN | small), f"{tmp_path}/out/", max_shard_size="1kB")
    index = json.loads((tmp_path / "out/model.safetensors.index.json").read_text())
    found = {
        name: load_file(tmp_path / "out" / file)[name] for name, file in index["weight_map"].items()
    }
    for name, values in small.items():
        assert found[name].dtype == getattr(torch, name)
        np.testing.assert_array_equal(found.pop(name).float().numpy(), values.astype("f4"))
    assert_same_arrays({name: tensor.numpy() for name, tensor in found.items()}, PLAIN)


@pytest.mark.full
def test_a_lightning_checkpoint_becomes_just_the_weights(tmp_path):
    import torch
    from safetensors import safe_open

    weights = {"t": torch.randn(900, 800).T, "n": torch.arange(4)}
    state = {"state_dict": weights, "optimizer": {"m": torch.ones(3)}}
    torch.save(state, source := tmp_path / "last.ckpt")
    options = {"include": "state_dict.*", "strip_prefix": "state_dict.", "dtype": "bf16"}
    with safe_open(convert(source, tmp_path / "w.safetensors", **options).uri, "pt") as file:
        assert (sorted(file.keys()), file.metadata()) == (["n", "t"], {"format": "pt"})
        assert torch.equal(file.get_tensor("t"), weights["t"].bfloat16())
        assert torch.equal(file.get_tensor("n"), weights["n"])


@pytest.mark.parametrize("case", cases())
def test_every_format_keeps_its_values(tmp_path, case):
    with open_checkpoint(case_path(case)) as source:
        names = [
            name
            for name, entry in expected(case)["variables"].items()
            if entry["sha256"]
            and source[name].dtype.kind not in ("string", "other")
            and not source[name].dtype.name.startswith(
                ("complex128", "float8_", "float6_", "float4_", "float128")
            )
        ]
        if names:
            result = convert(source, tmp_path / "out.safetensors", include=names)
            assert diff(source, result.uri, include=names).same
            assert verify(result.uri).ok
        else:
            with pytest.raises((UnsupportedFeature, InvalidArgument)):
                convert(source, tmp_path / "out.safetensors")


def test_tensors_are_aligned_and_the_metadata_is_kept(tmp_path):
    source = write_safetensors(tmp_path / "in.safetensors", PLAIN, {"format": "pt"})
    convert(source, tmp_path / "out.safetensors")
    data = (tmp_path / "out.safetensors").read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    assert header.pop("__metadata__") == {"format": "pt"}
    assert all((start + x["data_offsets"][0]) % PLAIN[n].itemsize == 0 for n, x in header.items())


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_transposed_or_compressed_source_comes_out_in_order(tmp_path, save):
    values = (np.arange(1500 * 700) % 509).astype("f4").reshape(1500, 700)
    save(tmp_path / "in.npz", c=values, f=values.T)
    convert(tmp_path / "in.npz", tmp_path / "out.npz", workers=4)
    assert_same_arrays(dict(np.load(tmp_path / "out.npz")), {"c": values, "f": values.T})


def test_hdf5_takes_strings_and_bfloat16(saved, tmp_path):
    np.savez(tmp_path / "text.npz", words=[b"a", b"bc"])
    for source in tmp_path / "text.npz", saved({"w": np.ones(3, ml_dtypes.bfloat16)}):
        [found] = diff(source, convert(source, tmp_path / "out.h5", force=True).uri).variables
        assert (found.verdict, found.dtype_a) == ("equal", found.dtype_b)


def test_dtype_casts_only_floats_and_counts_what_overflows(saved, tmp_path):
    values = {"w": np.float32([1 / 3, 1e6, -1e6, np.inf, np.nan]), "step": np.int64([70_000])}
    result = convert(saved(values), tmp_path / "out.npz", dtype="float16")
    wanted = {"w": np.float16([1 / 3, np.inf, -np.inf, np.inf, np.nan]), "step": values["step"]}
    assert_same_arrays(dict(np.load(result.uri)), wanted)
    assert {each.name: each.overflowed for each in result.variables} == {"w": 2, "step": 0}
    assert "2 of the values are too large for float16" in result.notes[0]


def test_only_the_chosen_variables_are_fetched(saved, tmp_path):
    saved({"model.w": np.ones(10), "optimizer.m": (2000, 2000)})
    with serve_folder(tmp_path) as server:
        url = f"{server.url}/model.safetensors"
        convert(
            url, tmp_path / "o.npz", include="model.*", strip_prefix="model.", rename="w=kernel"
        )
        assert server.bytes_sent < 1_000_000
    assert list(np.load(tmp_path / "o.npz")) == ["kernel"]


def test_a_dry_run_tells_what_a_real_one_does_and_writes_nothing(saved, tmp_path):
    source = saved(PLAIN)
    plan = convert(source, f"{tmp_path}/out/", max_shard_size=20, dry_run=True)
    assert not (tmp_path / "out").exists()
    done = convert(source, f"{tmp_path}/out/", max_shard_size=20)
    assert (plan.files, plan.variables) == (done.files, done.variables)
    assert sorted(map(str, (tmp_path / "out").iterdir())) == sorted(done.files)


@pytest.mark.parametrize(
    ("name", "options", "error", "words"),
    [
        ("o.npz", {}, UnsupportedFeature, "npz cannot hold the dtype bfloat16"),
        ("o.h5", {"dtype": "float8_e5m2"}, UnsupportedFeature, "cannot hold the dtype float8"),
        ("o.safetensors", {"dtype": "int8"}, InvalidArgument, "Cannot cast to 'int8'"),
        ("o.safetensors", {"include": "x"}, InvalidArgument, "selects no variable"),
        ("o.safetensors", {"rename": "a=b"}, InvalidArgument, "both 'a' and 'b'"),
        ("o.safetensors", {"strip_prefix": "a"}, InvalidArgument, "empty"),
        ("o.safetensors", {"rename": "a=__metadata__"}, InvalidArgument, "reserves"),
        ("o.npz", {"rename": "a=b.npy"}, InvalidArgument, "would take it for 'b'"),
        ("o.h5", {"rename": "a=b/c"}, InvalidArgument, "both a dataset and a group"),
        ("o.h5", {"rename": "a=/c"}, InvalidArgument, "not a path"),
        ("o.h5", {"max_shard_size": 9}, InvalidArgument, "Only safetensors"),
        ("o.bin", {}, InvalidArgument, "does not tell the format"),
    ],
)
def test_what_cannot_be_written_is_refused_with_the_reason(
    saved, tmp_path, name, options, error, words
):
    source = saved({"a": np.ones(1, ml_dtypes.bfloat16), "b": np.ones(1)})
    with pytest.raises(error, match=words):
        convert(source, tmp_path / "new" / name, **options)
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize("before", [None, 8, 16])
@pytest.mark.parametrize("after", [None, 8, 16])
def test_only_force_replaces_an_output_and_it_leaves_nothing_stale(saved, tmp_path, before, after):
    old, new = (saved({x: np.full(1, n) for x in "abc"}, f"{n}.safetensors") for n in (1, 2))
    out = tmp_path / "out"
    convert(old, f"{out}/", max_shard_size=before)
    (out / "config.json").write_text("{}")
    with pytest.raises(AlreadyExists, match="--force"):
        convert(new, out, max_shard_size=after)
    assert diff(old, out).same
    result = convert(new, out, max_shard_size=after, force=True)
    assert diff(new, out).same
    assert sorted(map(str, out.iterdir())) == sorted([*result.files, f"{out}/config.json"])


def test_the_source_is_never_replaced_by_any_name(saved, tmp_path):
    source = saved({"a": np.ones(1), "b": np.ones(1)})
    sharded = convert(source, f"{tmp_path}/out/", max_shard_size=8)
    (tmp_path / "soft.safetensors").symlink_to(source)
    os.link(source, tmp_path / "hard.safetensors")
    before = contents(tmp_path)
    for origin, destination, size in [
        (source, source, None),
        (source, source, 8),
        (source, tmp_path, None),
        (source, tmp_path / "soft.safetensors", None),
        (source, tmp_path / "hard.safetensors", None),
        (sharded.uri, sharded.files[0], None),
        (sharded.uri, tmp_path / "out", None),
        (sharded.files[0], tmp_path / "out", 8),
    ]:
        with pytest.raises(InvalidArgument, match="never replaced"):
            convert(origin, destination, max_shard_size=size, force=True)
    assert contents(tmp_path) == before


def test_a_damaged_source_leaves_no_output(tmp_path):
    np.savez(source := tmp_path / "in.npz", a=np.ones(9), b=np.full(900_000, 0.1))
    source.write_bytes(source.read_bytes().replace(np.float64(0.1).tobytes(), bytes(8), 1))
    with pytest.raises(CorruptCheckpoint, match="checksum"):
        convert(source, f"{tmp_path}/deep/out/", max_shard_size=100)
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize("name", ["model.safetensors", "model.npz", "model.h5", "sharded"])
def test_a_full_disk_leaves_the_destination_as_it_was(saved, tmp_path, name):
    options = ["--to", "safetensors", "--max-shard-size", "8"] if name == "sharded" else []
    old = saved({"a": np.ones(1), "b": np.ones(1)}, "old.safetensors")
    new = saved({"a": np.zeros(1), "b": np.zeros(200_000)}, "new.safetensors")
    assert cli.call("convert", old, tmp_path / name, *options).returncode == 0
    before = contents(tmp_path)
    limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, limit[1]))
    try:
        done = cli.call("convert", new, tmp_path / name, "--force", *options)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limit)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "too large" in done.stderr
    assert contents(tmp_path) == before


DIE_AT_THE_NTH_CHANGE = """
import os, signal, sys, itertools
from ckptlens.checkpoint import convert

source, out = sys.argv[1:]
for line in sys.stdin:
    if not os.fork():
        changes = itertools.count()
        def die(event, _):
            if event in ("os.link", "os.rename", "os.remove") and next(changes) == int(line):
                os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(die)
        convert(source, out, max_shard_size=8, force=True)
        os._exit(0)
    print(os.wait()[1], flush=True)
"""


def test_kill_9_at_any_step_leaves_the_old_shards_or_the_new_and_never_a_mixture(saved, tmp_path):
    old, new = (saved({x: np.full(1, n) for x in "abc"}, f"{n}.safetensors") for n in (1, 2))
    out, seen = tmp_path / "out", []
    command = [sys.executable, "-c", DIE_AT_THE_NTH_CHANGE, new, out]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as killer:
        for step in range(100):
            if out.exists():
                Registry().locate(out).remove_tree()
            convert(old, f"{out}/", max_shard_size=8)
            print(step, file=killer.stdin, flush=True)
            status = int(killer.stdout.readline())
            [value] = {int(x[0]) for x in open_checkpoint(out).read_all().values()}
            seen.append(value)
            if status != signal.SIGKILL:
                break
    assert status == 0
    assert seen == sorted(seen)
    assert seen.count(1) >= 4
    assert seen.count(2) >= 4


@pytest.mark.parametrize("failing", range(4))
def test_a_failed_upload_takes_back_the_shards_before_it(saved, tmp_path, monkeypatch, failing):
    old, new = (saved({x: np.full(1, n) for x in "abc"}, f"{n}.safetensors") for n in (1, 2))
    out = f"memory://{tmp_path.name}/out/"
    kept = convert(old, out, max_shard_size=8).files
    create, calls = Location.create, iter(range(9))

    def create_or_fail(location, **options):
        if next(calls) == failing:
            raise StorageError("refused")
        return create(location, **options)

    monkeypatch.setattr(Location, "create", create_or_fail)
    with pytest.raises(StorageError, match="refused"):
        convert(new, out, max_shard_size=8, force=True)
    assert sorted(each.url for each, _ in Registry().locate(out).walk()) == sorted(kept)
    assert diff(old, out).same


def test_a_read_only_mount_is_refused_even_in_a_dry_run(saved, tmp_path):
    registry = Registry()
    registry.mount("models", tmp_path)
    with pytest.raises(AccessDenied, match="read-only"):
        convert(saved(PLAIN), "models://out.npz", registry=registry, dry_run=True)


@pytest.mark.full
@pytest.mark.parametrize("name", ["a/b/out.npz", "out.h5", "sharded/"])
def test_s3_takes_every_format(saved, s3, name):
    registry, source = Registry(), saved(PLAIN)
    registry.mount("out", f"s3://{s3.new_bucket()}", writable=True, **s3.options)
    size = "1kB" if name == "sharded/" else None
    for force in False, True:
        result = convert(
            source, f"out://{name}", max_shard_size=size, force=force, registry=registry
        )
        assert diff(source, result.uri, registry=registry).same


@pytest.fixture(scope="module")
def s3():
    from support.s3_server import s3_server

    with s3_server() as server:
        yield server


@pytest.mark.parametrize("index", [(), (slice(None, None, -3), 4), (0, 0), slice(0)])
def test_an_encoded_slice_has_the_promised_size_and_values(saved, tmp_path, index):
    values = RNG.normal(size=(9, 8)).astype(ml_dtypes.bfloat16)
    variable, files = open_checkpoint(saved({"w": values}))["w"], {}
    for kind in "npy", "safetensors", "raw":
        size, pieces = encode_tensor(variable, index, kind)
        files[kind] = b"".join(pieces)
        assert len(files[kind]) == size
    wanted = np.asarray(values[index])
    (tmp_path / "slice").write_bytes(files["safetensors"])
    assert files["raw"] == wanted.tobytes()
    assert_same_arrays({"w": np.load(io.BytesIO(files["npy"]))}, {"w": wanted.astype("f4")})
    assert_same_arrays(open_checkpoint(tmp_path / "slice").read_all(), {"w": wanted})


def test_four_bit_floats_are_packed_across_chunks_of_odd_length():
    values = np.arange(1, 7, dtype="u1").view(ml_dtypes.float4_e2m1fn)
    assert (
        b"".join(as_bytes([values[:1], values[1:4], values[4:]], DTYPES["F4"])) == b"\x21\x43\x65"
    )


def test_losing_the_scales_of_quantised_tensors_is_a_warning(tmp_path):
    done = cli.call("convert", str(FIXTURES / "pytorch/quantized/model.pt"), f"{tmp_path}/")
    assert "warning: Loss: the scales and zero points of 'rows', 'whole'" in done.stderr


def test_one_refusal_tells_how_to_get_past_every_dtype(tmp_path):
    np.savez(tmp_path / "in.npz", w=[1.0], z=[1j], **{"my words": [b"a"]})
    words = ["convert", str(tmp_path / "in.npz"), f"{tmp_path}/"]
    advice = cli.call(*words).stderr.partition("out with")[2]
    assert cli.call(*words, *shlex.split(advice)).returncode == 0
    assert list(open_checkpoint(tmp_path / "model.safetensors")) == ["w"]
