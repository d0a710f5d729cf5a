"""Computes the cryptographic digests of a whole file, in one pass."""

import hashlib
from collections.abc import Iterable
from functools import partial

from ...fs import Blob
from ...fs._internal import add_progress, holding, parallel_each

GIT_BLOB = "git-sha1"
"""SHA-1 as Git computes it, over the file's length and then its bytes."""

_PIECE_BYTES = 2 << 20
_MAX_PIECES_AT_ONCE = 8


def file_digests(blob: Blob, algorithms: Iterable[str]) -> dict[str, str]:
    """Return the hexadecimal digest for each of hashlib's `algorithms`, or `GIT_BLOB`."""
    states = {
        name: hashlib.new("sha1", b"blob %d\0" % blob.size, usedforsecurity=False)
        if name == GIT_BLOB
        else hashlib.new(name, usedforsecurity=False)
        for name in algorithms
    }
    width = min(blob._io.small_width, blob._width, _MAX_PIECES_AT_ONCE)
    step = max(min(width * _PIECE_BYTES, blob.size), 1)
    with holding(step):
        buffer = memoryview(bytearray(step))
        for start in range(0, blob.size, step):
            view = buffer[: blob.size - start]
            pieces = range(0, len(view), _PIECE_BYTES)
            parallel_each(partial(_read_piece, blob, start, view), pieces, width)
            for state in states.values():
                state.update(view)
            add_progress(len(view))
    return {name: state.hexdigest() for name, state in states.items()}


def _read_piece(blob: Blob, start: int, view: memoryview, at: int) -> None:
    blob.read_into(start + at, view[at : at + _PIECE_BYTES])
