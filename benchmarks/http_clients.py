"""Races our HTTP client against urllib3 in its place: python benchmarks/http_clients.py

Each turn is a new process that lists or reads a workload from a loopback server. The figures are
its CPU time, the least of several turns, so they hold on a busy machine too.
"""

import json
import subprocess
import sys
import time

JOBS = [
    ("list", "safetensors", "model.safetensors"),
    ("list", "shards", "model.safetensors.index.json"),
    ("read_all", "safetensors", "model.safetensors"),
]
TURNS = 5


def use_urllib3():
    """Have urllib3 make every exchange. Redirects, retries and checks stay ours."""
    import urllib3

    from ckptlens.fs._backends.http.client import HttpClient, Reply

    pools = urllib3.PoolManager(maxsize=64, retries=False)

    class TheirReply(Reply):
        def __init__(self, client, response, address, url):
            self.status, self.header = response.status, response.headers.get
            self.length, self.is_chunked = response.length_remaining, response.chunked
            self.address, self.url, self._response = address, url, response

        def read_some(self, view):
            return self._response.readinto(view[: 256 << 10])  # Such pieces are its quickest.

        def __exit__(self, *_):
            self._response.drain_conn()
            self._response.release_conn()

    def exchange(client, method, address, headers, url):
        client.traffic.count(requests=1)
        how = {"preload_content": False, "decode_content": False, "redirect": False}
        response = pools.urlopen(method, address.absolute, headers=headers, **how)
        return TheirReply(client, response, address, url)

    HttpClient._exchange = exchange


def turn(client, job, url):
    from ckptlens.checkpoint import open_checkpoint
    from ckptlens.fs import Registry

    location = Registry().locate(url)
    before_import = time.process_time()
    if client == "urllib3":
        use_urllib3()
    importing = time.process_time() - before_import
    checkpoint = open_checkpoint(location)
    if job == "read_all":
        checkpoint.read_all()
    requests = location._root.backend.remote.traffic.stats().requests
    print(json.dumps([time.process_time(), importing, requests]))


def main():
    from harness import HERE, compile_bytecode, workload

    compile_bytecode()
    for job, name, file in JOBS:
        command = [
            sys.executable,
            "-P",
            HERE.parent / "tests/support/http_server.py",
            workload(name),
        ]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                url = f"{server.stdout.readline().strip()}/{file}"
                results = {"ours": [], "urllib3": []}
                for client in [*results] * TURNS:
                    said = subprocess.check_output([sys.executable, __file__, client, job, url])
                    results[client].append(json.loads(said))
            finally:
                server.terminate()
        for client, turns in results.items():
            total, importing, requests = map(min, zip(*turns, strict=True))
            print(
                f"{job} {name}, {client}: {total:.3f} s of CPU, of which {importing:.3f} s to "
                f"import urllib3; {requests} requests"
            )


if __name__ == "__main__":
    turn(*sys.argv[1:]) if sys.argv[1:] else main()
