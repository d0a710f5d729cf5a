"""Shows a registry's scheme as an fsspec filesystem, for pandas, h5py, xarray and the like."""

import os
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, ClassVar

import fsspec
from fsspec.registry import _registry  # fsspec has no public way to forget a scheme.

from .._backends.base import FileInfo
from .._paths.location import Location
from .._paths.transfer import carry_out, plan, plan_pairs
from .._support.errors import AlreadyExists, FailedPrecondition, NotAFolder, NotFound
from .files import DraftText, DraftWriter, Reader

if TYPE_CHECKING:
    from .._registry.registry import Registry


def _details(path: str, info: FileInfo) -> dict[str, Any]:
    kind = "directory" if info.is_folder else "file"
    return {"name": path, "size": info.size, "type": kind, "mtime": info.modified}


class RegistryFileSystem(fsspec.AbstractFileSystem):  # type: ignore[misc]
    """An fsspec filesystem whose paths start at the root of a mount.

    Its keywords are added to the mount's options.
    """

    cachable = False
    protocol: ClassVar[str]
    _registry: ClassVar["Registry"]
    _raises_our_errors = True

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        if isinstance(path, list):
            return [cls._strip_protocol(item) for item in path]
        path = os.fspath(path).removeprefix(f"{cls.protocol}://")
        return path.rstrip("/") or path[:1]

    def _locate(self, path: str) -> Location:
        uri = f"{self.protocol}://{self._strip_protocol(path)}"
        return self._registry.locate(uri, self.storage_options)

    def info(self, path: str, **kwargs: Any) -> dict[str, Any]:
        try:
            return _details(self._strip_protocol(path), self._locate(path).stat())
        except NotAFolder as error:  # fsspec's own methods expect only this of a missing path.
            raise NotFound(*error.args) from None

    def ls(self, path: str, detail: bool = True, **kwargs: Any) -> list[Any]:
        path = self._strip_protocol(path)
        try:
            entries = self._locate(path)._entries()
            prefix = f"{path}/" if path.strip("/") else path
            found = [_details(prefix + entry.name, entry) for _, entry in entries]
        except NotAFolder:
            found = [self.info(path)]
        return found if detail else [entry["name"] for entry in found]

    # The inherited forms of these three take any failure for "no".
    def exists(self, path: str, **kwargs: Any) -> bool:
        return self._locate(path).exists()

    def isdir(self, path: str) -> bool:
        found = self._locate(path)._stat_if_there()
        return found is not None and found.is_folder

    def isfile(self, path: str) -> bool:
        found = self._locate(path)._stat_if_there()
        return found is not None and not found.is_folder

    def modified(self, path: str) -> datetime:
        location = self._locate(path)
        seconds = location.stat().modified
        if seconds is None:
            raise FailedPrecondition(f"{location.url}: storage does not tell when it changed.")
        return datetime.fromtimestamp(seconds, UTC)

    def ukey(self, path: str) -> str:
        return self._locate(path).open().signature

    def invalidate_cache(self, path: str | None = None) -> None:
        self._registry._metadata.clear()

    def cat_file(
        self, path: str, start: int | None = None, end: int | None = None, **kwargs: Any
    ) -> bytes:
        blob = self._locate(path).open()
        first, last, _ = slice(start, end).indices(blob.size)
        return blob.read(first, max(last - first, 0))

    def open(self, path: str, mode: str = "rb", *args: Any, **kwargs: Any) -> Any:
        if "b" in mode or mode.startswith("r") or kwargs.get("compression"):
            return super().open(path, mode, *args, **kwargs)
        text = {key: kwargs.pop(key) for key in ("encoding", "errors", "newline") if key in kwargs}
        return DraftText(super().open(path, mode.replace("t", "") + "b", *args, **kwargs), **text)

    def _open(self, path: str, mode: str = "rb", autocommit: bool = True, **kwargs: Any) -> Any:
        location = self._locate(path)
        if mode == "rb":
            return Reader(self, path, location.open())
        return DraftWriter(self, path, location, mode, autocommit)

    def pipe_file(self, path: str, value: bytes, mode: str = "overwrite", **kwargs: Any) -> None:
        with self.open(path, "xb" if mode == "create" else "wb") as file:
            file.write(value)

    def mkdir(self, path: str, create_parents: bool = True, **kwargs: Any) -> None:
        if create_parents:
            self.makedirs(path)
        else:
            self._locate(path).mkdir()

    def makedirs(self, path: str, exist_ok: bool = False) -> None:
        location = self._locate(path)
        if not exist_ok and location.exists():
            raise AlreadyExists(f"{location.url}: already exists.")
        location.mkdir(parents=True)

    def rmdir(self, path: str) -> None:
        self._locate(path).rmdir()

    def rm_file(self, path: str) -> None:
        self._locate(path).remove()

    def rm(self, path: Any, recursive: bool = False, maxdepth: int | None = None) -> None:
        if maxdepth is not None:
            for found in self.expand_path(path, recursive, maxdepth):
                if not self.isdir(found):
                    self.rm_file(found)
            return
        # Deepest first, since both a folder and what is in it may be named.
        for location in sorted(set(self._expanded(path)), key=lambda each: -len(each._parts)):
            location.remove_tree() if recursive else location.remove()

    def get(self, rpath: Any, lpath: Any, *args: Any, **kwargs: Any) -> None:
        super().get(self._with_parent(rpath), lpath, *args, **kwargs)

    def copy(self, path1: Any, path2: Any, *args: Any, **kwargs: Any) -> None:
        super().copy(self._with_parent(path1), path2, *args, **kwargs)

    def _with_parent(self, source: Any) -> Any:
        """Put a slash before a source, or fsspec would drop the name of a folder that it copies."""
        mount = self._registry._mounts.get(self.protocol)
        if isinstance(source, str) and mount and not mount.spec.is_alias:
            return "/" + source.removeprefix(f"{self.protocol}://").lstrip("/")
        return source

    def cp_file(self, path1: str, path2: str, **kwargs: Any) -> None:
        if self.isdir(path1):
            self.makedirs(path2, exist_ok=True)
        else:
            self._locate(path1).copy(self._locate(path2))

    def mv(self, path1: Any, path2: Any, *args: Any, **kwargs: Any) -> None:
        # fsspec copies and then removes, which destroys a folder that is moved into itself.
        if isinstance(path2, list):
            pairs = zip(self._expanded(path1), map(self._locate, path2), strict=True)
            carry_out(plan_pairs(pairs, recursive=True, move=True))
            return
        into = isinstance(path1, list) or os.fspath(path2).endswith("/")
        sources, destination = self._expanded(path1), self._locate(path2)
        carry_out(plan(sources, destination, into_folder=into, recursive=True, move=True))

    def _expanded(self, paths: Any) -> list[Location]:
        """Return the locations that paths or patterns name. A path that exists is no pattern."""
        return [
            self._locate(found)
            for path in (paths if isinstance(paths, list) else [paths])
            for found in ([path] if self.exists(path) else self.expand_path(path))
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        mount = self._registry._mounts.get(self.protocol)
        registered = self._registry._registered.get(self.protocol)
        state = self.protocol, mount and mount.spec, registered, self.storage_options
        return self._registry._restore_filesystem, state


def filesystem_class(registry: "Registry", scheme: str) -> Any:
    """Make the filesystem class for one scheme, since fsspec keeps the scheme on the class."""
    return type(
        "RegistryFileSystem", (RegistryFileSystem,), {"protocol": scheme, "_registry": registry}
    )


def withdraw(scheme: str) -> None:
    if issubclass(_registry.get(scheme, object), RegistryFileSystem):
        del _registry[scheme]
