"""Reads a deflate stream as a blob.

Deflate can only be decoded from its start. The decoder's state is saved at intervals and where
recent reads ended, so reading in order costs one pass and going back costs one interval.
A reader that keeps going back gets states closer together, which are worth their memory then.
"""

import zlib
from collections.abc import Iterator
from typing import NamedTuple

from ..._scheduler.job import holding
from ..._support.errors import CorruptCheckpoint
from ..._support.keeper import Shelf
from ..._support.limits import limits
from ..blob import Blob, WrappingBlob

_MAX_RATIO = 1032  # The most that deflate can expand.
_MIN_INTERVAL = 16 << 20
_MIN_FINE_INTERVAL = 256 << 10
_STEPS_BACK_BEFORE_FINE = 8
_MAX_LANDMARKS = 256
_MAX_RECENT = 8
_STATE_BYTES = 40 << 10  # Besides the input that the decoder has not used.
_MAX_FETCH = 4 << 20
_FEED = 64 << 10  # The decoder copies its unused input after each call, so it gets little.
_MAX_OUTPUT = 1 << 20
_PARSED_COST = 32  # Bytes of Python objects that a byte of JSON or an attribute can become.


def check_inflated_metadata(size: int, archive_size: int, what: str) -> None:
    """Refuse metadata that inflates too far. Unlike values, it expands again as it is parsed."""
    limits.check_expansion(size * _PARSED_COST, archive_size, f"{what}, once parsed,")


class _State(NamedTuple):
    position: int
    consumed: int
    decoder: "zlib._Decompress"


class InflatedBlob(WrappingBlob):
    """A blob of the `size` bytes that the raw deflate stream in `stored` expands to."""

    def __init__(self, stored: Blob, size: int) -> None:
        super().__init__(stored, size)
        if size > (stored.size + 1) * _MAX_RATIO:
            raise CorruptCheckpoint(
                f"{stored.url}: {stored.size:,} compressed bytes cannot hold the {size:,} declared."
            )
        self._in_turn = True
        self._stored = stored
        self._interval = max(_MIN_INTERVAL, size // _MAX_LANDMARKS)
        self._fine_interval = max(_MIN_FINE_INTERVAL, size // _MAX_LANDMARKS)
        self._last_offset = self._steps_back = 0  # Only hints, so threads may race on them.
        # By position, and whether a read ended there. They are copied before use.
        self._saved: Shelf[tuple[int, bool], _State] = Shelf()

    def _read_into(self, offset: int, view: memoryview) -> None:
        with holding(min(len(view), _MAX_FETCH) + min(len(view), _MAX_OUTPUT)):
            self._inflate(offset, view)

    def _inflate(self, offset: int, view: memoryview) -> None:
        end = offset + len(view)
        position, consumed, decoder = self._state_before(offset)
        pieces = self._stored_pieces(consumed, end - position)
        self._steps_back += offset < self._last_offset
        self._last_offset = offset
        is_erratic = self._steps_back > _STEPS_BACK_BEFORE_FINE
        pending = b""
        while position < end:
            # With no input left, the decoder may still hold output.
            fed = pending or next(pieces, b"")
            goal = offset if position < offset else end
            interval = self._fine_interval if is_erratic and position < offset else self._interval
            landmark = position - position % interval + interval
            try:
                data = decoder.decompress(fed, min(min(goal, landmark) - position, _MAX_OUTPUT))
            except zlib.error as error:
                raise CorruptCheckpoint(f"{self.url}: cannot be decompressed ({error}).") from None
            if not data and (decoder.eof or not fed):
                raise CorruptCheckpoint(
                    f"{self.url}: decompresses to {position:,} bytes, not {self.size:,}."
                )
            pending = decoder.unconsumed_tail
            consumed += len(fed) - len(pending)
            if position >= offset:
                view[position - offset : position - offset + len(data)] = data
            position += len(data)
            if position == landmark < self.size:
                self._save(_State(position, consumed, decoder.copy()), is_recent=False)
        # A state is worth its memory only if starting over would cost something.
        if _FEED <= position < self.size:
            self._save(_State(position, consumed, decoder), is_recent=True)
            for key in [key for key in self._saved.in_stock() if key[1]][:-_MAX_RECENT]:
                self._saved.take(key)

    def _save(self, state: _State, *, is_recent: bool) -> None:
        nbytes = _STATE_BYTES + len(state.decoder.unconsumed_tail)
        self._saved.put((state.position, is_recent), state, nbytes)

    def _state_before(self, offset: int) -> _State:
        usable = [key for key in self._saved.in_stock() if key[0] <= offset]
        if usable and (nearest := self._saved.get(max(usable))):
            return nearest._replace(decoder=nearest.decoder.copy())
        return _State(0, 0, zlib.decompressobj(-zlib.MAX_WBITS))

    def _stored_pieces(self, start: int, wanted: int) -> Iterator[bytes]:
        step = min(wanted + 1024, _MAX_FETCH)
        while start < self._stored.size:
            fetched = memoryview(bytearray(min(step, self._stored.size - start)))
            self._stored.read_into(start, fetched)
            for at in range(0, len(fetched), _FEED):
                yield bytes(fetched[at : at + _FEED])
            start += len(fetched)
            step = min(2 * step, _MAX_FETCH)
