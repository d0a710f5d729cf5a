"""What `ckptlens serve` does below the application: joining writes, and writing the log."""

import asyncio
import json
import logging
import socket
import sys
from types import SimpleNamespace

from ckptlens.service._support import logs
from ckptlens.service._support.protocol import _JoiningTransport
from support.builders import write_safetensors
from support.service import API, metric, serve_command, wait_until


def test_small_writes_are_joined_and_wait_no_longer_than_a_turn():
    calls = []
    inner = SimpleNamespace(
        write=calls.append,
        close=lambda: calls.append("closed"),
        is_closing=lambda: "closed" in calls,
    )

    async def send():
        transport = _JoiningTransport(inner)
        for data in b"head", bytes(100_000), b"head", b"body":
            transport.write(data)
        assert calls == [b"head" + bytes(100_000)]
        await asyncio.sleep(0)
        assert calls[1:] == [b"headbody"]
        transport.write(b"last")
        transport.close()

    asyncio.run(send())
    assert calls[2:] == [b"last", "closed"]


def test_interim_pipelined_and_closing_replies_all_arrive(root):
    with (
        serve_command(root) as server,
        socket.create_connection(("127.0.0.1", server.client.base_url.port), 30) as connection,
    ):
        head = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n"
        connection.sendall(head + b"Expect: 100-continue\r\nContent-Length: 1\r\n\r\n")
        assert connection.recv(100).startswith(b"HTTP/1.1 100")
        connection.sendall(b"x" + head + b"\r\n" + head + b"Connection: close\r\n\r\n")
        received = b"".join(iter(lambda: connection.recv(1 << 16), b""))
    assert received.count(b"HTTP/1.1 200") == received.count(b"}") == 3


def test_a_download_stops_when_its_client_leaves_with_another_request_in_line(tmp_path):
    write_safetensors(tmp_path / "huge", {"w": (32768, 8192)})
    request = f"GET {API}/tensor?uri=m://huge&name=w&format=raw HTTP/1.1\r\nHost: localhost\r\n\r\n"
    with serve_command("--mount", f"m={tmp_path}") as server:
        with socket.create_connection(("127.0.0.1", server.client.base_url.port), 30) as connection:
            connection.sendall(2 * request.encode())
            assert connection.recv(12) == b"HTTP/1.1 200"
        wait_until(lambda: metric(server.client, "requests_total", status="499") == 1)
        assert metric(server.client, "sent_bytes_total") < 64_000_000
        assert metric(server.client, "running") == 0


def test_the_log_is_written_in_whole_lines_that_a_pipe_cannot_mix(monkeypatch):
    writes = []
    monkeypatch.setattr(sys, "stderr", SimpleNamespace(write=writes.append))

    async def requests(log):
        for number in range(200):
            log(logging.INFO, {"number": number})

    asyncio.run(requests(logs.StderrLog("info")))
    assert [json.loads(x)["number"] for x in "".join(writes).splitlines()] == [*range(200)]
    assert len(writes) < 50
    assert all(text.endswith("\n") and len(text) <= logs._ATOMIC_BYTES for text in writes)
