"""Answers a request that has been seen before, without routing, validating or encoding it again."""

from contextlib import suppress

from starlette.types import ASGIApp, Receive, Scope, Send

from ...fs import FileChanged
from .._state.service import CachedReply, Service, note_location, note_version, request_key


class CachedReplies:
    """Sends a cached reply if it still holds. It is also where a worker learns of new mounts."""

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._service = service
        self._hits = service.metrics.hits.labels("replies")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        service = self._service
        await service.mount_changes.catch_up()
        cached = service.replies.get(request_key(scope)) if scope["method"] == "GET" else None
        if cached and await self._still_holds(scope, cached):
            self._hits.inc()
            await cached.reply(scope, receive, send)
            return
        try:
            await self._app(scope, receive, send)
        finally:
            service.metrics.copy_storage_counts()

    async def _still_holds(self, scope: Scope, cached: CachedReply) -> bool:
        if self._service.mount_behind(cached.request.url) is not cached.mount:
            return False
        scope["route"] = cached.route
        note_location(scope, cached.request.location)
        with suppress(FileChanged):  # The route will try again.
            note_version(scope, opened := await self._service.open(cached.request))
            return cached.version in (opened.version, opened.identity)
        return False
