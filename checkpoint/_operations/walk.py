"""Finds every checkpoint below a folder, once, and puts them in the order of their steps."""

from __future__ import annotations

import re
from typing import NamedTuple

from ...fs import CkptlensError, FileChanged, Location, StorageError, limits
from .._catalog import all_formats
from .._discovery import checkpoints_in
from .._names import natural_sorted
from .._target import Target
from .crew import Crew
from .runner import identity_of

_NUMBER = r"(\d{1,18})(?!\d)"
_STEP_WORDS = (
    re.compile(rf"(?:step|iter|iteration|update)s?[-_=.]?{_NUMBER}", re.IGNORECASE),
    re.compile(rf"(?:checkpoint|ckpt)[-_=]?{_NUMBER}", re.IGNORECASE),
    re.compile(rf"epoch[-_=.]?{_NUMBER}", re.IGNORECASE),
    re.compile(rf"(?:^|/){_NUMBER}(?:/|$)"),
)
_NOT_STEPS = re.compile(
    r"\d+-of-\d+|\d{4}-\d\d-\d\d[-_T\d]*|q\d_\d|(?:rank|shard|rng_state|version|run|seed)[-_]?\d+",
    re.IGNORECASE,
)
# A number that is joined to another word, as in `gpt2` or `7b`, is part of a name.
_BARE_STEP = re.compile(rf"(?:(?<![a-z\d])|model|weights|save){_NUMBER}(?![a-z])", re.IGNORECASE)
_NO_STEP = re.compile("best|final|last|latest", re.IGNORECASE)
_FOLDERS_AT_ONCE = 16


class Stop(NamedTuple):
    """A checkpoint that was found, or a folder that could not be searched."""

    path: str
    """From the folder that is scanned."""
    location: Location
    format: str | None = None
    error: CkptlensError | None = None
    is_linked: bool = False


def is_about_storage(error: CkptlensError) -> bool:
    """A file that changes is a running job's doing, and only concerns that checkpoint."""
    return isinstance(error, StorageError) and not isinstance(error, FileChanged)


def checkpoints_below(crew: Crew, root: Location) -> list[Stop]:
    if not Target(root).entries:  # A file, a prefix, or storage that does not list.
        return [Stop(root.name, root)]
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
    aliases = [stop for stop in found if stop.is_linked and step_of(stop.path) is None]
    if aliases:
        seen.clear()
        alias_paths = {stop.path for stop in aliases}
        proper = [stop for stop in found if stop.path not in alias_paths]
        _unseen(proper, seen)
        found = proper + _unseen(aliases, seen)
    by_path = {stop.path: stop for stop in found}
    ordered = sorted(natural_sorted(by_path), key=_step_order)
    return [by_path[path] for path in ordered]


def step_of(path: str) -> int | None:
    """The training step that a path names, as in `checkpoint-900/model.safetensors`."""
    for pattern in _STEP_WORDS:
        if numbers := pattern.findall(path):
            return int(numbers[-1])
    for name in reversed(path.split("/")):
        if number := _BARE_STEP.search(_NOT_STEPS.sub("", name)):
            return int(number[1])
        if _NO_STEP.search(name):  # A number further up is the run's.
            break
    return None


def _step_order(path: str) -> tuple[bool, int]:
    step = step_of(path)
    return step is None, step or 0  # `final` and `last` come last.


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
