"""Encodes a document as JSON a piece at a time, so that its long lists are never held twice."""

from collections.abc import Iterator, Mapping
from itertools import islice
from json import JSONEncoder

from .table import PAGE_ROWS, Table


def json_pieces(document: Mapping[str, object], *, compact: bool = False) -> Iterator[str]:
    """Yield strict JSON, in ASCII. A value that is a `Table` or an iterator becomes a list."""
    encoder = JSONEncoder(allow_nan=False, separators=(",", ":") if compact else None)
    comma = encoder.item_separator
    yield "{"
    for position, (key, value) in enumerate(document.items()):
        yield f"{comma if position else ''}{encoder.encode(key)}{encoder.key_separator}"
        if isinstance(value, Table | Iterator):
            yield "["
            for number, page in enumerate(_pages(value, encoder)):
                yield from (comma, page) if number else (page,)
            yield "]"
        else:
            yield encoder.encode(value)
    yield "}"


def _pages(entries: Table[object] | Iterator[object], encoder: JSONEncoder) -> Iterator[str]:
    if isinstance(entries, Table):
        yield from entries.json_pages(encoder)
    else:
        while page := list(islice(entries, PAGE_ROWS)):
            yield encoder.encode(page)[1:-1]
