"""A real Dask scheduler and two worker processes, all on loopback."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest

from ckptlens.checkpoint import (
    CorruptCheckpoint,
    FileChanged,
    diff,
    fingerprint,
    open_checkpoint,
    scan,
    stats,
    verify,
)
from ckptlens.fs import Registry
from support import cli
from support.archives import pack
from support.http_server import serve_folder, without_headers
from support.processes import free_ports, server_process
from support.service import wait_until

pytestmark = pytest.mark.full

RNG = np.random.default_rng(3)
WEIGHTS = {f"w{n}": RNG.normal(n, 1, (300 + n, 500)).astype("f4") for n in range(40)}
SCHEDULER = """
import asyncio, sys, distributed
async def main():
    options = {"host": "127.0.0.1", "port": int(sys.argv[1]), "dashboard_address": "127.0.0.1:0"}
    async with distributed.Scheduler(dashboard=False, **options) as scheduler:
        await scheduler.finished()
asyncio.run(main())
"""
WORKER = [sys.executable, "-m", "distributed.cli.dask_worker", "--host", "127.0.0.1"]
WORKER += ["--nthreads", "1", "--no-nanny", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@contextmanager
def cluster(folder):
    from distributed import Client

    (port,) = free_ports(1)
    address = f"tcp://127.0.0.1:{port}"
    with ExitStack() as stack:
        stack.enter_context(server_process([sys.executable, "-c", SCHEDULER, str(port)], port))
        workers = []
        for _ in range(2):
            command = [*WORKER, "--local-directory", folder, address]
            workers.append(stack.enter_context(subprocess.Popen(command, cwd=folder)))
            stack.callback(workers[-1].kill)
        client = stack.enter_context(Client(address, set_as_default=False))
        client.wait_for_workers(2, timeout=120)
        yield client, workers


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("dask")) as (client, _):
        yield client


def test_a_cluster_gives_what_threads_give(client, saved, tmp_path):
    registry = Registry()
    registry.mount("run", tmp_path)
    saved(WEIGHTS, "step-1.safetensors")
    changed = WEIGHTS | {"w3": WEIGHTS["w3"] * np.inf, "w4": WEIGHTS["w4"] + 1}
    np.savez(tmp_path / "step-0.npz", **WEIGHTS)
    changed["turned"] = changed.pop("w5").T
    np.savez(tmp_path / "step-2.npz", **changed)
    for operation in [
        lambda **where: stats("run://step-2.npz", histogram=True, **where),
        lambda **where: diff(
            "run://step-1.safetensors", "run://step-2.npz", by_content=True, **where
        ),
        lambda **where: verify("run://step-2.npz", finite=True, **where),
        lambda **where: fingerprint("run://step-2.npz", **where),
        lambda **where: scan("run://", finite=True, names="w4", **where),
        lambda **where: scan("run://", drift=True, finite=True, **where),
    ]:
        on_cluster = operation(registry=registry, client=client)
        assert on_cluster.to_json() == operation(registry=registry).to_json()


def test_the_command_line_takes_an_address_and_a_relative_path(client, saved, tmp_path):
    saved(WEIGHTS)
    words = "stats", "model.safetensors", "--json"
    done = cli.run(*words, "--cluster", client.scheduler.address, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert json.loads(done.stdout) == json.loads(cli.run(*words, cwd=tmp_path).stdout)


def test_workers_read_inside_an_archive(client, saved, tmp_path):
    members = {f"step-{n}/model.safetensors": saved(WEIGHTS).read_bytes() for n in (1, 2)}
    archive = pack(tmp_path / "run.tar.zst", members)
    assert stats(archive / "step-1", client=client) == stats(archive / "step-1")
    assert scan(archive, finite=True, client=client) == scan(archive, finite=True)


def test_no_scheduler_is_one_clear_error(saved):
    done = cli.run("stats", saved({}), "--cluster", f"tcp://127.0.0.1:{free_ports(1)[0]}")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "no Dask scheduler answers" in done.stderr


def test_workers_read_storage_themselves_even_without_versions(client, saved, tmp_path):
    local = stats(saved(WEIGHTS))
    registry = Registry()
    with serve_folder(tmp_path) as server:
        server.fault = without_headers("ETag", "Last-Modified")
        remote = stats(f"{server.url}/model.safetensors", registry=registry, client=client)
    assert remote.variables == local.variables
    assert registry.cache.stats().bytes < 1_000_000


def test_a_worker_refuses_another_version_of_the_file(client, saved):
    checkpoint = open_checkpoint(saved({"w": np.ones(3)}))
    saved({"w": np.zeros(3)}, "new").replace(checkpoint.uri)
    with pytest.raises(FileChanged, match="a worker sees another version"):
        stats(checkpoint, client=client)


def test_workers_check_the_checksum_of_a_variable_of_many_chunks(client, tmp_path):
    np.savez(path := tmp_path / "w.npz", w=np.full(2_000_000, 0.1))
    path.write_bytes(path.read_bytes().replace(np.float64(0.1).tobytes(), bytes(8), 1))
    with pytest.raises(CorruptCheckpoint, match="checksum"):
        stats(path, client=client)


def test_workers_remember_no_verdict_from_an_earlier_job(client, tmp_path):
    np.savez(path := tmp_path / "w.npz", w=np.full(9, 0.1))
    assert all(verify(path, client=client).ok for _ in range(4))
    before = path.stat()
    path.write_bytes(path.read_bytes().replace(np.float64(0.1).tobytes(), bytes(8), 1))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert not verify(path, client=client).ok


def test_killing_a_worker_midway_changes_nothing(saved, tmp_path):
    wanted = stats(saved(WEIGHTS)).variables
    with cluster(tmp_path) as (client, workers), serve_folder(tmp_path, latency=0.1) as server:
        killed_at = []

        def kill_one(done, total):
            if done > total / 5 and not killed_at:
                killed_at.append(done / total)
                workers[0].kill()

        found = stats(f"{server.url}/model.safetensors", client=client, progress=kill_one)
        wait_until(lambda: len(client.nthreads()) == 1)
    assert killed_at[0] < 1
    assert found.variables == wanted
