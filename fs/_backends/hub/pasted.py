"""Tells what an address from the Hub's web site means.

    SITE/[KIND/]owner/name [/file]
    SITE/[KIND/]owner/name/(tree | blob | resolve) [/revision [/file]]

A bucket's address has no revision. The site has no page at `owner/name/file`, but that is where a
step down from the repository's address leads.
"""

import re
from typing import NamedTuple
from urllib.parse import unquote

from .path import KIND, NAME, REVISION

_PUBLIC_SITE = r"https?://(?:www\.)?(?:huggingface|hf)\.co"
_ROUTE = r"/(?P<route>tree|blob|resolve|raw)"
_FORMS = (
    rf"(?P<kind>buckets)/(?P<repo>{NAME}/{NAME})(?:{_ROUTE})?",
    rf"(?:(?P<kind>{KIND})/)?+(?P<repo>{NAME}/{NAME}){_ROUTE}(?:/(?P<revision>{REVISION}))?",
    rf"(?:(?P<kind>{KIND})/)?+(?P<repo>{NAME}){_ROUTE}/(?P<revision>{REVISION})",
    rf"(?:(?P<kind>{KIND})/)?+(?P<repo>{NAME}/{NAME})",
)
_NOT_OWNERS = ("api/", "blog/", "collections/", "docs/", "front/", "papers/")


class Pasted(NamedTuple):
    path: str
    """What would follow `hf://`."""
    route: str | None
    is_public: bool
    """Whether the address names the public Hub, and not a mirror."""


def parse_pasted(address: str, endpoint: str) -> Pasted | None:
    """Return what an address on the public Hub or on `endpoint` names in a repository, if it does.

    Left out are `raw`, which gives the pointer in place of a large file, and what may be signed.
    """
    sites = rf"(?i:(?P<public>{_PUBLIC_SITE})|{re.escape(endpoint)})"
    whole = re.fullmatch(rf"(?s){sites}/(?P<path>[^?#]*)(?:\?(?P<query>[^#]*))?(?:#.*)?", address)
    if not whole or whole["path"].startswith(_NOT_OWNERS):
        return None
    for form in _FORMS:
        if match := re.fullmatch(rf"(?s){form}(?P<file>/.*)?", whole["path"].rstrip("/")):
            break
    else:
        return None
    found = match.groupdict()
    route, revision = found.get("route"), found.get("revision")
    is_plain = re.fullmatch(r"(download(=\w*)?)?", whole["query"] or "")
    if route == "raw" or (route == "resolve" and not is_plain):
        return None
    repository = f"{found['kind'] or 'models'}/{found['repo']}{f'@{revision}' if revision else ''}"
    file = unquote(found["file"] or "", errors="surrogateescape")
    return Pasted(repository + file, route, bool(whole["public"]))
