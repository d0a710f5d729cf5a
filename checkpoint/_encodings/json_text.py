"""Reads the JSON documents that describe a checkpoint: headers, indexes, array metadata."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import jiter

from ...fs import Blob, limits
from .._support.errors import CorruptCheckpoint

_PART_BYTES = 512 << 10
_WINDOW_BYTES = 8 << 20
_PIECE_BYTES = 16 << 10  # Its objects are gone before the garbage collector would walk them.
_BETWEEN_MEMBERS = re.compile(rb'\}\s*,(?=\s*")')


def read_json(blob: Blob, *, is_shallow: bool = False) -> Any:
    """Read a document. One that `is_shallow`, with objects two deep at most, is read faster."""
    limits.check("header_bytes", blob.size, f"{blob.url}: its size")
    # An index of many shards has megabytes, and each connection only so much bandwidth.
    parts = ((at, min(_PART_BYTES, blob.size - at)) for at in range(0, blob.size, _PART_BYTES))
    data = b"".join(blob.read_ranges(parts))
    if is_shallow and (members := _object(data)):
        inner = sum(len(value) for value in members.values() if isinstance(value, dict))
        if _repeats_no_key(data, len(members) + inner):
            return members
    return parse_json(data, blob.url)


def parse_json(data: bytes, what: str) -> Any:
    """Parse a document, refusing a repeated key. `what` names the file."""
    try:
        return jiter.from_json(data, catch_duplicate_keys=True)
    except ValueError:
        import json

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        mapping = dict(pairs)
        if len(mapping) < len(pairs):
            raise repeated_key(Counter(key for key, _ in pairs).most_common(1)[0][0], what)
        return mapping

    # Python's own parser has the last word, since it also takes a byte-order mark and UTF-16.
    try:
        return json.loads(data, object_pairs_hook=unique)
    except ValueError as error:
        raise CorruptCheckpoint(f"{what}: is not valid JSON ({error}).") from None


def repeated_key(key: str, what: str) -> CorruptCheckpoint:
    return CorruptCheckpoint(f"{what}: the key {key!r} appears more than once.")


def read_object_in_pieces(
    blob: Blob, what: str, fields: int, free_form: str
) -> Iterator[dict[str, Any]]:
    """Parse one large object of objects a few members at a time, in bounded memory.

    The text is cut wherever a member seems to end. If the piece then parses, it did end there, and
    otherwise a longer piece is tried. The caller must check that each member but `free_form` has
    at least `fields` keys, and that no two pieces share a key.
    """
    text, text_offset, at, opening, least = b"", 0, 0, b"", _PIECE_BYTES
    while True:
        if cut := _BETWEEN_MEMBERS.search(text, at + least):
            piece = b"%b%b}" % (opening, text[at : cut.start() + 1])
            if (members := _members(piece, what, fields, free_form)) is None:
                least = 2 * len(piece)
            else:
                yield members
                at, opening, least = cut.end(), b"{", _PIECE_BYTES
        elif unread := blob.size - text_offset - len(text):
            more = blob.read(blob.size - unread, min(max(_WINDOW_BYTES, len(text) - at), unread))
            text, text_offset, at = text[at:] + more, text_offset + at, 0
        else:
            break
    last = opening + text[at:]
    if (members := _members(last, what, fields, free_form)) is None:
        # Padded, so that an error gives its place in the whole text.
        members = parse_json(last.rjust(blob.size), what)
    if not isinstance(members, dict):
        raise CorruptCheckpoint(f"{what}: is not a JSON object.")
    yield members


def _members(piece: bytes, what: str, fields: int, free_form: str) -> Any:
    if (members := _object(piece)) is None:
        return None
    if free_form not in members and _repeats_no_key(piece, (1 + fields) * len(members)):
        return members
    return parse_json(piece, what)


def _object(data: bytes) -> dict[str, Any] | None:
    try:
        members = jiter.from_json(data, cache_mode=False)
    except ValueError:
        return None
    return members if isinstance(members, dict) else None


def _repeats_no_key(data: bytes, keys: int) -> bool:
    """Tell whether the text has no more than `keys` keys, by its colons, which halves the time."""
    return data.count(b":") == keys
