"""What all the operations promise: progress, cancellation, bounded memory, parallel requests."""

import gc
import subprocess
import sys
import threading
import tracemalloc

import numpy as np
import pytest

from ckptlens.checkpoint import (
    CorruptCheckpoint,
    FileChanged,
    convert,
    diff,
    open_checkpoint,
    scan,
    stats,
    verify,
)
from ckptlens.checkpoint._operations.execution.chunks import cut
from ckptlens.fs._scheduler import job
from ckptlens.fs._scheduler.job import BUDGET_BYTES
from support.http_server import serve_folder

OPERATIONS = {
    "stats": lambda source, out, **options: stats(source, **options),
    "diff": lambda source, out, **options: diff(source, source, **options),
    "verify": lambda source, out, **options: verify(source, finite=True, **options),
    "scan": lambda source, out, **options: scan(source, finite=True, **options),
    "convert": lambda source, out, **options: convert(source, out / "out.npz", **options),
}
each_operation = pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)


class Cancelled(Exception):
    pass


@each_operation
def test_progress_rises_to_its_total_on_the_calling_thread(saved, tmp_path, operation):
    reports = []

    def progress(done, total):
        reports.append((done, total, threading.current_thread()))

    operation(saved({"w": (2000, 2000), "b": (3,)}), tmp_path, progress=progress)
    done, totals, threads = zip(*reports, strict=True)
    assert list(done) == sorted(done)
    assert done[-1] == totals[-1] > 0
    assert set(threads) == {threading.current_thread()}


def cancelling_once(is_time, server, most_bytes):
    """A `progress` that cancels. The server sends little over `most_bytes` until it has."""
    cancelled = threading.Event()
    server.fault = lambda *_: server.bytes_sent > most_bytes and cancelled.wait(60)

    def progress(done, total):
        if is_time(done):
            cancelled.set()
            raise Cancelled

    return progress


@each_operation
def test_raising_from_progress_stops_the_reading(saved, tmp_path, operation):
    source = saved({"w": (20_000, 20_000)})
    with serve_folder(tmp_path, latency=0.02) as server:
        progress = cancelling_once(bool, server, 50_000_000)
        with pytest.raises(Cancelled):
            operation(f"{server.url}/{source.name}", tmp_path, progress=progress, workers=2)
        assert server.bytes_sent < 100_000_000
    assert list(tmp_path.iterdir()) == [source]


def test_cutting_a_huge_tensor_can_be_cancelled():
    boxes = ((range(start, start + 1),) for start in range(100_000))
    with pytest.raises(job.Cancelled), job.cancelled_when(lambda: True):
        cut(boxes, 4, in_turn=False)
    assert next(boxes, None)


def test_a_long_checksum_can_be_cancelled_too(tmp_path):
    np.savez(tmp_path / "w.npz", w=np.zeros(8_000_000))
    with serve_folder(tmp_path, latency=0.1) as server:
        progress = cancelling_once(lambda _: server.bytes_sent > 2_000_000, server, 2_000_000)
        with pytest.raises(Cancelled):
            verify(f"{server.url}/w.npz", progress=progress)
        assert server.bytes_sent < 50_000_000


@each_operation
def test_memory_does_not_grow_with_the_tensor_or_the_workers(saved, tmp_path, operation):
    source = saved({"w": (6000, 8000)})
    tracemalloc.start()
    try:
        operation(source, tmp_path, workers=1000)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1.6 * BUDGET_BYTES


@each_operation
def test_remote_storage_gets_many_requests_at_once(saved, tmp_path, operation):
    source, waiting, passed = saved({"w": (3000, 3000)}), set(), threading.Event()

    def wait_for_the_others(request, reply):
        if reply.status == 206 and reply.length > 500_000:
            waiting.add(id(request))
            if len(waiting) >= 12:
                passed.set()
            passed.wait(10)
            waiting.remove(id(request))

    with serve_folder(tmp_path) as server:
        server.fault = wait_for_the_others
        operation(f"{server.url}/{source.name}", tmp_path)
    assert passed.is_set()


@pytest.mark.parametrize("name", ["stats", "verify", "convert"])
def test_a_deflate_stream_is_fetched_once(tmp_path, name):
    values = np.random.default_rng(0).integers(0, 2**62, 1_500_000).view("f8")
    np.savez_compressed(tmp_path / "w.npz", w=values)
    with serve_folder(tmp_path) as server:
        OPERATIONS[name](f"{server.url}/w.npz", tmp_path)
        assert server.bytes_sent < 1.2 * values.nbytes


@pytest.mark.parametrize("name", ["stats", "diff", "verify", "convert"])
def test_a_file_replaced_while_open_is_noticed(saved, tmp_path, name):
    checkpoint = open_checkpoint(saved({"w": np.ones(3)}))
    saved({"w": np.ones(4)})
    with pytest.raises(FileChanged):
        OPERATIONS[name](checkpoint, tmp_path)


@each_operation
def test_many_tiny_variables_share_their_requests(saved, tmp_path, operation):
    source = saved({f"w{n}": (8,) for n in range(500)})
    with serve_folder(tmp_path) as server:
        operation(f"{server.url}/{source.name}", tmp_path)
        assert server.request_count < 10


waits_for_a_collection = pytest.mark.xfail(
    sys.version_info >= (3, 12),
    reason="contextlib puts an error that passes a generator's context manager in a cycle",
)


@pytest.mark.parametrize("name", ["stats", pytest.param("convert", marks=waits_for_a_collection)])
@pytest.mark.parametrize("workers", [1, 32])
def test_a_failure_frees_its_chunks_without_a_collection(tmp_path, name, workers):
    np.savez(path := tmp_path / "w.npz", w=np.full(1_000_000, 0.1))
    path.write_bytes(path.read_bytes().replace(np.float64(0.1).tobytes(), bytes(8), 1))
    gc.disable()
    tracemalloc.start()
    try:
        with pytest.raises(CorruptCheckpoint):
            OPERATIONS[name](path, tmp_path, workers=workers)
        traces = tracemalloc.take_snapshot().traces
    finally:
        tracemalloc.stop()
        gc.enable()
    assert sum(x.size for x in traces if x.domain == np.lib.tracemalloc_domain) < 1_000_000


@each_operation
def test_workers_bound_the_requests_that_the_engine_makes_too(tmp_path, operation):
    np.save(tmp_path / "w.npy", np.zeros((3000, 3000), "f4", order="F"))
    inside, most, have_met = set(), [], threading.Event()

    def count(request, reply):
        inside.add(id(request))
        threading.Event().wait(0.005)
        most.append(company := len(inside))
        if company > 1:
            have_met.set()
        if reply.status == 206 and reply.length > 500_000:
            have_met.wait(20)
        inside.remove(id(request))

    with serve_folder(tmp_path) as server:
        server.fault = count
        operation(f"{server.url}/w.npy", tmp_path, workers=3)
    assert 1 < max(most) <= 3


def test_the_operations_are_imported_only_when_used():
    script = (
        "import sys, ckptlens.checkpoint as c; before = 'numpy' in sys.modules; "
        "print(before, all(getattr(c, name) for name in c.__all__), hasattr(c, 'nothing'))"
    )
    assert subprocess.check_output([sys.executable, "-c", script]).split() == [
        b"False",
        b"True",
        b"False",
    ]
