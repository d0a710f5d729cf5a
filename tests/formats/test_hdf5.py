"""HDF5 types, layouts, links and metadata, with h5py as the judge."""

import ctypes
import io
import json
import tarfile
import zipfile
import zlib
from unittest.mock import patch

import h5py
import ml_dtypes
import numpy as np
import pytest
from h5py import h5d, h5p, h5s, h5t
from hypothesis import strategies as st

from ckptlens.checkpoint import (
    CorruptCheckpoint,
    LimitExceeded,
    UnknownFormat,
    UnsupportedFeature,
    open_checkpoint,
)
from ckptlens.checkpoint._formats.hdf5.listing import open_file
from ckptlens.checkpoint._formats.hdf5.pool import pool
from ckptlens.checkpoint._support import errors
from ckptlens.fs import Blob
from support.formats import assert_reads_as, case_path, expected
from support.hdf5 import read_with_h5py
from support.source_contract import SourceContract, counting

VALUES = np.random.default_rng(0).integers(0, 100, (13, 11))
LIBVERS = pytest.mark.parametrize("libver", ["earliest", "latest"])


@pytest.fixture(autouse=True)
def _no_safety_net():
    with patch.object(errors, "_LIKELY_BUGS", ()):
        yield


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.h5"


def assert_reads_like_h5py(path):
    arrays = read_with_h5py(path)
    with open_checkpoint(path) as checkpoint:
        assert arrays
        assert set(checkpoint) == set(arrays)
        for name, values in arrays.items():
            assert_reads_as(checkpoint[name], values)
            checkpoint[name]._verify()


def create(file, name, datatype, values, creation=None, mtype=None):
    """A dataset of a type or with settings that h5py's high-level interface cannot ask for."""
    dataset = h5d.create(
        file.id, name.encode(), datatype, h5s.create_simple(values.shape), creation
    )
    dataset.write(h5s.ALL, h5s.ALL, values, mtype)


def compact():
    creation = h5p.create(h5p.DATASET_CREATE)
    creation.set_layout(h5d.COMPACT)
    return creation


@LIBVERS
@pytest.mark.parametrize("user_block", [0, 512, 16384])
def test_every_layout_reads_behind_any_user_block(path, libver, user_block):
    with h5py.File(path, "w", libver=libver, userblock_size=user_block) as file:
        for dtype in "<f2", ">f8", ">c8", "?", "i1", ">u4", "S3":
            values = VALUES.astype(dtype)
            file[f"contiguous/{dtype}"] = values
            file.create_dataset(f"chunked/{dtype}", data=values, chunks=(4, 5))
            file.create_dataset(f"gzip/{dtype}", data=values, chunks=(4, 5), compression=1)
            create(file, f"compact {dtype}", h5t.py_create(values.dtype, True), values, compact())
        file.create_dataset("unwritten", (3, 4), ">f4", fillvalue=1.5)
        file.create_dataset("no chunks", (9, 9), "i2", chunks=(2, 2), fillvalue=7)
        file.create_dataset("some chunks", (40, 40), ">f4", chunks=(3, 3), fillvalue=-1)[
            2:8, 30
        ] = 5
        file.create_dataset("no rows", (0, 4), "f4", maxshape=(None, 4))
    assert_reads_like_h5py(path)


@LIBVERS
def test_chunks_are_placed_rightly_whichever_axes_can_grow(path, libver):
    values = np.arange(6 * 6 * 6, dtype="i4").reshape(6, 6, 6)
    with h5py.File(path, "w", libver=libver) as file:
        for bound in 6, 11:
            for mask in range(8):
                most = [None if mask >> axis & 1 else bound for axis in range(3)]
                file.create_dataset(
                    str(most) + str(bound), data=values, chunks=(2, 3, 2), maxshape=most
                )
        file.create_dataset("one chunk", data=values, chunks=values.shape, compression="gzip")
        file.create_dataset("shrunk", data=values, chunks=(2, 2, 2)).resize((3, 5, 1))
    assert_reads_like_h5py(path)


