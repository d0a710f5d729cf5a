"""Finds every checkpoint below a folder, once, and puts them in the order of their steps."""

from __future__ import annotations

from typing import NamedTuple

from ...fs import CkptlensError, FileChanged, Location, StorageError, limits
from .._catalog import all_formats
from .._discovery import checkpoints_in
from .._target import Target
from .crew import Crew
from .runner import identity_of
from .steps import step_candidates, steps_in_order

_FOLDERS_AT_ONCE = 16


class Stop(NamedTuple):
    """A checkpoint that was found, or a folder that could not be searched."""

    path: str
    """From the folder that is scanned."""
    location: Location
    format: str | None = None
    error: CkptlensError | None = None
    is_linked: bool = False
    step: int | None = None


def is_about_storage(error: CkptlensError) -> bool:
    """A file that changes is a running job's doing, and only concerns that checkpoint."""
    return isinstance(error, StorageError) and not isinstance(error, FileChanged)


def checkpoints_below(crew: Crew, root: Location) -> list[Stop]:
    if not Target(root).entries:  # A file, a prefix, or storage that does not list.
        return _in_step_order([Stop(root.name, root)])
    found: list[Stop] = []
    level, linked, seen = [Stop("", root)], list[Stop](), set[object]()
    # Links wait until no real folder is left, so that `latest` never stands in for its target.
    while level or linked:
        if not level:
            level, linked = linked, []
        level = _unseen(level, seen)
        searched = crew.map(_search, level, 1 if root.is_local else _FOLDERS_AT_ONCE)
        found += [stop for stops, _ in searched for stop in stops]
        below = [folder for _, folders in searched for folder in folders]
        level = [folder for folder in below if not folder.is_linked]
        if root.is_local:  # Elsewhere nothing tells whether a link leads back.
            linked += [folder for folder in below if folder.is_linked]

    # Links that name a step are steps in their own right, as in a cache of deduplicated files.
    aliases = [stop for stop in found if stop.is_linked and not step_candidates(stop.path)]
    if aliases:
        seen.clear()
        alias_paths = {stop.path for stop in aliases}
        proper = [stop for stop in found if stop.path not in alias_paths]
        _unseen(proper, seen)
        found = proper + _unseen(aliases, seen)
    return _in_step_order(found)


def _in_step_order(stops: list[Stop]) -> list[Stop]:
    by_path = {stop.path: stop for stop in stops}
    return [by_path[path]._replace(step=step) for path, step in steps_in_order(by_path).items()]


def _unseen(stops: list[Stop], seen: set[object]) -> list[Stop]:
    fresh = []
    for stop in stops:
        identity = identity_of(stop.location) if stop.location.is_local else stop.location
        if identity not in seen:
            seen.add(identity)
            fresh.append(stop)
    return fresh


def _search(folder: Stop) -> tuple[list[Stop], list[Stop]]:
    """The checkpoints in a folder, and the folders in it that belong to none of them."""
    target = Target(folder.location)
    try:
        limits.check("nesting", folder.path.count("/"), f"{target.url}: the depth of the folder")
        if not (entries := target.entries):
            folder.location.children()  # If it was refused, this says so.
            return [], []
        found = checkpoints_in(target, all_formats(), by_content=True)
    except CkptlensError as error:
        if is_about_storage(error):
            raise
        return [folder._replace(error=error)], []
    if found and found[0].entry is target:
        return [folder._replace(path=folder.path or target.name, format=found[0].format.name)], []

    def below(name: str, format: str | None = None) -> Stop:
        is_linked = name in entries and entries[name].is_link
        path = f"{folder.path}/{name}".removeprefix("/")
        return Stop(path, folder.location._below(name), format, None, is_linked)

    stops = [below(each.entry.name, each.format.name) for each in found]
    taken = {each.entry.name for each in found}
    return stops, [
        below(name)
        for name, entry in entries.items()
        if entry.is_folder and name not in taken and not name.startswith(".")
    ]
