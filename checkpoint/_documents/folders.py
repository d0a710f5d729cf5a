"""The document that lists a folder, with its checkpoints marked."""

from ...fs import FailedPrecondition, Location
from .._formats.catalog import all_formats
from .._formats.discovery import checkpoints_in
from .._formats.target import Target
from .listing import Document


def folder_document(location: Location, page: slice = slice(None)) -> Document:
    """Folders come first, then files, each in natural order. Marks go by names alone."""
    folder = Target(location)
    if not folder.entries and location.children() is None:  # Which raises if there is no folder.
        raise FailedPrecondition(
            f"{location.url}: this kind of storage cannot list folders. Name a file in it."
        )
    formats = {
        found.entry.location: found.format.name
        for found in checkpoints_in(folder, all_formats(), by_content=False)
    }
    entries = sorted((folder.entries or {}).values(), key=lambda entry: not entry.is_folder)
    shown = [(entry, location._below(entry.name)) for entry in entries[page]]
    return {
        "uri": location.url,
        "parent": None if location.parent == location else location.parent.url,
        "format": formats.get(location),
        "total": len(entries),
        "next": None,
        "entries": [
            {
                "name": entry.name,
                "uri": child.url,
                "is_folder": entry.is_folder,
                "size": entry.size,
                "modified": entry.modified,
                "format": formats.get(child),
            }
            for entry, child in shown
        ],
    }
