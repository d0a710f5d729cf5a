"""The documents that list a folder, with its checkpoints marked."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple, TypedDict

from ...fs import FailedPrecondition, FileInfo, Location
from .._formats.catalog import all_formats
from .._formats.discovery import checkpoints_in
from .._formats.target import Target
from .listing import NextPage, Notes

_Format = Annotated[str | None, "Set for a checkpoint, going by names alone."]


class FileEntry(TypedDict):
    name: str
    uri: str
    is_folder: bool
    size: int
    modified: Annotated[float | None, "Seconds since the epoch, where storage tells."]


class FolderEntry(FileEntry):
    format: _Format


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
    entries: Sequence[tuple[FileInfo, str | None]]
    """Its folders and then its files, each in natural order, with their formats."""


def folder_document(location: Location) -> FolderPage:
    return page_document(read_folder(location), slice(None))


def read_folder(location: Location) -> Folder:
    location = location._resolved()
    folder = Target(location)
    if not folder.entries and location.children() is None:  # Which raises if there is no folder.
        raise FailedPrecondition(
            f"{location.url}: this kind of storage cannot list folders. Name a file in it."
        )
    found = checkpoints_in(folder, all_formats(), by_content=False)
    own = next((each.format.name for each in found if each.entry is folder), None)
    formats = {each.entry.name: each.format.name for each in found if each.entry is not folder}
    children = sorted((folder.entries or {}).values(), key=lambda info: not info.is_folder)
    return Folder(location, own, [(info, formats.get(info.name)) for info in children])


def page_document(folder: Folder, page: slice) -> FolderPage:
    """Describe some of a folder's entries, at a cost that does not depend on the others."""
    entries = [
        FolderEntry(**file_entry(folder.location._below(info.name), info), format=format)
        for info, format in folder.entries[page]
    ]
    whole = folder_page(folder.location, entries)
    return whole | {"format": folder.format, "total": len(folder.entries)}
