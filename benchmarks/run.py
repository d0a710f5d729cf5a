"""Races ckptlens against each format's own reader and prints the ratios, then measures scale.

make bench                     all but the soak; writes about 30 GB under .bench/ or $BENCH_DATA
make bench ARGS='ls remote'    the jobs whose names hold one of these words
make bench ARGS=service        only a warm GET /variables under wrk, five runs
make bench ARGS=clients        the service's memory and latency under slow readers and many jobs
make bench ARGS=soak           ten minutes of mixed load with faults; `ARGS='soak 3'` takes three
make bench ARGS=scale          only time and memory at ten times the size
make bench ARGS=views          the model view against each framework's script; see views.py
make bench ARGS=layouts        tensors that are stored across the way they are read
"""

import subprocess
import sys
from functools import partial
from statistics import median

import floors
import peers
import trust
from harness import HERE, compile_bytecode, print_heading, print_row, remote, workload
from races import (
    gguf_dump,
    inspect_checkpoint,
    our_listing,
    our_tensors,
    our_values,
    peer_script,
    race_calls,
    race_ls,
    race_service,
    race_stats,
)

FILES = {
    "tensorflow": "model",
    "pytorch": "model.pt",
    "gguf": "model.gguf",
    "safetensors": "model.safetensors",
    "bfloat16": "model.safetensors",
    "tiny": "model.safetensors",
    "hdf5": "model.h5",
    "shards": "model.safetensors.index.json",
}


def path(name):
    return workload(name) / FILES[name]


def ls(name, peer=None):
    file = path(name)
    return race_ls(file, peer(file) if peer else peer_script(f"list_{name}", file))


def over_http(ours, theirs, name):
    with remote(workload(name)) as url:
        return race_calls(ours, theirs, f"{url}/{FILES[name]}", loads_values=ours is our_values)


def remote_listing(name, peer=None):
    return over_http(our_listing, peer or getattr(peers, f"list_remote_{name}"), name)


def read_all(name, peer=None):
    peer = peer or getattr(peers, f"read_{name}")
    return race_calls(our_values, peer, path(name), loads_values=True)


def to_torch():
    return race_calls(our_tensors, peers.read_pytorch, path("pytorch"), loads_values=True)


def floor(sketch):
    """The sketch takes our place, and reads the same values from the safetensors file."""
    theirs, ours = path("tensorflow"), path("safetensors")
    return race_calls(sketch, peers.read_tensorflow, theirs, loads_values=True, our_uri=ours)


def stats(name):
    return race_stats(path(name))


# The job, its peer, the ratio to reach, and the race.
JOBS = [
    ("ls, TensorFlow", "inspect_checkpoint", 40, partial(ls, "tensorflow", inspect_checkpoint)),
    ("ls, PyTorch", "torch.load(mmap=True)", 15, partial(ls, "pytorch")),
    ("ls, GGUF", "gguf-dump", 60, partial(ls, "gguf", gguf_dump)),
    ("ls, safetensors", "a safe_open script", 1, partial(ls, "safetensors")),
    ("ls, HDF5", "an h5py script", 0.7, partial(ls, "hdf5")),
    (
        "remote listing, safetensors",
        "one range request",
        0.7,
        partial(remote_listing, "safetensors"),
    ),
    (
        "remote listing, 64 shards",
        "8 threads reading headers",
        1.5,
        partial(remote_listing, "shards"),
    ),
    ("remote listing, PyTorch", "torch.load onto meta", 2, partial(remote_listing, "pytorch")),
    (
        "remote listing, PyTorch",
        "the same, with tuned blocks",
        None,
        partial(remote_listing, "pytorch", peers.list_remote_pytorch_tuned),
    ),
    ("remote listing, HDF5", "h5py on fsspec's block cache", 2, partial(remote_listing, "hdf5")),
    ("read_all, TensorFlow", "its CheckpointReader", 2.5, partial(read_all, "tensorflow")),
    ("read_all, PyTorch", "torch.load", 2, partial(read_all, "pytorch")),
    ("to_torch", "torch.load", 1.8, to_torch),
    ("read_all, safetensors", "load_file", 1.5, partial(read_all, "safetensors")),
    (
        "read_all, 200,000 tiny tensors",
        "load_file",
        1.2,
        partial(read_all, "tiny", peers.read_safetensors),
    ),
    ("read_all, HDF5", "h5py", 1.3, partial(read_all, "hdf5")),
    (
        "read_all, remote",
        "fsspec, then safetensors",
        10,
        partial(over_http, our_values, peers.read_remote_safetensors, "safetensors"),
    ),
    ("stats, float32", "safetensors and NumPy", 2, partial(stats, "safetensors")),
    ("stats, bfloat16", "safetensors and NumPy", 2, partial(stats, "bfloat16")),
    ("stats, 200,000 tiny tensors", "safetensors and NumPy", 4, partial(stats, "tiny")),
    ("hash", "openssl sha256", 1.5, lambda: trust.race_hash(path("safetensors"))),
    ("audit, remote", "picklescan on a download", None, lambda: trust.race_audit(path("pytorch"))),
]
FLOORS = [
    (f"floor, {what}", "TensorFlow's CheckpointReader", 2.5, partial(floor, sketch))
    for what, sketch in (
        ("no checksum", floors.read_bare),
        ("with the CRC", floors.read_with_crc),
        ("with the CRC, into one block", floors.read_into_one_block),
    )
]