class TestChunkedSources(SourceContract):
    passes = None  # The child keeps what it has read, so the blob does not see what a pass costs.

    def build(self, draw, storage):
        values = counting(draw(st.lists(st.integers(1, 7), min_size=1, max_size=3)))
        chunks = tuple(draw(st.integers(1, size)) for size in values.shape)
        compression = draw(st.sampled_from([None, "gzip", "lzf"]))
        with h5py.File(stream := io.BytesIO(), "w") as file:
            file.create_dataset("w", data=values, chunks=chunks, compression=compression)
        source = open_file(storage.blob(stream.getvalue()), 0)["w"]._resolve()
        assert source.grain == chunks
        return source, values


def test_every_filter_that_h5py_has_is_undone(path):
    with h5py.File(path, "w") as file:
        for compression in None, "gzip", "lzf", "szip":
            for dtype in "u1", ">i2", "f8":
                for shuffle, fletcher32 in (True, False), (False, True), (True, True):
                    file.create_dataset(
                        f"{compression} {dtype} {shuffle} {fletcher32}",
                        data=VALUES.astype(dtype),
                        chunks=(7, 5),
                        compression=compression,
                        shuffle=shuffle,
                        fletcher32=fletcher32,
                    )
        file.create_dataset("scaled", data=VALUES / 8, scaleoffset=3, chunks=(7, 5))
        for byte in 0, 255:  # Sums that are zero, and that only wrap round to it.
            same = np.full(300_001, byte, "u1")
            file.create_dataset(f"all {byte}", data=same, chunks=same.shape, fletcher32=True)
        narrow = h5t.STD_I32LE.copy()
        narrow.set_precision(19)
        creation = h5p.create(h5p.DATASET_CREATE)
        creation.set_chunk((7, 5))
        creation.set_filter(h5py.h5z.FILTER_NBIT)
        create(file, "nbit", narrow, VALUES - 50, creation)
        creation = h5p.create(h5p.DATASET_CREATE)
        creation.set_chunk((7, 5))
        creation.set_fletcher32()
        creation.set_shuffle()
        creation.set_deflate(1)
        create(file, "checksum first", h5t.STD_I64LE, VALUES, creation)
        skipping = file.create_dataset("skipped", (4,), "i4", chunks=(2,), compression="gzip")
        skipping.id.write_direct_chunk((0,), np.array([1, 2], "i4").tobytes(), filter_mask=1)
    assert_reads_like_h5py(path)


def test_edge_chunks_that_skip_the_filters_are_not_unshuffled(path):
    creation = h5p.create(h5p.DATASET_CREATE)
    creation.set_chunk((7, 5))
    creation.set_shuffle()
    library = ctypes.CDLL(h5py.defs.__file__)  # h5py does not wrap this setting.
    assert library.H5Pset_chunk_opts(ctypes.c_int64(creation.id), 2) == 0
    with h5py.File(path, "w", libver="latest") as file:
        create(file, "w", h5t.STD_I64LE, VALUES, creation)
    assert_reads_like_h5py(path)


def test_unusual_number_layouts_are_converted_and_never_reinterpreted(path):
    shifted = h5t.STD_I32LE.copy()
    shifted.set_precision(12)
    shifted.set_offset(5)
    rebiased = h5t.IEEE_F32LE.copy()
    rebiased.set_ebias(120)
    brain = h5t.IEEE_F32BE.copy()
    brain.set_fields(15, 7, 8, 0, 7)
    brain.set_precision(16)
    brain.set_size(2)
    with h5py.File(path, "w") as file:
        create(file, "shifted", shifted, VALUES - 50)
        create(file, "rebiased", rebiased, VALUES / 4)
        create(file, "brain", brain, VALUES / 4)
        create(file, "bits", h5t.STD_B16BE, VALUES.astype("u2"), mtype=h5t.STD_B16LE)
        file["enum"] = (VALUES % 2).astype(h5py.enum_dtype({"off": 0, "on": 1}, ">i2"))
        file["named type"] = np.dtype(">f4")
        file.create_dataset("committed", data=VALUES, dtype=file["named type"])
        for chunks in None, (2,):
            rows = file.create_dataset(f"array type {chunks}", (13,), "(11,)>i4", chunks=chunks)
            rows[...] = VALUES
    assert_reads_like_h5py(path)
    with open_checkpoint(path) as checkpoint:
        np.testing.assert_array_equal(checkpoint["shifted"], VALUES - 50)
        assert checkpoint["brain"].nbytes == 2 * VALUES.size


