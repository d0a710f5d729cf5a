"""Compressed pieces that are large enough to be opened from their front."""

import zlib

import numpy as np
import pytest

from ckptlens.checkpoint import CorruptCheckpoint, open_checkpoint, verify
from ckptlens.checkpoint._formats.dcp import pieces
from support.dcp import compressed, write_dcp

pytestmark = pytest.mark.usefixtures("no_safety_net")

VALUES = np.random.default_rng(0).random((300, 200), "f4")
CRC = zlib.crc32(VALUES).to_bytes(4, "little")


def written(folder, edit):
    write_dcp(folder, VALUES, (1, 1), compress=lambda archive: compressed(edit(archive)))
    return open_checkpoint(folder)["w"]


def last_replaced(old, new):
    def edit(archive):
        before, found, after = archive.rpartition(old)
        assert found
        return before + new + after

    return edit


@pytest.fixture
def from_the_front(monkeypatch):
    monkeypatch.delattr(pieces, "measure")


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (last_replaced(VALUES[-1].tobytes(), VALUES[0].tobytes()), "CRC"),
        (last_replaced(CRC, b"1234"), "CRC"),
        (last_replaced(b"data/0", b"data/1"), "disagree"),
        (lambda archive: archive[:-30], "directory"),
        (lambda archive: archive + bytes(200_000), "follow"),
        (lambda archive: archive[:-5000], "decompresses to"),
    ],
)
def test_damage_is_found_by_a_whole_read_and_by_verify(tmp_path, from_the_front, edit, cause):
    with pytest.raises(CorruptCheckpoint, match=cause):
        written(tmp_path, edit).read()
    assert not verify(tmp_path).ok


def test_damage_after_the_values_is_found_by_verify(tmp_path, from_the_front):
    assert np.array_equal(written(tmp_path, last_replaced(b"3\nPK", b"4\nPK")).read(), VALUES)
    assert not verify(tmp_path).ok


@pytest.mark.parametrize("crc", [CRC, bytes(4)])
def test_values_count_as_checksummed_only_with_a_crc(tmp_path, from_the_front, crc):
    variable = written(tmp_path, lambda archive: archive.replace(CRC, crc))
    assert np.array_equal(variable[::-7, 3], VALUES[::-7, 3])
    assert variable._verify() == any(crc)
    assert np.array_equal(variable.read(), VALUES)


def test_an_archive_that_is_laid_out_otherwise_is_read_by_its_directory(tmp_path):
    variable = written(tmp_path, lambda archive: archive.replace(b"byteorder", b"something"))
    assert np.array_equal(variable.read(), VALUES)


@pytest.mark.full
def test_what_pytorch_writes_is_opened_from_its_front(tmp_path, from_the_front):
    import torch
    import torch.distributed.checkpoint as dcp
    from torch.distributed.checkpoint._extension import ZStandard

    whole = torch.from_numpy(VALUES)
    state = {"plain": whole, "turned": whole.T, "part": whole[50:], "wide": whole.double()}
    dcp.save(state, storage_writer=dcp.FileSystemWriter(tmp_path, _extensions=[ZStandard()]))
    with open_checkpoint(tmp_path) as checkpoint:
        for name, tensor in state.items():
            assert np.array_equal(checkpoint[name].read(), tensor.numpy())
            assert checkpoint[name]._verify()
