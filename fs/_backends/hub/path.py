"""Parses what follows `hf://`, and builds the URLs that it stands for.

    [datasets/ | spaces/ | models/] owner/name [@revision] [/file]

A revision with a slash is written with %2F, except that `refs/pr/N` and `refs/convert/NAME` may be
written plainly. An old repository with no owner is `gpt2`, or `gpt2@main/file` for what is in it.
"""

import re
from typing import NamedTuple
from urllib.parse import quote, unquote

from ..._support.errors import InvalidArgument

_NAME = r"[A-Za-z0-9_][A-Za-z0-9_.-]*"
_PATH = re.compile(
    rf"(?:(?P<kind>models|datasets|spaces)/)?(?P<repo>(?>{_NAME}(?:/{_NAME})?))"
    r"(?:@(?P<revision>refs/(?:pr|convert)/[^/]+|[^/]+))?(?:/(?P<file>.*))?",
    re.DOTALL,
)
COMMIT = re.compile(r"[0-9a-f]{40}")


def _quoted(text: str, safe: str = "/") -> str:
    return quote(text, safe, errors="surrogateescape")


class HubPath(NamedTuple):
    kind: str
    repo: str
    revision: str
    file: str
    """The path in the repository, which is empty for its top."""

    @classmethod
    def parse(cls, path: str, url: str, default_revision: str) -> "HubPath":
        if match := _PATH.fullmatch(path.strip("/")):
            revision, file = unquote(match["revision"] or ""), match["file"] or ""
            if not {".", ".."} & {revision, *file.split("/")}:
                kind = match["kind"] or "models"
                return cls(kind, match["repo"], revision or default_revision, file)
        raise InvalidArgument(f"{url}: a path on the Hub looks like owner/name[@revision]/file.")

    @property
    def download(self) -> str:
        prefix = "" if self.kind == "models" else f"/{self.kind}"
        return f"{prefix}/{self.repo}/resolve/{_quoted(self.revision, '')}/{_quoted(self.file)}"

    @property
    def summary(self) -> str:
        return f"/api/{self.kind}/{self.repo}/revision/{_quoted(self.revision, '')}"

    @property
    def tree(self) -> str:
        tree = f"/api/{self.kind}/{self.repo}/tree/{_quoted(self.revision, '')}"
        return f"{tree}/{_quoted(self.file)}" if self.file else tree
