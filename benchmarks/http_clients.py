"""Races our HTTP client against urllib3 in its place: python benchmarks/http_clients.py

Both fill a buffer by ranged GETs from a loopback server in another process. The figures are the
client's CPU time, the least of several turns, so they hold on a busy machine too.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import urllib3

from ckptlens.fs._backends.http.address import Address
from ckptlens.fs._backends.http.client import HttpClient
from ckptlens.fs._backends.http.options import HttpOptions
from ckptlens.fs._backends.remote import Traffic

SERVER = Path(__file__).parents[1] / "tests/support/http_server.py"
FILE_BYTES = 256 << 20
TURNS = 7


def ours(url):
    client, address = HttpClient(HttpOptions.parse({}), Traffic()), Address.parse(url)

    def fill(headers, view):
        with client.request("GET", address, url, headers) as reply:
            reply.fill(view)

    return fill


def theirs(url):
    pool = urllib3.PoolManager(retries=False)

    def fill(headers, view):
        reply = pool.request(
            "GET", url, headers=headers, preload_content=False, decode_content=False, redirect=False
        )
        while view:  # Pieces that fit the CPU's cache are its quickest.
            view = view[reply.readinto(view[: 256 << 10]) :]
        reply.release_conn()

    return fill


def cpu_seconds(fill, length, count):
    whole = memoryview(bytearray(b"\1") * (length * count))
    began = time.process_time()
    for at in range(0, len(whole), length):
        fill({"Range": f"bytes={at}-{at + length - 1}"}, whole[at : at + length])
    return time.process_time() - began


def import_seconds(module):
    """What `module` adds to a process that has imported our HTTP backend."""
    code = (
        "import time, ckptlens.fs._backends.http.backend\n"
        f"began = time.process_time(); import {module}; print(time.process_time() - began)"
    )
    return min(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(TURNS))


def main():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "file").write_bytes(os.urandom(1 << 20) * (FILE_BYTES >> 20))
        command = [sys.executable, "-P", str(SERVER), folder]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                url = f"{server.stdout.readline().strip()}/file"
                clients = ours(url), theirs(url)
                for job, length, count, scale in [
                    ("ms for a read of 64 KiB", 64 << 10, 500, 1000 / 500),
                    ("s for 1 GB in reads of 4 MiB", 4 << 20, 64, 1e9 / FILE_BYTES),
                ]:
                    turns = [[cpu_seconds(c, length, count) for c in clients] for _ in range(TURNS)]
                    mine, other = (min(side) * scale for side in zip(*turns, strict=True))
                    print(f"CPU {job}: ours {mine:.3f}, urllib3 {other:.3f}")
            finally:
                server.terminate()
    print(f"CPU ms to import urllib3 as well: {import_seconds('urllib3') * 1000:.0f}")


if __name__ == "__main__":
    main()
