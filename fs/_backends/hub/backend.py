"""Reads the Hugging Face Hub with our HTTP code, as `huggingface_hub` takes 0.4 s to import.

A revision is first turned into a commit, and files are read at that commit. They cannot change
there, so whatever our cache or that of `huggingface_hub` holds is good without asking again.
"""

import copy
import posixpath
from functools import partial

from ..._cache.block_cache import BlockCache
from ..._support.errors import InvalidArgument, IsAFolder, NotAFolder, NotFound
from ..._support.expiring_lru import ExpiringLRU
from ..._support.options import optional_text
from ..base import Backend, FileInfo
from ..blob import Blob
from ..http.address import Address
from ..http.backend import HttpBackend, parse_address
from ..http.options import HttpOptions
from ..http.version import Validators, place_of
from ..remote import Remote, Traffic
from .client import HubClient, Tree
from .environment import default_endpoint, find_token, is_offline
from .path import HubPath
from .snapshots import Snapshots

_MAX_LISTINGS = 64
_MAX_LOGINS = 2
_OWN_OPTIONS = ("endpoint", "revision", "local_cache")


class _Login:
    """All that was fetched with one token, so that none of it is shown to another."""

    def __init__(
        self,
        cache: BlockCache,
        endpoint: str,
        options: HttpOptions,
        traffic: Traffic,
        token: str | None,
    ) -> None:
        headers = options.headers | HttpOptions.parse({"token": token}).headers
        options = options._replace(headers=headers)
        remote = Remote(cache, ("hub", options.identity), options.retry, traffic)
        self.client = HubClient(endpoint, options, remote, follows_login=token is not None)
        self.http = HttpBackend(remote, self.client)
        self.listings: ExpiringLRU[HubPath, Tree | None] = ExpiringLRU(None, _MAX_LISTINGS)


class HubBackend(Backend):
    remote: Remote

    def __init__(self, cache: BlockCache, /, **options: object) -> None:
        endpoint = optional_text("endpoint", options.pop("endpoint", None))
        self.endpoint = (endpoint or default_endpoint()).rstrip("/")
        if Address.parse(self.endpoint) is None:
            raise InvalidArgument("The option endpoint, or HF_ENDPOINT, must be an HTTP URL.")
        self._revision = optional_text("revision", options.pop("revision", None)) or "main"
        if not isinstance(local_cache := options.pop("local_cache", True), bool):
            raise InvalidArgument("The option local_cache must be true or false.")
        self._snapshots = Snapshots(local_cache)
        token = options.get("token")
        if isinstance(token, bool):
            del options["token"]
        self.options = HttpOptions.parse(options, also_known=_OWN_OPTIONS)
        """Those that were given, without any token that is found."""
        self._is_the_user = token in (None, True) and "Authorization" not in self.options.headers
        self._new_login = partial(_Login, cache, self.endpoint, self.options, Traffic())
        self._logins: ExpiringLRU[str | None, _Login] = ExpiringLRU(None, _MAX_LOGINS)
        self.remote = self._login.http.remote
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
        if is_offline() or self._snapshots.has_file(at):
            return self._open_downloaded(at, url)
        if at.file:
            try:
                return self._login.http.open(
                    self.endpoint + at.download, url, header_hint, immutable=at.is_at_commit
                )
            except NotFound:
                if not self._is_folder(at, url):
                    raise
        raise IsAFolder(f"{url}: is a folder.")

    def stat(self, path: str, url: str) -> FileInfo:
        at = self._resolve(path, url)
        if is_offline():
            return self._snapshots.stat(at, url)
        if at.file:
            return self._entry(at, url) or self._login.http.stat(self.endpoint + at.download, url)
        self._entries(at, url)  # Fails if there is no such repository.
        return FileInfo(at.repo, True, 0)

    def children(self, path: str, url: str) -> list[FileInfo] | None:
        at = self._resolve(path, url)
        if is_offline():
            return self._snapshots.children(at, url)
        if at.file and (entry := self._entry(at, url)) and not entry.is_folder:
            raise NotAFolder(f"{url}: is a file.")
        entries = self._entries(at, url)
        return None if entries is None else list(entries)

    def names_a_repository(self, path: str, url: str) -> bool:
        """Return whether the server knows `path` as a Hub would. A Hub's refusal is raised."""
        at = self._resolve(path, url)
        return at.is_at_commit or not at.revision or is_offline()

    def is_root(self, path: str) -> bool:
        try:
            return not HubPath.parse(path, "", self._revision).file
        except InvalidArgument:
            return True

    def published_sha256(self, path: str, url: str) -> str | None:
        at = self._resolve(path, url)
        if is_offline():
            return self._snapshots.sha256(at, url)
        folder, name = posixpath.split(at.file)
        listing = self._listing(at._replace(file=folder), url)
        return listing.digests.get(name) if listing else self._login.client.linked_digest(at, url)

    def flush(self) -> None:
        self._login.http.flush()
        self._logins.clear()

    @property
    def _login(self) -> _Login:
        token = find_token() if self._is_the_user else None
        return self._logins.get_or_compute(token, lambda: self._new_login(token))

    def _open_downloaded(self, at: HubPath, url: str) -> Blob:
        if not (self._is_the_user or is_offline()):
            # The cache was filled with the user's token, which may open more than this one does.
            self._login.client.require_access(at, url)
        blob = self._snapshots.open(at, url)
        # It is one version wherever it is read, as by a worker on a machine that lacks this copy.
        place = place_of(parse_address(self.endpoint + at.download, url))
        blob.signature = Validators(place=place).signature(blob.size)
        return blob

    def _resolve(self, path: str, url: str) -> HubPath:
        """Return `path` at a commit, or at its own revision if the server cannot name one."""
        at = HubPath.parse(path, url, self._revision)
        if at.is_at_commit or not at.revision:
            return at

        def ask() -> str | None:
            if is_offline():
                return self._snapshots.commit_of(at)
            return self._login.client.commit_of(at, url)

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
        login = self._login
        if not at.is_at_commit:
            return login.client.entries(at, url)
        # Not `get_or_compute`: a shared error would show one mount's name to another's user.
        entries = login.listings.get(at)
        if entries is None:
            login.listings.put(at, entries := login.client.entries(at, url))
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
