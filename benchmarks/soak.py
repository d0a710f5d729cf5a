"""Runs `ckptlens serve` for minutes under mixed load and storage faults, and sees if it levels off.

    make bench ARGS=soak
    python benchmarks/soak.py [--minutes 10] [--memory 256MiB]

One folder is served from disk and through a range server that fails, stalls and cuts its replies,
and some of its files are replaced all the while. Most clients check every value that they get.
Others leave midway, read slowly or stop reading. `memory` is small, so that its limits are met.

It exits with 1 unless all of these hold. It runs on Linux.

- No value is wrong, and every error is one that the faults explain.
- Memory outside the caches, threads and descriptors are no higher in the last third of the run
  than in the middle third, give or take their noise.
- The peak of memory is within what the manual promises for the setting.
- Once the clients have gone, so have the jobs, the budgets' bytes, the threads and the connections.
"""

import argparse
import gzip
import http.client
import io
import json
import os
import random
import sys
import tarfile
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
from harness import compile_bytecode, print_heading, print_row
from service_clients import ask
from service_load import memory, serve_command, write_safetensors

from ckptlens.fs._internal import format_size, parse_size
from support.http_server import cut_body, hang_up, serve_folder, status
from support.service import metric

PROGRAM_BYTES = 100_000_000
TIMEOUT_SECONDS = 15
REST_SECONDS = 60
SHAPES = {"bias": (64, 16), "small": (256, 256), "large": (1536, 1024)}
STEADY = ["model.safetensors", "model.npz", "model.h5", "model.tar.gz"]
CHANGING = ["changing.safetensors", "changing.tar.gz"]
FAULTS = [status(503), status(500), status(404), cut_body(), hang_up(), cut_body(stall=3)]
FAULT_RATE = 0.1

# Whole numbers, so that adding a generation's number to them is exact.
_rng = np.random.default_rng(0)
MODEL = {name: _rng.integers(0, 4096, shape).astype(np.float32) for name, shape in SHAPES.items()}


def write(folder, name, generation=0):
    """Put a file in place at once, with the generation's number added to every value."""
    arrays = {key: values + generation for key, values in MODEL.items()}
    draft = folder.parent / name
    if name.endswith(".npz"):
        np.savez_compressed(draft, **arrays)
    elif name.endswith(".h5"):
        with h5py.File(draft, "w") as file:
            for key, values in arrays.items():
                file.create_dataset(key, data=values, chunks=(64, 16), compression=1)
    else:
        write_safetensors(draft, arrays)
    if name.endswith(".tar.gz"):
        member = draft.rename(draft.with_name("member"))
        with tarfile.open(draft, "w:gz", compresslevel=1) as archive:
            archive.add(member, "model.safetensors")
    draft.replace(folder / name)


def keep_replacing(folder, stop):
    generation = 0
    while not stop.wait(2):
        generation += 1
        write(folder, CHANGING[generation % 2], generation)


def misbehave(request, reply):
    if random.random() < FAULT_RATE:
        random.choice(FAULTS)(request, reply)


class Refused(Exception):
    """An answer other than 200, as an outcome."""


