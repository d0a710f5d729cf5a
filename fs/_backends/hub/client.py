"""Asks the Hugging Face Hub for commits and listings, and explains its errors."""

import json
import re
from typing import Any, NamedTuple
from urllib.parse import unquote

from ..._support.errors import AccessDenied, CkptlensError, NotFound, StorageError
from ..._support.limits import limits
from ..._support.retry import TransientError
from ..._support.text import printable
from ..base import FileInfo
from ..http.address import Address
from ..http.backend import parse_address
from ..http.client import HttpClient, Reply
from ..http.options import HttpOptions
from ..remote import Remote
from .environment import find_token
from .path import COMMIT, SHA256, HubPath

_NEXT_PAGE = re.compile(r'<([^<>]*)>\s*;\s*rel="?next\b')
_RATE_LIMIT_RESET = re.compile(r"\bt=([0-9]{1,9})")
_MAX_MESSAGE = 400
_TOKEN_ADVICE = "set HF_TOKEN or the option token"


class UnknownRepository(NotFound):
    """The Hub has no such repository, or shows it to others only."""


class UnknownRevision(NotFound):
    """The repository lacks the branch, tag or commit, so the file's name is not at fault."""


class Tree(NamedTuple):
    """The listing of one folder."""

    entries: list[FileInfo]
    digests: dict[str, str]
    """The SHA-256 of each file that is in LFS, by name. A gated repository hides them."""


