"""Ties a request's work to its connection: when the client leaves, the handler is cancelled."""

import asyncio

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ...fs import limits
from .._support.problems import Problem


class CancelOnDisconnect:
    """Cancels the handler when the client leaves.

    It reads the body first, up to its limit, so that the only message left is the disconnect.
    HEAD is a GET whose client leaves once it has the headers.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        unread = [await _whole_request(receive)]
        finished = False
        is_head = scope["method"] == "HEAD"
        inner = {**scope, "method": "GET"} if is_head else scope

        async def replay() -> Message:
            return unread.pop() if unread else await asyncio.Future()

        async def note_the_end(message: Message) -> None:
            nonlocal finished
            if finished:
                return
            finished = is_head or not (message.get("more_body") or "status" in message)
            await send(message)
            if is_head:
                await send({"type": "http.response.body", "body": b""})
                deadline.reschedule(0)

        async def cancel_on_disconnect() -> None:
            await until_disconnect(receive)
            if not finished:  # Servers say the same once a reply is complete.
                deadline.reschedule(0)

        deadline = asyncio.timeout(None)
        try:
            async with deadline:
                listener = asyncio.create_task(cancel_on_disconnect())
                try:
                    if unread[0]["type"] == "http.request":
                        await self._app(inner, replay, note_the_end)
                finally:
                    listener.cancel()
                    scope["route"] = inner.get("route")
        except TimeoutError:
            if not deadline.expired():
                raise


async def until_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


async def _whole_request(receive: Receive) -> Message:
    body = bytearray()
    while (message := await receive())["type"] == "http.request":
        body += message.get("body", b"")
        if len(body) > limits.request_bytes:
            error = limits.exceeded("request_bytes", f"The body has {len(body):,} bytes or more")
            raise Problem(413, error.code, str(error), {"Connection": "close"})
        if not message.get("more_body"):
            return {"type": "http.request", "body": bytes(body)}
    return message
