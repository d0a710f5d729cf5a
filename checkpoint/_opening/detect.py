"""Finds the format of whatever path a user gives, and the file or folder that it should open."""

import os
import re
from collections.abc import Callable, Iterable

from ...fs import AccessDenied, IsAFolder, NotFound
from .._formats.base import Format
from .._formats.catalog import REDIRECTING, all_formats, built_in_formats, format_named
from .._formats.discovery import checkpoints_in
from .._formats.sniffing import diagnosis, sniff, unrecognised
from .._formats.target import Target
from .._support.errors import CUT_SHORT, NoSingleCheckpoint, NothingAtPath
from .._support.names import near_names, some_names, suggestion

_Formats = Callable[[], Iterable[Format]]

_NUMBERED_SHARD = r"-\d+-of-0*([2-9]|[1-9]\d+)\.(safetensors|bin|h5|msgpack)$"


def detect(target: Target, format_name: str | None = None) -> tuple[Format, Target]:
    """Return the format of the checkpoint at `target`, and the file or folder to hand to it."""
    formats: _Formats = all_formats
    if format_name is not None:
        chosen = [next(built_in_formats()), format_named(format_name)]  # Any can have an index.
        formats = chosen.__iter__
    try:
        target.blob  # noqa: B018
    except IsAFolder:
        found = _find(target, formats) or _redirect(target, formats)
        return found or _only(target, formats, format_name)
    except (NotFound, AccessDenied) as error:
        found = _redirect(target, formats)
        if not found and target.entries is None:  # Without listings, a folder looks missing.
            found = _find(target, formats)
        if found:
            return found
        raise _with_near_names(target, error) from None
    # Plugins are asked about the name only after its content is refused, to spare loading them.
    found = _redirect(target, formats if format_name else lambda: built_in_formats(REDIRECTING))
    if found:
        return found
    if sniffed := sniff(target, formats()):
        return sniffed, target
    found = _redirect(target, formats)
    if found:
        return found
    raise unrecognised(target, format_name)


def _find(folder: Target, formats: _Formats) -> tuple[Format, Target] | None:
    for candidate in formats():
        if entry := candidate.find(folder):
            return _confirm(candidate, entry, formats)
    return None


def _redirect(target: Target, formats: _Formats) -> tuple[Format, Target] | None:
    for candidate in formats():
        if entry := candidate.redirect(target):
            return _confirm(candidate, entry, formats)
    return None


def _confirm(named: Format, entry: Target, formats: _Formats) -> tuple[Format, Target]:
    """Check the format that a name suggested for `entry` against its content."""
    if not entry.is_file:
        return named, entry
    found = sniff(entry, [named]) or sniff(entry, formats())
    if found is None and diagnosis(entry):
        raise unrecognised(entry, None)
    return found or named, entry  # The expected format can best say what is wrong with it.


def _only(folder: Target, formats: _Formats, format_name: str | None) -> tuple[Format, Target]:
    candidates = checkpoints_in(folder, formats(), by_content=True)
    names = [candidate.entry.name for candidate in candidates]
    if names and all(re.search(_NUMBERED_SHARD, name) for name in names):
        # Even a lone one is not opened: it would pass for the whole model.
        raise NoSingleCheckpoint(
            f"{folder.url}: holds shards, but not the index that joins them. {CUT_SHORT} "
            f"A shard can be opened by itself: {some_names(names)}."
        )
    if len(candidates) == 1:
        return _confirm(candidates[0].format, candidates[0].entry, formats)
    if candidates:
        raise NoSingleCheckpoint(
            f"{folder.url}: holds {len(candidates):,} checkpoints. Name one of them: "
            f"{some_names(names)}."
        )
    if folder.entries is None:
        raise NoSingleCheckpoint(
            f"{folder.url}: the folder cannot be listed, and has no checkpoint under a usual name. "
            "Give the URL of a file."
        )
    if not folder.entries:
        raise NoSingleCheckpoint(f"{folder.url}: the folder is empty.")
    wanted = f"{format_name} checkpoint" if format_name else "checkpoint"
    hint = " `ckptlens scan` looks in subfolders."
    raise NoSingleCheckpoint(
        f"{folder.url}: the folder holds no {wanted}, only {some_names(list(folder.entries))}."
        + (hint if any(entry.is_folder for entry in folder.entries.values()) else "")
    )


def _with_near_names(target: Target, error: Exception) -> Exception:
    if type(error) is not NotFound:  # A subclass knows a more exact cause.
        return error
    names = (target.location.is_local and target.parent.entries) or {}
    near = [] if target.name in names else near_names(target.name, names)
    hint = " Paths here are written with /, not with a backslash." * (
        "\\" in target.url and (os.sep == "/" or not target.location.is_local)
    )
    return NothingAtPath(f"{error}{suggestion(near)}{hint}")
