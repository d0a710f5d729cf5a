"""Large replies are sent as their clients take them, within one budget and one time-out."""

import json
import select
import socket
from contextlib import ExitStack
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from ckptlens.service._routes import json_values
from ckptlens.service._routes import tensor as tensor_route
from support.builders import write_safetensors
from support.service import (
    API,
    asking,
    documented,
    get,
    metric,
    problem,
    serve_command,
    wait_until,
)

LARGE = "m://large"
# Each is longer than what the kernel buffers.
LARGE_REPLIES = {
    "values": ("tensor", {"uri": LARGE, "name": "w"}),
    "listing": ("variables", {"uri": LARGE, "limit": 9999}),
    "job": ("stats", {"uri": LARGE}),
    "streamed job": ("stats", {"uri": LARGE, "stream": True}),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sending")
    values = np.random.default_rng(0).standard_normal((1000, 1000), np.float32)
    long_names = {f"{number}{'x' * 7000}": (1,) for number in range(1000)}
    write_safetensors(folder / "large", {"w": values, **long_names})
    return folder


def being_sent(client):
    return metric(client, "budget_bytes", budget="sending")


@pytest.mark.parametrize("encoding", ["gzip", "identity"])
@pytest.mark.parametrize("shape", [(40,), (9, 2), (3, 20), (2, 3, 11), (20, 0), (2, 9, 0, 5)])
def test_json_in_pieces_is_the_same_text(client, root, monkeypatch, shape, encoding):
    values = np.resize([1.5, np.nan, -np.inf, 0, 3], shape)
    dtypes = [np.float32, ml_dtypes.bfloat16, np.complex64, np.bool_]
    arrays = {f'"values":null{each}': values.astype(each) for each in dtypes}
    write_safetensors(root / "odd", arrays | {"whole": np.full(shape, 2**60 + 1)})

    def replies():
        query = {"headers": {"Accept-Encoding": encoding}, "uri": "m://odd", "unknown": 1}
        return [get(client, "tensor", **query, name=name) for name in [*arrays, "whole"]]

    at_once = replies()
    monkeypatch.setattr(tensor_route, "_LIGHT_JSON_VALUES", 0)
    monkeypatch.setattr(json_values, "_PIECE_VALUES", 7)
    for whole, pieced in zip(at_once, replies(), strict=True):
        assert pieced.content == whole.content
        assert pieced.headers.get("content-encoding", "identity") == encoding
        for name in "etag", "content-type", "content-disposition", "vary", "cache-control":
            assert pieced.headers[name] == whole.headers[name]
    assert documented(pieced)["shape"] == list(shape)


def test_large_replies_arrive_whole(live, folder):
    client, plain = live({"m": folder}), {"Accept-Encoding": "identity"}
    values = get(client, "tensor", uri=LARGE, name="w", slice=":200").json()["values"]
    expected = np.random.default_rng(0).standard_normal((200, 1000), np.float32)
    np.testing.assert_array_equal(values, expected)
    assert len(get(client, "variables", plain, uri=LARGE, limit=9999).json()["variables"]) == 1001
    last = get(client, "stats", uri=LARGE, stream=True).text.splitlines()[-1]
    assert len(json.loads(last)["result"]["variables"]) == 1001
    wait_until(lambda: being_sent(client) == 0)


@pytest.mark.usefixtures("patient_with_storage")
@pytest.mark.parametrize("kind", LARGE_REPLIES)
def test_a_reader_that_stalls_is_dropped(live, folder, kind):
    client, (route, query) = live({"m": folder}, timeout_seconds=1), LARGE_REPLIES[kind]
    with asking(client, route, **query):
        wait_until(lambda: metric(client, "requests_total", status="408") == 1)
        assert being_sent(client) == 0


@pytest.mark.skipif(not hasattr(socket, "TCP_USER_TIMEOUT"), reason="only Linux has the option")
def test_the_connection_of_a_reader_that_stalls_is_closed(folder, monkeypatch):
    monkeypatch.setenv("CKPTLENS_TIMEOUT_SECONDS", "1")
    with serve_command("--mount", f"m={folder}") as server:
        wait_until(lambda: get(server.client, "variable", uri=LARGE, name="w").is_success)
        with socket.socket() as connection:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 << 10)
            connection.connect(("127.0.0.1", server.client.base_url.port))
            ends = f":{connection.getpeername()[1]:04X} 0100007F:{connection.getsockname()[1]:04X}"
            # The table can skip a line while other sockets come and go.
            wait_until(lambda: ends in Path("/proc/net/tcp").read_text())
            target = f"{API}/tensor?uri={LARGE}&name=w"
            connection.sendall(f"GET {target} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
            wait_until(lambda: ends not in Path("/proc/net/tcp").read_text())


@pytest.fixture
def cramped(live, folder, monkeypatch):
    """A client of a service with 8 MiB for sending. The process's own budgets stay as they are."""
    monkeypatch.setattr("ckptlens.service._state.service.resize_budget", lambda nbytes: None)
    monkeypatch.setattr("ckptlens.service._state.service.keeper.resize", lambda nbytes: None)
    return live({"m": folder}, memory="128MiB", reply_cache_bytes="64MiB")


@pytest.mark.parametrize("kind", ["values", "listing"])
def test_replies_past_the_budget_are_refused_until_a_reader_leaves(cramped, kind):
    route, query = LARGE_REPLIES[kind]
    other = {"headers": {"Accept-Encoding": "identity"}, "another": 1, **query}
    with asking(cramped, route, **query):
        wait_until(lambda: being_sent(cramped) > 4_000_000)
        refused = get(cramped, route, **other)
        problem(refused, 503, "busy")
        assert int(refused.headers["retry-after"]) > 0
        assert get(cramped, "tensor", uri=LARGE, name="w", slice="0").is_success
    wait_until(lambda: metric(cramped, "requests_total", status="499") == 1)
    assert being_sent(cramped) == 0
    assert get(cramped, route, **other).is_success


def test_a_long_page_waits_for_room(cramped, monkeypatch):
    monkeypatch.setattr("ckptlens.service._state.service._SHORT_PAGE_ROWS", 1000)
    route, query = LARGE_REPLIES["listing"]
    with ExitStack() as staying:
        with asking(cramped, route, **query) as first:
            assert first.recv(12) == b"HTTP/1.1 200"
            second = staying.enter_context(asking(cramped, route, **query, another=1))
            assert select.select([second], [], [], 0.5) == ([], [], [])
        assert second.recv(12) == b"HTTP/1.1 200"


def test_readers_of_one_cached_reply_share_its_size(cramped):
    route, query = LARGE_REPLIES["listing"]
    with ExitStack() as readers:
        for _ in range(3):
            reader = readers.enter_context(asking(cramped, route, **query))
            assert reader.recv(12) == b"HTTP/1.1 200"
        assert 7_000_000 < being_sent(cramped) < 8 << 20


def test_the_result_of_a_job_is_never_refused_but_the_next_job_is(cramped):
    route, query = LARGE_REPLIES["listing"]
    with asking(cramped, route, **query) as first:
        assert first.recv(12) == b"HTTP/1.1 200"
        with asking(cramped, "stats", uri=LARGE) as second:
            assert second.recv(12) == b"HTTP/1.1 200"
            problem(get(cramped, "verify", uri=LARGE), 503, "busy")
