"""Ties a request's work to its connection: when the client leaves, the handler is cancelled."""

import asyncio

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..fs import limits
from ._problems import Problem


class Connection:
    """Reads the body first, up to its limit, so that all there is left to hear is a goodbye.

    HEAD is a GET whose client leaves once it has the headers.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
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
                presence.reschedule(0)

        async def cancel_on_goodbye() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            if not finished:  # Servers say the same once a reply is complete.
                presence.reschedule(0)

        presence = asyncio.timeout(None)
        try:
            async with presence:
                listener = asyncio.create_task(cancel_on_goodbye())
                try:
                    if unread[0]["type"] == "http.request":
                        await self._app(inner, replay, note_the_end)
                finally:
                    listener.cancel()
                    scope["route"] = inner.get("route")
        except TimeoutError:
            if not presence.expired():
                raise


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
