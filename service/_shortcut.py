"""Answers a request that has been seen before, without routing, validating or encoding it again."""

from contextlib import suppress

from starlette.types import ASGIApp, Receive, Scope, Send

from ..fs import FileChanged
from ._service import Remembered, Service, note_location, request_key


class Shortcut:
    """Sits inside the access checks. It is also where a worker learns of changed mounts."""

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._service = service
        self._hits = service.metrics.hits.labels("replies")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        service = self._service
        await service.mount_changes.catch_up()
        known = service.replies.get(request_key(scope)) if scope["method"] == "GET" else None
        if known and await self._still_holds(scope, known):
            self._hits.inc()
            await known.reply(scope, receive, send)
            return
        try:
            await self._app(scope, receive, send)
        finally:
            service.metrics.copy_storage_counts()

    async def _still_holds(self, scope: Scope, known: Remembered) -> bool:
        if self._service.mount_behind(known.location.url) is not known.mount:
            return False
        scope["route"] = known.route
        note_location(scope, known.location)
        with suppress(FileChanged):  # The route will try again.
            return (await self._service.open(known.location)).version == known.version
        return False