def duration(seconds):
    return f"{seconds:.3f} s" if seconds > 0.01 else f"{1 / seconds:,.0f} a second"


def verdict(ratio, goal):
    return f"{goal}x{'' if ratio >= goal else ', **missed**'}" if goal else ""


def print_races(jobs, runner, words):
    chosen = [job for job in jobs if not words or any(word in job[0] for word in words)]
    if chosen:
        print_heading("Job", "Peer", "Peer's time", runner, "Faster by", "Middle half", "Goal")
    for job, peer, goal, race in chosen:
        result = race()
        times = duration(median(result.theirs)), duration(median(result.ours))
        spread = "{:.2f} to {:.2f}".format(*result.middle_half)
        print_row(job, peer, *times, f"{result.ratio:.2f}x", spread, verdict(result.ratio, goal))


def print_service_race():
    result = race_service(workload("safetensors"))
    runs = list(zip(result.theirs, result.ours, strict=True))
    ratios = [theirs / ours for theirs, ours in runs]
    print_heading("Warm GET /variables", "FastAPI, a ready dict", "ckptlens", "Faster by", "Goal")
    for number, (times, ratio) in enumerate(zip(runs, ratios, strict=True), 1):
        print_row(f"Run {number}", *map(duration, times), f"{ratio:.2f}x", "")
    for what, ratio, goal in ("Median", median(ratios), 2), ("Least", min(ratios), 1.5):
        print_row(what, "", "", f"{ratio:.2f}x", verdict(ratio, goal))


def main(words):
    if words[:1] == ["soak"]:
        minutes = [f"--minutes={word}" for word in words[1:]]
        sys.exit(subprocess.call([sys.executable, HERE / "soak.py", *minutes]))
    compile_bytecode()
    print_races(JOBS, "ckptlens", words)
    print_races(FLOORS, "The sketch", words)
    if not words or "service" in words:
        print_service_race()
    # A child's peak memory counts its parent's, and the races have made this process large.
    if not words or "clients" in words:
        subprocess.run([sys.executable, HERE / "service_clients.py"], check=True)
    if not words or "scale" in words:
        subprocess.run([sys.executable, HERE / "scale.py"], check=True)
    if not words or "kept" in words:
        subprocess.run([sys.executable, HERE / "kept_memory.py"], check=True)
    if not words or "layouts" in words:
        subprocess.run([sys.executable, HERE / "layouts.py"], check=True)
    if not words or any(word.startswith("views") for word in words):
        chosen = words or ["views", "views-scale"]
        subprocess.run([sys.executable, HERE / "views.py", *chosen], check=True)


if __name__ == "__main__":
    main(sys.argv[1:])
