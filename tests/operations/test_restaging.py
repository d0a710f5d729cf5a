import tempfile

import h5py
import numpy as np
import pytest

from ckptlens.checkpoint import CorruptCheckpoint, StorageError, convert, diff
from ckptlens.checkpoint._operations.convert import read_ahead
from ckptlens.checkpoint._operations.diff import pairs
from ckptlens.checkpoint._operations.execution import in_order, restaging
from ckptlens.fs import BlockCache, Registry
from support.http_server import serve_folder

VALUES = np.random.default_rng(0).random((61, 7, 1, 1303), "f4")


@pytest.fixture(autouse=True)
def small_boxes(monkeypatch):
    for module in pairs, in_order, restaging:
        monkeypatch.setattr(module, "CROSSED_BYTES", 200_000)
    monkeypatch.setattr(read_ahead, "CHUNK_BYTES", 20_000)


@pytest.fixture
def column_major(tmp_path):
    np.savez(tmp_path / "in.npz", w=np.asfortranarray(VALUES))
    return tmp_path / "in.npz"


@pytest.mark.parametrize("job", ["convert", "diff"])
def test_a_column_major_tensor_is_fetched_once(column_major, saved, tmp_path, job):
    registry = Registry(cache=BlockCache(max_bytes=0))
    with serve_folder(tmp_path) as server:
        url = f"{server.url}/in.npz"
        if job == "convert":
            written = convert(url, tmp_path / "out.npz", registry=registry)
            np.testing.assert_array_equal(np.load(written.uri)["w"], VALUES)
        else:
            assert diff(saved({"w": VALUES}), url, registry=registry).same
    assert VALUES.nbytes <= server.bytes_sent < 1.5 * VALUES.nbytes


def test_chunks_that_run_down_the_columns_come_out_in_order(tmp_path):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file.create_dataset("w", data=VALUES, chunks=(61, 7, 1, 50), compression="lzf")
    written = convert(tmp_path / "in.h5", tmp_path / "out.npz")
    np.testing.assert_array_equal(np.load(written.uri)["w"], VALUES)


def test_a_transposed_pair_is_compared_to_its_last_element(saved):
    turned = VALUES[:, :, 0].transpose(2, 0, 1).copy()
    a = saved({"w": VALUES})
    assert diff(a, saved({"w": turned}, "b.safetensors"), by_content=True).same
    turned[-1, -1, -1] += 1
    assert not diff(a, saved({"w": turned}, "c.safetensors"), by_content=True).same


def test_a_flipped_bit_in_a_column_major_tensor_is_not_converted(column_major, tmp_path):
    data = bytearray(column_major.read_bytes())
    data[len(data) // 2] ^= 1
    column_major.write_bytes(data)
    with pytest.raises(CorruptCheckpoint, match="checksum"):
        convert(column_major, tmp_path / "out.npz")


def test_having_no_room_for_the_copy_says_what_to_do(column_major, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    with pytest.raises(StorageError, match="TMPDIR"):
        convert(column_major, tmp_path / "out.npz")
    assert not (tmp_path / "out.npz").exists()
