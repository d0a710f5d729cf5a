import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import h5py
import numpy as np
import pytest

from ckptlens.fs import StorageError
from ckptlens.fs._backends.local.backend import LocalBackend
from ckptlens.service._routes.streams import ProgressLines
from support.builders import write_safetensors
from support.formats import FIXTURES
from support.http_server import serve_folder, status
from support.service import API, asking, get, lines, metric, problem, wait_until

MODEL = "m://model.safetensors"
QUERIES = {
    "stats": {"uri": MODEL},
    "diff": {"a": MODEL, "b": MODEL},
    "verify": {"uri": MODEL, "finite": True},
    "scan": {"uri": "m://", "finite": True},
}


@contextmanager
def stalled(storage):
    """Storage holds every request until the block ends. Gives the list of those it holds."""
    held, resume = [], threading.Event()
    storage.fault = lambda request, reply: (held.append(request), resume.wait())
    try:
        yield held
    finally:
        resume.set()


def test_stats(client):
    reply = get(client, "stats", uri=MODEL, name=["odd", "layer2.weight"], histogram=True, bins=3)
    found = {entry["name"]: entry for entry in reply.json()["variables"]}
    assert [found["odd"][key] for key in ("nan", "inf", "zeros")] == [1, 2, 1]
    assert found["layer2.weight"]["mean"] == 5.5
    assert found["layer2.weight"]["histogram"]["counts"] == [4, 4, 4]
    assert len(get(client, "stats", uri=MODEL, include="layer*").json()["variables"]) == 2
    assert len(get(client, "stats", uri=MODEL, include="").json()["variables"]) == 5


def test_diff(client, root):
    write_safetensors(root / "a", {"x.w": np.ones(2), "gone": np.ones(1)})
    write_safetensors(root / "b", {"y.w": np.ones(2) + 1e-9})
    document = get(client, "diff", a="m://a", b="m://b", rename="x.=y.", atol=1e-6).json()
    assert not document["same"]
    verdicts = {entry["name"]: entry["verdict"] for entry in document["variables"]}
    assert verdicts == {"x.w": "close", "gone": "removed"}


def test_verify_reports_damage_as_a_finding(client, root):
    (root / "cut").write_bytes((root / "model.safetensors").read_bytes()[:-9])
    assert get(client, "verify", uri=MODEL).json()["ok"]
    document = get(client, "verify", uri="m://cut").json()
    assert (document["ok"], document["problems"][0]["code"]) == (False, "corrupt_checkpoint")


def test_scan_finds_where_a_run_went_bad(client, root):
    for step, value in (9, 1.0), (10, np.nan), (100, np.nan):
        write_safetensors(root / f"run/step-{step}.safetensors", {"w": np.array([value])})
    document = get(client, "scan", uri="m://run", finite=True, name="w").json()
    assert [entry["step"] for entry in document["checkpoints"]] == [9, 10, 100]
    assert document["checkpoints"][0]["stats"][0]["mean"] == 1
    assert document["first_non_finite"]["uri"] == "m://run/step-10.safetensors"


@pytest.mark.parametrize("route", QUERIES)
def test_a_stream_has_progress_and_then_the_same_result(client, route):
    whole = get(client, route, **QUERIES[route]).json()
    for reply in (
        get(client, route, **QUERIES[route], stream=True),
        get(client, route, {"Accept": "application/x-ndjson"}, **QUERIES[route]),
    ):
        *progress, last = lines(reply)
        assert last == {"type": "result", "result": whole}
        assert {line["type"] for line in progress} == {"progress"}
        assert progress[-1]["done"] == progress[-1]["total"]


def test_a_job_that_ends_while_a_line_is_being_sent_still_reports_its_end():
    is_sending, has_ended, sent = asyncio.Event(), asyncio.Event(), []

    async def job(progress):
        progress(0, 1)
        await is_sending.wait()
        progress(1, 1)
        has_ended.set()
        return b"{}"

    async def send(message):
        if "body" in message:
            sent.append(json.loads(message["body"]))
            is_sending.set()
            await has_ended.wait()

    asyncio.run(ProgressLines(job)({"ckptlens.headers": {}}, None, send))
    assert [line.get("done") for line in sent] == [0, 1, None]


def test_a_stream_that_cannot_start_is_a_problem_reply(client):
    problem(get(client, "stats", uri="m://gone", stream=True), 404, "not_found")


def test_a_stream_that_fails_later_ends_with_an_error_line(live, root):
    write_safetensors(root / "large", {"w": (1 << 22,)})
    with serve_folder(root) as storage:
        client, resume = live({"m": storage.url}, revalidate_seconds=600), threading.Event()
        get(client, "variables", uri="m://large")
        storage.fault = lambda request, reply: (resume.wait(), status(400)(request, reply))
        with client.stream("GET", f"{API}/stats?uri=m://large&stream=1") as reply:
            resume.set()
            last = lines(reply)[-1]
    assert (last["type"], last["error"]["code"]) == ("error", "storage_error")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("route", QUERIES)
