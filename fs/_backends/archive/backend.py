"""Presents an archive, or the one file inside a compressed one, as read-only storage.

A path is the names from the archive's top, joined by slashes. Nothing is ever written under a
member's name, and links are resolved here, among the members, so neither can lead outside.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from ..._support.errors import AccessDenied, FailedPrecondition, IsAFolder, NotAFolder, NotFound
from ..._support.limits import limits
from ..base import Backend, FileInfo
from ..blob import Blob
from .codecs import has_checksum
from .kinds import ARCHIVES, HEAD_BYTES, packing_of, unpacked_name
from .members import Member, tar_members, zip_members
from .unpacked import Stream, UnpackedBlob, Unpacking

_MAX_LINKS = 40
_Folder = dict[str, "Member | _Folder"]


def head_of(blob: Blob) -> bytes:
    return blob.read(0, min(HEAD_BYTES, blob.size))


def decompressed(blob: Blob, unpacking: Unpacking) -> Blob:
    """Undo any layers of compression, each of which is read to its end."""
    layers = 0
    while (kind := packing_of(head := head_of(blob))) and kind not in ARCHIVES:
        layers += 1
        limits.check("nesting", layers, f"{blob.url}: the number of times that it is compressed")
        stored, blob = blob, UnpackedBlob(blob, kind, unpacking)
        if layers == 1:
            unpacking.streams[blob.url] = Stream(kind, stored.size, has_checksum(kind, head))
    return blob


class ArchiveBackend(Backend):
    def __init__(self, blob: Blob, name: str, identity: Hashable, unpacking: Unpacking) -> None:
        """Read the list of members. `name` and `identity` are those of the archive's own file."""
        self.unpacking = unpacking
        self.remarks: list[str] = []
        """What the archive holds and does not show, a clause each."""
        blob = decompressed(blob, unpacking)
        self.url, self.is_local, self.io = blob.url, blob.is_local, blob._io
        self.kind = packing_of(head_of(blob))
        """Either zip or tar, or None for a single file."""
        self._identity = identity
        self._opened: dict[Member, Blob] = {}
        self._top: _Folder = {}
        self.paths: dict[str, None] = {}
        """Those of its files, in the order of storage."""
        if self.kind is None:
            self._add([Member(unpacked_name(name), blob.size, None, lambda url: blob)])
        else:
            read = zip_members if self.kind == "zip" else tar_members
            self._add(read(blob, unpacking, self.remarks))

    def open(self, path: str, url: str, header_hint: int = 0) -> Blob:
        blob = self.member(path, url)
        # A window has no checksum, so the member's is not tested again for each tensor in it.
        return blob.window(0, blob.size, url)

    def member(self, path: str, url: str) -> Blob:
        """Return the one blob of a member, whose `_verify` tests its checksum if it has one."""
        found = self._find(path, url)
        if isinstance(found, dict):
            raise IsAFolder(f"{url}: is a folder.")
        assert found.open is not None
        if (blob := self._opened.get(found)) is None:
            blob = self._opened.setdefault(found, found.open(url))
        return blob

    def stat(self, path: str, url: str) -> FileInfo:
        return _info(path.rpartition("/")[2], self._find(path, url))

    def children(self, path: str, url: str) -> list[FileInfo]:
        folder = self._find(path, url)
        if not isinstance(folder, dict):
            raise NotAFolder(f"{url}: a file is where a folder is needed.")
        entries = []
        for name, entry in folder.items():
            if isinstance(entry, dict) or entry.link is None:
                entries.append(_info(name, entry))
                continue
            try:
                entries.append(self.stat(f"{path}/{name}", url)._replace(is_link=True))
            except (NotFound, AccessDenied, FailedPrecondition):  # Opening it will say which.
                entries.append(FileInfo(name, False, 0, None, True))
        return entries

    def is_root(self, path: str) -> bool:
        return not path

    def identity(self, path: str, url: str) -> Hashable:
        try:
            found = self._find(path, url)
        except (NotFound, AccessDenied, FailedPrecondition):
            return self._identity, path
        return self._identity, id(found) if isinstance(found, dict) else found.name

    def _add(self, members: Iterable[Member]) -> None:
        left_out = []
        for member in members:
            names = [name for name in member.name.split("/") if name not in ("", ".")]
            limits.check("nesting", len(names), f"{self.url}: the depth of a member")
            if not names or names[0] == "__MACOSX":  # The Finder's attributes of the real members.
                continue
            if ".." in names or "\0" in member.name or not self._place(names, member):
                left_out.append(member.name)
        if left_out:
            self.remarks.append(
                f"members whose names lead out of it or clash, such as {left_out[0][:200]!r}, "
                "are left out"
            )

    def _place(self, names: list[str], member: Member) -> bool:
        """Put a member in the tree. A later file replaces an earlier one, as when tar extracts."""
        is_folder = member.open is None and member.link is None
        folder = self._top
        for name in names if is_folder else names[:-1]:
            if not isinstance(below := folder.setdefault(name, {}), dict):
                return False
            folder = below
        if not is_folder:
            if isinstance(folder.get(names[-1]), dict):
                return False
            folder[names[-1]] = member
            if member.open:
                self.paths["/".join(names)] = None
        return True

    def _find(self, path: str, url: str) -> Member | _Folder:
        pending, links = path.split("/")[::-1], 0
        trail: list[Member | _Folder] = [self._top]
        while pending:
            if (name := pending.pop()) in ("", "."):
                continue
            if not isinstance(folder := trail[-1], dict):
                raise NotAFolder(f"{url}: a file is where a folder is needed.")
            if name == "..":
                trail.pop()
            elif (found := folder.get(name)) is None:
                raise NotFound(f"{url}: the archive has no such file or folder.")
            elif isinstance(found, dict) or found.link is None:
                trail.append(found)
            elif (links := links + 1) > _MAX_LINKS:
                raise FailedPrecondition(f"{url}: its symbolic links form a loop.")
            elif found.link.startswith("/") or found.link.count("/") > 2 * limits.nesting:
                trail.clear()
            else:
                pending += found.link.split("/")[::-1]
            if not trail:
                raise AccessDenied(f"{url}: a symbolic link leads out of the archive.")
        return trail[-1]


def _info(name: str, entry: Member | _Folder) -> FileInfo:
    if isinstance(entry, dict):
        return FileInfo(name, True, 0)
    return FileInfo(name, False, entry.size, entry.modified)
