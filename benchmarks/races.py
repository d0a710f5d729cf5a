"""The ways of racing ckptlens against a peer. Each returns a `Result`.

The two take turns, the first round warms up, and the median of the others counts. A race whose
answers differ raises.
"""

import ctypes
import json
import math
import mmap
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
import zlib
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from statistics import median, quantiles
from typing import NamedTuple
from urllib.request import urlopen

from harness import CKPTLENS, HERE, ROOT, timed

sys.path.append(str(ROOT / "tests"))
from support.processes import free_ports, server_process

ROUNDS = 21
ROUNDS_IF_SLOW = 3
SERVICE_RUNS = 5
SLOW_SECONDS = 3
STATISTICS = ("min", "max", "mean", "std", "l2", "nan", "inf", "zeros")


class Result(NamedTuple):
    """The seconds of each round."""

    ours: list[float]
    theirs: list[float]

    @property
    def ratio(self):
        return median(self.theirs) / median(self.ours)

    @property
    def middle_half(self):
        """The quartiles of the rounds' own ratios. A slow peer sits most rounds out."""
        theirs = self.theirs + [median(self.theirs)] * (len(self.ours) - len(self.theirs))
        low, _, high = quantiles(t / o for o, t in zip(self.ours, theirs, strict=True))
        return low, high


def _alternate(ours, theirs, same=lambda mine, other: mine == other, rounds=ROUNDS):
    (_, answer), (_, reference) = ours(), theirs()
    if not reference or not same(answer, reference):
        raise AssertionError("ckptlens and the peer give different answers")
    mine, other = [], []
    for number in range(rounds):
        mine.append(ours()[0])
        is_slow = number >= ROUNDS_IF_SLOW and median(other[:ROUNDS_IF_SLOW]) > SLOW_SECONDS
        if not is_slow:
            other.append(theirs()[0])
    return Result(mine, other)


def _process(command, parse):
    def run():
        finished = timed(command)
        return finished.seconds, parse(finished.output)

    return run


def _fields(pick):
    return lambda text: {entry["name"]: pick(entry) for entry in json.loads(text)["variables"]}


def peer_script(name, path):
    return _process([sys.executable, HERE / "peers.py", name, path], json.loads)


def inspect_checkpoint(path):
    def parse(text):
        lines = re.findall(r"^(\S+) \(DT_\w+\) (\[.*\])$", text, re.MULTILINE)
        return {name: json.loads(shape) for name, shape in lines}

    module = "tensorflow.python.tools.inspect_checkpoint"
    return _process([sys.executable, "-m", module, f"--file_name={path}"], parse)


def gguf_dump(path):
    def parse(text):
        return {name: entry["shape"][::-1] for name, entry in json.loads(text)["tensors"].items()}

    return _process([sys.executable, "-m", "gguf.scripts.gguf_dump", "--json", path], parse)


def race_ls(path, peer):
    ours = _process([CKPTLENS, "ls", "--json", path], _fields(lambda entry: entry["shape"]))
    return _alternate(ours, peer)


def race_stats(path):
    def close(mine, other):
        pairs = (pair for name in other for pair in zip(mine[name], other[name], strict=True))
        return all(math.isclose(*pair, rel_tol=1e-2, abs_tol=1e-7) for pair in pairs)

    figures = _fields(lambda entry: [entry[key] for key in STATISTICS])
    ours = _process([CKPTLENS, "stats", "--json", path], figures)
    return _alternate(ours, peer_script("stats", path), close)


def our_listing(uri):
    from ckptlens.checkpoint import open_checkpoint
    from ckptlens.fs import Registry

    with open_checkpoint(uri, registry=Registry()) as checkpoint:  # Nothing is cached.
        return {name: variable.shape for name, variable in checkpoint.items()}


def our_values(uri):
    from ckptlens.checkpoint import open_checkpoint
    from ckptlens.fs import Registry

    with open_checkpoint(uri, registry=Registry()) as checkpoint:
        return checkpoint.read_all()


def our_tensors(uri):
    from ckptlens.checkpoint import open_checkpoint
    from ckptlens.fs import Registry

    with open_checkpoint(uri, registry=Registry()) as checkpoint:
        return {name: tensor.numpy() for name, tensor in checkpoint.to_torch().items()}


def _reset_memory():
    """Give each round the memory of a process that loads a model once.

    Left alone, an allocator would hand a round the pages of the one before, already faulted in.
    And a virtual machine returns idle memory to its host, which slows whoever touches it next.
    """
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
    for advice in mmap.MADV_NOHUGEPAGE, mmap.MADV_HUGEPAGE:
        with mmap.mmap(-1, 800 << 20, mmap.MAP_PRIVATE) as memory:
            memory.madvise(advice)
            memory[:: mmap.PAGESIZE] = bytes(len(memory) // mmap.PAGESIZE)


def _time_call(function, uri, loads_values):
    if loads_values:
        _reset_memory()
    start = time.perf_counter()
    answer = function(uri)
    seconds = time.perf_counter() - start
    return seconds, {
        name: (value.shape, zlib.crc32(value)) if hasattr(value, "shape") else tuple(value)
        for name, value in answer.items()
    }


def race_calls(ours, theirs, uri, *, loads_values, our_uri=None):
    """Each side lives in a process of its own, which has done its imports in the first round."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context) as mine, ProcessPoolExecutor(1, context) as other:
        return _alternate(
            lambda: mine.submit(_time_call, ours, str(our_uri or uri), loads_values).result(),
            lambda: other.submit(_time_call, theirs, str(uri), loads_values).result(),
        )


@contextmanager
def _variables_route(command):
    (port,) = free_ports(1)
    url = f"http://127.0.0.1:{port}/api/v1/variables?uri=m://model.safetensors"
    with server_process([*command, "--port", str(port)], port), urlopen(url) as reply:
        document = json.load(reply)

        def load():
            report = subprocess.check_output(["wrk", "-t1", "-c32", "-d5s", url], text=True)
            if "Non-2xx" in report:
                raise AssertionError(report)
            return 1 / float(re.search(r"Requests/sec:\s*(\S+)", report)[1]), document

        yield load, document


def race_service(folder):
    """Seconds a request under wrk. ckptlens logs each request, and the peer does not."""
    peer = [sys.executable, "-m", "uvicorn", "--app-dir", str(HERE), "--no-access-log"]
    with (
        _variables_route([CKPTLENS, "serve", f"--mount=m={folder}"]) as (ours, document),
        tempfile.NamedTemporaryFile("w") as ready,
    ):
        json.dump(document, ready)
        ready.flush()
        os.environ["READY_DICT"] = ready.name
        with _variables_route([*peer, "--factory", "peers:ready_dict_app"]) as (theirs, _):
            return _alternate(ours, theirs, rounds=SERVICE_RUNS)
