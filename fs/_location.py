"""A location is a path on some storage, from which its neighbours can be reached."""

import posixpath
import re

from ._backends.base import Backend, FileInfo
from ._blob import Blob
from ._errors import AccessDenied


class Location:
    """A file or folder that may or may not exist. It never leads out of its mount."""

    def __init__(self, backend: Backend, path: str, url: str) -> None:
        self._backend = backend
        self._path = path
        self.url = url
        """The name to show people, free of secrets. Locations are equal when they name one path."""

    @property
    def name(self) -> str:
        return posixpath.basename(self._path)

    @property
    def is_local(self) -> bool:
        return self._backend.is_local

    @property
    def parent(self) -> "Location":
        """The folder that holds this. The root of a mount is its own parent."""
        url = posixpath.normpath(posixpath.join(self.url, ".."))
        return Location(self._backend, posixpath.dirname(self._path), url)

    def child(self, relative: str) -> "Location":
        """A path below this folder. `relative` may come from a file that nobody vetted."""
        parts = re.split(r"[/\\]", relative)
        if not parts[0] or ".." in parts or "://" in relative or "\0" in relative:
            raise AccessDenied(f"{self.url}: the path {relative!r} leads out of this folder.")
        path, url = (
            posixpath.normpath(posixpath.join(x, relative)) for x in (self._path, self.url)
        )
        return Location(self._backend, path, url)

    def open(self) -> Blob:
        """The version of the file that is there now. A folder raises `IsAFolder`."""
        return self._backend.open(self._path, self.url)

    def stat(self) -> FileInfo:
        return self._backend.stat(self._path, self.url)

    def children(self) -> list[FileInfo] | None:
        """The entries of this folder, or None where storage cannot list, as on plain HTTP."""
        return self._backend.children(self._path, self.url)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Location)
            and self._backend is other._backend
            and self._path == other._path
        )

    def __hash__(self) -> int:
        return hash(self._path)

    def __repr__(self) -> str:
        return f"<Location {self.url!r}>"
