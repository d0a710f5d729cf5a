"""Parses what follows `hf://`, and builds the URLs that it stands for.

    [datasets/ | spaces/ | kernels/ | models/] owner/name [@revision] [/file]
    buckets/owner/name [/file]

A revision with a slash is written with %2F, except that `refs/pr/N` and `refs/convert/NAME` may be
written plainly. An old repository with no owner is `gpt2`, or `gpt2@main/file` for what is in it.
"""

import re
from typing import NamedTuple
from urllib.parse import quote, unquote

from ..._support.errors import InvalidArgument

KIND = "models|datasets|spaces|kernels|buckets"
NAME = r"[A-Za-z0-9_][A-Za-z0-9_.-]*"
REVISION = r"refs/(?:pr|convert)/[^/]+|[^/]+"
COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
SHA256 = re.compile("[0-9a-f]{64}")
_PATH = re.compile(
    rf"(?:(?P<kind>{KIND})/)?(?P<repo>(?>{NAME}(?:/{NAME})?))"
    rf"(?:@(?P<revision>{REVISION}))?(?:/(?P<file>.*))?",
    re.DOTALL,
)


def _quoted(text: str, safe: str = "/") -> str:
    return quote(text, safe, errors="surrogateescape")


class HubPath(NamedTuple):
    kind: str
    repo: str
    revision: str
    """Empty for a bucket, which keeps no history."""
    file: str
    """The path in the repository, which is empty for its top."""

    @classmethod
    def parse(cls, path: str, url: str, default_revision: str) -> "HubPath":
        if match := _PATH.fullmatch(path.strip("/")):
            kind, repo = match["kind"] or "models", match["repo"]
            revision, file = unquote(match["revision"] or ""), match["file"] or ""
            if kind == "buckets" and (revision or "/" not in repo):
                raise InvalidArgument(
                    f"{url}: a path in a bucket has no revision: buckets/owner/name/file."
                )
            if not {".", ".."} & {*revision.split("/"), *file.split("/")}:
                revision = "" if kind == "buckets" else revision or default_revision
                return cls(kind, repo, revision, file)
        raise InvalidArgument(f"{url}: a path on the Hub looks like owner/name[@revision]/file.")

    @property
    def is_at_commit(self) -> bool:
        return bool(COMMIT.fullmatch(self.revision))

    @property
    def download(self) -> str:
        prefix = "" if self.kind == "models" else f"/{self.kind}"
        revision = self.revision and f"/{_quoted(self.revision, '')}"
        return f"{prefix}/{self.repo}/resolve{revision}/{_quoted(self.file)}"

    @property
    def summary(self) -> str:
        return f"/api/{self.kind}/{self.repo}/revision/{_quoted(self.revision, '')}"

    @property
    def tree(self) -> str:
        tree = f"/api/{self.kind}/{self.repo}/tree"
        if self.kind == "buckets":
            return f"{tree}/{_quoted(self.file, '')}".rstrip("/") + "?recursive=false"
        return f"{tree}/{_quoted(self.revision, '')}/{_quoted(self.file)}".rstrip("/")

    def digest_in(self, etag: str) -> str | None:
        """Return the SHA-256 that the Hub's ETag for this file is, if it is sure to be one.

        A file outside LFS has Git's name for it, which is as long if the commits have 64 digits.
        """
        is_clear = self.revision and not SHA256.fullmatch(self.revision)
        return etag if is_clear and SHA256.fullmatch(etag) else None
