"""The state that the routes of one application share, and the steps that most of them take."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import monotonic
from typing import Annotated, Any, NamedTuple, TypeVar

from fastapi import Depends, Request
from starlette.responses import Response
from starlette.types import Scope

from ...checkpoint._documents.listing import with_notes
from ...checkpoint._opening.request import OpenRequest, Viewing
from ...fs import CkptlensError, FileChanged, Location, Registry
from ...fs._internal import ExpiringLRU, bytes_in_flight, keeper, resize_budget
from .._support.memory import shares_of
from .._support.problems import drop_tracebacks
from .._support.replies import VERSION_HEADER, Reply, client_has, encode_json, entity_tag, header
from .._support.settings import Settings
from .folders import Folders
from .metrics import Metrics
from .mount_changes import MountChanges
from .open_checkpoints import OpenCheckpoint, OpenCheckpoints
from .sending import ADMITTED, SendingBudget
from .threads import ConcurrencyLimit, MountPool

Result = TypeVar("Result")

_SHORT_PAGE_ROWS = 10_000
_LONG_PAGES_AT_ONCE = 2
_MAX_SECONDS_FOR_ROOM = 30
_BYTES_PER_REPLY = 4096
_LARGEST_SHARE = 4  # No reply may take more than a quarter of the cache.


class CachedReply(NamedTuple):
    """The reply to one request, which holds for as long as the checkpoint has this version."""

    request: OpenRequest
    mount: object
    version: str
    route: Any
    reply: Reply
    nbytes: int


def mount_of(*read: Location | OpenRequest) -> str:
    """Name the mounts that work may wait for, an adapter's base among them."""
    schemes = set()
    for each in read:
        places = [each] if isinstance(each, Location) else [each.location, each.viewing.base]
        schemes |= {place.url.partition("://")[0] for place in places if place}
    return " ".join(sorted(schemes))


def note_location(scope: Scope, location: Location) -> None:
    scope["ckptlens.notes"].setdefault("uri", location.url.partition("?")[0][:500])


def note_version(scope: Scope, opened: OpenCheckpoint) -> None:
    """Make the reply, even a problem, say which version of the checkpoint it is about."""
    scope["ckptlens.headers"][VERSION_HEADER] = (
        opened.checkpoint._opening.fingerprint.version.encode()
    )


def request_key(scope: Scope) -> tuple[str, bytes, str]:
    return scope["path"], scope["query_string"], header(scope, b"accept")


