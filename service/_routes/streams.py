"""Replies that are sent as they are made: a large tensor, and the progress of a job."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextlib import ExitStack
from time import monotonic
from typing import Any

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from .._state.threads import JobProgress, MountPool
from .._support.problems import as_problem
from .._support.replies import VERSION_HEADER, encode_json

NDJSON = "application/x-ndjson"

Piece = bytes | memoryview

_PROGRESS_SECONDS = 0.1
_KEEP_ALIVE_SECONDS = 5  # Proxies drop a connection that is silent for long.


async def _write(send: Send, piece: Piece, *, more: bool) -> None:
    await send({"type": "http.response.body", "body": piece, "more_body": more})


class Download(Response):
    """A reply that makes a piece only when the client has taken the last.

    A failure midway breaks the connection, which leaves a body that every client knows is short.
    """

    def __init__(
        self,
        first: list[Piece],
        rest: Iterator[Piece],
        headers: Mapping[str, str],
        pool: MountPool,
        held: ExitStack,
    ) -> None:
        """Send `first` and then `rest`, and release `held` when the reply ends, however it does."""
        self.status_code = 200
        self.background = None
        self.init_headers(headers)
        self._pending = first
        self._rest = rest
        self._pool = pool
        self._held = held

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._held:
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            while self._pending:
                await _write(send, self._pending.pop(0), more=True)
                if not self._pending:
                    await self._pool.run_reads(self._read, admitted=True)
            await _write(send, b"", more=False)

    def _read(self) -> None:
        if (piece := next(self._rest, None)) is not None:
            self._pending.append(piece)


class ProgressLines(Response):
    """An NDJSON reply of `progress` lines, and then one `result` or `error` line.

    A failure before any progress, such as a refusal to start, is an ordinary problem reply.
    """

    def __init__(self, produce: Callable[[JobProgress], Coroutine[Any, Any, bytes]]) -> None:
        self.status_code = 200
        self.background = None
        self.init_headers(
            {"content-type": NDJSON, "cache-control": "no-store", "x-accel-buffering": "no"}
        )
        self._produce = produce

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(line: bytes, *, more: bool) -> None:
            await _write(send, line + b"\n", more=more)

        progress = JobProgress()
        job = asyncio.create_task(self._produce(progress))
        try:
            while not (progress.latest or job.done()):
                await asyncio.wait([job], timeout=_PROGRESS_SECONDS)
            if not progress.latest:
                job.result()
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            announced = scope["ckptlens.headers"].get(VERSION_HEADER)
            told, told_at = None, 0.0
            while True:
                has_ended = job.done()  # Asked first, or its last report could go untold.
                if progress.latest != told or monotonic() > told_at + _KEEP_ALIVE_SECONDS:
                    told, told_at = progress.latest, monotonic()
                    done, total = told or (0, 0)
                    line = {"type": "progress", "done": done, "total": total}
                    await write(encode_json(line), more=True)
                if has_ended:
                    break
                await asyncio.wait([job], timeout=_PROGRESS_SECONDS)
            if error := job.exception():
                problem = as_problem(error, scope).document(scope)
                await write(encode_json({"type": "error", "error": problem}), more=False)
            else:
                # A second attempt, on a file that was replaced, is too late to change the header.
                version = scope["ckptlens.headers"].get(VERSION_HEADER)
                amended = b',"version":"%b"' % version if version != announced else b""
                await write(
                    b'{"type":"result","result":%b%b}' % (job.result(), amended), more=False
                )
        finally:
            job.cancel()
