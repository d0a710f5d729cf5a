"""The registry turns a URI into a location on some backend."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from .._backends.blob import Blob
from .._cache.block_cache import BlockCache
from .._paths.addresses import redact, resolve_dots, split_scheme
from .._paths.location import Location, LocationSpec
from .._paths.root import MetadataCache, Root, RootSpec
from .._scheduler.io_profile import REMOTE_IO
from .._scheduler.parallel import parallel_map
from .._support.errors import AccessDenied, InvalidArgument
from .backends import Backends
from .config import MountConfig
from .mounts import Mount, MountInfo, Uri, as_mount, spec_for_target, spec_for_uri
from .schemes import (
    RESERVED,
    scheme_name,
    snapshot,
    taken,
    unknown_scheme,
)

if TYPE_CHECKING:
    from .._backends.remote import TrafficStats

_MAX_METADATA_ENTRIES = 4096


class Registry:
    """A set of schemes and mounts, and the cache that they share. Threads may share it."""

    def __init__(self, cache: BlockCache | None = None, *, listing_seconds: float = 0) -> None:
        """Make a registry that reuses remote stats and listings for `listing_seconds`.

        Opening a file always asks storage.
        """
        self.cache = BlockCache() if cache is None else cache
        self._metadata = MetadataCache(listing_seconds, _MAX_METADATA_ENTRIES)
        self._backends = Backends(self.cache)
        self._mounts: dict[str, Mount] = {}
        self._registered: dict[str, type] = {}

    def register(self, scheme: str, filesystem: type) -> None:
        """Serve `scheme` with a subclass of `fsspec.AbstractFileSystem`."""
        from .plugins import check_filesystem, fsspec_schemes

        # A class may well be known to fsspec under this name already.
        scheme = self._free_scheme(scheme, fsspec_schemes(other_than=filesystem))
        check_filesystem(scheme, filesystem)
        self._registered[scheme] = filesystem

    def mount(
        self, scheme: str, target: Uri | Location, writable: bool = False, **options: Any
    ) -> None:
        """Make `scheme://` stand for a URL, folder, file, part of another mount, or bare scheme.

        `auto_mkdir` makes writes create missing parents, and `follow_symlinks` lets confined
        locations follow links out of the mount. Other options go to the backend.
        """
        mount = self._new_mount(self._free_scheme(scheme), target, writable, options)
        self._root_of(mount)
        self._add(mount)

    def unmount(self, scheme: str) -> None:
        """Forget a mount or a registered class. What is already open stays readable."""
        if self._registered.pop(scheme_name(scheme), None) is None:
            self._mounts.pop(str(self._mount_named(scheme).spec.mount), None)

    def mounts(self) -> list[MountInfo]:
        return [mount.info() for _, mount in sorted(self._mounts.copy().items())]

    def locate(
        self,
        uri: Uri,
        storage_options: Mapping[str, Any] | None = None,
        *,
        confined: bool = False,
    ) -> Location:
        """Return the location that `uri` names, without asking storage if anything is there.

        `confined` is for URIs from strangers. Only mounts are accepted, nothing can be written,
        and neither this location nor any reached from it leads outside its mount.
        """
        text = os.fspath(uri)
        location = self._locate(text, storage_options, confined)
        location._has_slash = text.endswith(("/", os.sep)) and not text.endswith("://")
        return location

    def _locate(
        self, text: str, storage_options: Mapping[str, Any] | None, confined: bool
    ) -> Location:
        scheme, rest = split_scheme(text)
        mount = self._mounts.get(scheme)
        if mount is not None:
            return self._locate_on_mount(mount, rest, storage_options, confined)
        if confined:
            if scheme:
                raise unknown_scheme(text, self._mounts.copy(), "Mounts")
            names = ", ".join(f"{name}://" for name in sorted(self._mounts.copy())) or "none"
            raise AccessDenied(f"{redact(text)}: only mounts can be reached. Mounts: {names}.")
        root = self._root(spec_for_uri(text, storage_options or {}, self._registered))
        return Location(root, root.start, False, None if scheme else text)

    def open(self, uri: Uri, storage_options: Mapping[str, Any] | None = None) -> Blob:
        """Open the version of the file that is at `uri` now."""
        return self.locate(uri, storage_options).open()

    def glob(self, pattern: Uri) -> list[Location]:
        """Return the matches, as `Location.glob` does. A path that exists is never a pattern."""
        from .._paths.glob import expand

        return expand(self.locate(pattern))

    def exists(self, uris: Iterable[Uri]) -> list[bool]:
        """Return whether each URI exists, asking side by side."""
        return parallel_map(lambda uri: self.locate(uri).exists(), uris, REMOTE_IO.bulk_width)

    def filesystem(self, scheme: str) -> Any:
        """Return an fsspec filesystem for a mount or other scheme. It reads through the cache."""
        from .._adapter.filesystem import filesystem_class

        name = scheme_name(scheme)
        if name not in self._schemes():
            self.locate(f"{name}://any")
        return filesystem_class(self, name)()

    def options(self, scheme: str) -> dict[str, Any]:
        """Return a copy of a mount's options, secrets included."""
        options: dict[str, Any] = snapshot(self._mount_named(scheme).spec.options)
        return options

    def set_options(self, scheme: str, **options: Any) -> None:
        """Change some of a mount's options. What is already open keeps the old ones."""
        old = self._mount_named(scheme).spec
        new = Mount(as_mount(old, str(old.mount), old.writable, options))
        self._root_of(new)
        self._mounts[str(old.mount)] = new

    def flush_caches(self) -> None:
        """Forget all blocks, in memory and on disk, and all stats and listings."""
        self.cache.clear()
        self._metadata.clear()
        self._backends.flush()

    def _traffic(self) -> dict[str, "TrafficStats"]:
        """Return the request counts of each remote mount that has been used."""
        return {
            scheme: mount.root.backend.remote.traffic.stats()
            for scheme, mount in self._mounts.copy().items()
            if mount.root and mount.root.backend.remote
        }

    def _restore(self, location: LocationSpec) -> Location:
        root = self._root(location.root)
        return Location(root, location.parts, location.confined, location.url)

    @staticmethod
    def _restore_filesystem(
        scheme: str, spec: RootSpec | None, registered: type | None, options: dict[str, Any]
    ) -> Any:
        """Unpickle a result of `filesystem`, on a new registry that has only its scheme."""
        from .._adapter.filesystem import filesystem_class

        registry = Registry()
        if spec:
            registry._add(Mount(spec))
        if registered:
            registry._registered[scheme] = registered
        return filesystem_class(registry, scheme)(**options)

    def _mount_named(self, scheme: str) -> Mount:
        name = scheme_name(scheme)
        mount = self._mounts.get(name)
        if mount is None:
            raise unknown_scheme(f"{name}://", self._mounts.copy(), "Mounts")
        return mount

    def _locate_on_mount(
        self, mount: Mount, path: str, options: Mapping[str, Any] | None, confined: bool
    ) -> Location:
        spec = mount.spec
        url = f"{spec.mount}://{path}"
        root = self._root_of(mount)
        if options:
            spec = spec._replace(options={**spec.options, **snapshot(options)})
        if spec.is_alias and not confined:
            root = self._root(spec._replace(target=spec.target + path))
            return Location(root, root.start, False)
        if spec.is_alias and root.mapper.names_host:
            raise AccessDenied(f"{redact(url)}: the mount stands for every host. Mount one host.")
        if options:
            root = self._root(root.spec._replace(options=spec.options))
        parts = resolve_dots(path)
        if (
            parts is None
            or "\0" in path
            or (confined and ("://" in path or not all(map(root.is_plain, path.split("/")))))
        ):
            raise AccessDenied(f"{redact(url)}: the path leads out of the mount.")
        return Location(root, root.start + parts, confined)

    def _root(self, spec: RootSpec) -> Root:
        if connected := self._backends.connect(spec):
            return Root(spec, *connected, self._metadata)
        shown = f"{split_scheme(spec.target)[0]}://" if spec.mount else spec.target
        raise unknown_scheme(shown, self._schemes() - {"local"}, "Schemes")

    def _root_of(self, mount: Mount) -> Root:
        if mount.spec.problem:
            raise InvalidArgument(f"{mount.spec.mount}://: {mount.spec.problem}")
        if mount.root is None:
            spec = mount.spec
            if spec.is_alias:  # Some schemes parse no URL without a host or bucket.
                spec = spec._replace(target=spec.target + "any", start=())
            mount.root = self._root(spec)
        return mount.root

    def _schemes(self) -> set[str]:
        return {*RESERVED, *self._mounts, *self._registered}

    def _free_scheme(self, scheme: str, also_taken: Iterable[str] = ()) -> str:
        name = scheme_name(scheme)
        if not re.fullmatch(r"[a-z][a-z0-9+.-]{0,63}", name):
            raise InvalidArgument(
                f"{redact(scheme)!r} is not a valid scheme. Start with a letter, and use only "
                "letters, digits, `+`, `-` and `.`."
            )
        if name in self._schemes() or name in also_taken:
            raise taken(name)
        return name

    def _new_mount(
        self, name: str, target: Uri | Location, writable: bool, options: Mapping[str, Any]
    ) -> Mount:
        spec = spec_for_target(name, target, self._mounts.copy(), self._registered)
        return Mount(as_mount(spec, name, writable, options))

    def _add(self, mount: Mount) -> None:
        name = str(mount.spec.mount)
        if self._mounts.setdefault(name, mount) is not mount:
            raise taken(name)

    def _remount(
        self, scheme: str, target: Uri | Location, writable: bool, options: Mapping[str, Any]
    ) -> None:
        """Add a mount or replace one of that name in one step, only if the new one is valid."""
        name = scheme_name(scheme)
        if name not in self._mounts:
            self._free_scheme(scheme)
        mount = self._new_mount(name, target, writable, options)
        self._root_of(mount)
        self._mounts[name] = mount

    def _declare(self, scheme: str, config: MountConfig) -> None:
        """Add a mount, leaving it to the first use to load the backend or report a problem."""
        name = self._free_scheme(scheme)
        if config.problem:
            spec = RootSpec(config.target, {}, False, name, problem=config.problem)
        else:
            spec = self._new_mount(name, config.target, config.writable, config.options).spec
        self._add(Mount(spec._replace(label=config.label or spec.label)))
