"""Answers a request that has been seen before, without routing, validating or encoding it again."""

from contextlib import suppress

from starlette.types import ASGIApp, Receive, Scope, Send

from ...fs import FileChanged
from .._state.open_checkpoints import NotOpen
from .._state.service import Service, note_location, note_version, request_key
from .._support.replies import Reply
from .connection import CancelOnDisconnect


class CachedReplies:
    """Sends a cached reply if it still holds. It is also where a worker learns of new mounts.

    Watching for the client to leave would add much to the cost of such a reply. So that starts only
    when there is work to cancel: opening the checkpoint again, or the route's own.
    """

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._service = service
        self._hits = service.metrics.hits.labels("replies")
        self._cancellable = CancelOnDisconnect(self._reopen_or_route)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._service.mount_changes.catch_up()
        if reply := await self._cached(scope, may_open=False):
            await reply(scope, receive, send)
            return
        try:
            await self._cancellable(scope, receive, send)
        finally:
            self._service.metrics.copy_storage_counts()

    async def _reopen_or_route(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (await self._cached(scope, may_open=True) or self._app)(scope, receive, send)

    async def _cached(self, scope: Scope, *, may_open: bool) -> Reply | None:
        service, key = self._service, request_key(scope)
        cached = service.replies.get(key) if scope["method"] == "GET" else None
        if not cached or service.mount_behind(cached.request.url) is not cached.mount:
            return None
        scope["route"] = cached.route
        note_location(scope, cached.request.location)
        with suppress(FileChanged, NotOpen):  # The next step will try again.
            note_version(scope, opened := await service.open(cached.request, may_open=may_open))
            if cached.version in (opened.version, opened.identity):
                self._hits.inc()
                return cached.reply
            service.replies.delete(key)
        return None
