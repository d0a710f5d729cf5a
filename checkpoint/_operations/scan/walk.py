"""Finds every checkpoint below a folder, once, and puts them in the order of their steps."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from ....fs import CkptlensError, FileChanged, FileInfo, Location, StorageError, limits
from ....fs._internal import parallel_map
from ..._formats.catalog import all_formats
from ..._formats.discovery import checkpoints_in
from ..._formats.target import Target
from ..._opening.folders import find_by_name
from ..._opening.ranks import joined_ranks
from ..inputs import identity_of
from .steps import step_candidates, steps_in_order


class Candidate(NamedTuple):
    """A checkpoint that was found, or a folder that could not be searched."""

    path: str
    """From the folder that is scanned."""
    location: Location
    format: str | None = None
    error: CkptlensError | None = None
    is_linked: bool = False
    step: int | None = None
    listed: FileInfo | None = None
    """What its folder's listing said of it."""


def is_about_storage(error: CkptlensError) -> bool:
    """Tell whether storage itself failed. A file that changes concerns only its checkpoint."""
    return isinstance(error, StorageError) and not isinstance(error, FileChanged)


def checkpoints_below(
    root: Location, *, joins_ranks: bool = False
) -> tuple[list[Candidate], list[str]]:
    """Return the checkpoints, and the paths of the folders that were searched.

    With `joins_ranks`, a folder of per-rank files is one checkpoint.
    """
    if not Target(root).entries:  # A file, a prefix, or storage that does not list.
        return _in_step_order([Candidate(root.name, root)]), []
    found: list[Candidate] = []
    paths: list[str] = []
    level, linked, seen = [Candidate("", root)], list[Candidate](), set[object]()
    # Links wait until no real folder is left, so that `latest` never stands in for its target.
    while level or linked:
        if not level:
            level, linked = linked, []
        level = _unseen(level, seen)
        paths += (folder.path for folder in level)
        searched = parallel_map(partial(_search, joins_ranks), level, root._io.small_width)
        found += [candidate for candidates, _ in searched for candidate in candidates]
        below = [folder for _, folders in searched for folder in folders]
        level = [folder for folder in below if not folder.is_linked]
        if root.is_local:  # Elsewhere nothing tells whether a link leads back.
            linked += [folder for folder in below if folder.is_linked]

    # Links that name a step are steps in their own right, as in a cache of deduplicated files.
    aliases = [
        candidate
        for candidate in found
        if candidate.is_linked and not step_candidates(candidate.path)
    ]
    if aliases:
        seen.clear()
        alias_paths = {candidate.path for candidate in aliases}
        proper = [candidate for candidate in found if candidate.path not in alias_paths]
        _unseen(proper, seen)
        found = proper + _unseen(aliases, seen)
    return _in_step_order(found), paths


def _in_step_order(candidates: list[Candidate]) -> list[Candidate]:
    by_path = {candidate.path: candidate for candidate in candidates}
    return [by_path[path]._replace(step=step) for path, step in steps_in_order(by_path).items()]


def _unseen(candidates: list[Candidate], seen: set[object]) -> list[Candidate]:
    fresh = []
    for candidate in candidates:
        identity = (
            identity_of(candidate.location) if candidate.location.is_local else candidate.location
        )
        if identity not in seen:
            seen.add(identity)
            fresh.append(candidate)
    return fresh


def _joined_entries(folder: Target) -> set[str]:
    """Return the entries that belong to the save of several ranks which `folder` opens as."""
    joined = joined_ranks(folder, all_formats)
    if joined is None or joined[0].save.folder is not folder or find_by_name(folder, all_formats):
        return set()
    return {*joined[0].save.names, *joined[0].save.companions}


def _search(joins_ranks: bool, folder: Candidate) -> tuple[list[Candidate], list[Candidate]]:
    """Return the checkpoints in a folder, and the folders in it that belong to none of them."""
    target = Target(folder.location)
    try:
        limits.check("nesting", folder.path.count("/"), f"{target.url}: the depth of the folder")
        if not (entries := target.entries):
            folder.location.children()  # If it was refused, this says so.
            return [], []
        found = checkpoints_in(target, all_formats(), by_content=True, damaged_too=True)
        joined = _joined_entries(target) if joins_ranks else set()
    except CkptlensError as error:
        if is_about_storage(error):
            raise
        return [folder._replace(error=error)], []
    if found and found[0].entry is target:
        return [folder._replace(path=folder.path or target.name, format=found[0].format.name)], []

    def below(name: str, format: str | None = None) -> Candidate:
        listed = entries.get(name)
        is_linked = listed is not None and listed.is_link
        path = f"{folder.path}/{name}".removeprefix("/")
        return Candidate(path, folder.location._below(name), format, None, is_linked, None, listed)

    found = [each for each in found if each.entry.name not in joined]
    candidates = [below(each.entry.name, each.format.name or None) for each in found]
    candidates += [folder._replace(path=folder.path or target.name)] if joined else []
    taken = {each.entry.name for each in found} | joined
    return candidates, [
        below(name)
        for name, entry in entries.items()
        if entry.is_folder and name not in taken and not name.startswith(".")
    ]
