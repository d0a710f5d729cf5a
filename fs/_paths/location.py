"""A location is a path on some storage, with the operations on it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, BinaryIO, NamedTuple, TypeVar, cast

from .._backends.base import FileInfo
from .._backends.blob import Blob
from .._scheduler.io_profile import IoProfile
from .._support.errors import (
    AccessDenied,
    FailedPrecondition,
    InvalidArgument,
    NotAFolder,
    NotFound,
)
from .._support.limits import limits
from .addresses import Parts
from .root import Root, RootSpec

if TYPE_CHECKING:
    from .._backends.archive.unpacked import Unpacking
    from .archive_root import ArchiveRoot

Answer = TypeVar("Answer")
CopyProgress = Callable[[int], object]
"""A function that is told the length of each run of bytes that has been copied."""


class LocationSpec(NamedTuple):
    """Picklable data from which `Registry._restore` rebuilds a location in another process.

    It carries the mount's credentials, though it never prints them.
    """

    root: RootSpec
    parts: Parts
    confined: bool
    url: str

    def __repr__(self) -> str:
        return f"<LocationSpec {self.url!r}>"


class Location:
    """A file or folder that may or may not exist. It never leads out of its mount.

    A path may go on into an archive, which is read-only. The archive's own path is the file, and
    with a slash after it, the folder.

    Two locations are equal when they name one path with the same rights. See also `is_same_file`.
    """

    __slots__ = ("_confined", "_has_slash", "_parts", "_path", "_root", "url")

    def __init__(self, root: Root, parts: Parts, confined: bool, url: str | None = None) -> None:
        self._root = root
        self._parts = parts
        self._confined = confined
        self._has_slash = False
        self._path = root.mapper.path(parts)
        self.url = url or root.url(parts)
        """The name to show people, free of secrets and of whatever lies behind a mount."""

    @property
    def name(self) -> str:
        """The plain name of the file or folder. It is empty at the root of a mount."""
        if self._is_top and self._root.outer is not None:
            return Location(self._root.outer, self._parts, self._confined).name
        return "" if self._is_top else self._parts[-1]

    @property
    def is_local(self) -> bool:
        return self._root.backend.is_local

    @property
    def is_writable(self) -> bool:
        return self._root.spec.writable and self._root.backend.is_writable and not self._confined

    @property
    def parent(self) -> Location:
        """The folder that holds this. The root of a mount is its own parent."""
        if not self._is_top:
            return Location(self._root, self._parts[:-1], self._confined)
        outer = self._root.outer
        return self if outer is None else Location(outer, self._parts, self._confined).parent

    def child(self, relative: str) -> Location:
        """Return a path below this folder. `relative` may come from an untrusted file."""
        names = [name for name in relative.split("/") if name not in ("", ".")]
        if re.search(r"^[/\\]|^[A-Za-z]:[/\\]|://|\0|(^|[/\\])\.\.([/\\]|$)", relative) or (
            self._confined and not all(map(self._root.is_plain, names))
        ):
            raise AccessDenied(f"{self.url}: the path {relative!r} leads out of this folder.")
        return self._below(*names)

    def open(self) -> Blob:
        """Open the version of the file that is there now. A folder raises `IsAFolder`."""
        return self._here_or_in_archive(Location._open)

    def map(self) -> memoryview:
        """Return the whole file, read-only: mapped if it is local, else read into memory."""
        blob = self.open()
        if not blob.size:
            raise InvalidArgument(f"{self.url}: an empty file cannot be mapped.")
        if self._confined or self._resolved() is not self:
            return memoryview(blob.read())
        return self._root.backend.map(self._path, self.url)

    def stat(self) -> FileInfo:
        found = self._here_or_in_archive(Location._stat)
        if self._has_slash and not found.is_folder and (inside := self._in_archive()):
            return inside._stat()
        return found

    def exists(self) -> bool:
        """Return whether anything is there. A refusal or a fault is raised, not taken for no."""
        return self._stat_if_there() is not None

    def children(self) -> list[FileInfo] | None:
        """Return this folder's entries, or None where storage cannot list, as on plain HTTP."""
        return self._resolved()._children()

    def walk(self) -> Iterator[tuple[Location, FileInfo]]:
        """Yield everything below this folder, by name, each folder before what it holds.

        A symbolic link to a folder is given but not entered.
        """
        pending = self._entries()[::-1]
        while pending:
            location, entry = pending.pop()
            yield location, entry
            if entry.is_folder and not entry.is_link:
                pending += location._entries()[::-1]

    def glob(self, pattern: str) -> list[Location]:
        """Return the paths below this folder that match `*`, `?`, `[a-z]`, `[^a]` and `**`.

        They are sorted by name.
        """
        from .glob import glob

        return glob(self, pattern)

    def is_same_file(self, other: Location) -> bool:
        """Return whether both lead to one file, through any mounts, symbolic or hard links."""
        mine = self._root.backend.identity(self._path, self.url)
        return mine == other._root.backend.identity(other._path, other.url)

    def create(
        self, *, overwrite: bool = False, seekable: bool = False
    ) -> AbstractContextManager[BinaryIO]:
        """Return a binary file that appears whole if the `with` block ends well, else never.

        With `seekable` it can also seek and read, which on remote storage takes local disk space.
        """
        from .writing import create

        return create(self, overwrite, seekable)

    def append(self) -> AbstractContextManager[BinaryIO]:
        """Return a file as `create` does, starting from a copy of what it holds now, if any."""
        from .writing import append

        return append(self)

    def mkdir(self, *, parents: bool = False) -> None:
        """Make this folder. With `parents`, also those above it, and it may exist already."""
        from .writing import make_folder

        make_folder(self, parents)

    def remove(self) -> None:
        """Remove this file, or this symbolic link."""
        from .writing import remove_file

        remove_file(self)

    def rmdir(self) -> None:
        """Remove this folder, which must be empty."""
        from .writing import remove_folder

        remove_folder(self)

    def remove_tree(self) -> None:
        """Remove this file, or this folder and all that it holds. Links are not followed.

        It goes on past a failure, and then raises an error that counts what is left.
        """
        from .writing import remove_tree

        remove_tree(self)

    def copy(
        self, destination: Location, *, overwrite: bool = True, progress: CopyProgress | None = None
    ) -> None:
        """Copy this file to any storage. The copy appears whole or not at all."""
        from .writing import copy

        copy(self, destination, overwrite, progress)

    def rename(
        self, destination: Location, *, overwrite: bool = True, progress: CopyProgress | None = None
    ) -> None:
        """Move this file to any storage. It is removed only once its copy is whole."""
        from .writing import rename

        rename(self, destination, overwrite, progress)

    @property
    def _io(self) -> IoProfile:
        return self._root.backend.io

    @property
    def _is_top(self) -> bool:
        return len(self._parts) <= self._root.mount_depth

    @property
    def _is_storage_root(self) -> bool:
        return self._is_top or self._root.backend.is_root(self._path)

    def _stat(self) -> FileInfo:
        found = self._root.cached(self._root.backend.stat, self._checked_path(), self.url)
        return found._replace(name=self.name)

    def _children(self) -> list[FileInfo] | None:
        found = self._root.cached(self._root.backend.children, self._checked_path(), self.url)
        return None if found is None else [entry for entry in found if self._shows(entry)]

    def _here_or_in_archive(self, question: Callable[[Location], Answer]) -> Answer:
        try:
            return question(self)
        except (NotFound, NotAFolder, AccessDenied):
            if (inside := self._in_archive()) is None:
                raise
        return question(inside)

    def _resolved(self) -> Location:
        """Return this location, or the one in an archive that it means.

        Locations reached from that one share its list of members, which is read only once.
        """
        return self._in_archive() or self

    def _possible_archives(self) -> Iterator[Location]:
        """Yield the paths above this one, nearest first, that are worth trying as archives."""
        from .._backends.archive.kinds import may_be_packed

        is_free = self.is_local or self._root.outer is not None
        # A mount may be an archive itself, but the top of an archive is a folder.
        least = max(self._root.mount_depth + (self._root.outer is not None), 1)
        for depth in range(len(self._parts) - (not self._has_slash), least - 1, -1):
            if is_free or may_be_packed(self._parts[depth - 1]):
                yield Location(self._root, self._parts[:depth], self._confined)

    def _in_archive(self, open: Callable[[Location], Blob] | None = None) -> Location | None:
        """Return the location that this path leads to, if it goes through an archive."""
        from .._backends.archive.kinds import HEAD_BYTES, is_part, packing_of

        for file in self._possible_archives():
            try:
                blob = (open or Location._open)(file)
            except (NotFound, NotAFolder, AccessDenied):
                continue
            except FailedPrecondition:
                return None
            is_fragment = open is None and is_part(file.name)  # Only `open` can join the parts.
            if is_fragment or not packing_of(blob.read(0, min(HEAD_BYTES, blob.size))):
                return None
            inside = file._entered(blob)._below(*self._parts[len(file._parts) :])
            inside._has_slash = self._has_slash
            return inside._in_archive(open) or inside
        return None

    def _entered(self, blob: Blob, unpacking: Unpacking | None = None) -> Location:
        """Return the top of the archive at this path, whose bytes are `blob`."""
        from .._backends.archive.backend import ArchiveBackend
        from .._backends.archive.recent import entered
        from .._backends.archive.unpacked import Unpacking
        from .archive_root import ArchiveRoot

        around = self._archives()
        limits.check("nesting", len(around) + 1, f"{self.url}: the number of nested archives")

        def enter() -> ArchiveBackend:
            shared = unpacking or (around[0].backend.unpacking if around else Unpacking(blob))
            identity = self._root.backend.identity(self._path, self.url)
            return ArchiveBackend(blob, self.name, identity, shared)

        version = self._root.unpinned, self._path, self.url, blob.size, blob.signature
        root = ArchiveRoot(self._root, self._parts, self.url, entered(version, enter))
        return Location(root, self._parts, self._confined)

    def _archives(self) -> list[ArchiveRoot]:
        """Return the archives that this has been found to lie in, innermost first."""
        found, root = [], self._root
        while root.outer is not None:
            found.append(cast("ArchiveRoot", root))
            root = root.outer
        return found

    def _published_sha256(self) -> str | None:
        return self._root.backend.published_sha256(self._path, self.url)

    def _real_path(self) -> str:
        """Return the path that links lead to, with slashes. It must not be shown."""
        backend = self._root.backend
        real = (
            backend.real_path(self._path, self.url) if backend.has_links else "/".join(self._parts)
        )
        return real.replace("\\", "/")

    def _open(self, header_hint: int = 0) -> Blob:
        """Open the file, whose header is probably about `header_hint` bytes long."""
        if self._confined and (real := self._root.real_path_inside(self._parts, self.url)):
            return self._root.backend.open_real(real, self.url)
        return self._root.backend.open(self._path, self.url, header_hint)

    def _pinned(self) -> Location:
        """Return this location such that all paths reached from it see one commit of the Hub."""
        root = self._root.pinned()
        return self if root is self._root else Location(root, self._parts, self._confined, self.url)

    def _spec(self) -> LocationSpec:
        return LocationSpec(self._root.spec, self._parts, self._confined, self.url)

    def _below(self, *names: str) -> Location:
        return Location(self._root, self._parts + names, self._confined) if names else self

    def _checked_path(self) -> str:
        real = self._confined and self._root.real_path_inside(self._parts, self.url)
        return real or self._path

    def _stat_if_there(self) -> FileInfo | None:
        try:
            return self.stat()
        except (NotFound, NotAFolder):
            return None

    def _stat_before_writing(self) -> FileInfo | None:
        """Return what a write would replace, as far as credentials that may only write can tell."""
        try:
            return self._stat()  # Nothing is written into an archive, so none is entered.
        except (NotFound, NotAFolder):
            return None
        except self._root.backend.absence_errors:
            return None

    def _entries(self) -> list[tuple[Location, FileInfo]]:
        folder = self._resolved()
        found = folder._children()
        if found is None:
            raise FailedPrecondition(f"{self.url}: this kind of storage cannot list folders.")
        return [(folder._below(entry.name), entry) for entry in sorted(found, key=lambda e: e.name)]

    def _shows(self, entry: FileInfo) -> bool:
        # An object store takes any text as a key, but these cannot be names in a folder.
        if entry.name in ("", ".", "..") or "/" in entry.name:
            return False
        if not self._confined:
            return True
        if entry.is_link:
            try:
                self._below(entry.name)._checked_path()
            except (AccessDenied, FailedPrecondition):
                return False
        return self._root.is_plain(entry.name)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Location)
            and self._path == other._path
            and self._confined == other._confined
            and self._root.unpinned is other._root.unpinned
            and self._root.mount_depth == other._root.mount_depth
            and self._root.follow_symlinks == other._root.follow_symlinks
        )

    def __hash__(self) -> int:
        return hash(self._path)

    def __repr__(self) -> str:
        return f"<Location {self.url!r}>"
