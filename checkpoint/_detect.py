"""From whatever path a user gives to a format and the thing that it should open."""

import re
from collections.abc import Callable, Iterable

from ..fs import AccessDenied, IsAFolder, NotFound
from ._catalog import all_formats, built_in_formats, format_named
from ._errors import CUT_SHORT, UnknownFormat
from ._format import Format
from ._names import near_names, some_names, suggestion
from ._target import Target

_Formats = Callable[[], Iterable[Format]]

_NUMBERED_SHARD = r"-\d+-of-0*([2-9]|[1-9]\d+)\.(safetensors|bin|h5|msgpack)$"
_HTML = "an HTML page, not a checkpoint. A download may have saved an error page"
_NOT_CHECKPOINTS = {
    b"version https://git-lfs": "a Git LFS pointer, not the weights. Run `git lfs pull`",
    b"<!doctype html": _HTML,
    b"<html": _HTML,
    b"<head": _HTML,
    b"<?xml": "an XML document, not a checkpoint. A download may have saved an error reply",
    b"\x1f\x8b": "compressed with gzip. Unpack it first",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it first",
    b"\xfd7zxz": "compressed with xz. Unpack it first",
    b"pk\x03\x04": "a zip archive, but not a checkpoint. If one is inside, unpack it first",
}


def detect(target: Target, format_name: str | None = None) -> tuple[Format, Target]:
    """The format of the checkpoint at `target`, and the file or folder to hand to it."""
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
    found = _redirect(target, formats if format_name else built_in_formats)
    if found:
        return found
    if sniffed := sniff(target, formats()):
        return sniffed, target
    found = _redirect(target, formats)
    if found:
        return found
    raise _unrecognised(target, format_name)


def sniff(file: Target, formats: Iterable[Format]) -> Format | None:
    if not file.blob.size:
        return None
    return next((candidate for candidate in formats if candidate.sniff(file)), None)


def identify(file: Target) -> Format:
    """The format of a file that should be a checkpoint by itself."""
    if found := sniff(file, all_formats()):
        return found
    raise _unrecognised(file, None)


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
    """A name led to `entry`, but the content has the last word."""
    if not entry.is_file:
        return named, entry
    found = sniff(entry, [named]) or sniff(entry, formats())
    if found is None and _diagnosis(entry):
        raise _unrecognised(entry, None)
    return found or named, entry  # The expected format can best say what is wrong with it.


def _only(folder: Target, formats: _Formats, format_name: str | None) -> tuple[Format, Target]:
    from ._discovery import checkpoints_in

    candidates = checkpoints_in(folder, formats(), by_content=True)
    names = [candidate.entry.name for candidate in candidates]
    if names and all(re.search(_NUMBERED_SHARD, name) for name in names):
        # Even a lone one is not opened: it would pass for the whole model.
        raise UnknownFormat(
            f"{folder.url}: holds shards, but not the index that joins them. {CUT_SHORT} "
            f"A shard can be opened by itself: {some_names(names)}."
        )
    if len(candidates) == 1:
        return _confirm(candidates[0].format, candidates[0].entry, formats)
    if candidates:
        raise UnknownFormat(
            f"{folder.url}: holds {len(candidates):,} checkpoints. Name one of them: "
            f"{some_names(names)}."
        )
    if folder.entries is None:
        raise UnknownFormat(
            f"{folder.url}: the folder cannot be listed, and has no checkpoint under a usual name. "
            "Give the URL of a file."
        )
    if not folder.entries:
        raise UnknownFormat(f"{folder.url}: the folder is empty.")
    wanted = f"{format_name} checkpoint" if format_name else "checkpoint"
    hint = " `ckptlens scan` looks in subfolders."
    raise UnknownFormat(
        f"{folder.url}: the folder holds no {wanted}, only {some_names(list(folder.entries))}."
        + (hint if any(entry.is_folder for entry in folder.entries.values()) else "")
    )


def _with_near_names(target: Target, error: Exception) -> Exception:
    if isinstance(error, NotFound) and target.location.is_local:
        names = target.parent.entries or {}
        if target.name not in names:
            return NotFound(f"{error}{suggestion(near_names(target.name, names))}")
    return error


def _diagnosis(file: Target) -> str | None:
    """What the file is, if it is something that often turns up in place of a checkpoint."""
    if not file.head:
        return "empty (0 bytes). A download or a save may have failed"
    start = file.head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    return next((what for mark, what in _NOT_CHECKPOINTS.items() if start.startswith(mark)), None)


def _unrecognised(file: Target, format_name: str | None) -> UnknownFormat:
    wanted = f"the {format_name} format" if format_name else "any known checkpoint format"
    cause = _diagnosis(file) or f"not in {wanted}. It starts with {file.head[:16]!r}"
    if file.head and not any(file.head):
        cause = f"not in {wanted}. It starts with zeros, as an unfinished download can"
    return UnknownFormat(f"{file.url}: the file is {cause}.")
