"""Finds the format of whatever path a user gives, and the file or folder that it should open."""

import os

from ...fs import AccessDenied, IsAFolder, NotFound
from .._formats.base import Format
from .._formats.catalog import REDIRECTING, all_formats, built_in_formats, format_named
from .._formats.packed import PACKED, member_at, part_number, unpacked
from .._formats.sniffing import last_resort, sniff, unrecognised
from .._formats.target import Target
from .._support.errors import NothingAtPath, OtherKind
from .._support.names import near_names, suggestion
from .folders import Formats, confirm, find_by_name, find_ranks, only_checkpoint

_NEVER_REDIRECTED = (".safetensors", ".gguf", ".pt", ".pth")  # Which spares some imports.


def detect(target: Target, format_name: str | None = None) -> tuple[Format, Target]:
    """Return the format of the checkpoint at `target`, and the file or folder to hand to it."""
    formats: Formats = all_formats
    if format_name is not None:
        chosen = [next(built_in_formats()), format_named(format_name)]  # Any can have an index.
        formats = chosen.__iter__
    found, entry = _detect_at(target, target, formats, format_name)
    while found is PACKED or (part_number(entry.name) and entry.is_file):
        if not PACKED.sniff(entry):  # It only had such a name.
            raise unrecognised(entry, format_name)
        inner = unpacked(entry)
        if not inner.is_file:
            target._through += entry._stored_in or [entry]
        found, entry = _detect_inside(target, inner, formats, format_name)
    return found, entry


def _detect_inside(
    given: Target, inner: Target, formats: Formats, format_name: str | None
) -> tuple[Format, Target]:
    """Detect what was unpacked, going down through folders that hold nothing but a folder."""
    if inner.is_file:
        return _detect_at(given, inner, formats, format_name)
    # People pack a path, such as home/me/run/final, and with it every folder on the way.
    while (below := _only_subfolder(inner)) and not find_by_name(inner, formats):
        inner = below
    given._inside = inner
    return _detect_at(given, inner, formats, format_name)


def _only_subfolder(folder: Target) -> Target | None:
    shown = [x for x in (folder.entries or {}).values() if not x.name.startswith(".")]
    is_only = len(shown) == 1 and shown[0].is_folder and not shown[0].is_link
    return folder._relative(folder.location._below(shown[0].name)) if is_only else None


def _detect_at(
    given: Target, target: Target, formats: Formats, format_name: str | None
) -> tuple[Format, Target]:
    """Detect what is at `target`, to which the `given` path has led. It may be `PACKED`."""
    try:
        target.blob  # noqa: B018
    except IsAFolder:
        found = find_by_name(target, formats) or _redirect(target, formats)
        return found or only_checkpoint(target, formats, format_name)
    except (NotFound, AccessDenied) as error:
        if target is given and (member := member_at(target)):
            given._inside = member
            return _detect_at(given, member, formats, format_name)
        found = _redirect(target, formats)
        if not found and target.entries is None:  # Without listings, a folder looks missing.
            found = find_by_name(target, formats) or find_ranks(target, formats)
        if found:
            return found
        raise _with_near_names(target, error) from None
    if part_number(target.name):
        return PACKED, target
    # Plugins are asked about the name only after its content is refused, to spare loading them.
    modules = () if target.name.endswith(_NEVER_REDIRECTED) else REDIRECTING
    found = _redirect(target, formats if format_name else lambda: built_in_formats(modules))
    if found:
        return found
    if sniffed := sniff(target, formats()):
        return sniffed, target
    found = _redirect(target, formats)
    if found:
        return found
    if PACKED.sniff(target):
        if format_name and (other := sniff(target, built_in_formats())):
            message = f"the file is in the {other.name} format, not in the {format_name} format"
            raise OtherKind(f"{target.url}: {message}.")
        return PACKED, target
    if likely := last_resort(target, formats()):
        return likely, target
    raise unrecognised(target, format_name)


def _redirect(target: Target, formats: Formats) -> tuple[Format, Target] | None:
    for candidate in formats():
        if entry := candidate.redirect(target):
            return confirm(candidate, entry, formats)
    return None


def _with_near_names(target: Target, error: Exception) -> Exception:
    if type(error) is not NotFound:  # A subclass knows a more exact cause.
        return error
    names = (target.location.is_local and target.parent.entries) or {}
    near = [] if target.name in names else near_names(target.name, names)
    hint = " Paths here are written with /, not with a backslash." * (
        "\\" in target.url and (os.sep == "/" or not target.location.is_local)
    )
    return NothingAtPath(f"{error}{suggestion(near)}{hint}")
