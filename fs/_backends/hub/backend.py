"""Reads the Hugging Face Hub with our HTTP code, as `huggingface_hub` takes 0.4 s to import.

A revision is first turned into a commit, and files are read at that commit. They cannot change
there, so whatever the cache holds of them is good without asking again.
"""

import copy
import os
import posixpath
from functools import partial

from ..._cache.block_cache import BlockCache
from ..._support.errors import InvalidArgument, IsAFolder, NotAFolder, NotFound
from ..._support.expiring_lru import ExpiringLRU
from ..._support.options import optional_text
from ..base import Backend, FileInfo
from ..blob import Blob
from ..http.address import Address
from ..http.backend import HttpBackend
from ..http.options import HttpOptions
from ..remote import Remote
from .client import HubClient, Tree, find_token
from .path import COMMIT, HubPath

_ENDPOINT = "https://huggingface.co"
_MAX_LISTINGS = 64


class HubBackend(Backend):
    def __init__(self, cache: BlockCache, /, **options: object) -> None:
        endpoint = optional_text("endpoint", options.pop("endpoint", None))
        self._endpoint = (endpoint or os.getenv("HF_ENDPOINT") or _ENDPOINT).rstrip("/")
        if Address.parse(self._endpoint) is None:
            raise InvalidArgument("The option endpoint, or HF_ENDPOINT, must be an HTTP URL.")
        self._revision = optional_text("revision", options.pop("revision", None)) or "main"
        if options.get("token") is False:
            del options["token"]
        elif options.get("token") in (None, True) and not options.get("auth"):
            options["token"] = find_token()
        parsed = HttpOptions.parse(options, also_known=("endpoint", "revision"))
        self.remote = remote = Remote(cache, ("hub", parsed.identity), parsed.retry)
        self._client = HubClient(self._endpoint, parsed, remote)
        self._http = HttpBackend(remote, self._client)
        self._listings: ExpiringLRU[HubPath, Tree | None]
        self._listings = ExpiringLRU(None, _MAX_LISTINGS)
        # Only a pinned view has these. Otherwise each open sees where a branch is now.
        self._commits: ExpiringLRU[HubPath, str | None] | None = None

    def pinned(self) -> "HubBackend":
        """Return a view in which each revision stays at the commit where it was first seen."""
        if self._commits is not None:
            return self
        view = copy.copy(self)
        view._commits = ExpiringLRU(None)
        return view

    def open(self, path: str, url: str, header_hint: int = 0) -> Blob:
        at = self._resolve(path, url)
        if at.file:
            try:
                immutable = bool(COMMIT.fullmatch(at.revision))
                return self._http.open(
                    self._endpoint + at.download, url, header_hint, immutable=immutable
                )
            except NotFound:
                if not self._is_folder(at, url):
                    raise
        raise IsAFolder(f"{url}: is a folder.")

    def stat(self, path: str, url: str) -> FileInfo:
        at = self._resolve(path, url)
        if at.file:
            return self._entry(at, url) or self._http.stat(self._endpoint + at.download, url)
        self._entries(at, url)  # Fails if there is no such repository.
        return FileInfo(at.repo, True, 0)

    def children(self, path: str, url: str) -> list[FileInfo] | None:
        at = self._resolve(path, url)
        if at.file and (entry := self._entry(at, url)) and not entry.is_folder:
            raise NotAFolder(f"{url}: is a file.")
        entries = self._entries(at, url)
        return None if entries is None else list(entries)

    def is_root(self, path: str) -> bool:
        try:
            return not HubPath.parse(path, "", self._revision).file
        except InvalidArgument:
            return True

    def published_sha256(self, path: str, url: str) -> str | None:
        at = self._resolve(path, url)
        folder, name = posixpath.split(at.file)
        listing = self._listing(at._replace(file=folder), url)
        return listing.digests.get(name) if listing else self._client.linked_digest(at, url)

    def flush(self) -> None:
        self._listings.clear()
        self._http.flush()

    def _resolve(self, path: str, url: str) -> HubPath:
        """Return `path` at a commit, or at its own revision if the server cannot name one."""
        at = HubPath.parse(path, url, self._revision)
        if COMMIT.fullmatch(at.revision):
            return at
        ask = partial(self._client.commit_of, at, url)
        if self._commits is None:
            commit = ask()
        else:
            commit = self._commits.get_or_compute(at._replace(file=""), ask)
            if commit is None and at.file:  # A mirror with no API names commits only for files.
                commit = self._commits.get_or_compute(at._replace(file="*"), ask)
        return at._replace(revision=commit) if commit else at

    def _entries(self, at: HubPath, url: str) -> list[FileInfo] | None:
        listing = self._listing(at, url)
        return listing.entries if listing else None

    def _listing(self, at: HubPath, url: str) -> Tree | None:
        if not COMMIT.fullmatch(at.revision):
            return self._client.entries(at, url)
        # Not `get_or_compute`: a shared error would show one mount's name to another's user.
        entries = self._listings.get(at)
        if entries is None:
            self._listings.put(at, entries := self._client.entries(at, url))
        return entries

    def _entry(self, at: HubPath, url: str) -> FileInfo | None:
        """Return the entry for `at` in its folder, or None if that cannot be listed."""
        folder, name = posixpath.split(at.file)
        siblings = self._entries(at._replace(file=folder), url)
        if siblings is None:
            return None
        for sibling in siblings:
            if sibling.name == name:
                return sibling
        raise NotFound(f"{url}: no such file or folder in the repository.")

    def _is_folder(self, at: HubPath, url: str) -> bool:
        entry = self._entry(at, url)
        return entry is not None and entry.is_folder
