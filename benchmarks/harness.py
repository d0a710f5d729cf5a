"""What the benchmarks share: workloads on disk, timed processes and the slow server."""

import compileall
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
ROOT = HERE.parent
DATA = Path(os.environ.get("BENCH_DATA", ROOT / ".bench"))
BIN = Path(sys.executable).parent
PEERS = os.environ.get("BENCH_PEERS", str(ROOT / ".venv-peers/bin/python"))
CKPTLENS = str(BIN / "ckptlens")


class Finished(NamedTuple):
    seconds: float
    peak_bytes: int
    output: str


def compile_bytecode():
    """Installers compile the peers. A checkout run with PYTHONDONTWRITEBYTECODE never is."""
    for package in "fs", "checkpoint", "service", "cli":
        compileall.compile_dir(ROOT / package, quiet=1)


def workload(name):
    """The folder of that workload, written if need be and read into the page cache."""
    folder = DATA / name
    if not folder.exists():
        print(f"writing the {name} workload", file=sys.stderr)
        draft = DATA / f"{name}.draft"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        timed([sys.executable, HERE / "workloads.py", draft, name])
        draft.rename(folder)
        os.sync()
    for path in folder.iterdir():
        with open(path, "rb", buffering=0) as file:
            while file.read(1 << 20):
                pass
    return folder


def timed(command, *, keep_output=True):
    """Run a whole process. Its peak memory counts this one's too, so keep this one small."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=out, stderr=err)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0)
        err.seek(0)
        if process.returncode:
            raise RuntimeError(f"{command} exited with {process.returncode}: {err.read()[-2000:]}")
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return Finished(seconds, peak, out.read() if keep_output else "")


@contextmanager
def remote(folder):
    """`folder`'s URL on a server that adds 30 ms a request and sends 50 MB/s a connection."""
    server = ROOT / "tests/support/http_server.py"
    command = [sys.executable, server, folder, "--latency", "0.030", "--bandwidth", "50e6"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()


def print_row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def print_heading(*cells):
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))
