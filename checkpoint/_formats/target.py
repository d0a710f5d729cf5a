"""A target is a path that a format is looking at. It asks storage each question once."""

from __future__ import annotations

from collections.abc import Container, Iterable
from typing import TYPE_CHECKING

from ...fs import AccessDenied, Blob, FileInfo, IsAFolder, Location, NotAFolder, NotFound
from .._support.order import natural_sorted

if TYPE_CHECKING:
    from ...fs._internal import Unpacking
    from .._encodings.zip import ZipArchive

_HEAD_BYTES = 4096


class Target:
    """A file, a folder, or a name at which there may be nothing.

    Targets that are reached from one another share what they learn, so all the formats see one
    version of each file, and a checkpoint knows every file that its listing came from.
    """

    def __init__(self, location: Location, _family: dict[Location, Target] | None = None) -> None:
        self.location = location
        self.url = location.url
        self.name = location.name
        self._family = {location: self} if _family is None else _family
        self._header_hint = 0  # About how long the header is, if that is known before opening.
        self._blob: Blob | None = None
        self._absence: Exception | None = None
        self._head: bytes | None = None
        self._archive: ZipArchive | None = None
        self._entries: dict[str, FileInfo] | None = None
        self._listed = False
        self._inside: Target | None = None  # What it stands for, if it leads into an archive.
        self._through: list[Target] = []  # The archives that it was found to stand for.
        self._stored_in: list[Target] = []  # The real files, if it is joined or decompressed.
        self._unpacking: Unpacking | None = None

    @property
    def parent(self) -> Target:
        """The folder that holds this. A mount, a bucket or a repository is its own parent."""
        return self if self.location._is_storage_root else self._relative(self.location.parent)

    def child(self, relative: str) -> Target:
        """Return a path below this folder. One that leads out of it raises `AccessDenied`."""
        return self._relative(self.location.child(relative))

    def sibling(self, relative: str) -> Target:
        return self.parent.child(relative)

    @property
    def blob(self) -> Blob:
        """The file's bytes. Raises `NotFound` or `IsAFolder` if there is no file."""
        if self._blob is None:
            if self._absence is not None:
                raise type(self._absence)(*self._absence.args)
            try:
                self._blob = self.location._open(self._header_hint)
            except (NotFound, IsAFolder, AccessDenied) as error:
                self._absence = type(error)(*error.args)
                raise
            except NotAFolder as error:
                raise NotFound(*error.args) from None
        return self._blob

    @property
    def is_file(self) -> bool:
        try:
            return self.blob is not None
        except (NotFound, IsAFolder):
            return False

    @property
    def _is_folder(self) -> bool:
        """Whether storage said so, or said that there is no file here and yet one below."""
        if self._blob is not None or self._absence is None:
            return False
        below = (x for x in list(self._family.values()) if x._blob and x.parent is self)
        return isinstance(self._absence, IsAFolder) or any(below)

    @property
    def _noun(self) -> str:
        """What to call this folder in a message."""
        around = self.location._archives()
        return f"{around[0].backend.kind} archive" if around and self.parent is self else "folder"

    @property
    def head(self) -> bytes:
        """The first 4 KiB of the file, or all of a shorter one."""
        if self._head is None:
            self._head = self.blob.read(0, min(_HEAD_BYTES, self.blob.size))
        return self._head

    @property
    def entries(self) -> dict[str, FileInfo] | None:
        """What the folder holds, by name in natural order, or None if storage will not list it."""
        if not self._listed:
            found = _list(self.location)
            if found is not None:
                self._entries = {name: found[name] for name in natural_sorted(found)}
            self._listed = True
        return self._entries

    def has_file(self, name: str) -> bool:
        """Tell whether this folder holds that file. Without a listing, it tries the name."""
        if "/" not in name and self.entries is not None:
            return name in self.entries and not self.entries[name].is_folder
        try:
            return self.child(name).is_file
        except AccessDenied:
            return False  # A bucket that hides its listing also says 403 for what is not there.

    def _first_file(self, names: Iterable[str]) -> Target | None:
        """Return the first of `names` that this folder holds."""
        return next((self.child(name) for name in names if self.has_file(name)), None)

    def _zip(self) -> ZipArchive | None:
        """Return the file's zip directory, or None if it does not start as a zip archive."""
        if self._archive is None and self.head.startswith(b"PK"):
            from .._encodings import zip

            if self.head.startswith((zip.MAGIC, zip.EMPTY_MAGIC)):
                self._archive = zip.ZipArchive(self.blob, zip.kind_of(self.head, self.name))
        return self._archive

    def _relative(self, location: Location) -> Target:
        return self._family.get(location) or self._family.setdefault(
            location, type(self)(location, self._family)
        )

    def _is_current(self, view: Location, files: Container[str]) -> bool:
        """Tell whether storage, as `view` is pinned, still gives the answers that it gave."""
        if self.location._root.outer is not None:
            return True  # The archive's own file answers for it.
        again = Target(Location(view._root, self.location._parts, view._confined, self.url))
        if self._blob is not None:
            return again.is_file and again.blob.signature == self._blob.signature
        before, now = self._entries or {}, again.entries or {}
        changed = (name for name in before if before[name] != now[name])
        return before.keys() == now.keys() and not any(self._url_of(x) in files for x in changed)

    def _listed_versions(self, files: Container[str]) -> list[tuple[str, str]]:
        """Return the sizes and times that the folder gave for `files`, which may be unopened."""
        entries = (self._entries or {}).values()
        return [
            (x.name, f"{x.size}-{x.modified}") for x in entries if self._url_of(x.name) in files
        ]

    def _url_of(self, entry: str) -> str:
        return self.location._below(entry).url

    def __repr__(self) -> str:
        return f"<Target {self.url!r}>"


def _list(location: Location) -> dict[str, FileInfo] | None:
    try:
        found = location._children()
    except AccessDenied:
        return None
    except (NotFound, NotAFolder):
        return {}
    return None if found is None else {entry.name: entry for entry in found}
