"""What HDF5 costs over HTTP."""

import random

import h5py
import numpy as np
import pytest

from ckptlens.checkpoint import CkptlensError, open_checkpoint
from ckptlens.checkpoint._formats.hdf5.prefetch import Pages, prefetch
from ckptlens.checkpoint._formats.hdf5.superblock import read_superblock
from ckptlens.fs import Registry
from ckptlens.fs._backends.blob import BytesBlob
from support.hdf5 import write_transformer
from support.http_server import serve_folder


@pytest.fixture
def round_trips(monkeypatch):
    """An entry for each time that listing waits for storage: a batch, or a read that it missed."""
    trips = []
    fetch, read = Pages.fetch, Pages.read

    def counted_fetch(pages, numbers):
        trips.append("batch")
        fetch(pages, numbers)

    def counted_read(pages, offset, length):
        trips.extend(["miss"] * bool(pages.held.lacking(offset, length)))
        return read(pages, offset, length)

    monkeypatch.setattr(Pages, "fetch", counted_fetch)
    monkeypatch.setattr(Pages, "read", counted_read)
    return trips


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_a_large_model_lists_in_a_few_round_trips(tmp_path, round_trips, libver, flat):
    path = write_transformer(tmp_path / "model.h5", flat=flat, libver=libver)
    assert path.stat().st_size > 668e6
    registry = Registry()
    with serve_folder(tmp_path) as server:
        checkpoint = open_checkpoint(f"{server.url}/model.h5", registry=registry)
        assert len(checkpoint) == 291
        assert server.bytes_sent < 8e6
        assert 0 < len(round_trips) <= 20
        assert round_trips.count("miss") <= 1

        server.reset()
        open_checkpoint(f"{server.url}/model.h5", registry=registry)
        assert server.bytes_sent == 0

        row = checkpoint["embedding" if flat else "layers/embedding/vars/0"][-1]
        assert row.tolist() == [0] * 511 + [1]
        assert server.bytes_sent < 256_000


@pytest.mark.parametrize("options", [{}, {"libver": "latest", "track_order": True}])
def test_a_group_of_thousands_is_fetched_ahead_too(tmp_path, round_trips, options):
    with h5py.File(tmp_path / "wide.h5", "w", **options) as file:
        for number in range(2500):
            file.create_group(f"{number:0250}")  # Long names make the heap of links a tree.
        file["soft"] = h5py.SoftLink("/nowhere")
        file["w"] = 1
    with serve_folder(tmp_path) as server:
        assert list(open_checkpoint(f"{server.url}/wide.h5", registry=Registry())) == ["w"]
    assert 0 < len(round_trips) <= 20


def test_small_values_that_came_with_the_metadata_are_not_fetched_again(tmp_path):
    with h5py.File(tmp_path / "small.h5", "w") as file:
        for number in range(1500):
            file[str(number)] = np.full(16, number, "f4")
    with serve_folder(tmp_path) as server:
        checkpoint = open_checkpoint(f"{server.url}/small.h5", registry=Registry())
        assert server.bytes_sent > 500_000
        server.reset()
        assert checkpoint.read_all()["1499"].tolist() == [1499] * 16
        assert server.bytes_sent < 32_000


def test_a_slice_fetches_only_its_chunks_and_a_whole_read_fetches_the_index_ahead(
    tmp_path, round_trips
):
    values = np.random.default_rng(0).random((1024, 1024), "f4")
    with h5py.File(tmp_path / "data", "w", userblock_size=1 << 17) as file:
        file.create_dataset("w", data=values, chunks=(1, 512), compression=1)
    with serve_folder(tmp_path) as server:
        variable = open_checkpoint(f"{server.url}/data", registry=Registry())["w"]
        server.reset()
        np.testing.assert_array_equal(variable[500], values[500])
        assert server.bytes_sent < 128_000
        round_trips.clear()
        np.testing.assert_array_equal(variable, values)
        assert 0 < len(round_trips) <= 5


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_damage_never_stops_the_prefetcher_with_an_error(tmp_path, libver):
    with h5py.File(tmp_path / "data.h5", "w", libver=libver) as file:
        for number in range(40):
            file.create_dataset(f"g{number % 2}/{number}", data=[number], chunks=(1,))
    original, chance, followed = (tmp_path / "data.h5").read_bytes(), random.Random(0), 0
    for _ in range(300):
        data = bytearray(original)
        for _ in range(30):
            data[chance.randrange(len(data))] = chance.choice([0, 1, 0x80, 0xFF])
        blob = BytesBlob(data, "damaged")
        try:
            superblock = read_superblock(blob)
        except CkptlensError:
            continue
        pages = prefetch(blob, superblock, superblock.root, chunks=True)
        assert pages.read(100, 5000) == data[100:5100]
        followed += len(pages.held) > 1
    assert followed > 100
