"""Puts `ckptlens serve` under a bounded, mixed load on loopback, and checks every answer.

    python benchmarks/service_load.py [--clients 64] [--seconds 60] [--stream-bytes 2GiB]

One model is served twice, from disk and through a slow range server. Clients ask for listings,
slices, downloads and stats, and compare them with NumPy's. A new service then streams one tensor.
Memory is the kernel's high-water mark of the resident set, so this runs on Linux.
It exits with 1 if an answer is wrong or a bound is passed.
"""

import argparse
import gzip
import http.client
import io
import json
import os
import random
import re
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
from harness import remote

from ckptlens.fs._internal import format_size, parse_size

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.builders import transformer_shapes, write_safetensors
from support.service import API, serve_command

CACHE_BYTES = 64 << 20
ALLOWANCE_BYTES = 300_000_000
STREAM_ALLOWANCE_BYTES = 100_000_000


class Busy(Exception):
    """The deliberate 503."""


class Client:
    """Each method asks one kind of question, and returns whether the answer is right."""

    def __init__(self, url, model, seed):
        self.connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=120)
        self.model = model
        self.random = random.Random(seed)

    def listing(self):
        offset = self.random.choice([0, self.random.randrange(len(self.model))])
        listed = json.loads(self._get("variables", offset=offset))["variables"]
        return len(listed) == len(self.model) - offset and all(
            tuple(entry["shape"]) == self.model[entry["name"]].shape for entry in listed
        )

    def slice(self):
        name, values = self._any_variable()
        start, step = self.random.randrange(len(values)), self.random.randint(1, 3)
        body = self._get("tensor", name=name, slice=f"{start}:{start + 4}:{step}")
        return json.loads(body)["values"] == values[start : start + 4 : step].tolist()

    def download(self):
        name, values = self._any_variable()
        body = self._get("tensor", name=name, format="npy")
        return np.array_equal(np.load(io.BytesIO(body)), values)

    def stats(self):
        name, values = self._any_variable()
        # The number of bins varies, so that few of these come from the cache of replies.
        query = {self.random.choice(["name", "include"]): name, "bins": self.random.randint(1, 999)}
        [found] = json.loads(self._get("stats", **query))["variables"]
        return _agrees(found, values)

    def all_stats(self):
        found = json.loads(self._get("stats", bins=self.random.randint(1, 999)))["variables"]
        return len(found) == len(self.model) and all(
            _agrees(entry, self.model[entry["name"]]) for entry in self.random.sample(found, 3)
        )

    def _any_variable(self):
        return self.random.choice(list(self.model.items()))

    def _get(self, route, **query):
        uri = f"{self.random.choice(['disk', 'web'])}://model.safetensors"
        target = f"{API}/{route}?{urlencode({'uri': uri, **query})}"
        self.connection.request("GET", target, headers={"Accept-Encoding": "gzip"})
        reply = self.connection.getresponse()
        body = reply.read()
        if reply.status == 503 and reply.getheader("Retry-After"):
            raise Busy
        if reply.status != 200:
            raise http.client.HTTPException(f"{reply.status} for {target}: {body[:300]!r}")
        return gzip.decompress(body) if reply.getheader("Content-Encoding") else body


MIX = {"listing": 40, "slice": 35, "stats": 20, "download": 4, "all_stats": 1}


def _agrees(found, values):
    return (found["min"], found["max"]) == (values.min(), values.max()) and np.isclose(
        found["mean"], values.mean(dtype=np.float64), atol=1e-6
    )


def memory(process, field):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+)", status)[1]) * 1024


def cpu_seconds(process):
    user, system = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def keep_asking(client, until):
    """(kind, outcome, seconds) for each request."""
    log = []
    with closing(client.connection):
        while (began := time.monotonic()) < until:
            [kind] = client.random.choices(list(MIX), list(MIX.values()))
            try:
                outcome = "right" if getattr(client, kind)() else "wrong"
            except Busy:
                outcome = "busy"
            except (OSError, http.client.HTTPException) as error:
                print(f"{kind}: {error!r}", file=sys.stderr)
                client.connection.close()
                outcome = "failed"
            log.append((kind, outcome, time.monotonic() - began))
    return log


def mixed_load(folder, clients, seconds, layers):
    rng = np.random.default_rng(0)
    shapes = transformer_shapes(layers)
    model = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    write_safetensors(folder / "model.safetensors", model)
    config = folder / "config.toml"
    config.write_text(f"[cache]\nmax_bytes = {CACHE_BYTES}\n")
    with (
        remote(folder) as storage,
        serve_command(
            *("--config", config, "--mount", f"disk={folder}", "--mount", f"web={storage}")
        ) as server,
        ThreadPoolExecutor(clients) as pool,
    ):
        until = time.monotonic() + seconds
        logs = pool.map(lambda n: keep_asking(Client(server.url, model, n), until), range(clients))
        log = [entry for each in logs for entry in each]
        peak, busy_for = memory(server.process, "VmHWM"), cpu_seconds(server.process)

    outcomes, times = Counter(entry[:2] for entry in log), defaultdict(list)
    for kind, outcome, taken in log:
        if outcome == "right":
            times[kind].append(taken * 1000)
    print(
        f"{clients} clients for {seconds:g} s: {len(log):,} requests, {busy_for:.1f} s of its CPU"
    )
    print(f"{'':10}{'right':>8}{'busy':>8}{'wrong':>8}{'failed':>8}{'p50 ms':>9}{'p99 ms':>9}")
    for kind in MIX:
        counts = "".join(f"{outcomes[kind, x]:8,}" for x in ("right", "busy", "wrong", "failed"))
        p50, p99 = np.percentile(times[kind] or [np.nan], [50, 99])
        print(f"{kind:10}{counts}{p50:9.0f}{p99:9.0f}")
    bound = CACHE_BYTES + ALLOWANCE_BYTES
    print(f"peak resident memory {format_size(peak)}, of {format_size(bound)} allowed")
    return (
        peak <= bound
        and all(outcome in ("right", "busy") for _, outcome in outcomes)
        and all(times[kind] for kind in ("listing", "slice", "stats"))
    )


def streaming(folder, nbytes):
    path = write_safetensors(folder / "large.safetensors", {"w": (nbytes // 4,)})
    mark = b"last"
    with open(path, "r+b") as file:
        file.seek(-len(mark), io.SEEK_END)
        file.write(mark)
    with serve_command(path) as server:
        before, began = memory(server.process, "VmRSS"), time.monotonic()
        received, tail = 0, b""
        with server.client.stream("GET", f"{API}/tensor?uri=ckpt://&name=w&format=raw") as reply:
            for piece in reply.iter_raw():
                received, tail = received + len(piece), (tail + piece[-4:])[-4:]
        rate = received / (time.monotonic() - began)
        added = memory(server.process, "VmHWM") - before
    print(
        f"streaming {format_size(received)} at {format_size(rate)}/s added {format_size(added)}, "
        f"of {format_size(STREAM_ALLOWANCE_BYTES)} allowed"
    )
    return (received, tail) == (nbytes // 4 * 4, mark) and added < STREAM_ALLOWANCE_BYTES


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--layers", type=int, default=32, help="32 make 291 tensors and 668 MB")
    parser.add_argument("--stream-bytes", type=parse_size, default="2GiB")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        results = [
            mixed_load(Path(folder), arguments.clients, arguments.seconds, arguments.layers),
            streaming(Path(folder), arguments.stream_bytes),
        ]
    print("passed" if all(results) else "FAILED")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
