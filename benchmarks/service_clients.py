"""Measures the memory and the latency of `ckptlens serve` under slow readers and under many jobs.

    python benchmarks/service_clients.py [--seconds 30] [WORD ...]

Each row gets a new service, with default settings unless it says otherwise. Meanwhile another
client times /healthz and a small listing that is not in the cache of replies. It runs on Linux, and
exits with 1 if a row passes its bound.
"""

import argparse
import http.client
import itertools
import os
import socket
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
from harness import compile_bytecode, print_heading, print_row, remote
from service_load import API, memory, serve_command, write_safetensors

from ckptlens.fs._internal import format_size

MOST_BYTES = 400_000_000


def ask(url, route, query, *, gzip=False, timeout=120):
    """A connection that has sent a request, and buffers as little of the reply as a far client."""
    connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=timeout)
    connection.sock = socket.socket()
    connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 128 << 10)
    connection.sock.settimeout(timeout)
    connection.sock.connect((connection.host, connection.port))
    headers = {"Accept-Encoding": "gzip"} if gzip else {}
    connection.request("GET", f"{API}/{route}?{urlencode(query)}", headers=headers)
    return connection


def json_slice(number):
    rows = f"{number % 3000}:{number % 3000 + 976}"  # Just under a million values.
    return "tensor", {"uri": "disk://a.safetensors", "name": "w0", "slice": rows}


def long_listing(number):
    return "variables", {"uri": "disk://many.safetensors", "offset": number, "limit": 100_000}


def job(number):
    mount = ["disk", "web"][number // 4 % 2]
    a, b = (f"{mount}://{name}.safetensors" for name in "ab")
    return [
        ("stats", {"uri": a, "histogram": True, "bins": 1 + number % 1000}),
        ("diff", {"a": a, "b": b}),
        ("verify", {"uri": a, "finite": True}),
        ("hash", {"uri": a}),
    ][number % 4]


def keep_asking(url, request, pause, numbers, until):
    """Read replies 16 KiB at a time, with a pause after each. Returns their statuses."""
    statuses = []
    while (left := until - time.monotonic()) > 0:
        number = next(numbers)
        connection = ask(url, *request(number), gzip=number % 3 == 0, timeout=left)
        with closing(connection), suppress(TimeoutError):
            reply = connection.getresponse()
            statuses.append(reply.status)
            while reply.read(16 << 10) and time.monotonic() < until:
                time.sleep(pause)
            time.sleep(int(reply.getheader("Retry-After", 0)))
    return statuses


def probe(client, until):
    """The seconds that each /healthz and each small listing took."""
    times = []
    while time.monotonic() < until:
        listing = f"{API}/variables?uri=disk://a.safetensors&limit={100 + len(times)}"
        pair = [client.get(path).raise_for_status().elapsed for path in ("/healthz", listing)]
        times.append([each.total_seconds() for each in pair])
        time.sleep(0.05)
    return np.array(times)


# What it is, the clients, their requests, their pause, and the service's environment.
ROWS = [
    ("30 slow readers of JSON slices", 30, json_slice, 0.2, {}),
    ("30 slow readers of long listings", 30, long_listing, 0.2, {}),
    ("32 clients of jobs", 32, job, 0, {}),
    ("32 clients of jobs, max_jobs = 32", 32, job, 0, {"CKPTLENS_MAX_JOBS": "32"}),
]


def measure(mounts, seconds, title, clients, request, pause, environment):
    with (
        serve_command(*mounts, env=os.environ | environment) as server,
        ThreadPoolExecutor(clients) as pool,
    ):
        until = time.monotonic() + seconds
        work = partial(keep_asking, server.url, request, pause, itertools.count(), until)
        asked = [pool.submit(work) for _ in range(clients)]
        times = probe(server.client, until)
        statuses = Counter(status for each in asked for status in each.result())
        peak = memory(server.process, "VmHWM")
    is_met = peak < MOST_BYTES and set(statuses) - {503} == {200}
    print_row(
        title,
        ", ".join(f"{count} x {status}" for status, count in sorted(statuses.items())),
        *("{:.0f} / {:.0f}".format(*np.percentile(each, [50, 99]) * 1000) for each in times.T),
        format_size(peak),
        f"{format_size(MOST_BYTES)}{'' if is_met else ', **missed**'}",
    )
    return is_met


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("words", nargs="*", help="only the rows whose names hold one of these")
    parser.add_argument("--seconds", type=float, default=30)
    arguments = parser.parse_args()
    compile_bytecode()
    rows = [row for row in ROWS if any(word in row[0] for word in arguments.words or [""])]
    with tempfile.TemporaryDirectory() as name, remote(folder := Path(name)) as storage:
        values = np.random.default_rng(0).standard_normal((4096, 1024), np.float32)
        for side, shift in ("a", 0), ("b", 1):
            arrays = dict.fromkeys((f"w{n}" for n in range(6)), values + shift)
            write_safetensors(folder / f"{side}.safetensors", arrays)
        names = (f"model.layers.{n // 1000}.mlp.experts.{n % 1000}.weight" for n in range(100_000))
        write_safetensors(folder / "many.safetensors", dict.fromkeys(names, (4,)))
        mounts = "--mount", f"disk={folder}", "--mount", f"web={storage}"
        latencies = (f"{what} ms, p50 / p99" for what in ("/healthz", "Listing"))
        print_heading("Load", "Replies", *latencies, "Peak memory", "Goal")
        results = [measure(mounts, arguments.seconds, *row) for row in rows]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
