"""Chooses and keeps the backend for each target. A backend is imported when first needed."""

from typing import Any

from .._backends.base import Backend
from .._backends.local.backend import LocalBackend
from .._cache.block_cache import BlockCache
from .._paths.addresses import KeyMapper, LocalMapper, PathMapper, WebMapper, split_scheme
from .._paths.root import RootSpec
from .._support.fork import ForkSafeLock
from .schemes import LOCAL, MOUNT_OPTIONS, WEB

_MAX_BACKENDS = 64


def _web_backend(target: str, options: dict[str, Any]) -> Any:
    from .._backends.http.backend import HttpBackend
    from .._backends.hub.environment import default_endpoint
    from .._backends.hub.pasted import parse_pasted

    # A mount of the whole site names no repository, and so does not get the user's token.
    if parse_pasted(target, str(options.get("endpoint") or default_endpoint()).rstrip("/")):
        from .._backends.hub.site import HubSiteBackend

        return HubSiteBackend
    return HttpBackend.from_options


class Backends:
    """A pool of recently used backends, whose connections and cached blocks are reused.

    A backend serves one mount with one set of options, so different credentials share nothing.
    """

    def __init__(self, cache: BlockCache) -> None:
        self._cache = cache
        self._lock = ForkSafeLock()  # Guards _recent.
        # Options need not be hashable, so they are compared one by one. Coldest first.
        self._recent: list[tuple[object, Backend]] = []

    def connect(self, spec: RootSpec) -> tuple[Backend, PathMapper] | None:
        """Return a target's backend and path mapper, or None if its scheme is unknown.

        Storage is not contacted.
        """
        target = spec.target
        scheme, rest = split_scheme(target)
        options = {key: item for key, item in spec.options.items() if key not in MOUNT_OPTIONS}
        if scheme in LOCAL:
            return self._shared(spec, LocalBackend), LocalMapper(target)
        if scheme in WEB:
            backend = self._shared(spec, _web_backend(target, options), self._cache, **options)
            return backend, WebMapper(target)
        if scheme == "hf":
            from .._backends.hub.backend import HubBackend

            backend = self._shared(spec, HubBackend, self._cache, **options)
            return backend, KeyMapper(target, rest.lstrip("/"))
        from .plugins import backend_for, filesystem_class, parse_target

        filesystem = spec.filesystem or filesystem_class(scheme)
        if filesystem is None:
            return None
        kind, filesystem = backend_for(filesystem)
        mapper, from_url = parse_target(spec, filesystem)
        arguments = (self._cache, filesystem, spec.mount is not None, {**from_url, **options})
        return self._shared(spec, kind, *arguments), mapper

    def flush(self) -> None:
        with self._lock:
            backends = [backend for _, backend in self._recent]
        for backend in backends:
            backend.flush()

    def _shared(self, spec: RootSpec, kind: Any, /, *arguments: Any, **options: Any) -> Backend:
        key = (spec.mount, kind, arguments, options)
        with self._lock:
            for position, (other, backend) in enumerate(self._recent):
                if other == key:
                    self._recent.append(self._recent.pop(position))
                    return backend
            made: Backend = kind(*arguments, **options)
            self._recent = [*self._recent[1 - _MAX_BACKENDS :], (key, made)]
            return made
