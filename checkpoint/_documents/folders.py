"""The documents that list a folder, with its checkpoints marked."""

from typing import Annotated, TypedDict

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


def folder_document(location: Location, page: slice = slice(None)) -> FolderPage:
    """List a folder: its folders and then its files, each in natural order."""
    location = location._resolved()
    folder = Target(location)
    if not folder.entries and location.children() is None:  # Which raises if there is no folder.
        raise FailedPrecondition(
            f"{location.url}: this kind of storage cannot list folders. Name a file in it."
        )
    formats = {
        found.entry.location: found.format.name
        for found in checkpoints_in(folder, all_formats(), by_content=False)
    }
    for root in location._archives():
        root.backend.unpacking.release()
    children = sorted((folder.entries or {}).values(), key=lambda info: not info.is_folder)
    shown = [(location._below(info.name), info) for info in children[page]]
    entries = [FolderEntry(**file_entry(at, info), format=formats.get(at)) for at, info in shown]
    return folder_page(location, entries) | {
        "format": formats.get(location),
        "total": len(children),
    }
