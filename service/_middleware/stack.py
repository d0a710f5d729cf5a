"""Puts the middleware in order."""

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from .._state.service import Service
from .._support.logs import Log
from .access import AccessControl
from .cached_replies import CachedReplies
from .errors import ErrorReplies
from .observer import Observer
from .pacing import Pacing

_EXPOSED_HEADERS = (
    *("Content-Disposition", "ETag", "Retry-After", "X-Checkpoint-Version"),
    *("X-Notes", "X-Request-Id", "X-Tensor-Dtype", "X-Tensor-Shape"),
)


class MiddlewareStack:
    """Wraps the routes in each layer, innermost first. Only HTTP requests pass through them."""

    def __init__(self, app: ASGIApp, service: Service, log: Log) -> None:
        self._bare = app
        app = CachedReplies(app, service)
        app = Pacing(app, service)
        app = AccessControl(app, service.settings)
        app = ErrorReplies(app)
        if service.settings.cors_origins:
            app = CORSMiddleware(
                app,
                allow_origins=service.settings.cors_origins,
                allow_headers=["Authorization", "If-None-Match", "X-Request-Id"],
                expose_headers=_EXPOSED_HEADERS,
            )
        self.for_http = Observer(app, service.metrics, log)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self.for_http if scope["type"] == "http" else self._bare)(scope, receive, send)