def test_work_is_admitted_up_to_a_limit_and_stops_when_its_client_leaves(live, root, route, stream):
    # A terabyte, which would outlast the test by far.
    write_safetensors(root / "model.safetensors", {"w": (1 << 38,), "small": (4,)})
    write_safetensors(root / "other.safetensors", {"w": (1 << 38,)})
    client = live({"m": root}, max_jobs=1)
    query = QUERIES[route] | {"b": "m://other.safetensors"}
    with asking(client, route, **query, stream=stream):
        wait_until(lambda: metric(client, "running", kind="jobs") == 1)
        refused = get(client, route, **query, stream=stream)
        problem(refused, 503, "busy")
        assert int(refused.headers["retry-after"]) > 0
        assert get(client, "stats", uri=MODEL, name="small").is_success
    wait_until(lambda: metric(client, "running", kind="jobs") == 0)
    assert not [thread for thread in threading.enumerate() if thread.name == "ckptlens-worker"]
    wait_until(lambda: metric(client, "requests_total", status="499") == 1)


def test_a_stalled_backend_delays_neither_health_nor_other_mounts(live, root):
    with serve_folder(root) as storage, ThreadPoolExecutor(50) as pool, stalled(storage) as held:
        client = live({"m": root, "slow": storage.url}, max_jobs=2, threads_per_mount=45)
        for number in range(48):
            pool.submit(get, client, "variables", uri=f"slow://{number}")
        waiting = [
            pool.submit(get, client, "verify", uri="slow://model.safetensors") for _ in range(2)
        ]
        wait_until(lambda: len(held) >= 45 and metric(client, "running", kind="jobs") == 2)

        assert client.get("/healthz").is_success
        assert get(client, "tensor", uri=MODEL, name="odd").is_success
        assert get(client, "stats", uri=MODEL).is_success
        assert not any(request.done() for request in waiting)
    assert all(request.result().json()["ok"] for request in waiting)


def test_a_stalled_base_does_not_take_the_threads_of_its_adapters_mount(live, root):
    lora = FIXTURES / "views/lora/attention"
    with serve_folder(lora) as storage, ThreadPoolExecutor(2) as pool, stalled(storage) as held:
        client = live({"m": lora, "slow": storage.url}, threads_per_mount=1)
        query = {"uri": "m://adapter", "base": "slow://base.safetensors"}
        waiting = pool.submit(get, client, "variables", **query)
        wait_until(lambda: held)
        assert get(client, "variables", uri="m://base.safetensors").is_success
        assert not waiting.done()
    assert waiting.result().is_success


def test_hdf5_files_on_a_stalled_backend_do_not_hold_up_other_hdf5_files(live, root):
    for number in range(4):
        with h5py.File(root / f"{number}.h5", "w") as file:
            for name in "abcdefghijklmnop":
                file[f"{name}/w"] = np.zeros(1 << 15)
    held, resume = set(), threading.Event()

    def stall_after_the_head(request, reply):
        if request.range and 0 < request.range[0] < 3 << 20:
            held.add(request.path)
            resume.wait()

    with serve_folder(root, fault=stall_after_the_head) as storage, ThreadPoolExecutor(4) as pool:
        client = live({"m": root, "slow": storage.url})
        try:
            waiting = [
                pool.submit(get, client, "variables", uri=f"slow://{n}.h5") for n in range(4)
            ]
            wait_until(lambda: len(held) == 4)
            assert get(client, "variables", uri="m://0.h5").json()["total"] == 16
            assert not any(request.done() for request in waiting)
        finally:
            resume.set()


def test_a_hung_disk_is_a_timeout_and_holds_up_nothing_else(live, root, monkeypatch):
    client = live({"m": root, "hung": root}, timeout_seconds=0.5)
    wait_until(lambda: get(client, "variables", uri="hung://model.safetensors").is_success)
    resume, real_path = threading.Event(), LocalBackend.real_path

    def hang(self, path, url):
        if url.startswith("hung://"):
            resume.wait()
        return real_path(self, path, url)

    monkeypatch.setattr(LocalBackend, "real_path", hang)
    try:
        problem(get(client, "variables", uri="hung://model.safetensors"), 504, "storage_timeout")
        wait_until(lambda: get(client, "variables", uri=MODEL).is_success)
    finally:
        resume.set()


def test_storage_that_times_out_is_a_504(client, monkeypatch):
    def time_out(self, path, url):
        raise Timeout(f"{url}: no answer.")

    class Timeout(StorageError, TimeoutError):
        pass

    monkeypatch.setattr(LocalBackend, "real_path", time_out)
    for route, query in QUERIES.items():
        problem(get(client, route, **query), 504, "storage_timeout")


def test_the_queue_before_a_mount_is_bounded(live, root):
    with serve_folder(root) as storage, ThreadPoolExecutor(40) as pool, stalled(storage):
        client = live({"slow": storage.url}, threads_per_mount=1)
        replies = [pool.submit(get, client, "variables", uri=f"slow://{n}") for n in range(40)]
        wait_until(lambda: sum(reply.done() for reply in replies) >= 7)
    assert {reply.result().status_code for reply in replies} == {404, 503}
