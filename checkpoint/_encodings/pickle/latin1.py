"""Reads bytes that were stored as text, as a pickle had to before protocol 3.

Each byte became one character, which UTF-8 spells in one byte or two. So offsets in the text are
known only after one pass over it, which notes where each piece begins.
"""

import codecs
from bisect import bisect_right

from ....fs import Blob
from ....fs._internal import WrappingBlob

_PIECE = 1 << 20


class Latin1Blob(WrappingBlob):
    def __init__(self, text: Blob) -> None:
        self._text = text
        self._starts, self._text_starts = [0], [0]
        while (offset := self._text_starts[-1]) < text.size:
            end = min(offset + _PIECE, text.size)
            piece, used = codecs.utf_8_decode(self._fetch(offset, end), None, end == text.size)
            self._starts.append(self._starts[-1] + len(piece))
            self._text_starts.append(offset + used)
        super().__init__(text, self._starts[-1])

    def _read_into(self, offset: int, view: memoryview) -> None:
        number = bisect_right(self._starts, offset) - 1
        skipped = offset - self._starts[number]
        while view:
            start, end = self._text_starts[number : number + 2]
            text = self._fetch(start, min(end, start + 2 * (skipped + len(view))))
            piece = codecs.utf_8_decode(text)[0][skipped : skipped + len(view)].encode("latin-1")
            view[: len(piece)] = piece
            view, number, skipped = view[len(piece) :], number + 1, 0

    def _fetch(self, start: int, end: int) -> bytearray:
        buffer = bytearray(end - start)
        self._text.read_into(start, buffer)
        return buffer
