"""Saves of several ranks: by forked processes on gloo and loopback, or laid out by hand."""

import multiprocessing
import os
import pickle
import tempfile
import zipfile
from importlib import import_module

import numpy as np

from support.formats import record
from support.pytorch import as_numpy


def run_ranks(work, world_size, *arguments):
    """Call `work(rank, *arguments)` on each rank, and fail if any of them does."""
    import torch.distributed as dist

    def main(rank, rendezvous):
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        dist.init_process_group("gloo", f"file://{rendezvous}", world_size=world_size, rank=rank)
        work(rank, *arguments)
        dist.barrier()

    with tempfile.TemporaryDirectory() as folder:
        fork = multiprocessing.get_context("fork")
        ranks = [fork.Process(target=main, args=(n, f"{folder}/store")) for n in range(world_size)]
        for rank in ranks:
            rank.start()
        try:
            for rank in ranks:
                rank.join(600)
            assert [rank.exitcode for rank in ranks] == [0] * world_size
        finally:
            for rank in ranks:
                rank.kill()


def record_tensors(folder, tensors, open_path="."):
    """Write a case's expected.json from PyTorch's whole tensors."""
    record(folder, open_path, {name: as_numpy(tensor) for name, tensor in tensors.items()})


def start_deepspeed(rank):
    """Import DeepSpeed in a rank of `run_ranks`, set up for a CPU without a compiler."""
    import torch.distributed as dist

    size = str(dist.get_world_size())
    os.environ.update(DS_ACCELERATOR="cpu", RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=size)
    import deepspeed

    import_module("deepspeed.comm.torch").build_shm_op = lambda: None
    deepspeed.get_accelerator().is_fp16_supported = lambda: True
    return deepspeed


def save_like_torch(value, path, inner_name=None):
    """Write dicts and lists of plain values and float32 arrays as `torch.save` does."""
    storages = []

    def plain(item):
        return pickle.dumps(item, 2)[2:-1]

    def pickled(item):
        if isinstance(item, dict):
            return b"}(" + b"".join(plain(key) + pickled(x) for key, x in item.items()) + b"u"
        if isinstance(item, list):
            return b"](" + b"".join(map(pickled, item)) + b"e"
        if not isinstance(item, np.ndarray):
            return plain(item)
        storage = plain("storage") + b"ctorch\nFloatStorage\n" + plain(str(len(storages)))
        storages.append(item := item.astype("<f4", order="C"))
        layout = 0, item.shape, tuple(step // 4 for step in item.strides), False, {}
        arguments = b"((%b%b%btQ" % (storage, plain("cpu"), plain(item.size))
        return b"ctorch._utils\n_rebuild_tensor_v2\n%b%btR" % (
            arguments,
            b"".join(map(plain, layout)),
        )

    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(f"{inner_name or path.stem}/data.pkl", b"\x80\x02%b." % pickled(value))
        for key, array in enumerate(storages):
            archive.writestr(f"{inner_name or path.stem}/data/{key}", array.tobytes())


def write_zero(folder, arrays, ranks, stage=3, step=1, ballast=None, inner_name=None):
    """Lay arrays out as a ZeRO save, for sizes that are too large for a fixture."""
    model = {"module": {}, "param_shapes": [{name: x.shape for name, x in arrays.items()}]}
    model |= {"dp_world_size": ranks, "ds_version": "0.20.3"}
    flats = [x.ravel() for x in arrays.values()]
    flats, multiple = (flats, ranks) if stage == 3 else ([np.concatenate(flats)], 2 * ranks)
    shares = np.hstack([np.pad(x, (0, -x.size % multiple)).reshape(ranks, -1) for x in flats])
    key = "fp32_flat_groups" if stage == 3 else "single_partition_of_fp32_groups"
    for rank, flat in enumerate(shares):
        state = {"zero_stage": stage, "partition_count": ranks, "ballast": ballast, key: [flat]}
        state["base"] = {"state": {0: {"step": np.array(step), "exp_avg": flat / 2}}}
        name = f"zero_pp_rank_{rank}_mp_rank_00"
        path = folder / f"{name}_optim_states.pt"
        save_like_torch({"optimizer_state_dict": state}, path, inner_name)
        if stage == 3 or rank == 0:
            save_like_torch(
                model, folder / f"{name if stage == 3 else 'mp_rank_00'}_model_states.pt"
            )
    return folder
