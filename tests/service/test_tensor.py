import gc
import io
import json
import logging
import threading
import time

import httpx
import ml_dtypes
import numpy as np
import pytest

from ckptlens.checkpoint import open_checkpoint
from ckptlens.service._routes.streams import Download
from ckptlens.service._state.threads import MountPool
from support.builders import write_safetensors
from support.http_server import serve_folder, status
from support.service import API, get, metric, problem, wait_until

MODEL = "m://model.safetensors"
LARGE = {"uri": "m://large.safetensors", "name": "w"}


@pytest.fixture
def large(root):
    values = np.arange(6 << 20, dtype=np.float32).reshape(-1, 1024)
    write_safetensors(root / "large.safetensors", {"w": values})
    return values


@pytest.mark.parametrize(
    ("text", "index"),
    [
        ("", ...),
        ("1", 1),
        ("::-3,2:9:2", np.s_[::-3, 2:9:2]),
        ("-1,-1", (-1, -1)),
        ("5:2", np.s_[5:2]),
    ],
)
def test_every_format_gives_the_slice_that_numpy_does(client, arrays, tmp_path, text, index):
    expected = np.asarray(arrays["layer10.weight"][index])

    def fetch(format):
        return get(client, "tensor", uri=MODEL, name="layer10.weight", slice=text, format=format)

    document = fetch("json").json()
    assert (document["shape"], document["values"]) == (list(expected.shape), expected.tolist())
    np.testing.assert_array_equal(np.load(io.BytesIO(fetch("npy").content)), expected, strict=True)
    raw = fetch("raw")
    assert raw.content == expected.tobytes()
    assert raw.headers["x-tensor-shape"] == ",".join(map(str, expected.shape))
    (tmp_path / "saved").write_bytes(fetch("safetensors").content)
    saved = open_checkpoint(tmp_path / "saved")["layer10.weight"].read()
    np.testing.assert_array_equal(saved, expected, strict=True)


def test_json_is_strict_and_exact(client):
    def values(name):
        text = get(client, "tensor", uri=MODEL, name=name).text
        return json.loads(text, parse_constant=pytest.fail)["values"]

    assert values("odd") == ["NaN", "Infinity", "-Infinity", 0]
    assert values("step") == 2**60 + 1
    assert values("half") == [1.5, -2]


def test_raw_bfloat16_is_as_its_header_says(client):
    reply = get(client, "tensor", uri=MODEL, name="half", format="raw")
    dtype = getattr(ml_dtypes, reply.headers["x-tensor-dtype"])
    assert np.frombuffer(reply.content, dtype).tolist() == [1.5, -2]


@pytest.mark.parametrize(
    ("accept", "expected"),
    [
        ("text/html,*/*;q=0.8", "application/json"),
        ("application/x-npy", "application/x-npy"),
        ("*/*, application/x-npy", "application/x-npy"),
        ("application/json;q=0.2, application/octet-stream", "application/octet-stream"),
        ("image/png", "application/problem+json"),
    ],
)
def test_accept_chooses_the_format(client, accept, expected):
    reply = get(client, "tensor", {"Accept": accept}, uri=MODEL, name="odd")
    assert reply.headers["content-type"] == expected


def test_too_many_json_values_point_to_slices_and_npy(client, root, large):
    detail = problem(get(client, "tensor", **LARGE), 413, "limit_exceeded")["detail"]
    assert all(word in detail for word in ("slice=", "format=npy", "CKPTLENS_LIMIT_JSON_VALUES"))
    assert get(client, "tensor", **LARGE, slice=":150").json()["values"] == large[:150].tolist()

    write_safetensors(root / "hollow", {"w": (10**12, 0)})
    problem(get(client, "tensor", uri="m://hollow", name="w"), 413)


def test_a_name_cannot_break_the_download_header(client, root):
    name = '../a"\r\nSet-Cookie: é'
    write_safetensors(root / "named", {name: np.ones(1)})
    reply = get(client, "tensor", uri="m://named", name=name, format="npy")
    assert reply.headers["content-disposition"] == 'attachment; filename="_a_Set-Cookie_.npy"'