class Client:
    """Each public method makes one kind of request, and returns whether the answer is right."""

    def __init__(self, url, seed, stop):
        self._url, self._random, self._stop = url, random.Random(seed), stop

    def keep_asking(self, mix, outcomes):
        while not self._stop.wait(self._random.uniform(0, 0.1)):
            [kind] = self._random.choices(list(mix), list(mix.values()))
            file = self._random.choice(STEADY + CHANGING)
            self._uri = f"{self._random.choice(['disk', 'web'])}://{file}"
            self._name = self._random.choice(list(MODEL))
            try:
                outcome = "right" if getattr(self, kind)() else "wrong"
            except Refused as refusal:
                outcome = str(refusal)
            except (OSError, http.client.HTTPException):
                outcome = "broken off"
            # A local file that stays as it is has no excuse, unless the client itself was slow.
            has_excuse = self._uri.startswith("web") or file in CHANGING or kind == "slow"
            if outcome in ("storage", "broken off") and not has_excuse:
                outcome = f"unexplained: {outcome}"
            if outcome.startswith(("wrong", "unexplained")):
                print(f"{kind} of {self._name} in {self._uri}: {outcome}", file=sys.stderr)
            outcomes.append((kind, outcome.partition(":")[0]))

    def listing(self):
        listed = self._json("variables", limit=self._random.randint(3, 9999))["variables"]
        return {entry["name"]: tuple(entry["shape"]) for entry in listed} == SHAPES

    def slice(self):
        start, step = self._random.randrange(60), self._random.randint(1, 3)
        rows = self._random.choice([1, 2, 4, 4, 300])
        document = self._json("tensor", name=self._name, slice=f"{start}:{start + rows},::{step}")
        return self._agrees(document["values"], MODEL[self._name][start : start + rows, ::step])

    def download(self):
        body = self._get("tensor", name=self._name, format="npy")
        return self._agrees(np.load(io.BytesIO(body)), MODEL[self._name])

    def stats(self):
        found = self._json("stats", bins=self._random.randint(1, 999))["variables"]
        ends = {entry["name"]: (entry["min"], entry["max"]) for entry in found}
        expected = [(values.min(), values.max()) for values in MODEL.values()]
        return self._agrees([ends[name] for name in MODEL], np.array(expected))

    def diff(self):
        document = self._json("diff", a=self._uri, b=f"disk://{STEADY[0]}", uri=None)
        verdicts = {entry["verdict"] for entry in document["variables"]}
        if "unreadable" in verdicts:
            raise Refused("storage")
        # All of one version are equal to the steady file's, or none is.
        return document["same"] or (self._is_changing() and len(verdicts) == 1)

    def leave(self):
        route, query = self._random.choice(
            [
                ("tensor", {"name": "large", "format": "raw"}),
                ("tensor", {"name": "large", "slice": ":,::2"}),
                ("stats", {"stream": True}),
                ("verify", {"finite": True}),
                ("hash", {}),
            ]
        )
        with closing(ask(self._url, route, {"uri": self._uri, **query})):
            time.sleep(self._random.uniform(0, 0.3))
        return True

    def slow(self):
        self._name = "large"
        body = self._get("tensor", pause=0.02, name="large", slice=":600")
        return self._agrees(json.loads(body)["values"], MODEL["large"][:600])

    def stall(self):
        """Stop reading, and never hang up: only the service can end the connection."""
        query = self._random.choice([{"format": "raw"}, {"slice": ":900"}])
        connection = ask(self._url, "tensor", {"uri": self._uri, "name": "large", **query})
        left_open.callback(connection.close)
        self._stop.wait(TIMEOUT_SECONDS / 2)
        return True

    def _is_changing(self):
        return self._uri.endswith(tuple(CHANGING))

    def _agrees(self, found, expected):
        """Whether all values are of one generation."""
        found = np.asarray(found)
        if found.shape != expected.shape:
            return False
        generation = found.flat[0] - expected.flat[0] if self._is_changing() else 0
        return np.array_equal(found, expected + generation)

    def _json(self, route, **query):
        return json.loads(self._get(route, **query))

    def _get(self, route, pause=0, **query):
        query = {key: x for key, x in ({"uri": self._uri} | query).items() if x is not None}
        with closing(ask(self._url, route, query, gzip=self._random.random() < 0.5)) as connection:
            reply, parts = connection.getresponse(), []
            while part := reply.read(32 << 10 if pause else None):
                parts.append(part)
                time.sleep(pause)
            if reply.length:
                raise http.client.IncompleteRead(b"", reply.length)
        body = b"".join(parts)
        if reply.status == 503 and reply.getheader("Retry-After"):
            raise Refused("busy")
        if reply.status != 200:
            is_fault = reply.status in (404, 502, 504)
            raise Refused("storage" if is_fault else f"unexplained: {body[:300]}")
        return gzip.decompress(body) if reply.getheader("Content-Encoding") else body


left_open = ExitStack()

CLIENTS = [
    *[{"listing": 30, "slice": 40, "download": 10, "stats": 15, "diff": 5}] * 10,
    *[{"leave": 1}] * 2,
    *[{"slow": 1}] * 2,
    {"stall": 1},
]


class Sample(NamedTuple):
    resident: float
    cached: float
    threads: float
    descriptors: float

    @classmethod
    def of(cls, server):
        counts = (len(os.listdir(f"/proc/{server.process.pid}/{each}")) for each in ("task", "fd"))
        return cls(memory(server.process, "VmRSS"), metric(server.client, "cache_bytes"), *counts)

    @classmethod
    def median(cls, samples):
        return cls(*np.median(samples, axis=0))

    def cells(self):
        return *(format_size(int(x)) for x in self[:2]), *(f"{x:.0f}" for x in self[2:])


def watch(server, storage, minutes, outcomes):
    """Take a sample each second, and print the medians of each minute."""
    samples, began = [], time.monotonic()
    print_heading("Minute", "Resident", "In caches", "Threads", "Descriptors", "Requests")
    for minute in range(1, int(np.ceil(minutes)) + 1):
        first, asked = len(samples), len(outcomes)
        while time.monotonic() < began + 60 * min(minute, minutes):
            time.sleep(1)
            samples.append(Sample.of(server))
        storage.reset()
        cells = Sample.median(samples[first:]).cells()
        print_row(str(minute), *cells, f"{len(outcomes) - asked:,}")
    return samples


