"""The outermost layer: request ids, safety headers, the log and the metrics."""

import logging
import random
import re
from collections.abc import Awaitable
from time import perf_counter
from typing import Any

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .._state.metrics import Metrics
from .._support.logs import Log
from .._support.replies import header

_CLIENT_LEFT = 499
"""The status that is logged, as nginx does, when there was nobody left to answer."""

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data: blob:; "
    "font-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'self'; "
    "frame-ancestors 'none'"
)
_SAFETY_HEADERS = [
    (b"content-security-policy", _POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
]
_METHODS = {"GET", "HEAD", "PUT", "DELETE", "POST", "PATCH", "OPTIONS"}
_is_request_id = re.compile(r"[\w.:-]{1,128}", re.ASCII).fullmatch


class Observer:
    """Logs and counts each request.

    Inner layers add to its line in `scope["ckptlens.notes"]`, and to the headers of whatever reply
    it gets in `scope["ckptlens.headers"]`.
    """

    def __init__(self, app: ASGIApp, metrics: Metrics, log: Log) -> None:
        self._app = app
        self._metrics = metrics
        self._log = log
        self._random = random.Random()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = perf_counter()
        request_id = header(scope, b"x-request-id")
        if not (request_id and _is_request_id(request_id)):
            request_id = self._random.randbytes(8).hex()
        method = scope["method"] if scope["method"] in _METHODS else "OTHER"
        # The path and query are left out: a client can put anything there, secrets included.
        notes: dict[str, Any] = {"request_id": request_id, "method": method, "route": "other"}
        scope["ckptlens.notes"] = notes
        added = scope["ckptlens.headers"] = {b"x-request-id": request_id.encode()}
        scope.pop("route", None)  # The host application's, if this one is embedded.
        sent, finished = 0, False

        def record_and_send(message: Message) -> Awaitable[None]:
            nonlocal sent, finished
            if message["type"] == "http.response.start":
                notes["status"] = message["status"]
                message["headers"] = [*message["headers"], *added.items(), *_SAFETY_HEADERS]
            else:
                sent += len(message.get("body", b""))
                finished = not message.get("more_body")
            return send(message)

        try:
            await self._app(scope, receive, record_and_send)
        finally:
            status = notes["status"] if finished or "aborted" in notes else _CLIENT_LEFT
            self._record(scope, status, perf_counter() - started, sent)

    def _record(self, scope: Scope, status: int, seconds: float, sent: int) -> None:
        notes = scope["ckptlens.notes"]
        if route := scope.get("route"):
            notes["route"] = route.path
        self._metrics.record(notes["method"], notes["route"], status, seconds, sent)
        notes["status"], notes["ms"], notes["bytes"] = status, round(seconds * 100_000) / 100, sent
        if client := scope.get("client"):
            notes["client"] = client[0]
        level = logging.INFO if status < 500 else logging.WARNING
        self._log(logging.ERROR if "error" in notes else level, notes)