def test_records_and_long_doubles_keep_their_values(path):
    record = np.dtype([("a", ">i2"), ("b", "<f8", (2,)), ("c", [("d", "S3")])], align=True)
    records = np.array([(n, (n / 2, -n), (b"xy",)) for n in range(9)], record)
    with h5py.File(path, "w") as file:
        file["records"] = records
        file["long"] = np.arange(5, dtype=np.longdouble) / 3
        file["times"] = np.arange(3).astype(h5py.opaque_dtype("M8[s]"))
    with open_checkpoint(path) as checkpoint:
        for name, values in read_with_h5py(path).items():
            read = checkpoint[name][::-2]
            assert read.dtype == values.dtype.newbyteorder("=")
            np.testing.assert_array_equal(read, values[::-2])


def test_strings_lose_their_padding_as_in_h5py(path):
    spaced = h5t.C_S1.copy()
    spaced.set_size(6)
    spaced.set_strpad(h5t.STR_SPACEPAD)
    many = np.array([str(n) * (n % 4) for n in range(70_000)], h5py.string_dtype())
    with h5py.File(path, "w") as file:
        create(file, "spaced", spaced, np.array([b"a b", b"", b"abcdef"]))
        file["scalar"] = "naïve"
        file["inner zero"] = np.array([b"a\0b", b"c"])
        file.create_dataset("gzip", data=many[:50].reshape(5, 10), compression="gzip")
        file.create_dataset("unwritten", (3,), h5py.string_dtype())
        file["many"] = many
    assert_reads_like_h5py(path)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_opaque_bytes_take_the_dtype_that_an_attribute_names(path, name):
    values = (VALUES / 8).astype(getattr(ml_dtypes, name))
    raw = values.view(f"V{values.itemsize}")
    with h5py.File(path, "w") as file:
        for compression in None, "gzip", "lzf":
            dataset = file.create_dataset(str(compression), data=raw, compression=compression)
            dataset.attrs["dtype"] = name
        file["unlabelled"] = raw
        file.create_dataset("mislabelled", data=raw).attrs["dtype"] = "float64"
    with open_checkpoint(path) as checkpoint:
        for key in "None", "gzip", "lzf":
            assert_reads_as(checkpoint[key], values)
        for key in "unlabelled", "mislabelled":
            assert_reads_as(checkpoint[key], raw)


@pytest.mark.parametrize("tag", [b"<9M8[s]", b"<2i4", b"<i2"])
def test_opaque_bytes_whose_tag_names_a_dtype_that_does_not_fit_are_not_read(path, tag):
    datatype = h5t.create(h5t.OPAQUE, 8)
    datatype.set_tag(b"NUMPY:" + tag)
    with h5py.File(path, "w") as file:
        create(file, "w", datatype, np.zeros(3, "V8"), mtype=datatype)
    variable = open_checkpoint(path)["w"]
    with pytest.raises(UnsupportedFeature, match="no array form"):
        variable.read()


@LIBVERS
def test_each_dataset_is_listed_once_and_other_links_are_skipped(path, libver):
    with h5py.File(path, "w", libver=libver, track_order=True) as file:
        file["z/w"] = VALUES
        file["a.b"] = file["a/tied"] = file["z/w"]
        file["a/loop"] = file["/"]
        file["soft"] = h5py.SoftLink("/z/w")
        file["dangling"] = h5py.SoftLink("/nowhere")
        file["outside"] = h5py.ExternalLink("other.h5", "/z")
    assert_reads_like_h5py(path)
    assert "'outside'" in open_checkpoint(path).notes[0]


def test_a_name_that_is_not_utf8_stays_reachable(path):
    with h5py.File(path, "w") as file:
        file.create_dataset(b"caf\xe9", data=VALUES, compression="lzf")
    assert_reads_as(open_checkpoint(path)["caf\udce9"], VALUES)


