"""Encoded replies: strict JSON, gzip, entity tags and the choice of a media type."""

import gzip
import hashlib
import json
from collections.abc import Mapping, Sequence
from functools import lru_cache

import pydantic_core
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ...checkpoint._documents.json_pieces import json_pieces
from ...checkpoint._documents.table import Table
from ...fs._internal import VERSION

_WORTH_COMPRESSING = 1024
_QUICK_ABOVE = 1 << 20

VERSION_HEADER = b"x-checkpoint-version"

REVALIDATE = "private, no-cache"
"""A client may keep a reply, but must ask whether its tag still holds."""


def encode_json(document: Mapping[str, object]) -> bytes:
    if any(isinstance(value, Table) for value in document.values()):
        return b"".join(map(str.encode, json_pieces(document, compact=True)))
    try:
        return pydantic_core.to_json(document, inf_nan_mode="strings")
    except pydantic_core.PydanticSerializationError:
        # A name holds a lone surrogate, which only an escape can carry.
        return json.dumps(document, allow_nan=False, separators=(",", ":")).encode()


def header(scope: Scope, name: bytes) -> str:
    """Return a request header by its lower-case name, with repeats joined."""
    values = []
    for key, value in scope["headers"]:
        if key == name:
            values.append(value)
    return b",".join(values).decode("latin-1") if values else ""


def entity_tag(*facts: object) -> str:
    """Return an ETag for `facts`. It is weak, since it covers a reply plain and compressed."""
    return f'W/"{hashlib.sha256(ascii((VERSION, facts)).encode()).hexdigest()[:32]}"'


def client_has(scope: Scope, tag: str) -> bool:
    held = header(scope, b"if-none-match")
    return bool(held) and (held == "*" or tag.removeprefix("W/") in held)


def preferred(accept: str, offers: Sequence[str]) -> str | None:
    """Return the offer that an Accept or Accept-Encoding header rates highest, or first."""
    ratings = {}
    for choice in accept.lower().replace(" ", "").split(","):
        name, _, quality = choice.partition(";q=")
        try:
            ratings[name.partition(";")[0]] = float(quality or 1)
        except ValueError:
            continue

    def rating(offer: str) -> tuple[float, bool]:
        names = (offer, f"{offer.partition('/')[0]}/*", "*/*", "*")
        return next((ratings[name] for name in names if name in ratings), 0), offer in ratings

    best = max(offers, key=rating)
    return best if rating(best)[0] > 0 else None


class Reply(Response):
    """A body that is encoded once, off the event loop, and can be sent to any number of clients.

    With a tag it answers 304 to those that have it, so `body` may be empty if all of them do.
    """

    def __init__(
        self,
        body: bytes,
        tag: str | None = None,
        media_type: str = "application/json",
        disposition: str | None = None,
    ) -> None:
        self._tag = tag
        headers = {"vary": "Accept, Accept-Encoding", "cache-control": REVALIDATE}
        if tag:
            headers["etag"] = tag
        if disposition:
            headers["content-disposition"] = disposition
        super().__init__(body, 200, headers, media_type)
        self._unchanged = Response(None, 304, headers)
        self._compressed: Response | None = None
        self.nbytes = len(body)
        if len(body) >= _WORTH_COMPRESSING:
            packed = gzip.compress(body, 1 if len(body) > _QUICK_ABOVE else 5, mtime=0)
            headers["content-encoding"] = "gzip"
            self._compressed = Response(packed, 200, headers, media_type)
            self.nbytes += len(packed)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        chosen: Response = self
        if self._tag and client_has(scope, self._tag):
            chosen = self._unchanged
        elif self._compressed and _accepts_gzip(header(scope, b"accept-encoding")):
            chosen = self._compressed
        headers = list(chosen.raw_headers)  # Middleware edits the list that it is given.
        await send(
            {"type": "http.response.start", "status": chosen.status_code, "headers": headers}
        )
        await send({"type": "http.response.body", "body": chosen.body})


@lru_cache(maxsize=16)
def _accepts_gzip(accept_encoding: str) -> bool:
    return preferred(accept_encoding, ["gzip"]) is not None
