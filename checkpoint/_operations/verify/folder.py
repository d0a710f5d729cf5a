"""Finds what else a folder holds, besides the checkpoint that it opens as."""

from collections.abc import Container
from typing import NamedTuple

from ..._formats.catalog import all_formats
from ..._formats.discovery import UNTOLD, Found, checkpoints_in
from ..._formats.target import Target
from ..._opening.subfolders import subfolders_with_checkpoints
from ..._support.file_roles import has_tensor_ending
from ..._support.names import some_names
from ..._support.notes import Caveat


class Companions(NamedTuple):
    files: list[Target]
    """What to verify, in order. One that an earlier one turns out to include needs nothing more."""
    notes: list[str]


def companions_in(folder: Target, format: str | None, own_files: Container[str]) -> Companions:
    """Find the other checkpoints directly in `folder`, and say which are left out."""
    if folder.entries is None:
        return Companions([], [Caveat(f"{folder.url}: cannot be listed, to find its other files.")])
    formats = list(all_formats())
    found = checkpoints_in(folder, formats, by_content=True, damaged_too=True)
    if found and found[0].entry is folder:  # The folder is one checkpoint, with files beside it.
        formats.remove(found[0].format)
        found = checkpoints_in(folder, formats, by_content=False)
    # Shards that their index no longer names are in its group, and in no checkpoint.
    found += (
        Found(each, folder.child(name))
        for name, info in folder.entries.items()
        for each in formats
        if "-of-" in name and name.endswith(each.suffixes) and not info.is_folder
    )
    found += (
        Found(UNTOLD, folder.child(name))
        for name, info in folder.entries.items()
        if has_tensor_ending(name) and not (info.is_folder or name.startswith("."))
    )
    found = [each for each in found if each.entry.url not in own_files]

    notes: list[str] = []
    if format and format.startswith("tensorflow"):
        if steps := [each.entry.name for each in found if each.format.name == "tensorflow"]:
            notes.append(
                Caveat(f"{folder.url}: its other steps are left out: {some_names(steps)}.")
            )
        found = [each for each in found if each.format.name != "tensorflow"]
    return Companions(list(dict.fromkeys(each.entry for each in found)), notes)


def subfolder_notes(folder: Target, examined: list[str]) -> list[str]:
    """Name the subfolders that hold checkpoints, and none of the files that were `examined`."""

    def is_unexamined(below: Target) -> bool:
        return not any(url.startswith((f"{below.url}/", f"{below.url}\\")) for url in examined)

    names = subfolders_with_checkpoints(folder, all_formats(), is_unexamined)
    message = f"{folder.url}: the checkpoints in subfolders are left out: {some_names(names)}."
    return [Caveat(message)] if names else []
