"""PyTorch itself cuts tensors in many ways, and Dask workers join them again."""

import random

import numpy as np
import pytest

from ckptlens.checkpoint import UnsupportedFeature, open_checkpoint, stats, verify
from support.formats import assert_reads_as, case_path
from support.ranks import run_ranks

pytestmark = pytest.mark.full

RANKS = 6


def random_layouts():
    chance = random.Random(5)
    for number in range(60):
        shape = [chance.randint(1, 14) for _ in range(chance.randint(1, 3))]
        whole = np.arange(np.prod(shape), dtype="f4").reshape(shape)
        yield f"w{number}", whole, [chance.randrange(-1, len(shape)) for _ in "ab"], number % 3


def save_each_kind(rank, folder):
    import torch
    from torch.distributed.tensor import DeviceMesh, DTensor, Partial, Replicate, Shard
    from torch.distributed.tensor import distribute_tensor as distribute
    from torch.distributed.tensor.placement_types import _StridedShard

    mesh, state = DeviceMesh("cpu", [[0, 3], [1, 4], [2, 5]]), {}
    for name, whole, axes, variant in random_layouts():
        placements = [Replicate() if axis < 0 else Shard(axis) for axis in axes]
        if axes[0] >= 0 and variant:
            placements[0] = _StridedShard(axes[0], split_factor=variant + 1)
        state[name] = distribute(torch.from_numpy(whole), mesh, placements, src_data_rank=None)
    partial = DTensor.from_local(torch.ones(2), mesh, [Partial(), Replicate()])
    backwards = distribute(torch.arange(6.0), DeviceMesh("cpu", [5, 4, 3, 2, 1, 0]), [Shard(0)])
    for kind, saved in ("cut", state), ("Partial", {"w": partial}), ("ascend", {"w": backwards}):
        (folder / kind).mkdir(exist_ok=True)
        torch.save(saved, folder / kind / f"model_world_size_{RANKS}_rank_{rank}.pt")


@pytest.fixture(scope="module")
def saves(tmp_path_factory):
    run_ranks(save_each_kind, RANKS, folder := tmp_path_factory.mktemp("saves"))
    return folder


def test_any_placements_join_to_what_was_distributed(saves):
    checkpoint = open_checkpoint(saves / "cut")
    assert checkpoint.notes == []
    for name, whole, *_ in random_layouts():
        assert_reads_as(checkpoint[name], whole)


@pytest.mark.parametrize("kind", ["Partial", "ascend"])
def test_a_pending_sum_and_a_mesh_out_of_order_are_refused_by_name(saves, kind):
    with pytest.raises(UnsupportedFeature, match=f"a DTensor .*{kind}"):
        open_checkpoint(saves / kind)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("count", [1, 2])
def test_safetensors_inside_distcp_files_are_refused_by_name(tmp_path, count):
    import torch
    import torch.distributed.checkpoint as dcp

    kind = dcp.filesystem.SerializationFormat.SAFETENSORS
    state = {f"w{n}": torch.ones(40) for n in range(count)}
    dcp.save(state, storage_writer=dcp.FileSystemWriter(tmp_path, serialization_format=kind))
    with pytest.raises(UnsupportedFeature, match="SAFETENSORS"):
        open_checkpoint(tmp_path).read_all()


def test_dask_workers_join_the_ranks_themselves(saves):
    from distributed import Client

    options = {"n_workers": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(**options) as client:
        for path in saves / "cut", case_path("ranks/zero3-subgroups"):
            assert stats(path, view="model", client=client) == stats(path, view="model")
            assert verify(path, client=client).ok
