"""Races `convert --view model` against each framework's own script, as whole processes.

make bench ARGS=views          time, ratio and peak memory, with the values checked
make bench ARGS='views lora'   only the jobs whose names hold one of the other words
make bench ARGS=views-scale    our memory at ten times the size; those files are then deleted

Each views_*.py has a list `JOBS`. It is imported here, so it imports frameworks only inside
functions: a child's peak memory counts this process's too. The peers run in .venv-peers, or in the
Python that $BENCH_PEERS names.
"""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from statistics import median
from typing import NamedTuple

from harness import (
    CKPTLENS,
    DATA,
    HERE,
    compile_bytecode,
    print_heading,
    print_row,
    timed,
)

ROUNDS = 3
MAX_PEAK_BYTES = 300e6


class Job(NamedTuple):
    name: str
    peer: str
    goal: float
    """The ratio to reach."""
    workload: str
    """The name of its folder among the benchmark's data."""
    write: Callable[[Path, int], list]
    """Given an empty folder and a scale, 1 or 10, returns the command that writes the input."""
    source: Callable[[Path], list]
    """Given that folder, returns what `convert` is to open: a path, and any flags."""
    theirs: Callable[[Path, Path], list]
    """Given it and an empty folder, returns the peer's command, which saves a checkpoint there."""
    rtol: float = 0
    atol: float = 0


def written(job, scale, folder):
    if not folder.exists():
        print(f"writing the {folder.name} workload", file=sys.stderr)
        draft = folder.with_name(f"{folder.name}.draft")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        timed(job.write(draft, scale))
        draft.rename(folder)
        os.sync()
    return folder


def ours(job, folder, out):
    path, *flags = job.source(folder)
    return [CKPTLENS, "convert", path, out / "model.safetensors", "--view", "model", *flags]


def emptied(folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    return folder


def race(job):
    """Our runs and the peer's. The first round warms up, and its values are compared."""
    folder = written(job, 1, DATA / job.workload)
    with tempfile.TemporaryDirectory(dir=DATA) as scratch:
        mine, other = Path(scratch, "ours"), Path(scratch, "theirs")

        def one_round():
            commands = ours(job, folder, emptied(mine)), job.theirs(folder, emptied(other))
            return [timed(command) for command in commands]

        one_round()
        timed([CKPTLENS, "diff", other, mine, "--rtol", job.rtol, "--atol", job.atol])
        return zip(*(one_round() for _ in range(ROUNDS)), strict=True)


def seconds(runs):
    return median(run.seconds for run in runs)


def peak(runs):
    return max(run.peak_bytes for run in runs)


def figures(runs):
    return f"{seconds(runs):.2f} s, {peak(runs) / 1e6:,.0f} MB"


def print_races(jobs):
    print_heading("convert --view model", "Peer", "Peer's", "ckptlens", "Faster by", "Goal")
    for job in jobs:
        mine, other = race(job)
        ratio = seconds(other) / seconds(mine)
        is_met = ratio >= job.goal and peak(mine) < MAX_PEAK_BYTES
        goal = f"{job.goal}x, {MAX_PEAK_BYTES / 1e6:.0f} MB{'' if is_met else ', **missed**'}"
        print_row(job.name, job.peer, figures(other), figures(mine), f"{ratio:.2f}x", goal)


def print_scale(jobs):
    print_heading("convert --view model", "As raced", "At ten times the size")
    for job in jobs:
        small = written(job, 1, DATA / job.workload)
        with tempfile.TemporaryDirectory(dir=DATA) as scratch:
            large, out = written(job, 10, Path(scratch, job.workload)), Path(scratch, "out")
            runs = [timed(ours(job, folder, emptied(out))) for folder in (small, large)]
        print_row(job.name, *(figures([run]) for run in runs))


def main(words):
    compile_bytecode()
    modules = [import_module(path.stem) for path in sorted(HERE.glob("views_*.py"))]
    wanted = [word.lower() for word in words if not word.startswith("views")]
    jobs = [job for module in modules for job in module.JOBS]
    jobs = [job for job in jobs if not wanted or any(word in job.name.lower() for word in wanted)]
    if "views" in words or "views-scale" not in words:
        print_races(jobs)
    if "views-scale" in words:
        print_scale(jobs)


if __name__ == "__main__":
    main(sys.argv[1:])