class Service:
    def __init__(self, registry: Registry, settings: Settings, journal: str | None) -> None:
        self.registry = registry
        self.settings = settings
        self.metrics = metrics = Metrics(registry)
        shares = shares_of(settings.memory)
        # These two belong to the process, which may be another program's, so only on request.
        if "memory" in settings.model_fields_set:
            resize_budget(shares.in_flight)
            keeper.resize(shares.decoded)
        self.sending = SendingBudget(shares.sending)
        metrics.track_memory("decoded", lambda: keeper.nbytes)
        metrics.track_budget("in_flight", bytes_in_flight)
        metrics.track_budget("sending", lambda: self.sending.nbytes)
        self.checkpoints = OpenCheckpoints(settings, metrics)
        self.replies: ExpiringLRU[tuple[str, bytes, str], CachedReply] = ExpiringLRU(
            None, weigh=lambda cached: cached.nbytes, max_weight=settings.reply_cache_bytes
        )
        metrics.track_memory("replies", lambda: self.replies._weight)
        self.folders = Folders(shares.folders)
        metrics.track_memory("folders", lambda: self.folders.nbytes)
        self.jobs = ConcurrencyLimit("jobs", settings.max_jobs, metrics.running.labels("jobs").set)
        self.downloads = ConcurrencyLimit(
            "downloads", settings.max_downloads, metrics.running.labels("downloads").set
        )
        # Making one is all interpreter time, so more at once would only take more memory.
        self._long_pages = MountPool(
            "the queue of long pages", _LONG_PAGES_AT_ONCE, settings.timeout_seconds
        )
        self._pools: dict[str, MountPool] = {}
        self.mount_changes = MountChanges(registry, journal, self._forget_pools)
        for mount in registry.mounts():
            with suppress(CkptlensError):  # Imports its backend now, not on the event loop.
                registry.locate(f"{mount.scheme}://", confined=True)

    def locate(self, scope: Scope, uri: str) -> Location:
        """Turn a client's URI into a confined location. Nothing else may do that."""
        mount = self.mount_behind(uri)  # First, so that a change in between can only spoil a hit.
        location = self.registry.locate(uri, confined=True)
        note_location(scope, location)
        scope["ckptlens.mount"] = mount
        return location

    def request_for(self, scope: Scope, uri: str, viewing: Viewing) -> OpenRequest:
        location = self.locate(scope, uri)
        return OpenRequest(location, location.url, viewing=viewing)

    def mount_behind(self, uri: str) -> object:
        """Return an object that is replaced whenever the scheme of `uri` is mounted anew."""
        return self.registry._mounts.get(uri.partition("://")[0].lower())

    def pool(self, read: Location | OpenRequest) -> MountPool:
        """Return the threads of a mount. Work that spans two has its own, to hold up neither."""
        mount, settings = mount_of(read), self.settings
        if pool := self._pools.get(mount):
            return pool
        name = " or ".join(f"{scheme}://" for scheme in mount.split())
        pool = MountPool(name, settings.threads_per_mount, settings.timeout_seconds)
        return self._pools.setdefault(mount, pool)

    def _forget_pools(self, scheme: str) -> None:
        """A stalled mount that is replaced does not pass on its stuck threads."""
        for mount in list(self._pools):
            if scheme in mount.split():
                self._pools.pop(mount, None)

    async def open(self, request: OpenRequest, *, may_open: bool = True) -> OpenCheckpoint:
        return await self.checkpoints.current(request, self.pool(request), may_open)

    async def run_job(self, scope: Scope, mount: str, work: Callable[[], Result]) -> Result:
        """Run `work` as a job, whose result is then sent however large it turns out."""
        self.sending.check_not_overdrawn()
        scope[ADMITTED] = True
        return await self.jobs.run(mount, work)

    async def retrying(
        self, attempt: Callable[[], Awaitable[Result]], *used: OpenRequest
    ) -> Result:
        """Make a second attempt if a file was replaced during the first."""
        try:
            return await attempt()
        except FileChanged as error:
            drop_tracebacks(error)
            for request in used:
                self.checkpoints.forget(request)
        return await attempt()

    async def answer(
        self,
        scope: Scope,
        request: OpenRequest,
        respond: Callable[[OpenCheckpoint, str], Awaitable[Response]],
    ) -> Response:
        """Call `respond(opened, tag)` on the current checkpoint, unless the client has that tag."""

        async def attempt() -> Response:
            opened = await self.open(request)
            note_version(scope, opened)
            tag = entity_tag(opened.version, *request_key(scope))
            return Reply(b"", tag) if client_has(scope, tag) else await respond(opened, tag)

        return await self.retrying(attempt, request)

    async def describe(
        self,
        scope: Scope,
        request: OpenRequest,
        notes: list[str],
        document: Callable[[OpenCheckpoint], Any],
        rows: int = 0,
    ) -> Response:
        """Answer with a JSON document that reads no values, and cache the reply.

        One that may list many `rows` waits its turn, and must not ask anything of storage.
        """

        async def respond(opened: OpenCheckpoint, tag: str) -> Response:
            is_long = min(rows, len(opened.checkpoint)) > _SHORT_PAGE_ROWS
            deadline = monotonic() + min(self.settings.timeout_seconds / 4, _MAX_SECONDS_FOR_ROOM)

            def make() -> Reply:
                # Waiting takes no memory before the page is made, and spares it a refusal after.
                if is_long and self.sending.wait_for_room(deadline):
                    scope[ADMITTED] = True
                return Reply(encode_json(with_notes(document(opened), notes)), tag)

            reply = await (self._long_pages if is_long else self.pool(opened.request)).run(make)
            self.cache_reply(scope, opened, reply)
            return reply

        return await self.answer(scope, request, respond)

    def cache_reply(
        self, scope: Scope, opened: OpenCheckpoint, reply: Reply, version: str | None = None
    ) -> None:
        self.metrics.misses.labels("replies").inc()
        key = request_key(scope)
        nbytes = reply.nbytes + 2 * sum(map(len, key)) + _BYTES_PER_REPLY
        # A cached reply is checked against one mount, and a base may be on another.
        is_small = nbytes <= self.settings.reply_cache_bytes // _LARGEST_SHARE
        if is_small and opened.request.viewing.base is None:
            mount, route = scope["ckptlens.mount"], scope["route"]
            cached = CachedReply(
                opened.request, mount, version or opened.version, route, reply, nbytes
            )
            self.replies.put(key, cached)


async def _service_of(request: Request) -> Service:
    service: Service = request.app.state.ckptlens
    return service


InjectedService = Annotated[Service, Depends(_service_of)]
