"""Tells a file's format from its content, or says what the file is if it is no checkpoint."""

import re
from collections.abc import Iterable

from ...fs._internal import format_size
from .._support.errors import OtherKind, UnknownFormat
from .base import Format
from .catalog import all_formats
from .target import Target

_HTML = "an HTML page, not a checkpoint. A download may have saved an error page"
_LFS_POINTER = b"version https://git-lfs"
_STAND_INS = {
    b"<!doctype html": _HTML,
    b"<html": _HTML,
    b"<head": _HTML,
    b"<?xml": "an XML document, not a checkpoint. A download may have saved an error reply",
}
_UNPACK = "If a checkpoint is inside, unpack it first"
_OTHER_KINDS = {
    rb"7z\xbc\xaf\x27\x1c": f"a 7z archive. {_UNPACK}",
    rb"Rar!\x1a\x07": f"a RAR archive. {_UNPACK}",
    rb"....ET\d\d": "an ExecuTorch program, which ckptlens does not read",
    rb"lmgg|fmgg|tjgg|algg": "in GGML's format from before GGUF, which ckptlens does not read",
    rb"ftrt|ptrt": "a TensorRT engine, which ckptlens does not read",
    rb"MATLAB 5\.0 MAT-file": "a MATLAB file from before version 7.3, which ckptlens does not read",
    rb"ZF0x": "compressed by joblib before 0.10, which ckptlens does not read",
    rb"\x80[\x02-\x05][]}()c\x95]": "a pickle, but not of a kind that ckptlens reads",
    rb"PAR1": "a Parquet table, not a checkpoint",
    rb"ARROW1": "an Arrow table, not a checkpoint",
    rb"SQLite format 3\0": "an SQLite database, not a checkpoint",
    rb"%PDF-": "a PDF document, not a checkpoint",
    rb"\x89PNG\r\n|\xff\xd8\xff[\xdb\xe0-\xef]|GIF8[79]a": "an image, not a checkpoint",
    rb"\x7fELF": "a program or a library, not a checkpoint",
}


def sniff(file: Target, formats: Iterable[Format]) -> Format | None:
    if not file.blob.size:
        return None
    return next((candidate for candidate in formats if candidate.sniff(file)), None)


def last_resort(file: Target, formats: Iterable[Format]) -> Format | None:
    """Return a format that only parsing all of the file can rule out."""
    return next((candidate for candidate in formats if candidate._may_be(file)), None)


def identify(file: Target) -> Format:
    """Return the format of a file that should be a checkpoint by itself."""
    if found := sniff(file, all_formats()) or last_resort(file, all_formats()):
        return found
    raise unrecognised(file, None)


def diagnosis(file: Target) -> str | None:
    """Say what the file is, if it is something that often turns up in place of a checkpoint."""
    if not file.head:
        return "empty (0 bytes). A download or a save may have failed"
    start = file.head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if start.startswith(_LFS_POINTER):
        size = re.search(rb"(?m)^size (\d{1,19})\s*$", start)
        real = f", which are {format_size(int(size[1]))} ({int(size[1]):,} bytes)" if size else ""
        return f"a Git LFS pointer, not the weights{real}. Run `git lfs pull`"
    stand_in = next((what for mark, what in _STAND_INS.items() if start.startswith(mark)), None)
    return stand_in or _other_kind(file)


def is_stand_in(file: Target) -> bool:
    """Tell whether the file is what a failed download leaves: nothing, a pointer or a page."""
    return diagnosis(file) is not None and not _other_kind(file)


def _other_kind(file: Target) -> str | None:
    from ...fs._internal import ARCHIVES, packing_of

    if packing := packing_of(file.head):
        what = f"a {packing} archive" if packing in ARCHIVES else f"compressed with {packing}"
        return f"{what}, which opens only by its own path"
    kinds = _OTHER_KINDS.items()
    return next((what for mark, what in kinds if re.match(mark, file.head, re.DOTALL)), None)


def unrecognised(file: Target, format_name: str | None) -> UnknownFormat:
    wanted = f"the {format_name} format" if format_name else "any known checkpoint format"
    cause = diagnosis(file) or f"not in {wanted}. It starts with {file.head[:16]!r}"
    if file.head and not any(file.head):
        cause = f"not in {wanted}. It starts with zeros, as an unfinished download can"
    if file._unpacking and file._stored_in:  # The stream has proved sound, whatever it holds.
        kind = file._unpacking.streams[file.url].kind
        return OtherKind(f"{file.url}: is compressed with {kind}, and the file inside is {cause}.")
    return (OtherKind if _other_kind(file) else UnknownFormat)(f"{file.url}: the file is {cause}.")
