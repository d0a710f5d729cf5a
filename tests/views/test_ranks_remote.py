"""What listing and slicing a save of several ranks costs in requests, bytes and memory."""

import threading
import tracemalloc

import numpy as np
import pytest

from ckptlens.checkpoint import open_checkpoint
from ckptlens.fs import Registry
from support.builders import write_safetensors
from support.formats import FIXTURES, digest, expected
from support.http_server import serve_folder
from support.ranks import save_like_torch, write_zero

RANKS = 4
WEIGHT = np.arange(4096 * 1024, dtype="f4").reshape(4096, 1024)  # 16 MB, and 4 kB a row.
AROUND = 200_000  # What a file's header, or a request's rounding to blocks, may add.


def write_llama(folder):
    for rank, piece in enumerate(np.split(WEIGHT, RANKS)):
        tensors = {"layers.0.attention.wq.weight": np.ones((1, RANKS)), "output.weight": piece}
        save_like_torch(tensors, folder / f"consolidated.{rank:02}.pth")


def write_shards(folder):
    for rank, piece in enumerate(np.split(WEIGHT, RANKS)):
        offsets = f'{{"output.weight": {{"saved_offsets": [{rank * len(piece)}, 0]}}}}'
        path = folder / f"shard-{rank + 1:05}-model-00001-of-00001.safetensors"
        write_safetensors(path, {"output.weight": piece}, {"DCP_SHARDING_INFO": offsets})


@pytest.mark.parametrize(
    "write",
    [
        lambda folder: write_zero(folder, {"output.weight": WEIGHT}, RANKS, stage=2),
        lambda folder: write_zero(folder, {"output.weight": WEIGHT}, RANKS, stage=3),
        write_llama,
        write_shards,
    ],
    ids=["zero2", "zero3", "llama", "dcp"],
)
def test_listing_reads_no_values_and_a_slice_fetches_about_its_bytes(tmp_path, write):
    write(tmp_path / "save")
    with serve_folder(tmp_path) as server:
        checkpoint = open_checkpoint(f"{server.url}/save", registry=Registry(), view="model")
        assert server.bytes_sent < RANKS * AROUND
        for rows in np.s_[1000:1256], np.s_[3500]:  # The first lies on two ranks.
            server.reset()
            assert np.array_equal(checkpoint["output.weight"][rows], WEIGHT[rows])
            assert server.bytes_sent < WEIGHT[rows].nbytes + 2 * AROUND
            assert server.request_count <= 8


@pytest.mark.parametrize("case", ["ranks/zero1", "ranks/zero3-lightning", "ranks/llama2"])
def test_a_server_that_lists_no_folders_is_asked_for_the_usual_names(case):
    with serve_folder(FIXTURES) as server:
        url = f"{server.url}/{case}/{expected(case)['open']}".removesuffix("/.")
        values = open_checkpoint(url, registry=Registry()).read_all()
    wanted = expected(case)["variables"]
    assert {k: digest(x) for k, x in values.items()} == {k: x["sha256"] for k, x in wanted.items()}


def test_many_ranks_are_opened_side_by_side(tmp_path):
    write_zero(tmp_path / "save", {"w": np.arange(1000)}, 64)
    together = threading.Barrier(16, timeout=20)

    def wait_for_others(request, reply):
        if any(f"rank_{n}_mp_rank_00_optim" in request.path for n in range(44, 60)):
            together.wait()

    with serve_folder(tmp_path) as server:
        server.fault = wait_for_others
        checkpoint = open_checkpoint(f"{server.url}/save", registry=Registry())
        assert not together.broken
        assert len([x for x in server.requests if x.status < 300]) == 2 * 64
        assert checkpoint["w"][-1] == 999


def test_what_each_rank_says_besides_is_not_kept(tmp_path):
    def peak(name, ballast):
        folder = write_zero(tmp_path / name, {"w": np.arange(1000)}, 64, ballast=ballast)
        tracemalloc.start()
        try:
            with open_checkpoint(folder):
                return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak("warm", None)
    ballast = {f"{n:01000}": n for n in range(100)}  # 100 kB in each of 64 files.
    assert peak("heavy", ballast) < peak("light", None) + 2_000_000