def virtual(file, name, source_file, source_name, **options):
    layout = h5py.VirtualLayout((14, 11), VALUES.dtype, **options)
    layout[1:] = h5py.VirtualSource(source_file, source_name, VALUES.shape)
    file.create_virtual_dataset(name, layout, fillvalue=-1)


def test_a_virtual_dataset_over_its_own_file_is_read(path):
    with h5py.File(path, "w") as file:
        file["source"] = VALUES
        virtual(file, "view", ".", "source")
    assert_reads_like_h5py(path)


def test_values_in_other_files_are_listed_and_never_read(path, tmp_path):
    other, raw = str(tmp_path / "other.h5"), tmp_path / "secret"
    raw.write_bytes(VALUES.tobytes())
    with h5py.File(other, "w") as file:
        file["source"] = VALUES
    with h5py.File(path, "w") as file:
        file["source"] = VALUES + 1
        file.create_dataset("raw", VALUES.shape, VALUES.dtype, external=str(raw))
        file["link"] = h5py.ExternalLink(other, "/source")
        virtual(file, "virtual", other, "source")
        virtual(file, "virtual over raw", ".", "raw")
        virtual(file, "virtual over link", ".", "link")
        growing = h5py.VirtualLayout(VALUES.shape, VALUES.dtype, maxshape=(None, 11))
        rows = h5py.VirtualSource(other, "source", VALUES.shape, maxshape=(None, 11))
        growing[: h5s.UNLIMITED] = rows[: h5s.UNLIMITED]
        file.create_virtual_dataset("growing", growing)
    with open_checkpoint(path) as checkpoint:
        assert checkpoint["raw"].shape == VALUES.shape
        assert len(checkpoint) == 6
        for name in checkpoint.keys() - {"source"}:
            with pytest.raises(UnsupportedFeature, match="another file"):
                checkpoint[name].read()
        assert_reads_as(checkpoint["source"], VALUES + 1)


def test_a_virtual_dataset_without_its_source_is_not_passed_off_as_fill_values(path):
    with h5py.File(path, "w") as file:
        virtual(file, "orphan", ".", "gone")
        virtual(file, "circle", ".", "circle")
        virtual(file, "over a group", ".", file.create_group("group").name)
    checkpoint = open_checkpoint(path)
    assert len(checkpoint) == 3
    for variable in checkpoint.values():
        with pytest.raises(CorruptCheckpoint, match=variable.name):
            variable.read()


def test_what_has_no_array_form_is_listed_and_hides_nothing(path):
    with h5py.File(path, "w") as file:
        file["fine"] = VALUES
        file["null"] = h5py.Empty("f4")
        file.create_dataset("ragged", (2,), h5py.vlen_dtype("i4"))
        file.create_dataset("reference", (2,), h5py.ref_dtype)
        plugin = file.create_dataset(
            "plugin", (2,), "u1", compression=32015, allow_unknown_filter=True
        )
        plugin.id.write_direct_chunk((0,), b"??")
    reasons = {"null": "null", "ragged": "ragged", "reference": "reference", "plugin": "32015"}
    with open_checkpoint(path) as checkpoint:
        assert (checkpoint["null"].shape, checkpoint["null"].nbytes) == ((), 0)
        for name, reason in reasons.items():
            with pytest.raises(UnsupportedFeature, match=f"'{name}' .*{reason}"):
                checkpoint[name].read()
        assert_reads_as(checkpoint["fine"], VALUES)


def test_attributes_are_plain_metadata(path):
    with h5py.File(path, "w") as file:
        file["g/w"] = VALUES
        file.attrs.update(text="é", names=np.array([b"a", b"bc"]), rate=np.float32(0.5), on=True)
        file.attrs.update(none=h5py.Empty("f4"), z=1j, link=file["g"].ref)
        file["g/w"].attrs.update(grid=np.eye(2, dtype=">i2"), hollow=np.zeros((10**9, 0)))
    assert open_checkpoint(path).metadata == {
        "text": "é",
        "names": ["a", "bc"],
        "rate": 0.5,
        "on": True,
        "none": None,
        "z": [0.0, 1.0],
        "link": "<HDF5 object reference>",
        "/g/w": {"grid": [[1, 0], [0, 1]], "hollow": []},
    }


