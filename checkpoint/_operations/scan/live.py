"""Tells a checkpoint that is still being written, or was just removed, from a damaged one."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress

from ....fs import CkptlensError, FileChanged, FileInfo, NotFound
from ....fs._internal import check_cancelled
from ..._formats.target import Target
from ..._support.file_roles import has_tensor_ending, is_draft
from ..._support.notes import Caveat
from .walk import Candidate

_RECENT_SECONDS = 10
_WATCH_SECONDS = 0.5
_GLANCES = 10


def unfinished_notes(failed: Sequence[tuple[Candidate, str]]) -> dict[str, str]:
    """Return a note, by path, for each candidate whose error, given by its code, is no damage.

    A file that was written to a moment ago is watched for half a second, to see if it grows.
    """
    notes: dict[str, str] = {}
    watched = []
    for candidate, code in failed:
        url = candidate.location.url
        if code == FileChanged.code or _has_changed(candidate):
            notes[candidate.path] = _changing(candidate)
        elif any(map(is_draft, candidate.path.split("/"))):
            message = f"{url}: is being written, or its save stopped, so it was not examined."
            notes[candidate.path] = Caveat(message)
        elif _is_recent(files := _files_of(candidate)):
            watched.append((candidate, files))
    for _ in range(_GLANCES):
        if watched := [each for each in watched if each[0].path not in notes]:
            time.sleep(_WATCH_SECONDS / _GLANCES)
            check_cancelled()
            for candidate, files in watched:
                if _has_changed(candidate) or _files_of(candidate) != files:
                    notes[candidate.path] = _changing(candidate)
    return notes


def _files_of(candidate: Candidate) -> set[FileInfo]:
    """Return what a checkpoint that is a folder holds now, or how one that is a file was listed."""
    if candidate.listed and not candidate.listed.is_folder:
        return {candidate.listed}
    with suppress(CkptlensError):
        return set(candidate.location.children() or ())
    return set()


def _is_recent(files: set[FileInfo]) -> bool:
    return any(time.time() - (each.modified or 0) < _RECENT_SECONDS for each in files)


def _has_changed(candidate: Candidate) -> bool:
    """Tell whether the file or folder is gone, or is no longer as its folder's listing had it."""
    listed, location = candidate.listed, candidate.location
    if listed is None or listed.is_link:  # A link that leads nowhere is damage.
        return False
    try:
        if location.is_local:
            now = location.stat()
            return not now.is_folder and (now.size, now.modified) != (listed.size, listed.modified)
        return not listed.is_folder and Target(location).blob.size != listed.size
    except (NotFound, FileChanged):
        return True
    except CkptlensError:
        return False


def _changing(candidate: Candidate) -> str:
    url = candidate.location.url
    what = "is being written" if candidate.location.exists() else "was moved or removed meanwhile"
    is_checkpoint = candidate.format or has_tensor_ending(candidate.location.name)
    return (Caveat if is_checkpoint else str)(f"{url}: {what}, so it was not examined.")
