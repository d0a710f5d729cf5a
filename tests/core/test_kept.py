"""What reads leave behind is weighed, goes with its checkpoint, and is never another version's."""

import gc
import os

import h5py
import numpy as np
import pytest

from ckptlens.checkpoint import open_checkpoint
from ckptlens.checkpoint._formats.hdf5 import filters
from ckptlens.fs._internal import Shelf, keeper
from support.pytorch import mapping, tensor, write_archive

VALUES = np.random.default_rng(0).standard_normal((256, 512), "f4")


@pytest.fixture(autouse=True)
def nothing_kept():
    Shelf().put("evicts what other tests left", b"", 2 * keeper.max_bytes)


def chunked(path, values=VALUES):
    with h5py.File(draft := path.with_suffix(".draft"), "w") as file:
        file.create_dataset("w", data=values, chunks=(64, 256), compression=1)
    os.replace(draft, path)
    return path


def test_row_after_row_decodes_each_chunk_once_and_closing_frees_them(tmp_path, monkeypatch):
    decodes, undo = [], filters.undo
    monkeypatch.setattr(filters, "undo", lambda *x: decodes.append(1) or undo(*x))
    with open_checkpoint(chunked(tmp_path / "model.h5")) as checkpoint:
        assert np.array_equal([checkpoint["w"][row] for row in range(256)], VALUES)
        assert len(decodes) == 8
        assert VALUES.nbytes < keeper.nbytes < 1.1 * VALUES.nbytes
    assert keeper.nbytes == 0


def test_a_whole_read_keeps_no_values(tmp_path):
    checkpoint = open_checkpoint(chunked(tmp_path / "model.h5"))
    assert np.array_equal(checkpoint["w"], VALUES)
    assert keeper.nbytes < 4096


def test_a_new_version_never_gets_the_chunks_of_the_old(tmp_path):
    old = open_checkpoint(chunked(tmp_path / "model.h5"))["w"]
    assert np.array_equal(old[::2], VALUES[::2])
    new = open_checkpoint(chunked(tmp_path / "model.h5", -VALUES))["w"]
    assert np.array_equal(new[::2], -VALUES[::2])


@pytest.mark.parametrize("room", [0, 200_000])
def test_checkpoints_share_the_bound_and_read_rightly_within_any(tmp_path, monkeypatch, room):
    monkeypatch.setattr(keeper, "max_bytes", room)
    variables = [open_checkpoint(chunked(tmp_path / f"{n}.h5", VALUES + n))["w"] for n in range(3)]
    for row in 0, 1, 200:
        for number, variable in enumerate(variables):
            assert np.array_equal(variable[row], VALUES[row] + number)
            assert keeper.nbytes <= max(room, 4096)


def test_places_to_resume_deflate_from_go_when_nothing_refers_to_the_checkpoint(tmp_path):
    opcodes = mapping(w=tensor(count=VALUES.size, shape=(VALUES.size,)))
    write_archive(tmp_path / "model.pt", opcodes, {"0": VALUES}, method=8)
    checkpoint = open_checkpoint(tmp_path / "model.pt")
    assert checkpoint["w"][70_000] == VALUES.flat[70_000]
    assert keeper.nbytes > 40_000
    del checkpoint
    gc.collect()
    assert keeper.nbytes == 0
