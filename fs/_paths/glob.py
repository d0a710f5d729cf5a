"""Finds paths by pattern, listing only the folders that could hold a match."""

from __future__ import annotations

import re
from contextlib import suppress
from fnmatch import translate
from typing import TYPE_CHECKING

from .._backends.base import FileInfo
from .._scheduler.parallel import parallel_map
from .._support.errors import AccessDenied, InvalidArgument, NotAFolder, NotFound

if TYPE_CHECKING:
    from .location import Location

_TOKEN = re.compile(r"(?s)\\(.)|\[([\^!]?)(\]?(?:\\.|[^\]])*)\]|(.)")


def _has_wildcards(text: str) -> bool:
    return re.search(r"[*?\[\\]", text) is not None


def _matcher(pattern: str) -> re.Pattern[str]:
    """Compile one step of a pattern, with `[^a]` and backslash escapes.

    It is respelled for fnmatch, whose expressions cannot backtrack badly.
    """

    def respell(token: re.Match[str]) -> str:
        escaped, negated, members, plain = token.groups()
        if escaped:
            return f"[{escaped}]" if escaped in "*?[" else escaped
        if plain:
            return str(plain)
        members = re.sub(r"(?s)\\(.)", r"\1", members)
        return f"[{'!' if negated else ''}{'].'[: ']' in members]}{members.replace(']', '')}]"

    return re.compile(translate(_TOKEN.sub(respell, pattern)))


def _entries(folder: Location) -> list[tuple[Location, FileInfo]]:
    with suppress(NotFound, NotAFolder):
        return folder._entries()
    return []


def may_be_pattern(location: Location) -> bool:
    return any(map(_has_wildcards, location._parts[location._root.mount_depth :]))


def expand(pattern: Location) -> list[Location]:
    """Return the matches of a location's own path, taking the part that exists literally."""
    folder, steps = pattern, list[str]()
    while may_be_pattern(folder) and not _exists_literally(folder):
        folder, steps = folder.parent, [folder.name, *steps]
    return glob(folder, "/".join(steps))


def _exists_literally(location: Location) -> bool:
    try:
        return location.exists()
    except AccessDenied:  # Some storage says this of what is not there. Its listing tells.
        parent = location.parent
        if may_be_pattern(parent) and not _exists_literally(parent):
            return False
        return any(entry.name == location.name for _, entry in _entries(parent))


def glob(folder: Location, pattern: str) -> list[Location]:
    steps = [step for step in pattern.split("/") if step not in ("", ".")]
    if ".." in steps:
        raise InvalidArgument(f"{folder.url}: the pattern {pattern!r} may not hold `..`.")
    width = folder._io.small_width
    found, is_seen = [folder], False
    for position, step in enumerate(steps, 1):
        is_last = position == len(steps)
        is_seen = _has_wildcards(step)
        if not is_seen:
            found = [location.child(step) for location in found]
        elif step == "**":
            found = _descendants(found, width, is_last)
        else:
            matcher = _matcher(step)
            found = [
                location
                for entries in parallel_map(_entries, found, width)
                for location, entry in entries
                if (is_last or entry.is_folder) and matcher.match(entry.name)
            ]
    if not is_seen:
        there = parallel_map(_is_there, found, width)
        found = [location for location, exists in zip(found, there, strict=True) if exists]
    return sorted(set(found), key=lambda location: location._parts)


def _is_there(location: Location) -> bool:
    try:
        return location.exists()
    except AccessDenied:
        if location._confined:  # As in a listing, what is refused is hidden.
            return False
        raise


def _descendants(level: list[Location], width: int, is_last: bool) -> list[Location]:
    """Return all below these folders if `is_last`, or else them and the folders below them."""
    found = set() if is_last else set(level)
    while level:
        entries = [pair for pairs in parallel_map(_entries, level, width) for pair in pairs]
        entries = [(location, entry) for location, entry in entries if location not in found]
        level = [location for location, entry in entries if entry.is_folder and not entry.is_link]
        found.update(location for location, entry in entries if is_last or entry.is_folder)
    return list(found)
