"""What `ckptlens serve` does below the application: joining writes, and writing the log."""

import asyncio
import json
import logging
import sys
from types import SimpleNamespace

from ckptlens.service._support import logs
from ckptlens.service._support.protocol import _JoiningTransport


def test_a_small_write_waits_for_the_next_but_no_longer_than_a_turn():
    calls = []
    inner = SimpleNamespace(
        write=calls.append,
        writelines=lambda parts: calls.append(b"".join(parts)),
        close=lambda: calls.append("closed"),
        is_closing=lambda: "closed" in calls,
    )

    async def send():
        transport = _JoiningTransport(inner)
        for data in b"head", b"body", bytes(5000), b"alone":
            transport.write(data)
        await asyncio.sleep(0)
        assert calls == [b"headbody", bytes(5000), b"alone"]
        transport.write(b"last")
        transport.close()

    asyncio.run(send())
    assert calls[3:] == [b"last", "closed"]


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
