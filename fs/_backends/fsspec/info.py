"""Reads the dictionaries that fsspec backends give for a file, each in its own words."""

import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

from ..base import FileInfo

Details = Mapping[str, Any]

_TAGS = ("ETag", "etag", "e_tag", "generation", "VersionId", "version", "sha", "md5", "hash", "CRC")
_TIMES = ("mtime", "LastModified", "last_modified", "updated", "modified", "modify", "created")
_CLOCK_TICK_SECONDS = 2


def _modified(details: Details) -> float | None:
    for value in map(details.get, _TIMES):
        with suppress(ValueError, OverflowError):
            if isinstance(value, str):
                value = datetime.fromisoformat(value)
            if isinstance(value, datetime):
                return value.timestamp()
            if isinstance(value, int | float):
                return float(value)
    return None


def file_info(details: Details) -> FileInfo:
    is_folder = details["type"] in ("directory", "dir")
    return FileInfo(
        str(details["name"]).rstrip("/").rpartition("/")[2],
        is_folder,
        0 if is_folder else int(details.get("size") or 0),
        _modified(details),
        details["type"] == "link" or bool(details.get("islink")),
    )


def version(details: Details) -> str:
    """Return what tells this version of a file from others, besides its size. It may be empty."""
    tags = [details[key] for key in _TAGS if details.get(key)]
    marks = tags or [details[key] for key in (*_TIMES, "ino") if details.get(key)]
    return "-".join(map(str, marks))


def is_settled(details: Details, writes_create: bool) -> bool:
    """Return whether any later write is sure to change `version`.

    The time of creation counts only where every write makes a new file: `writes_create`.
    """
    if any(map(details.get, _TAGS)):
        return True
    modified = _modified(details if writes_create else {**details, "created": None})
    # With whole seconds, a second write within the same second would not show.
    return bool(modified and (modified % 1 or time.time() - modified > _CLOCK_TICK_SECONDS))
