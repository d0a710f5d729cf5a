"""Time and peak resident memory of whole processes, on a job and on one ten times its size."""

import sys
import tempfile
from pathlib import Path
from statistics import median_low

from harness import CKPTLENS, DATA, print_heading, print_row, timed, workload

READ_ALL = """
import sys
from ckptlens.checkpoint import open_checkpoint
result = open_checkpoint(sys.argv[1]).read_all()
"""
# An array's size counts its values and its header.
SIZE_OF_RESULT = """
print(sum(sum(map(sys.getsizeof, part)) for part in ([result], result, result.values())))
"""
REPEATED_IF_UNDER_SECONDS = 2


def jobs(path, scratch):
    yield "ls --json", [CKPTLENS, "ls", "--json", path]
    yield "stats", [CKPTLENS, "stats", "--json", path]
    yield "diff", [CKPTLENS, "diff", path, path]
    yield "verify --finite", [CKPTLENS, "verify", "--finite", path]
    yield "read_all", [sys.executable, "-c", READ_ALL, path]
    if len(list(path.parent.iterdir())) == 1:
        yield "scan --finite", [CKPTLENS, "scan", "--finite", path.parent]
        for suffix in "safetensors", "npz", "h5":
            yield f"convert to .{suffix}", [CKPTLENS, "convert", path, scratch / f"out.{suffix}"]


def measure(path):
    with tempfile.TemporaryDirectory(dir=DATA) as scratch:

        def run(command):
            finished = timed(command, keep_output=False)
            for output in Path(scratch).iterdir():
                output.unlink()
            return finished

        def typical(command):
            runs = [run(command)]
            if runs[0].seconds < REPEATED_IF_UNDER_SECONDS:
                runs += (run(command) for _ in range(4))
            return median_low(runs)

        return {name: typical(command) for name, command in jobs(path, Path(scratch))}


def print_read_all_memory(*cases):
    print_heading("read_all of", "Its result", "Peak", "1.1 times the result, plus 100 MB")
    for label, name, file in cases:
        path = workload(name) / file
        finished = timed([sys.executable, "-c", READ_ALL + SIZE_OF_RESULT, path])
        result, peak = int(finished.output) / 1e6, finished.peak_bytes / 1e6
        bound = 1.1 * result + 100
        verdict = f"{bound:,.0f} MB{'' if peak < bound else ', **missed**'}"
        print_row(label, f"{result:,.0f} MB", f"{peak:,.0f} MB", verdict)


def compare(small_label, small, large_label, large):
    print_heading("Job", small_label, large_label)
    for name in small:
        cells = (
            f"{r[name].seconds:.2f} s, {r[name].peak_bytes / 1e6:,.0f} MB" for r in (small, large)
        )
        print_row(name, *cells)


def main():
    small = measure(workload("safetensors") / "model.safetensors")
    large = workload("large") / "model.safetensors"
    compare("668 MB", small, f"{large.stat().st_size / 1e6:,.0f} MB", measure(large))
    folder = workload("many")
    fewer, more = (measure(folder / f"{count}k.safetensors") for count in (100, 1000))
    compare("100,000 variables", fewer, "1,000,000 variables", more)
    print_read_all_memory(
        ("291 variables, 668 MB", "safetensors", "model.safetensors"),
        ("292 variables, 7 GB", "large", "model.safetensors"),
        ("A million variables, 7 GB", "large_and_many", "model.safetensors"),
        ("A million variables, 64 MB", "many", "1000k.safetensors"),
    )


if __name__ == "__main__":
    main()
