"""Reads the cache that `huggingface_hub` downloads into. Nothing here writes to it.

    KIND--owner--name/refs/REVISION           the commit that it was last seen at
                      snapshots/COMMIT/FILE   a link to ../../blobs/ETAG, or on Windows the file

A snapshot holds only the files that were downloaded, and a file appears there only once whole.
"""

import os
from contextlib import suppress

from ..._support.errors import NotFound
from ..base import FileInfo
from ..blob import Blob
from ..local.backend import LocalBackend
from .environment import cache_folder
from .path import COMMIT, HubPath


class NotDownloaded(NotFound):
    """The local cache lacks it, though the Hub may have it."""


class Snapshots:
    """The cache, as paths on the Hub see it. One that is not `is_used` holds nothing."""

    def __init__(self, is_used: bool) -> None:
        self._is_used = is_used
        self._disk = LocalBackend()

    def commit_of(self, at: HubPath) -> str | None:
        if path := self._find(at, "refs", at.revision):
            with suppress(OSError, ValueError), open(path, encoding="utf-8-sig") as file:
                commit = file.read(100).strip()
                return commit if COMMIT.fullmatch(commit) else None
        return None

    def has_file(self, at: HubPath) -> bool:
        path = self._find(at, "snapshots", at.revision, at.file) if at.is_at_commit else None
        return path is not None and os.path.isfile(path) and os.access(path, os.R_OK)

    def open(self, at: HubPath, url: str) -> Blob:
        return self._disk.open(self._path(at, url), url)

    def stat(self, at: HubPath, url: str) -> FileInfo:
        return _as_on_the_hub(self._disk.stat(self._path(at, url), url))

    def children(self, at: HubPath, url: str) -> list[FileInfo]:
        found = self._disk.children(self._path(at, url), url)
        # A link whose blob was deleted has no time.
        return sorted(_as_on_the_hub(entry) for entry in found if entry.modified is not None)

    def sha256(self, at: HubPath, url: str) -> str | None:
        with suppress(OSError):
            return at.digest_in(os.path.basename(os.readlink(self._path(at, url))))
        return None

    def _path(self, at: HubPath, url: str) -> str:
        if at.is_at_commit and (path := self._find(at, "snapshots", at.revision, at.file)):
            return path
        raise NotDownloaded(
            f"{url}: is not in the local Hugging Face cache, and HF_HUB_OFFLINE is set."
        )

    def _find(self, at: HubPath, *below: str) -> str | None:
        names = [f"{at.kind}/{at.repo}".replace("/", "--"), *"/".join(below).split("/")]
        # On Windows, a backslash or a drive would make one name a path of its own.
        if not self._is_used or any(os.path.basename(name) != name for name in names):
            return None
        path = os.path.join(cache_folder(), *filter(None, names))
        return path if os.path.exists(path) else None


def _as_on_the_hub(entry: FileInfo) -> FileInfo:
    return FileInfo(entry.name, entry.is_folder, entry.size)