def growth(samples):
    """Say what has grown from the middle third of the samples to the last."""
    third = len(samples) // 3
    middle, last = Sample.median(samples[third:-third]), Sample.median(samples[-third:])
    rise = Sample(*np.subtract(last, middle))
    if (nbytes := rise.resident - max(rise.cached, 0)) > 0.08 * middle.resident:
        yield f"memory outside the caches grew by {format_size(int(nbytes))}"
    for what in "threads", "descriptors":
        if (count := getattr(rise, what)) > 5 + 0.15 * getattr(middle, what):
            yield f"{what} grew by {count:.0f}"


def connections_to(server):
    """How many of the service's own descriptors are connections from clients."""
    port, pid = int(server.url.rpartition(":")[2]), server.process.pid
    rows = [line.split() for line in Path(f"/proc/{pid}/net/tcp").read_text().splitlines()[1:]]
    accepted = {f"socket:[{x[9]}]" for x in rows if x[1].endswith(f":{port:04X}") and x[3] != "0A"}
    count = 0
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            count += os.readlink(link) in accepted
    return count


def leftovers(server, before):
    """Say what is still held, once the service has had the time to come to rest."""
    until = time.monotonic() + REST_SECONDS
    while True:
        held = {
            "jobs and downloads": metric(server.client, "running"),
            "bytes of the budgets": metric(server.client, "budget_bytes"),
            "connections": connections_to(server) - 1,  # One is this function's.
            "threads": Sample.of(server).threads - before.threads - 1,  # One serves /metrics.
        }
        found = [f"{count:,.0f} {what} remain" for what, count in held.items() if count > 0]
        if not found or time.monotonic() > until:
            print_row("At rest", *Sample.of(server).cells(), "")
            return found
        time.sleep(1)


def judged(outcomes):
    """Print the outcomes of each kind of request, and say what is amiss with them."""
    counts = Counter(outcomes)
    names = ["right", "busy", "storage", "broken off", "unexplained", "wrong"]
    print_heading("Request", *names)
    for kind in dict.fromkeys(kind for mix in CLIENTS for kind in mix):
        print_row(kind, *(f"{counts[kind, name]:,}" for name in names))
        if not counts[kind, "right"]:
            yield f"no {kind} was answered"
        if bad := counts[kind, "wrong"] + counts[kind, "unexplained"]:
            yield f"{bad:,} answers to {kind} were wrong or unexplained"


def soak(folder, minutes, nbytes):
    """Return the reasons for which the run fails."""
    for name in STEADY + CHANGING:
        write(folder, name)
    environment = os.environ | {"CKPTLENS_TIMEOUT_SECONDS": str(TIMEOUT_SECONDS)}
    stop, outcomes = threading.Event(), []
    with (
        left_open,
        serve_folder(folder, latency=0.01, bandwidth=50e6, fault=misbehave) as storage,
        serve_command(
            *("--memory", nbytes, "--mount", f"disk={folder}", "--mount", f"web={storage.url}"),
            env=environment,
        ) as server,
    ):
        before = Sample.of(server)
        with ThreadPoolExecutor(len(CLIENTS) + 1) as pool:
            tasks = [pool.submit(keep_replacing, folder, stop)] + [
                pool.submit(Client(server.url, seed, stop).keep_asking, mix, outcomes)
                for seed, mix in enumerate(CLIENTS)
            ]
            try:
                samples = watch(server, storage, minutes, outcomes)
            finally:
                stop.set()
        for task in tasks:
            task.result()
        failures = [*leftovers(server, before), *growth(samples), *judged(outcomes)]
        peak, bound = memory(server.process, "VmHWM"), nbytes + PROGRAM_BYTES
        print(f"\npeak resident memory {format_size(peak)}, of {format_size(bound)} allowed")
        if peak > bound:
            failures.append("the peak of memory is over its bound")
        if bugs := [line for line in server.log().splitlines() if '"level":"error"' in line]:
            failures.append(f"{len(bugs):,} errors were logged, the first: {bugs[0]}")
    return failures


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--memory", type=parse_size, default="256MiB")
    arguments = parser.parse_args()
    compile_bytecode()
    with tempfile.TemporaryDirectory() as drafts:
        (folder := Path(drafts, "served")).mkdir()
        failures = soak(folder, arguments.minutes, arguments.memory)
    print(f"FAILED: {'; '.join(failures)}" if failures else "passed: everything levels off")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