@pytest.mark.parametrize("option", [{"fletcher32": True}, {"compression": "gzip"}])
def test_a_damaged_chunk_fails_its_checksum_and_spares_the_others(path, option):
    with h5py.File(path, "w") as file:
        chunk = file.create_dataset("w", data=VALUES, chunks=(7, 11), **option).id.get_chunk_info(1)
    variable = open_checkpoint(path)["w"]
    assert variable._verify()
    data = bytearray(path.read_bytes())
    data[chunk.byte_offset + chunk.size // 2] ^= 1
    path.write_bytes(data)
    variable = open_checkpoint(path)["w"]
    np.testing.assert_array_equal(variable[:7], VALUES[:7])
    with pytest.raises(CorruptCheckpoint, match=r"'w': the chunk at \[7, 0\]"):
        variable.read()


def test_a_shuffle_of_no_width_is_damage(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("w", data=VALUES, shuffle=True)
    data = bytearray(path.read_bytes())
    data[data.index(b"shuffle\0") + 8] = 0
    path.write_bytes(data)
    with pytest.raises(CorruptCheckpoint, match=r"'w'.*no width"):
        open_checkpoint(path)["w"].read()


def test_a_chunk_cannot_inflate_past_its_shape(path):
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("w", (4,), "u1", compression="gzip")
        dataset.id.write_direct_chunk((0,), zlib.compress(bytes(10**7)))
    with pytest.raises(CorruptCheckpoint, match="more than its shape"):
        open_checkpoint(path)["w"].read()


def test_a_small_file_that_claims_terabytes_lists_and_slices_but_is_not_read_whole(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("unwritten", (1 << 20, 1 << 20), "f4")
        file.create_dataset("chunked", (1 << 20, 1 << 20), "f4", chunks=(8, 8))[5, 5] = 1
        file.create_dataset("lzf", (1 << 20, 1 << 20), "f4", chunks=(8, 8), compression="lzf")
        file.create_dataset("specks", (9_000_000,), "u1", chunks=(1,))[17] = 1
    with open_checkpoint(path) as checkpoint:
        assert checkpoint["specks"].read().nonzero()[0].tolist() == [17]
        for name in "unwritten", "chunked", "lzf":
            assert checkpoint[name][:9, :9].sum() == (name == "chunked")
            with pytest.raises(LimitExceeded, match="expansion_bytes"):
                checkpoint[name].read()


@pytest.mark.parametrize("limit", ["nesting", "variables", "chunks"])
def test_a_limit_is_named_when_it_is_passed(path, monkeypatch, limit):
    with h5py.File(path, "w") as file:
        for name in "a/b/c/w", "x", "y":
            file.create_dataset(name, data=VALUES, chunks=(4, 4))
    monkeypatch.setenv(f"CKPTLENS_LIMIT_{limit.upper()}", "2")
    with pytest.raises(LimitExceeded, match=f"{limit} = 2"):
        open_checkpoint(path)["x"][0, 0]


def test_a_cut_file_is_refused_and_partly_readable(path):
    with h5py.File(path, "w") as file:
        file["first"], file["last"] = VALUES, np.zeros(9000)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(CorruptCheckpoint, match="stopped early"):
        open_checkpoint(path)
    with open_checkpoint(path, partial=True) as checkpoint:
        assert_reads_as(checkpoint["first"], VALUES)
        with pytest.raises(CorruptCheckpoint):
            checkpoint["last"].read()
    for size in 8, 30, 200:
        path.with_name("short").write_bytes(path.read_bytes()[:size])
        with pytest.raises(CorruptCheckpoint, match="stopped early"):
            open_checkpoint(path.with_name("short"))


def test_one_damaged_header_is_a_problem_that_hides_no_other_dataset(path):
    with h5py.File(path, "w") as file:
        file["a"], file["b"], file["c"] = VALUES, VALUES, VALUES
        address = h5py.h5o.get_info(file["b"].id).addr
    data = bytearray(path.read_bytes())
    data[address] = 9
    path.write_bytes(data)
    with pytest.raises(CorruptCheckpoint, match="'b' is damaged"):
        open_checkpoint(path)
    assert list(open_checkpoint(path, partial=True)) == ["a", "c"]


def test_a_tar_of_hdf5_files_is_not_taken_for_its_first_member(tmp_path):
    with tarfile.open(tmp_path / "all.tar", "w", format=tarfile.USTAR_FORMAT) as archive:
        archive.add(case_path("hdf5/chunks-latest"), "a.h5")
        archive.add(case_path("hdf5/chunks-latest"), "b.h5")
    with pytest.raises(UnknownFormat, match="holds 2 checkpoints"):
        open_checkpoint(tmp_path / "all.tar")


def repacked(path, compression=zipfile.ZIP_STORED, **replaced):
    with zipfile.ZipFile(case_path("hdf5/keras3-archive")) as old:
        members = {name: old.read(name) for name in old.namelist()} | replaced
    with zipfile.ZipFile(path, "w", compression) as new:
        for name, data in members.items():
            if data is not None:
                new.writestr(name, data)
    return path


def test_a_keras_archive_gives_its_version_and_its_configuration_as_text():
    metadata = open_checkpoint(case_path("hdf5/keras3-archive")).metadata
    assert metadata["keras_version"].startswith("3.")
    assert json.loads(metadata["config"])["class_name"] == "Sequential"


def test_a_keras_archive_reads_after_being_deflated_or_unpacked(tmp_path):
    original = open_checkpoint(case_path("hdf5/keras3-archive")).read_all()
    assert original
    zipfile.ZipFile(repacked(tmp_path / "a.keras", zipfile.ZIP_DEFLATED)).extractall(tmp_path / "b")
    for name in "a.keras", "b":
        with open_checkpoint(tmp_path / name) as checkpoint:
            assert set(checkpoint) == set(expected("hdf5/keras3-archive")["variables"])
            for key, values in original.items():
                assert_reads_as(checkpoint[key], values)


def test_the_checks_of_a_keras_archive_cover_its_weights(tmp_path):
    path = repacked(tmp_path / "model.keras")
    assert {variable._verify() for variable in open_checkpoint(path).values()} == {True}
    data = bytearray(path.read_bytes())
    data[data.index(open_checkpoint(path)["layers/dense/vars/0"].read().tobytes())] ^= 1
    path.write_bytes(data)
    checks = open_checkpoint(path)._listing.checks
    with pytest.raises(CorruptCheckpoint, match=r"model\.weights\.h5.*CRC-32"):
        [check.run() for check in checks]


def test_a_keras_archive_without_hdf5_weights_says_so(tmp_path):
    path = repacked(tmp_path / "a.keras", **{"model.weights.h5": None, "model.weights.npz": b""})
    with pytest.raises(UnsupportedFeature, match="npz"):
        open_checkpoint(path)
    with pytest.raises(CorruptCheckpoint, match="not an HDF5 file"):
        open_checkpoint(repacked(tmp_path / "b.keras", **{"model.weights.h5": b"<html>"}))


def test_contiguous_values_need_no_child(path):
    with h5py.File(path, "w") as file:
        file["w"] = VALUES
    variable = open_checkpoint(path)["w"]
    pool.stop_idle()
    assert_reads_as(variable, VALUES)
    assert not pool._idle


@pytest.mark.parametrize("user_block", [0, 512])
def test_only_contiguous_little_endian_values_are_plain_rows(path, user_block):
    with h5py.File(path, "w", userblock_size=user_block) as file:
        for number, dtype in enumerate(["<f4", "<f4", "?", "<c8", "i1"]):
            file[f"plain/{number}"] = (VALUES - number).astype(dtype)
        file["big-endian"], file["text"] = VALUES.astype(">f4"), VALUES.astype("S3")
        file.create_dataset("chunked", data=VALUES, chunks=(4, 5))
    checkpoint = open_checkpoint(path)
    plain = [row for row in checkpoint._listing if isinstance(row.place, Blob)]
    assert [row.name for row in plain] == [f"plain/{number}" for number in range(5)]
    assert plain[0].spec is plain[1].spec
    arrays = checkpoint.read_all()
    for name, values in read_with_h5py(path).items():
        np.testing.assert_array_equal(arrays.pop(name), values)
    assert not arrays
