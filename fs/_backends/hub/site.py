"""The backend for addresses on the Hub's web site, which are read as their `hf://` paths are.

A `resolve` address is also a file's true URL. So where the Hub's client gets nowhere with it, as
with a stale token or a mirror that lacks the repository, it is fetched as any URL would be.
"""

import copy
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from ..._cache.block_cache import BlockCache
from ..._support.errors import AccessDenied, CkptlensError
from ..base import Backend, FileInfo
from ..blob import Blob
from ..http.backend import HttpBackend
from ..remote import Remote
from .backend import HubBackend
from .client import HubClient, UnknownRepository, UnknownRevision
from .environment import PUBLIC_HUB, is_offline
from .pasted import Pasted, parse_pasted

Answer = TypeVar("Answer")


class HubSiteBackend(Backend):
    def __init__(self, cache: BlockCache, /, **options: object) -> None:
        self._hub = hub = HubBackend(cache, **options)
        given = hub.options
        self.remote = Remote(cache, ("http", given.identity), given.retry, hub.remote.traffic)
        self._web = HttpBackend(self.remote, HubClient(hub.endpoint, given, self.remote))
        # Credentials that were given with an address on the public Hub are not for a mirror.
        is_mirrored = hub.endpoint != PUBLIC_HUB and "endpoint" not in options
        self._keeps_to_its_host = is_mirrored and bool(given.headers)

    def pinned(self) -> "HubSiteBackend":
        if (hub := self._hub.pinned()) is self._hub:
            return self
        view = copy.copy(self)
        view._hub = hub
        return view

    def open(self, path: str, url: str, header_hint: int = 0) -> Blob:
        if self._web.remote.known_version(path) and not is_offline():
            with suppress(AccessDenied):  # Its blocks are cached under its URL.
                return self._web.open(path, url, header_hint)
        return self._ask(path, url, lambda backend, path: backend.open(path, url, header_hint))

    def stat(self, path: str, url: str) -> FileInfo:
        return self._ask(path, url, lambda backend, path: backend.stat(path, url))

    def children(self, path: str, url: str) -> list[FileInfo] | None:
        return self._ask(path, url, lambda backend, path: backend.children(path, url))

    def published_sha256(self, path: str, url: str) -> str | None:
        return self._ask(path, url, lambda backend, path: backend.published_sha256(path, url))

    def is_root(self, path: str) -> bool:
        pasted = parse_pasted(path, self._hub.endpoint)
        return pasted is not None and self._hub.is_root(pasted.path)

    def flush(self) -> None:
        self._hub.flush()
        self._web.flush()

    def _ask(self, address: str, url: str, question: Callable[[Backend, str], Answer]) -> Answer:
        pasted = parse_pasted(address, self._hub.endpoint)
        if pasted is None or not self._is_for_the_hub(pasted, url):
            return question(self._web, address)
        try:
            return question(self._hub, pasted.path)
        except (AccessDenied, UnknownRepository, UnknownRevision):
            if pasted.route == "resolve" and not is_offline():
                with suppress(CkptlensError):  # The Hub's client has the better explanation.
                    return question(self._web, address)
            raise

    def _is_for_the_hub(self, pasted: Pasted, url: str) -> bool:
        if pasted.is_public:
            return not (pasted.route == "resolve" and self._keeps_to_its_host) or is_offline()
        # A mirror's server may hold other files too, and `folder/file` looks like `owner/name`.
        return pasted.route is not None or self._hub.names_a_repository(pasted.path, url)
