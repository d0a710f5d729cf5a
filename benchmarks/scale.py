"""Time and peak resident memory of whole processes, on a job and on one ten times its size."""

import sys
import tempfile
from pathlib import Path

from harness import CKPTLENS, DATA, print_heading, print_row, timed, workload

READ_ALL = (
    "import sys; from ckptlens.checkpoint import open_checkpoint; "
    "open_checkpoint(sys.argv[1]).read_all()"
)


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
    results = {}
    with tempfile.TemporaryDirectory(dir=DATA) as scratch:
        for name, command in jobs(path, Path(scratch)):
            results[name] = timed(command, keep_output=False)
            for output in Path(scratch).iterdir():
                output.unlink()
    return results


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
