"""What a single pass over compressed chunks leaves behind, and what it finds."""

import h5py
import numpy as np
import pytest

from ckptlens.checkpoint import open_checkpoint, verify
from ckptlens.checkpoint._operations.convert import encoding
from ckptlens.checkpoint._operations.execution import in_order, restaging
from ckptlens.fs._internal import keeper
from support.http_server import serve_folder
from support.layouts import LAYOUTS, VALUES


@pytest.mark.parametrize("layout", ["Orbax columns", "Orbax rows", "HDF5 gzip columns"])
def test_a_download_of_a_slice_does_not_keep_every_chunk_that_it_cuts(
    layout, tmp_path, monkeypatch
):
    monkeypatch.setattr(encoding, "CHUNK_BYTES", 256 << 10)
    for module in in_order, restaging:
        monkeypatch.setattr(module, "CROSSED_BYTES", 512 << 10)
    index = np.s_[1000:20:-1, :-7]
    with open_checkpoint(LAYOUTS[layout](tmp_path)[0]) as checkpoint:
        before = set(keeper._order)
        pieces = encoding.encode_tensor(checkpoint["w"], index, "raw").pieces
        assert b"".join(pieces) == VALUES[index].tobytes()
        assert len(set(keeper._order) - before) <= 8  # Of 16 chunks, or 64.


@pytest.mark.parametrize("finite", [False, True])
def test_verify_finds_damage_in_any_chunk_with_or_without_the_search(tmp_path, finite):
    with h5py.File(path := tmp_path / "model.h5", "w") as file:
        stored = file.create_dataset("w", data=VALUES[:50, :70], chunks=(32, 32), fletcher32=True)
        chunks = [stored.id.get_chunk_info(number) for number in range(6)]
    assert verify(path, finite=finite).checksum_good == 1
    for chunk in chunks:
        damaged = bytearray(path.read_bytes())
        damaged[chunk.byte_offset + chunk.size - 9] ^= 1
        (tmp_path / "damaged.h5").write_bytes(damaged)
        [problem] = verify(tmp_path / "damaged.h5", finite=finite).problems
        assert "Fletcher-32" in problem.message


def test_filtered_chunks_share_requests_though_a_slice_takes_a_part_of_each(tmp_path):
    with h5py.File(tmp_path / "model.h5", "w") as file:
        file.create_dataset("w", data=VALUES, chunks=(256, 256), fletcher32=True)
    with serve_folder(tmp_path) as server, open_checkpoint(f"{server.url}/model.h5") as checkpoint:
        server.reset()
        assert np.array_equal(checkpoint["w"][::2, ::3], VALUES[::2, ::3])
        assert server.request_count < 8  # There are 16 chunks.
