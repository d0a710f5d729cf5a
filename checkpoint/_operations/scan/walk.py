"""Finds every checkpoint below a folder, once, and puts them in the order of their steps."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from ....fs import CkptlensError, FileChanged, FileInfo, Location, StorageError, limits
from ....fs._internal import NoRoom, parallel_map
from ..._formats.catalog import all_formats
from ..._formats.discovery import checkpoints_in, is_bystander
from ..._formats.packed import PACKED, part_number, release_copies
from ..._formats.target import Target
from ..._opening.detect import detect
from ..._opening.folders import find_by_name
from ..._opening.ranks import joined_ranks
from ..._support.errors import UnknownFormat, parsing
from ..._support.file_roles import is_training_state
from ..._support.notes import Caveat
from ..inputs import identity_of
from .steps import step_candidates, steps_in_order
from .wholes import parts_of

_NAMED_AS_WEIGHTS = r"(?i)model|weights|checkpoint|ckpt|step|epoch|\.(nemo|pth?|safetensors|gguf)"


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


class _Searched(NamedTuple):
    """The checkpoints in a folder, and what else in it may hold some."""

    checkpoints: Sequence[Candidate] = ()
    folders: Sequence[Candidate] = ()
    archives: Sequence[Candidate] = ()


def is_about_storage(error: CkptlensError) -> bool:
    """Tell whether storage itself failed. A file that changes concerns only its checkpoint."""
    return isinstance(error, StorageError) and not isinstance(error, FileChanged)


def checkpoints_below(
    root: Location, notes: list[str], *, joins_ranks: bool = False
) -> tuple[list[Candidate], list[str]]:
    """Return the checkpoints and the paths of the folders that were searched, and add to `notes`.

    With `joins_ranks`, a folder of per-rank files is one checkpoint.
    """
    root = root._resolved()
    if Target(root).entries:
        found, paths = _walk(root, notes, joins_ranks, with_archives=True)
        return _in_step_order(found), paths
    given = Candidate(root.name, root)  # A file, a prefix, or storage that does not list.
    several = []
    if _may_hold_checkpoints(root.name):
        several = _in_archive(given, [], joins_ranks, keeps_copy=True)
    return _in_step_order(several if len(several) > 1 else [given]), []


def _walk(
    root: Location, notes: list[str], joins_ranks: bool, *, with_archives: bool
) -> tuple[list[Candidate], list[str]]:
    archives: list[Candidate] = []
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
        found += [candidate for each in searched for candidate in each.checkpoints]
        archives += [archive for each in searched for archive in each.archives if with_archives]
        below = [folder for each in searched for folder in each.folders]
        level = [folder for folder in below if not folder.is_linked]
        if root.is_local:  # Elsewhere nothing tells whether a link leads back.
            linked += [folder for folder in below if folder.is_linked]

    for archive in archives:  # One at a time, as each may need room for a copy.
        found += _in_archive(archive, notes, joins_ranks)

    each_parts = parallel_map(lambda x: parts_of(x.location, x.format), found, root._io.small_width)
    parts = set[str]().union(*each_parts)
    found = [candidate for candidate in found if candidate.location.url not in parts]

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
    return found, paths


def _may_hold_checkpoints(name: str) -> bool:
    from ....fs._internal import has_archive_ending, unpacked_name

    inner = unpacked_name(name)
    return has_archive_ending(name) or (inner != name and not is_bystander(inner))


def _in_archive(
    archive: Candidate, notes: list[str], joins_ranks: bool, *, keeps_copy: bool = False
) -> list[Candidate]:
    """Return the archive if it stands for the one checkpoint in it, or else each that it holds.

    With `keeps_copy`, several go on to share what was decompressed. The disk may not hold that for
    every archive in a folder.
    """
    target = Target(archive.location)
    inside: list[Candidate] = []
    try:
        with parsing(target.url):
            try:
                format = detect(target)[0].name
            except UnknownFormat:
                format = None
            if not target._through:  # One file, compressed or not.
                return [archive._replace(format=format)] if format else []
            assert target._inside is not None
            top = _top_of(target._inside).location
            inside, _ = _walk(top, notes, joins_ranks, with_archives=False)
    except CkptlensError as error:
        if is_about_storage(error) and not isinstance(error, NoRoom):
            raise
        if re.search(_NAMED_AS_WEIGHTS, target.name):
            return [archive._replace(error=error)]
        notes.append(Caveat(f"{error} It was not searched for checkpoints."))
        return []
    finally:
        if not keeps_copy or len(inside) <= 1:
            release_copies(target)
    if format and len(inside) <= 1:
        return [archive._replace(format=format)]
    return [each._replace(path=f"{archive.path}/{each.path}", listed=None) for each in inside]


def _top_of(folder: Target) -> Target:
    return folder if folder.parent is folder else _top_of(folder.parent)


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


def _joined_entries(folder: Target) -> tuple[set[str], str | None]:
    """Return the entries that belong to the save of several ranks which `folder` opens as.

    Also return the format of the ranks' files, unless they are in the subfolder of a `latest`.
    """
    joined = joined_ranks(folder, all_formats)
    if joined is None or find_by_name(folder, all_formats):
        return set(), None
    save, entries = joined[0].save, (folder.entries or {}).items()
    state = {name for name, info in entries if is_training_state(name) and not info.is_folder}
    format = "safetensors" if save.layout == "dcp" else "pytorch"
    return (state | {*save.names}, format) if save.folder is folder else (state, None)


def _search(joins_ranks: bool, folder: Candidate) -> _Searched:
    """Return the checkpoints in a folder, and the folders in it that belong to none of them."""
    target = Target(folder.location)
    try:
        limits.check("nesting", folder.path.count("/"), f"{target.url}: the depth of the folder")
        if not (entries := target.entries):
            folder.location.children()  # If it was refused, this says so.
            return _Searched()
        found = checkpoints_in(target, all_formats(), by_content=True, damaged_too=True)
        joined, ranks_format = _joined_entries(target) if joins_ranks else (set(), None)
    except CkptlensError as error:
        if is_about_storage(error):
            raise
        return _Searched([folder._replace(error=error)])
    if found and found[0].entry is target:
        whole = folder._replace(path=folder.path or target.name, format=found[0].format.name)
        return _Searched([whole])

    # In the Hub's cache the links are the checkpoints. A blob has lost its name and its neighbours.
    is_snapshot = re.search(r"models--[^/\\]+[/\\]snapshots[/\\]", target.url) is not None
    if target.name.startswith("models--") and "snapshots" in entries and folder.location.is_local:
        joined = joined | {"blobs"}

    def below(name: str, format: str | None = None) -> Candidate:
        listed = entries.get(name)
        is_linked = listed is not None and listed.is_link and not is_snapshot
        path = f"{folder.path}/{name}".removeprefix("/")
        return Candidate(path, folder.location._below(name), format, None, is_linked, None, listed)

    # What is only named like a checkpoint's archive is searched like any other.
    found = [each for each in found if each.format is not PACKED or part_number(each.entry.name)]
    found = [each for each in found if each.entry.name not in joined]
    candidates = [below(each.entry.name, each.format.name or None) for each in found]
    if ranks_format:
        candidates.append(folder._replace(path=folder.path or target.name, format=ranks_format))
    taken = {each.entry.name for each in found} | joined
    rest = [x for name, x in entries.items() if name not in taken and not name.startswith(".")]
    return _Searched(
        candidates,
        [below(x.name) for x in rest if x.is_folder],
        [below(x.name) for x in rest if not x.is_folder and _may_hold_checkpoints(x.name)],
    )
