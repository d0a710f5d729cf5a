import io
import zipfile

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from ckptlens.checkpoint import CorruptCheckpoint, UnsupportedFeature, open_checkpoint
from support.formats import assert_reads_as

pytestmark = pytest.mark.usefixtures("no_safety_net")

numbers = (
    npst.boolean_dtypes()
    | npst.integer_dtypes()
    | npst.unsigned_integer_dtypes()
    | npst.floating_dtypes()
    | npst.complex_number_dtypes()
)
shapes = npst.array_shapes(min_dims=0, min_side=0, max_side=5)


def npy(header, data=b""):
    return b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header + data


@given(
    npst.arrays(numbers | npst.byte_string_dtypes() | npst.unicode_string_dtypes(), shapes),
    st.sampled_from("CF"),
    st.sampled_from([np.save, np.savez, np.savez_compressed]),
)
def test_random_arrays_read_back_as_numpy_wrote_them(tmp_path, array, order, save):
    with open(tmp_path / "saved", "wb") as file:
        save(file, array.copy(order))
    [variable] = open_checkpoint(tmp_path / "saved").values()
    if array.dtype.kind == "U":
        encoded = [text.encode(errors="surrogatepass") for text in array.ravel().tolist()]
        array = np.array(encoded, object).reshape(array.shape)
    assert_reads_as(variable, array)


def test_records_and_dates_are_read_in_native_order(tmp_path):
    records = np.array([(1, 2.5), (3, -1)], [("id", ">i2"), ("score", "<f8")])
    dates = np.array(["2020-02-29"], ">M8[D]")
    np.savez(tmp_path / "a.npz", records=records, dates=dates)
    values = open_checkpoint(tmp_path / "a.npz").read_all()
    assert values["records"].tolist() == records.tolist()
    assert values["dates"].tolist() == dates.tolist()
    assert values["records"].dtype.isnative


def test_an_object_array_is_listed_but_never_unpickled(tmp_path):
    np.savez(tmp_path / "a.npz", config={"lr": 0.1}, w=np.ones(2))
    checkpoint = open_checkpoint(tmp_path / "a.npz")
    assert checkpoint["w"].read().tolist() == [1, 1]
    with pytest.raises(UnsupportedFeature, match="pickle"):
        checkpoint["config"].read()


def test_a_python_2_header_is_read(tmp_path):
    header = b"{'descr': '|u1', 'fortran_order': False, 'shape': (1L, 2L), }\n"
    (tmp_path / "a.npy").write_bytes(npy(header, b"\5\6"))
    assert open_checkpoint(tmp_path / "a.npy")["tensor"].read().tolist() == [[5, 6]]


@pytest.mark.parametrize(
    "header",
    [
        b"__import__('os').getcwd()",
        b"{'descr': '<f4', 'fortran_order': False, 'shape': (-1,)}",
        b"{'descr': [()], 'fortran_order': False, 'shape': ()}",
        b"{'descr': '<f4', 'shape': ()}",
        b"{[]: 1}",
        b"{'descr': 'nonsense', 'fortran_order': False, 'shape': ()}",
        b"{'descr': '<f4', 'fortran_order': False, 'shape': (1000000, 1000000)}",
    ],
)
def test_a_bad_header_is_refused(tmp_path, header):
    (tmp_path / "a.npy").write_bytes(npy(header, bytes(8)))
    with pytest.raises(CorruptCheckpoint, match=r"a\.npy"):
        open_checkpoint(tmp_path / "a.npy")


def test_a_flipped_bit_in_an_archive_is_caught_by_its_crc(tmp_path):
    np.savez(tmp_path / "a.npz", w=np.zeros(1000))
    data = bytearray((tmp_path / "a.npz").read_bytes())
    data[4000] ^= 1
    (tmp_path / "a.npz").write_bytes(data)
    with pytest.raises(CorruptCheckpoint, match="CRC-32"):
        open_checkpoint(tmp_path / "a.npz")["w"].read()


def archive_of(path, names, method=zipfile.ZIP_STORED):
    member = io.BytesIO()
    np.save(member, np.arange(3))
    with zipfile.ZipFile(path, "w", method) as archive:
        archive.comment = b"a comment"
        for name in names:
            archive.writestr(name, member.getvalue())
    return path


def test_zip64_records_are_followed(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    path = archive_of(tmp_path / "a.npz", ["a.npy", "b.npy"])
    assert b"PK\x06\x06" in path.read_bytes()
    assert open_checkpoint(path)["b"].read().tolist() == [0, 1, 2]


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_an_archive_that_can_be_read_two_ways_is_refused(tmp_path):
    with pytest.raises(CorruptCheckpoint, match="two members named"):
        open_checkpoint(archive_of(tmp_path / "a.npz", ["a.npy", "a.npy"]))
    path = archive_of(tmp_path / "b.npz", ["a.npy"])
    path.write_bytes(path.read_bytes().replace(b"a.npy", b"z.npy", 1))
    with pytest.raises(CorruptCheckpoint, match="disagree"):
        open_checkpoint(path)


def test_other_zip_methods_are_named_as_unsupported(tmp_path):
    with pytest.raises(UnsupportedFeature, match="zip method 12"):
        open_checkpoint(archive_of(tmp_path / "a.npz", ["a.npy"], zipfile.ZIP_BZIP2))


def test_a_member_with_the_short_header_of_old_numpy_is_still_checked(tmp_path):
    header = b"{'descr': '|u1', 'fortran_order': False, 'shape': (200,), }".ljust(69) + b"\n"
    with zipfile.ZipFile(path := tmp_path / "old.npz", "w") as archive:
        archive.writestr("a.npy", npy(header, bytes(199) + b"\7"))
    assert open_checkpoint(path)["a"].read().sum() == 7
    path.write_bytes(path.read_bytes().replace(bytes(199) + b"\7", bytes(200)))
    with pytest.raises(CorruptCheckpoint, match="CRC-32"):
        open_checkpoint(path)["a"].read()


def test_a_keras_archive_with_an_npy_asset_lists_its_weights(tmp_path):
    with h5py.File(tmp_path / "w.h5", "w") as file:
        file["layers/dense/vars/0"] = [1.0]
    np.save(tmp_path / "table.npy", np.ones(2))
    with zipfile.ZipFile(path := tmp_path / "m.keras", "w") as archive:
        archive.write(tmp_path / "table.npy", "assets/table.npy")
        archive.write(tmp_path / "w.h5", "model.weights.h5")
    assert list(open_checkpoint(path)) == ["layers/dense/vars/0"]


def test_members_that_are_not_arrays_are_pointed_out(tmp_path):
    np.savez(path := tmp_path / "run.zip.npz", a=np.ones(1))
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("model.pt", b"weights")
    assert "'model.pt'" in open_checkpoint(path).notes[0]


@pytest.mark.parametrize(
    ("record", "offset", "cause"),
    [(b"PK\1\2", 8, "disagree"), (b"PK\1\2", 10, "disagree"), (b"PK\5\6", 11, "cannot hold")],
    ids=["encryption", "method", "count"],
)
def test_a_flipped_zip_field_is_damage_and_not_a_feature(tmp_path, record, offset, cause):
    np.savez(path := tmp_path / "a.npz", a=np.ones(1))
    data = bytearray(path.read_bytes())
    data[data.index(record) + offset] ^= 1
    path.write_bytes(data)
    with pytest.raises(CorruptCheckpoint, match=cause):
        open_checkpoint(path)
