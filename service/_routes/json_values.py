"""Encodes a tensor's JSON a piece at a time, since the text is far larger than the values."""

import threading
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import takewhile
from math import prod

from ...checkpoint._documents.listing import _json_values
from ...checkpoint._engine.source import Array
from .._support.replies import encode_json

_PIECE_VALUES = 16_384
_GZIP = 16 + zlib.MAX_WBITS
_NO_VALUES = b'"values":null'

# Encoding holds the interpreter. Threads that wait here do not compete for it with the event loop.
_turn = threading.Lock()


def json_count(shape: Sequence[int]) -> int:
    """Return how many things the JSON of an array lists. An empty one can be many empty lists."""
    return prod(takewhile(bool, shape))


def with_values(document: Mapping[str, object], values: Array, kind: str) -> Iterator[bytes]:
    """Yield the JSON of a tensor's document, with `values` in place of its own."""
    head, _, tail = encode_json({**document, "values": None}).partition(_NO_VALUES)
    yield head + b'"values":'
    yield from _nested(values, kind, b"")
    yield tail


def gzipped(pieces: Iterable[bytes]) -> Iterator[bytes]:
    packer = zlib.compressobj(1, wbits=_GZIP)
    yield from map(packer.compress, pieces)
    yield packer.flush()


def _nested(values: Array, kind: str, lead: bytes) -> Iterator[bytes]:
    """Yield `lead` and then the values, as many rows at a time as make a piece."""
    if json_count(values.shape) <= _PIECE_VALUES:
        yield lead + _text(values, kind)
        return
    rows = _PIECE_VALUES // json_count(values.shape[1:])
    for start in range(0, len(values), rows or 1):
        before = b"," if start else lead + b"["
        if rows:
            yield before + _text(values[start : start + rows], kind)[1:-1]
        else:
            yield from _nested(values[start], kind, before)
    yield b"]"


def _text(values: Array, kind: str) -> bytes:
    with _turn:
        return encode_json({"": _json_values(values, kind)}).removeprefix(b'{"":')[:-1]