def test_a_large_tensor_is_streamed_whole(live, root, large):
    reply = get(live({"m": root}), "tensor", **LARGE, format="npy", slice="::-1")
    np.testing.assert_array_equal(np.load(io.BytesIO(reply.content)), large[::-1])


@pytest.mark.usefixtures("large")
def test_a_failure_before_the_first_byte_is_a_problem_reply(live, root):
    with serve_folder(root) as storage:
        client = live({"m": storage.url}, revalidate_seconds=600)
        get(client, "variable", **LARGE).raise_for_status()
        storage.fault = status(400)
        problem(get(client, "tensor", **LARGE, format="npy"), 502, "storage_error")
    assert metric(client, "running") == 0


@pytest.fixture
def no_collector(monkeypatch):
    monkeypatch.setattr(logging.getLogger("uvicorn.error"), "disabled", True)  # Or pytest keeps it.
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("no_collector")
def test_a_failure_midway_cannot_pass_for_success_and_frees_its_chunks(live, root):
    path = write_safetensors(root / "large.safetensors", {"w": (64 << 20,)})
    client = live({"m": root})
    with client.stream("GET", f"{API}/tensor", params=LARGE | {"format": "raw"}) as reply:
        assert reply.status_code == 200
        write_safetensors(path, {"w": (1,)})
        with pytest.raises(httpx.RemoteProtocolError):
            reply.read()
    assert metric(client, "requests_total", route=f"{API}/tensor", status="502") == 1
    assert metric(client, "running") == 0
    assert not any(type(each) is Download for each in gc.get_objects())


def test_downloads_are_limited_and_end_with_their_client(live, root):
    write_safetensors(root / "large.safetensors", {"w": (1 << 30,)})
    client = live({"m": root}, max_downloads=1)
    with client.stream("GET", f"{API}/tensor", params=LARGE | {"format": "raw"}):
        refused = get(client, "tensor", **LARGE, format="raw")
        problem(refused, 503, "busy")
        assert int(refused.headers["retry-after"]) > 0
        assert get(client, "tensor", **LARGE, format="raw", slice=":9").content == bytes(36)
    wait_until(lambda: metric(client, "requests_total", status="499") == 1)
    assert metric(client, "running") == 0
    assert metric(client, "sent_bytes_total", route=f"{API}/tensor") < 100 << 20


@pytest.mark.usefixtures("patient_with_storage")
def test_a_client_that_stops_reading_loses_its_slot(live, root):
    write_safetensors(root / "large.safetensors", {"w": (1 << 30,)})
    client = live({"m": root}, timeout_seconds=1)
    with client.stream("GET", f"{API}/tensor", params=LARGE | {"format": "raw"}):
        wait_until(lambda: metric(client, "requests_total", status="408") == 1)
        assert metric(client, "running") == 0


def test_a_download_that_is_copied_first_times_out_only_if_storage_stalls(
    live, tmp_path, monkeypatch
):
    values = np.arange(6 << 20, dtype=np.float32).reshape(-1, 1024)
    np.savez(tmp_path / "columns.npz", w=np.asfortranarray(values))
    query = {"uri": "m://columns.npz", "name": "w", "format": "raw"}
    one_at_a_time, resume, waits = threading.Lock(), threading.Event(), []
    # Only reads can time out, and only by what storage takes, however slow the machine is.
    pool = MountPool("m://", 4, timeout_seconds=1.5)
    monkeypatch.setattr(pool, "wait", lambda future: future)
    monkeypatch.setattr("ckptlens.service._state.service.Service.pool", lambda *_: pool)
    monkeypatch.setattr("ckptlens.service._state.threads.monotonic", lambda: sum(waits))

    def slow(request, reply):
        with one_at_a_time:
            time.sleep(seconds := reply.length / 10e6)
            waits.append(seconds)

    with serve_folder(tmp_path) as storage:
        client = live({"m": storage.url}, revalidate_seconds=600)
        assert get(client, "tensor", **query, slice="0,0").is_success
        storage.fault = slow
        assert get(client, "tensor", **query).content == values.tobytes()
        assert sum(waits) > 2

        def stall(request, reply):
            while not resume.wait(0.1):
                waits.append(0.1)

        storage.fault = stall
        try:
            problem(get(client, "tensor", **query), 504, "storage_timeout")
        finally:
            resume.set()
