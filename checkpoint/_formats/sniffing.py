"""Tells a file's format from its content, or says what the file is if it is no checkpoint."""

from collections.abc import Iterable

from .._support.errors import UnknownFormat
from .base import Format
from .catalog import all_formats
from .target import Target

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


def sniff(file: Target, formats: Iterable[Format]) -> Format | None:
    if not file.blob.size:
        return None
    return next((candidate for candidate in formats if candidate.sniff(file)), None)


def identify(file: Target) -> Format:
    """Return the format of a file that should be a checkpoint by itself."""
    if found := sniff(file, all_formats()):
        return found
    raise unrecognised(file, None)


def diagnosis(file: Target) -> str | None:
    """Say what the file is, if it is something that often turns up in place of a checkpoint."""
    if not file.head:
        return "empty (0 bytes). A download or a save may have failed"
    start = file.head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    return next((what for mark, what in _NOT_CHECKPOINTS.items() if start.startswith(mark)), None)


def unrecognised(file: Target, format_name: str | None) -> UnknownFormat:
    wanted = f"the {format_name} format" if format_name else "any known checkpoint format"
    cause = diagnosis(file) or f"not in {wanted}. It starts with {file.head[:16]!r}"
    if file.head and not any(file.head):
        cause = f"not in {wanted}. It starts with zeros, as an unfinished download can"
    return UnknownFormat(f"{file.url}: the file is {cause}.")
