"""Small files that ask for a great deal of work. Limits are lowered to keep the tests quick."""

import io
import json
import struct
import zipfile
import zlib

import h5py
import numpy as np
import pytest

from ckptlens.checkpoint import CorruptCheckpoint, LimitExceeded, open_checkpoint, stats
from ckptlens.fs._backends.archive.deflate import InflatedBlob
from ckptlens.fs._backends.blob import BytesBlob
from support import tensorflow
from support.builders import write_safetensors
from support.cli import call


@pytest.fixture
def low_limit(monkeypatch):
    monkeypatch.setenv("CKPTLENS_LIMIT_EXPANSION_BYTES", "4MiB")


def deflated(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


def hdf5_bytes(fill):
    with h5py.File(stream := io.BytesIO(), "w", libver="latest") as file:
        fill(file)
    return stream.getvalue()


def test_zip_members_cannot_share_their_bytes(tmp_path):
    np.savez(path := tmp_path / "a.npz", a=np.zeros(1), b=np.zeros(1000))
    data = bytearray(path.read_bytes())
    directory = data.index(b"PK\x01\x02")
    struct.pack_into("<II", data, directory + 20, directory, directory)
    path.write_bytes(data)
    with pytest.raises(CorruptCheckpoint, match="members overlap"):
        open_checkpoint(path)


def test_npy_headers_share_one_budget_in_which_a_repeat_is_free(tmp_path, low_limit):
    def member(number):
        text = b"{'descr':'<f4','fortran_order':False,'shape':(0,%d)%b}" % (number, b" " * 4000)
        return b"\x93NUMPY\1\0" + len(text).to_bytes(2, "little") + text

    alike = deflated(tmp_path / "alike.npz", {f"{n}.npy": member(1) for n in range(20)})
    assert len(open_checkpoint(alike)) == 20
    distinct = deflated(tmp_path / "distinct.npz", {f"{n}.npy": member(n) for n in range(20)})
    with pytest.raises(LimitExceeded, match="headers, once parsed"):
        open_checkpoint(distinct, partial=True)


@pytest.mark.parametrize("where", ["metadata.json", "config.json", "attribute"])
def test_metadata_cannot_expand_once_by_deflate_and_again_by_parsing(tmp_path, low_limit, where):
    def fill(file):
        file["a"] = [1.0]
        file.attrs["x"] = np.zeros(1 << 20 if where == "attribute" else 1, "u1")

    members = {"model.weights.h5": hdf5_bytes(fill)}
    if where != "attribute":
        members[where] = b"[" + b"[]," * 300_000 + b"[]]"
    checkpoint = open_checkpoint(deflated(tmp_path / "m.keras", members))
    assert checkpoint["a"].read() == [1.0]
    with pytest.raises(LimitExceeded, match="once parsed"):
        checkpoint.metadata  # noqa: B018


def test_deflated_chunks_in_a_deflated_archive_count_against_the_archive(tmp_path, low_limit):
    def fill(file):
        options = {"chunks": (1, 1 << 20), "maxshape": (None, None), "compression": "gzip"}
        dataset = file.create_dataset("a", (50, 1), "u1", **options)
        chunk = zlib.compress(bytes(1 << 20))
        for row in range(50):
            dataset.id.write_direct_chunk((row, 0), chunk)

    (plain := tmp_path / "m.h5").write_bytes(hdf5_bytes(fill))
    assert not open_checkpoint(plain)["a"].read().any()
    archive = deflated(tmp_path / "m.keras", {"model.weights.h5": plain.read_bytes()})
    with pytest.raises(LimitExceeded, match="the chunks of 'a'"):
        open_checkpoint(archive)["a"].read()


def test_unwritten_datasets_share_one_budget_in_which_a_second_read_is_free(tmp_path, low_limit):
    with h5py.File(path := tmp_path / "m.h5", "w") as file:
        for name in "abcdef":
            file.create_dataset(name, (1000,), "u1", chunks=(1,), compression="lzf")
    checkpoint = open_checkpoint(path)
    for _ in range(6):
        assert not checkpoint["a"].read().any()
    with pytest.raises(LimitExceeded, match="the datasets read before it"):
        checkpoint.read_all()


def test_an_index_cannot_have_one_shard_opened_under_many_names(tmp_path):
    write_safetensors(tmp_path / "shard", {"a": (1,), "b": (1,)})
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {"a": "shard", "b": ".//shard"}}))
    with pytest.raises(CorruptCheckpoint, match="one file in several ways"):
        open_checkpoint(index)


def test_tensorflow_strings_cannot_share_their_bytes(tmp_path):
    twin = {b"b": tensorflow.entry("string", (1,), offset=2, size=6, crc=1)}
    tensorflow.write_bundle(tmp_path / "c", {"a": np.array([b"words"], object)}, extra=twin)
    with pytest.raises(CorruptCheckpoint, match="two entries claim byte 2"):
        open_checkpoint(tmp_path / "c")


@pytest.mark.parametrize(
    ("shape", "options", "cause"),
    [
        ((10**12, 0), ["--json"], "expansion_bytes"),
        ((10**8,), ["--json"], "expansion_bytes"),
        ((10**8,), ["--all"], "expansion_bytes"),
        ((2,) * 27, [], "too many axes to abridge"),
    ],
)
def test_show_refuses_to_print_without_end(tmp_path, shape, options, cause):
    with h5py.File(path := tmp_path / "m.h5", "w") as file:
        file.create_dataset("a", shape, "u1")
    shown = call("show", path, "a", *options)
    assert (shown.returncode, shown.stdout) == (2, "")
    assert cause in shown.stderr


def test_an_empty_variable_too_large_for_numpy_hides_no_other(tmp_path):
    path = write_safetensors(tmp_path / "m", {"empty": (2**62, 0), "other": (3,)})
    assert [variable.name for variable in stats(path).variables] == ["other"]
    converted = call("convert", path, tmp_path / "out.npz", "--include", "empty")
    assert "too large for NumPy" in converted.stderr


def test_names_cannot_be_far_longer_than_the_file(tmp_path, low_limit):
    def fill(file):
        group = file.create_group("1a" * 20_000)
        for name in range(100):
            group[str(name)] = 1

    (path := tmp_path / "m.h5").write_bytes(hdf5_bytes(fill))
    with pytest.raises(LimitExceeded, match="its names"):
        open_checkpoint(path)


def test_reading_a_deflate_stream_backwards_does_not_start_over_each_time():
    data = np.random.default_rng(0).bytes(4 << 20)
    fetched = []

    class Counted(BytesBlob):
        def _read_into(self, offset, view):
            fetched.append(len(view))
            super()._read_into(offset, view)

    blob = InflatedBlob(Counted(zlib.compress(data, 0, -zlib.MAX_WBITS), "stream"), len(data))
    for offset in range(len(data) - 9, 0, -20_000):
        assert blob.read(offset, 9) == data[offset : offset + 9]
    assert sum(fetched) < 25 * len(data)  # Starting over would take 100 times.