class HubClient(HttpClient):
    """A client of one endpoint. With `follows_login`, it sends the token that is in force now."""

    def __init__(
        self, endpoint: str, options: HttpOptions, remote: Remote, follows_login: bool = False
    ) -> None:
        super().__init__(options, remote.traffic)
        self._endpoint = endpoint
        self._remote = remote
        self._follows_login = follows_login

    def credentials(self) -> dict[str, str]:
        token = find_token() if self._follows_login else None
        return super().credentials() | HttpOptions.parse({"token": token}).headers

    def address_for_any_range(self, home: Address, url: str) -> Address:
        """Follow the redirects with no Range, since the Hub signs for the one that it is sent."""

        def goes_on(reply: Reply, to: Address) -> bool:
            is_signed = "?" in to.target and to.origin != home.origin
            return not is_signed or to.origin.scheme != reply.address.origin.scheme

        with self.request("HEAD", home, url, follow=goes_on) as reply:
            if isinstance(error := self.error(reply), TransientError):
                raise error
            location = reply.header("Location") if reply.is_redirect else None
            return (location and reply.address.follow(location)) or reply.address

    def error(self, reply: Reply) -> CkptlensError:
        error = self._error(reply)
        if said := self._own_words(reply):
            error.args = (f'{error} The Hub says: "{said}"',)
        return error

    def _own_words(self, reply: Reply) -> str:
        """Return the Hub's explanation, less any secret and whatever a mount hides."""
        said = (reply.header("X-Error-Message") or "").encode("latin-1").decode(errors="replace")
        for secret in self.credentials().values():
            said = said.replace(secret.rpartition(" ")[2] or "***", "***")
        said = re.sub(r"\?\S*=\S*", "", said[:_MAX_MESSAGE])
        if not reply.url.startswith(("hf://", "http://", "https://")):
            names = {reply.address.origin.host, *unquote(reply.address.path).split("/")}
            names -= set(reply.url.split("/"))
            said = " ".join(
                "***" if "/" in word or word.strip(".,:;'\"`()") in names else word
                for word in said.split()
            )
        return printable(said.strip())

    def _error(self, reply: Reply) -> CkptlensError:
        url, code = reply.url, reply.header("X-Error-Code")
        if code == "GatedRepo":
            return AccessDenied(
                f"{url}: the repository is gated. Ask for access on its page, then {_TOKEN_ADVICE}."
            )
        if code == "RevisionNotFound":
            return UnknownRevision(f"{url}: the repository has no such branch, tag or commit.")
        if code == "RepoNotFound":
            return UnknownRepository(
                f"{url}: no such repository. If it is private, {_TOKEN_ADVICE}."
            )
        if reply.status == 401:
            return AccessDenied(
                f"{url}: the repository is private or does not exist, or the token is not valid "
                f"(HTTP 401). Check the name, or {_TOKEN_ADVICE}."
            )
        error = reply.error()
        reset = _RATE_LIMIT_RESET.search(reply.header("RateLimit") or "")
        if reply.status == 429 and reset and isinstance(error, TransientError):
            error.retry_after = error.retry_after or float(reset[1])
        return error

    def commit_of(self, path: HubPath, url: str) -> str | None:
        """Return the commit that `path.revision` is at now, or None if a mirror does not tell."""
        commit = self._remote.call(lambda: self._commit_of_file(path, url)) if path.file else None
        if commit is None:
            try:
                summary, _ = self._get_json(self._address(path.summary, url), url)
            except _NoSuchRoute:
                return None
            commit = summary.get("sha") if isinstance(summary, dict) else None
        return commit if isinstance(commit, str) and COMMIT.fullmatch(commit) else None

    def entries(self, path: HubPath, url: str) -> Tree | None:
        """Return the entries of the folder `path`, or None if a mirror cannot list."""
        found = Tree([], {})
        page: Address | None = self._address(path.tree, url)
        seen = set()
        while page:
            if page in seen:
                raise StorageError(f"{url}: the pages of the listing go round in a loop.")
            seen.add(page)
            try:
                entries, page = self._get_json(page, url)
            except _NoSuchRoute:
                if len(seen) > 1:
                    raise StorageError(f"{url}: a page of the listing is missing.") from None
                return None
            _add_entries(found, entries, path.file, url)
            limits.check("shards", len(seen), f"{url}: the number of pages in the listing")
            limits.check("variables", len(found.entries), f"{url}: the number of entries")
        return found

    def linked_digest(self, path: HubPath, url: str) -> str | None:
        """Ask the download route for an LFS file's SHA-256, for a mirror that cannot list."""

        def attempt() -> str:
            address = self._address(path.download, url)
            with self.request("HEAD", address, url, follow=lambda *_: False) as reply:
                return (reply.header("X-Linked-Etag") or "").strip('"')

        return path.digest_in(self._remote.call(attempt))

    def require_access(self, path: HubPath, url: str) -> None:
        """Raise unless the Hub would give this file to our credentials."""
        self._remote.call(lambda: self._commit_of_file(path, url))

    def _address(self, route: str, url: str) -> Address:
        return parse_address(self._endpoint + route, url)

    def _commit_of_file(self, path: HubPath, url: str) -> str | None:
        """Ask the download route for the commit.

        That route has a far higher rate limit than the API, and every mirror has it.
        """
        with self.request(
            "HEAD",
            self._address(path.download, url),
            url,
            follow=lambda reply, _: not reply.header("X-Repo-Commit"),
        ) as reply:
            commit = reply.header("X-Repo-Commit")
            unexplained = reply.status in (404, 405, 501) and not reply.header("X-Error-Code")
            if reply.status in (401, 403):  # Which may name the commit too.
                raise self.error(reply)
            if commit or reply.status == 200 or unexplained:
                return commit
            if reply.header("X-Error-Code") == "EntryNotFound":
                return None
            raise self.error(reply)

    def _get_json(self, address: Address, url: str) -> tuple[Any, Address | None]:
        """Fetch a JSON document, and return it with the address of its next page."""
        what = f"{url}: the size of the Hub's answer"

        def attempt() -> tuple[Any, Address | None]:
            body = bytearray()
            with self.request("GET", self._address("/", url), url, start=address) as reply:
                if reply.status in (404, 405, 501) and not reply.header("X-Error-Code"):
                    raise _NoSuchRoute
                if reply.status != 200:
                    raise self.error(reply)
                reply.copy_to(body.extend, lambda total: limits.check("header_bytes", total, what))
            link = _NEXT_PAGE.search(reply.header("Link") or "")
            following = reply.address.follow(link[1]) if link else None
            if link and not following:
                raise StorageError(f"{url}: the next page of the listing has no valid address.")
            try:
                return json.loads(body), following
            except (ValueError, RecursionError):
                raise TransientError(
                    f"{url}: the Hub's answer is not JSON. Check the endpoint and any proxy.",
                    max_retries=2,
                ) from None

        return self._remote.call(attempt)


class _NoSuchRoute(StorageError):
    """The server is a mirror with only a part of the API, or with nothing at that address."""


def _add_entries(tree: Tree, entries: object, folder: str, url: str) -> None:
    if not isinstance(entries, list):
        raise StorageError(f"{url}: the Hub's listing is not a list.")
    for entry in entries:
        match entry:
            case {"type": "directory", "path": str(path)}:
                is_folder, size = True, 0
            case {"type": "file", "path": str(path), "size": int(size)} if size >= 0:
                is_folder = False
            case _:
                raise StorageError(f"{url}: the Hub's listing has an entry that makes no sense.")
        parent, _, name = path.rpartition("/")
        if parent == folder and name not in ("", ".", ".."):
            tree.entries.append(FileInfo(name, is_folder, size))
            match entry:
                case {"lfs": {"oid": str(digest)}} if SHA256.fullmatch(digest):
                    tree.digests[name] = digest
