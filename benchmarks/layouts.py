"""Measures what it costs to read a tensor across the way that it is stored.

Each job runs as a whole process, from a disk for its CPU time and memory, and from a server on
loopback for its requests and bytes. tests/operations/test_costs.py bounds the counts for every
layout. Run it with `make bench ARGS=layouts`.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from harness import CKPTLENS, DATA, ROOT, compile_bytecode, print_heading, print_row

sys.path.insert(0, str(ROOT / "tests"))

from support.http_server import serve_folder

FOLDER = DATA / "layouts"
ROUNDS = 7
UNEVEN = [9, 1000, 1024, 1500, 4000, 4100, 7000]
# The shape, the cut across the rows, and the cut along them that it is held against.
CUTS = {
    "64 columns of 2 MB": ((4096, 8192), (1, 64), (64, 1)),
    "64 columns of 256 kB": ((512, 8192), (1, 64), (64, 1)),
    "6 columns of 22 MB": ((4096, 8192), (1, 6), (6, 1)),
    "8 uneven columns": ((4096, 8192), (1, UNEVEN), ([x // 2 for x in UNEVEN], 1)),
    "a grid of 4 by 16": ((4096, 8192), (4, 16), (64, 1)),
}
OTHERS = {
    "column-major, 210 MB": "column-major.npy",
    "Orbax, 16 columns of 13 MB": "orbax-16",
    "Orbax, 64 columns of 3 MB": "orbax-64",
}


def name_of(shape, cuts, zstd):
    counts = "x".join(str(x) if isinstance(x, int) else "uneven" for x in cuts)
    return f"{shape[0]}-{counts}{'-zstd' * zstd}"


def write(folder):
    import numpy as np

    from support.dcp import compressed, write_dcp
    from support.orbax_files import write_array

    def weights(shape):
        return np.random.default_rng(0).standard_normal(shape, "f4")

    for shape, *both in CUTS.values():
        values = weights(shape)
        for cuts in both:
            for zstd in False, True:
                write_dcp(
                    folder / name_of(shape, cuts, zstd),
                    values,
                    cuts,
                    compress=compressed if zstd else None,
                )
    values = weights((6400, 8192))
    np.save(folder / "column-major.npy", np.asfortranarray(values))
    for count in 16, 64:
        layout = {"chunks": [6400, 8192 // count], "compressor": {"id": "zstd", "level": 1}}
        write_array(folder / f"orbax-{count}", "w", values, layout)
        leaf = {"key_metadata": [{"key": "w"}], "value_metadata": {"value_type": "jax.Array"}}
        tree = json.dumps({"tree_metadata": {"('w',)": leaf}})
        (folder / f"orbax-{count}/_METADATA").write_text(tree)


def run(*arguments):
    """Return a command's CPU seconds, and its peak memory in MB."""
    command = [CKPTLENS, *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise RuntimeError(f"{command} exited with {process.returncode}")
    scale = 1 if sys.platform == "darwin" else 1024
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * scale / 1e6


def run_job(source, job, *more):
    with tempfile.TemporaryDirectory() as scratch:
        return run(job, source, *(each.format(scratch) for each in more))


def measure(server, name, *job):
    """Return CPU seconds, peak MB, requests, and the bytes fetched over the bytes stored."""
    path = FOLDER / name
    stored = sum(x.stat().st_size for x in (path, *path.rglob("*")) if x.is_file())
    seconds, peak = run_job(path, *job)
    server.reset()
    remote_peak = run_job(f"{server.url}/{name}", *job)[1]
    return seconds, max(peak, remote_peak), server.request_count, server.bytes_sent / stored


def median_seconds(names, job):
    """Return the median CPU seconds of each. They take turns, since the machine's speed drifts."""
    rounds = [[run_job(FOLDER / name, *job)[0] for name in names] for _ in range(ROUNDS)]
    return [median(times) for times in zip(*rounds, strict=True)]


def compare_cuts(server):
    print_heading("DCP", "Job", "CPU", "By rows", "Requests", "By rows", "Fetched", "Memory")
    for what, (shape, *both) in CUTS.items():
        for zstd in False, True:
            names = [name_of(shape, cuts, zstd) for cuts in both]
            for job in ("stats",), ("convert", "{}/out.safetensors"):
                across, along = (measure(server, name, *job) for name in names)
                times = [f"{seconds:.2f} s" for seconds in median_seconds(names, job)]
                counts = f"{across[2]:,}", f"{along[2]:,}", f"{across[3]:.2f}x"
                print_row(what + ", zstd" * zstd, job[0], *times, *counts, f"{across[1]:.0f} MB")


def download(server):
    print_heading("Tensor", "Job", "CPU", "Requests", "Fetched", "Memory over one element's")
    for what, name in OTHERS.items():
        listed = subprocess.check_output([CKPTLENS, "ls", FOLDER / name, "--json"])
        variable = json.loads(listed)["variables"][0]["name"]
        show = "show", variable, "--out", "{}/out.npy"
        least = measure(server, name, *show, "--slice", "0,0")[1]
        for label, job in (
            ("show --out", show),
            ("most of it, backwards", (*show, "--slice", "6000:100:-1,7:")),
            ("hash", ("hash",)),
        ):
            seconds, peak, requests, fetched = measure(server, name, *job)
            cells = f"{seconds:.2f} s", f"{requests:,}", f"{fetched:.2f}x", f"{peak - least:.0f} MB"
            print_row(what, label, *cells)


def main():
    compile_bytecode()
    if not FOLDER.exists():
        draft = FOLDER.with_suffix(".draft")
        shutil.rmtree(draft, ignore_errors=True)
        # In a child, since the peak memory of later children counts this process's.
        subprocess.run([sys.executable, __file__, draft], check=True)
        draft.rename(FOLDER)
    with serve_folder(FOLDER) as server:
        compare_cuts(server)
        download(server)


if __name__ == "__main__":
    write(Path(sys.argv[1])) if sys.argv[1:] else main()
