"""Notices the weights in a folder that opening it passed over."""

import re
from collections.abc import Container

from .._formats.catalog import all_formats
from .._formats.shard_index.spare import is_spare_index
from .._formats.target import Target
from .._model.listing import Listing
from .._support.file_roles import has_tensor_ending, is_training_state
from .._support.names import some_names
from .._support.notes import Caveat, OtherWeights
from .._support.shard_names import shard_name, without_shard_number
from .subfolders import subfolders_with_weights

_INDEX = r"\.index((?:\.\w+)?)\.json$"


def folders_entered(
    top: Target, files: Container[str], entry: Target | None = None
) -> list[Target]:
    """Return `top`, and the folders on the way from it to `entry` and the weights among `files`."""
    folders = {top: None}
    for file in list(top._family.values()):
        if file is entry or (file.url in files and _is_weights(file.name)):
            way = [file] if file is entry and file._is_folder else []
            while file not in folders and file.parent is not file:
                way.append(file := file.parent)
            if file in folders:
                folders |= dict.fromkeys(way)
    return sorted(folders, key=lambda folder: (folder is not top, folder.url))


def other_weights_notes(folder: Target, entry: Target, listing: Listing) -> list[str]:
    """Name the weights in `folder` besides those that `entry`, its checkpoint, has listed.

    Another save under the same name is a caveat, as either could be the model. Another format or
    variant is a hint, since repositories offer those on purpose.
    """
    notes: list[str] = []
    # TensorFlow's state file and SavedModels name their own subfolders.
    if entry.parent is not folder and not str(listing.format).startswith("tensorflow"):
        way = entry.url.removeprefix(folder.url).lstrip("/\\")
        notes += [f"{folder.url}: opened {way!r}."] * (way != entry.url)
    for each in folders_entered(folder, listing.files):
        notes += _passed_over(each, entry, listing)
    return notes


def _is_weights(name: str) -> bool:
    return has_tensor_ending(name) or re.search(_INDEX, name) is not None


def _passed_over(folder: Target, entry: Target, listing: Listing) -> list[str]:
    entries = folder.entries or {}
    others = [
        name
        for name, info in entries.items()
        if not info.is_folder and not name.startswith(".")
        if _is_weights(name) and not is_training_state(name)
        if folder._url_of(name) not in listing.files
    ]
    own = [name for name in entries if folder._url_of(name) in listing.files and _is_weights(name)]
    indexes = [name for name in own if re.search(_INDEX, name)]
    opened = entry.name if entry.parent is folder else next(iter(indexes + own), "")
    indexed = {_set_of(name) for name in others if re.search(_INDEX, name)}
    others = [x for x in others if not (shard_name(x) and _set_of(x) in indexed)]
    rivals = [name for name in others if _set_of(name) == _set_of(opened)]
    notes: list[str] = []
    if folder.entries is None and folder.has_file(f"{entry.name}.index.json"):
        rivals.append(f"{entry.name}.index.json")
    if is_training_state(entry.name) and len(listing.files) == 1 and not others:
        below = [each.name for each in subfolders_with_weights(folder, all_formats())]
        hint = f" The weights are in {some_names(below)}." if below else ""
        notes.append(Caveat(f"{folder.url}: has no weights, only {entry.name!r}.{hint}"))
    if rivals:
        message = (
            f"{folder.url}: holds two sets of weights, as if it was saved to twice. "
            f"{opened!r} was opened, and not {some_names(rivals)}."
        )
        notes.append(OtherWeights(message))
    others = [name for name in others if name not in rivals]
    if spare := [name for name in others if is_spare_index(folder.child(name))]:
        notes.append(
            f"{folder.url}: holds {some_names(spare)}, but none of the shards named there. "
            f"{opened!r} was opened."
        )
    if rest := [name for name in others if name not in spare]:
        notes.append(f"{folder.url}: also holds {some_names(rest)}.")
    return notes


def _set_of(name: str) -> frozenset[str]:
    """Return what a file's name shares with its shards' and its index's, in any order."""
    return frozenset(without_shard_number(re.sub(_INDEX, r"\1", name)).split("."))
