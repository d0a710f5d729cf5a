"""What the routes of one application share."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Annotated, Any, NamedTuple, TypeVar

from fastapi import Depends, Request
from starlette.responses import Response
from starlette.types import Scope

from ..fs import CkptlensError, FileChanged, Location, Registry
from ..fs._internal import ExpiringLRU
from ._metrics import Metrics
from ._mount_changes import MountChanges
from ._open_checkpoints import OpenCheckpoints, Opened
from ._problems import drop_tracebacks
from ._replies import Reply, client_has, encode_json, entity_tag, header
from ._settings import Settings
from ._work import Admission, Lane

Result = TypeVar("Result")

_BYTES_PER_REPLY = 4096
_LARGEST_SHARE = 4  # No reply may take more than a quarter of the cache.


class Remembered(NamedTuple):
    """The reply to one request, which holds for as long as the checkpoint has this version."""

    location: Location
    mount: object
    version: str
    route: Any
    reply: Reply
    nbytes: int


def mount_of(location: Location) -> str:
    return location.url.partition("://")[0]


def note_location(scope: Scope, location: Location) -> None:
    scope["ckptlens.notes"].setdefault("uri", location.url.partition("?")[0][:500])


def request_key(scope: Scope) -> tuple[str, bytes, str]:
    return scope["path"], scope["query_string"], header(scope, b"accept")


class Service:
    def __init__(self, registry: Registry, settings: Settings, journal: str | None) -> None:
        self.registry = registry
        self.settings = settings
        self.metrics = metrics = Metrics(registry)
        self.checkpoints = OpenCheckpoints(settings, metrics)
        self.replies: ExpiringLRU[tuple[str, bytes, str], Remembered] = ExpiringLRU(
            None, weigh=lambda known: known.nbytes, max_weight=settings.reply_cache_bytes
        )
        metrics.track_memory("replies", lambda: self.replies._weight)
        self.jobs = Admission("jobs", settings.max_jobs, metrics.running.labels("jobs").set)
        self.downloads = Admission(
            "downloads", settings.max_downloads, metrics.running.labels("downloads").set
        )
        self._lanes: dict[str, Lane] = {}
        # A stalled mount that is replaced does not pass on its stuck threads.
        self.mount_changes = MountChanges(registry, journal, lambda s: self._lanes.pop(s, None))
        for mount in registry.mounts():
            with suppress(CkptlensError):  # Imports its backend now, not on the event loop.
                registry.locate(f"{mount.scheme}://", confined=True)

    def locate(self, scope: Scope, uri: str) -> Location:
        """The only way in which a client's text becomes a location."""
        mount = self.mount_behind(uri)  # First, so that a change in between can only spoil a hit.
        location = self.registry.locate(uri, confined=True)
        note_location(scope, location)
        scope["ckptlens.mount"] = mount
        return location

    def mount_behind(self, uri: str) -> object:
        """An object that is another if the scheme of `uri` is mounted anew."""
        return self.registry._mounts.get(uri.partition("://")[0].lower())

    def lane(self, location: Location) -> Lane:
        mount, settings = mount_of(location), self.settings
        return self._lanes.get(mount) or self._lanes.setdefault(
            mount, Lane(f"{mount}://", settings.threads_per_mount, settings.timeout_seconds)
        )

    async def open(self, location: Location) -> Opened:
        return await self.checkpoints.current(location, self.lane(location))

    async def retrying(self, attempt: Callable[[], Awaitable[Result]], *used: Location) -> Result:
        """Make a second attempt if a file was replaced during the first."""
        try:
            return await attempt()
        except FileChanged as error:
            drop_tracebacks(error)
            for location in used:
                self.checkpoints.forget(location)
        return await attempt()

    async def answer(
        self, scope: Scope, uri: str, respond: Callable[[Opened, str], Awaitable[Response]]
    ) -> Response:
        """`respond(opened, tag)` for the current checkpoint, unless the client has that reply."""
        location = self.locate(scope, uri)

        async def attempt() -> Response:
            opened = await self.open(location)
            tag = entity_tag(opened.version, *request_key(scope))
            return Reply(b"", tag) if client_has(scope, tag) else await respond(opened, tag)

        return await self.retrying(attempt, location)

    async def describe(self, scope: Scope, uri: str, document: Callable[[Opened], Any]) -> Response:
        """`answer` with a JSON document that is light work and worth remembering."""

        async def respond(opened: Opened, tag: str) -> Response:
            lane = self.lane(opened.location)
            reply = await lane.run(lambda: Reply(encode_json(document(opened)), tag))
            self.remember(scope, opened, reply)
            return reply

        return await self.answer(scope, uri, respond)

    def remember(self, scope: Scope, opened: Opened, reply: Reply) -> None:
        self.metrics.misses.labels("replies").inc()
        key = request_key(scope)
        nbytes = reply.nbytes + 2 * sum(map(len, key)) + _BYTES_PER_REPLY
        if nbytes <= self.settings.reply_cache_bytes // _LARGEST_SHARE:
            mount, route = scope["ckptlens.mount"], scope["route"]
            known = Remembered(opened.location, mount, opened.version, route, reply, nbytes)
            self.replies.put(key, known)


async def _service_of(request: Request) -> Service:
    service: Service = request.app.state.ckptlens
    return service


TheService = Annotated[Service, Depends(_service_of)]
