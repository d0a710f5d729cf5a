"""Reads from a reply's headers which version of the file it is, and which bytes follow."""

import hashlib
import json
import re
import time
from typing import NamedTuple

from ..._support.errors import StorageError
from ..._support.retry import TransientError
from .address import Address
from .client import Reply, parse_date

_CONTENT_RANGE = re.compile(r"bytes[ =]([0-9]{1,18})-([0-9]{1,18})/([0-9]{1,18}|\*)", re.IGNORECASE)
_SENDABLE_ETAG = re.compile(r"[\x20-\x7e]{1,512}")
_COMPRESSIONS = re.compile(r"\b(gzip|deflate|br|zstd|compress)\b")
_SETTLED_SECONDS = 2


def place_of(address: Address) -> str:
    return hashlib.sha256(address.path.encode()).hexdigest()[:16]


class Validators(NamedTuple):
    """The headers that tell one version of a file from another."""

    etag: str | None = None
    modified: int | None = None
    place: str = ""
    """A hash of the path after redirects. A time tells versions of one file apart, not files."""

    @classmethod
    def of(cls, reply: Reply) -> "Validators":
        etag = (reply.header("ETag") or "").strip()
        return cls(
            etag if _SENDABLE_ETAG.fullmatch(etag) else None,
            parse_date(reply.header("Last-Modified")),
            place_of(reply.address),
        )

    @classmethod
    def from_signature(cls, signature: str) -> "Validators":
        return cls(*json.loads(signature)[1:])

    def signature(self, size: int) -> str:
        return json.dumps([size, *self], separators=(",", ":"))

    @property
    def is_strong(self) -> bool:
        """Whether the ETag says more than the time does. nginx's is the time and the size."""
        if self.etag is None or self.etag.startswith("W/"):
            return False
        return self.modified is None or not self.etag.startswith(f'"{self.modified:x}-')

    def outlast(self, reply: Reply) -> bool:
        """Return whether any change after `reply` will show. One in the same second may not."""
        if self.is_strong:
            return True
        now = parse_date(reply.header("Date")) or time.time()
        return self.modified is not None and now - self.modified >= _SETTLED_SECONDS

    def confirmed_by(self, later: "Validators") -> bool | None:
        """Return whether `later` are of the same version, or None if they cannot tell."""
        if self.etag and later.etag:
            same = self.etag.removeprefix("W/") == later.etag.removeprefix("W/")
            if self.is_strong or not same:
                return same
        if self.modified is not None and later.modified is not None:
            return (self.modified, self.place) == (later.modified, later.place)
        if (self.etag and later.etag) or (self.etag is None and self.modified is None):
            return True
        return None


class Span(NamedTuple):
    start: int
    end: int
    size: int | None
    """The size of the whole file, if the server tells."""


def check_not_compressed(reply: Reply) -> None:
    if found := _COMPRESSIONS.search((reply.header("Content-Encoding") or "").lower()):
        raise StorageError(
            f"{reply.url}: the server sends it with Content-Encoding: {found[1]}, so its offsets "
            "cannot be reached. Store it without that encoding."
        )


def span_of(reply: Reply, offset: int) -> Span:
    """Return the span that a 206 holds. It must start at `offset`, but may end anywhere."""
    check_not_compressed(reply)
    match = _CONTENT_RANGE.fullmatch((reply.header("Content-Range") or "").strip())
    if not match:
        raise TransientError(f"{reply.url}: the server sent a part and did not say which.")
    span = Span(int(match[1]), int(match[2]) + 1, None if match[3] == "*" else int(match[3]))
    claim = f"{reply.url}: the server sent bytes {span.start:,} to {span.end:,}"
    if span.start != offset or span.end <= span.start:
        raise TransientError(f"{claim}, but those from {offset:,} were asked for.")
    if span.size is not None and span.end > span.size:
        raise TransientError(f"{claim} of a file that it says has {span.size:,}.")
    if reply.length not in (None, span.end - span.start):
        raise TransientError(f"{claim} in a body of {reply.length:,} bytes.")
    return span


def read_span(reply: Reply, span: Span, view: memoryview) -> int:
    """Read as much of `span` as `view` holds, and give the count."""
    count = min(span.end - span.start, len(view))
    reply.fill(view[:count])
    undeclared_end = reply.length is None and count == span.end - span.start
    if undeclared_end and reply.read_some(memoryview(bytearray(1))):
        raise TransientError(
            f"{reply.url}: the server sent more than the {count:,} bytes it named."
        )
    return count
