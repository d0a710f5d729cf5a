"""Sends large replies no faster than their clients read, and drops a client that stops."""

import asyncio

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .._state.sending import ADMITTED, PART_BYTES
from .._state.service import Service
from .._support.problems import Problem
from .connection import until_disconnect


class Pacing:
    """Cuts bodies into parts. A server would otherwise buffer a whole one, for as long as it takes.

    A large body that comes in one piece counts against the budget for sending. It is held back
    until the inner layers have returned, so that the rest of the request is freed meanwhile.
    """

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._budget = service.sending
        self._metrics = service.metrics
        self._patience_seconds = service.settings.timeout_seconds

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start: Message | None = None
        large = b""

        async def pace(message: Message) -> None:
            nonlocal start, large
            if message["type"] == "http.response.start":
                start = message
                return
            body, is_last = message.get("body", b""), not message.get("more_body")
            if is_last and len(body) > PART_BYTES:
                large = body
                return
            if start:
                await send(start)
                start = None
            if is_last:
                await send(message)
            else:
                for at in range(0, len(body), PART_BYTES):
                    await self._send_part(send, body, at, more=True)

        await self._app(scope, receive, pace)
        if large:
            try:
                await self._send_large(scope, receive, send, start, large)
            finally:
                self._metrics.copy_storage_counts()

    async def _send_large(
        self, scope: Scope, receive: Receive, send: Send, start: Message | None, body: bytes
    ) -> None:
        with self._budget.holding(body, len(body), admitted=ADMITTED in scope or not start):
            if start:
                await send(start)
            has_left = asyncio.create_task(until_disconnect(receive))
            try:
                for at in range(0, len(body), PART_BYTES):
                    await asyncio.sleep(0)  # A quick client must not keep the others waiting.
                    if has_left.done():
                        return
                    await self._send_part(send, body, at, more=at + PART_BYTES < len(body))
            finally:
                has_left.cancel()

    async def _send_part(
        self, send: Send, body: bytes | memoryview, at: int, *, more: bool
    ) -> None:
        part = bytes(body[at : at + PART_BYTES])
        try:
            async with asyncio.timeout(self._patience_seconds):
                await send({"type": "http.response.body", "body": part, "more_body": more})
        except TimeoutError:  # Or a few idle clients could hold the budget and every slot for good.
            raise Problem(408, "client_timeout", "The client stopped reading.") from None
