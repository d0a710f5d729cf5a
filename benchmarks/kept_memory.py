"""Asks `ckptlens serve` for a heat map of every variable of ten compressed checkpoints.

Each heat map is a strided slice, as the page asks for, and is compared with NumPy's. Memory is the
kernel's high-water mark of the resident set, so this runs on Linux.
"""

import os
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from harness import ROOT, print_heading, print_row, timed
from service_load import memory

from ckptlens.fs._internal import format_size

sys.path.append(str(ROOT / "tests"))
from support.service import get, serve_command

CHECKPOINTS, VARIABLES, SHAPE = 10, 80, (768, 1024)
CLIENTS = 6  # As many connections as a browser makes.
GOAL_BYTES = 400_000_000


def values(number):
    return np.random.default_rng(number).standard_normal(SHAPE, np.float32)


def model():
    return {f"w{number}": values(number) for number in range(VARIABLES)}


def orbax(folder):
    import orbax.checkpoint as ocp

    ocp.PyTreeCheckpointer().save(folder, model())


def dcp(folder):
    import torch
    from torch.distributed import checkpoint
    from torch.distributed.checkpoint._extension import ZStandard

    writer = checkpoint.FileSystemWriter(folder, _extensions=[ZStandard()])
    checkpoint.save({k: torch.from_numpy(x) for k, x in model().items()}, storage_writer=writer)


def hdf5(folder):
    import h5py

    folder.mkdir()
    with h5py.File(folder / "model.h5", "w") as file:
        for name, array in model().items():
            file.create_dataset(name, data=array, chunks=(256, 256), compression=1)


def peak_bytes(folder):
    expected = [values(number)[::8, ::12].tobytes() for number in range(VARIABLES)]
    with serve_command("--mount", f"runs={folder}") as server, ThreadPoolExecutor(CLIENTS) as pool:

        def heat_map(turn):
            step, number = divmod(turn, VARIABLES)
            query = {"uri": f"runs://{step}", "name": f"w{number}", "slice": "::8,::12"}
            reply = get(server.client, "tensor", format="raw", **query)
            assert reply.content == expected[number], reply.content[:300]

        list(pool.map(heat_map, range(CHECKPOINTS * VARIABLES)))
        return memory(server.process, "VmHWM")


def main():
    print_heading("Heat maps over ten checkpoints", "Peak memory", "Goal")
    for label, write in ("Orbax", orbax), ("DCP with zstd", dcp), ("HDF5 with gzip", hdf5):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            timed([sys.executable, __file__, write.__name__, folder / "0"])
            for step in range(1, CHECKPOINTS):
                shutil.copytree(folder / "0", folder / str(step), copy_function=os.link)
            peak = peak_bytes(folder)
        missed = "" if peak < GOAL_BYTES else ", **missed**"
        print_row(label, format_size(peak), format_size(GOAL_BYTES) + missed)


if __name__ == "__main__":
    if sys.argv[1:]:  # A framework writes in a process of its own.
        globals()[sys.argv[1]](Path(sys.argv[2]))
    else:
        main()
