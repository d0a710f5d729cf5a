"""The documents that list a folder, with its checkpoints marked."""

from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple, TypedDict

from ...fs import FailedPrecondition, FileInfo, Location
from .._opening.allowance import Rationed
from .._opening.marks import Mark, Share, is_archive, marks_of
from .listing import NextPage, Notes

_Format = Annotated[str | None, "Set for a checkpoint. What has none may still open."]
_UNMARKED = Mark()


class FileEntry(TypedDict):
    name: str
    uri: str
    is_folder: bool
    size: int
    modified: Annotated[float | None, "Seconds since the epoch, where storage tells."]


class FilePart(TypedDict):
    """A file's place in a checkpoint of several files."""

    kind: Literal["shard", "rank", "part", "file"]
    number: Annotated[int | None, "As in the file's name."]
    total: int | None
    whole: Annotated[str | None, "The URI that opens all of it."]


class FolderEntry(FileEntry):
    format: _Format
    is_archive: Annotated[bool, "Whether its URI, with a slash after it, is a folder."]
    part: FilePart | None


class FolderPage(TypedDict):
    uri: str
    parent: str | None
    format: _Format
    total: int
    next: NextPage
    entries: list[FolderEntry]
    notes: Notes


def file_entry(location: Location, info: FileInfo) -> FileEntry:
    return FileEntry(
        name=info.name,
        uri=location.url,
        is_folder=info.is_folder,
        size=info.size,
        modified=info.modified,
    )


def folder_entry(location: Location, info: FileInfo, mark: Mark = _UNMARKED) -> FolderEntry:
    return FolderEntry(
        **file_entry(location, info),
        format=mark.format,
        is_archive=not info.is_folder and is_archive(info.name, mark),
        part=None if mark.share is None else _part(location.parent, mark.share),
    )


def _part(folder: Location, share: Share) -> FilePart:
    whole = folder._below(share.whole) if share.whole else folder
    url = None if share.whole is None else whole.url
    return FilePart(kind=share.kind, number=share.number, total=share.total, whole=url)


def folder_page(location: Location, entries: list[FolderEntry]) -> FolderPage:
    """Return a page that holds all of `entries`, for a folder that is not marked."""
    parent = None if location.parent == location else location.parent.url
    return FolderPage(
        uri=location.url,
        parent=parent,
        format=None,
        total=len(entries),
        next=None,
        entries=entries,
        notes=[],
    )


class Folder(NamedTuple):
    """What takes a look at all of a folder's entries. The service keeps it for later pages."""

    location: Location
    format: str | None
    entries: Sequence[tuple[FileInfo, Mark]]
    """Its folders and then its files, each in natural order, with their marks."""


def folder_document(location: Location) -> FolderPage:
    return page_document(read_folder(location), slice(None))


def read_folder(location: Location) -> Folder:
    location = location._resolved()
    folder = Rationed.at(location)
    if not folder.entries and location.children() is None:  # Which raises if there is no folder.
        raise FailedPrecondition(
            f"{location.url}: this kind of storage cannot list folders. Name a file in it."
        )
    own, marks = marks_of(folder)
    children = sorted((folder.entries or {}).values(), key=lambda info: not info.is_folder)
    return Folder(location, own, [(info, marks.get(info.name, _UNMARKED)) for info in children])


def page_document(folder: Folder, page: slice) -> FolderPage:
    """Describe some of a folder's entries, at a cost that does not depend on the others."""
    entries = [
        folder_entry(folder.location._below(info.name), info, mark)
        for info, mark in folder.entries[page]
    ]
    whole = folder_page(folder.location, entries)
    return whole | {"format": folder.format, "total": len(folder.entries)}
