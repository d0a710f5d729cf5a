"""A root holds the backend and rules that all locations under one mount or URL share."""

import os
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from .._backends.base import Backend
from .._support.errors import AccessDenied
from .._support.expiring_lru import ExpiringLRU
from .addresses import Parts, PathMapper, redact, split_scheme

Answer = TypeVar("Answer")
MetadataCache = ExpiringLRU[object, Any]
"""A cache of recent stats and listings, for all the remote storage of one registry."""


class RootSpec(NamedTuple):
    """Plain data from which a root can be built, in this process or another."""

    target: str
    """A local path, or a URL whose scheme is no mount."""
    options: Mapping[str, Any]
    writable: bool = True
    mount: str | None = None
    """The scheme that is shown in place of the target."""
    start: Parts | None = None
    """Where on the target's storage the mount starts, if not at the target itself."""
    below: Parts = ()
    """The names from `start` to the part that is mounted, for a mount of part of a mount."""
    is_alias: bool = False
    """Whether the mount only renames a scheme, so that nothing of the target is hidden."""
    filesystem: type | None = None
    """The fsspec class that was registered for the target's scheme."""
    label: str | None = None
    """The text to list in place of the target."""
    problem: str | None = None
    """Why the mount cannot be used, which is raised when it is."""

    def __repr__(self) -> str:
        return f"<RootSpec {f'{self.mount}://' if self.mount else redact(self.target)}>"


class Root:
    """A backend with a path mapper, a starting path and the rules of its mount."""

    outer: "Root | None" = None
    """The root of the archive's own file, if this is the inside of one."""

    def __init__(
        self, spec: RootSpec, backend: Backend, mapper: PathMapper, metadata: MetadataCache
    ) -> None:
        self.spec = spec
        self.backend = backend
        self.unpinned = backend
        """The backend itself, where `backend` may be a pinned view of it."""
        self.mapper = mapper
        self._metadata = metadata
        self.start = (mapper.parts if spec.start is None else spec.start) + spec.below
        """The names that lead to the root."""
        self.mount_depth = len(self.start) if spec.mount and not spec.is_alias else 0
        """How many of a location's names lie behind the mount, never shown and never left."""
        self.follow_symlinks = bool(spec.options.get("follow_symlinks"))
        self.auto_mkdir = bool(spec.options.get("auto_mkdir", backend.makes_parents))

    def url(self, parts: Parts) -> str:
        if self.spec.is_alias:
            return f"{self.spec.mount}://{split_scheme(self.mapper.url(parts))[1]}"
        if self.spec.mount:
            return f"{self.spec.mount}://{'/'.join(parts[self.mount_depth :])}"
        return self.mapper.url(parts)

    def pinned(self) -> "Root":
        view = self.backend.pinned()
        if view is self.backend:
            return self
        root = Root(self.spec, self.unpinned, self.mapper, self._metadata)
        root.backend = view
        return root

    def cached(self, question: Callable[[str, str], Answer], path: str, url: str) -> Answer:
        if self.backend.is_local:
            return question(path, url)
        answer: Answer = self._metadata.get_or_compute(
            (question, path, url), lambda: question(path, url)
        )
        return answer

    def forget_metadata(self) -> None:
        """Forget all stats and listings, since other mounts may lead to a file that changed."""
        self._metadata.clear()

    def is_plain(self, name: str) -> bool:
        """Return whether every library and server will take `name` for just one step down."""
        if "::" in name:
            return False
        if not self.backend.is_local:
            from urllib.parse import unquote

            # Some servers decode more than once, drop `;parameters`, or trim blanks.
            for _ in range(4):
                name = unquote(name)
            if unquote(name) != name or re.search(r"[\0-\x1f\x7f]|^\s*\.\.\s*([;?#]|$)", name):
                return False
        return name != ".." and not re.search(r"[/\\\0]", name)

    def real_path_inside(self, parts: Parts, url: str) -> str | None:
        """Resolve a path's links, and refuse one that leads out of the mount.

        Return None where links are followed freely, or where storage cannot resolve them.
        """
        if self.follow_symlinks:
            return None
        if not self.backend.has_links:
            # A plugin may tell that a path is a link, but has no common way to tell where it leads.
            for depth in range(self.mount_depth, len(parts)):
                if self.backend.is_link(self.mapper.path(parts[: depth + 1]), url):
                    raise _link_refused(url, "may lead")
            return None
        top = self.backend.real_path(self.mapper.path(parts[: self.mount_depth]), url)
        real = self.backend.real_path(self.mapper.path(parts), url)
        if real != top and not (real.startswith(top) and _ends_a_name(real, top)):
            raise _link_refused(url, "leads")
        return real


def _link_refused(url: str, leads: str) -> AccessDenied:
    return AccessDenied(
        f"{url}: a symbolic link {leads} out of the mount. "
        "The mount's option follow_symlinks allows that."
    )


def _ends_a_name(path: str, prefix: str) -> bool:
    return prefix.endswith(("/", os.sep)) or path[len(prefix)] in ("/", os.sep)
