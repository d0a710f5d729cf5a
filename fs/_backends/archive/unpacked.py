"""Reads a compressed stream as a blob, through a temporary copy of what has been decoded.

A stream can only be decoded from its start, and most decoders cannot save their state. Formats read
a directory at the end and then go back, `diff` follows another file's order, and `convert` its
own. With the copy, all of that together costs one pass, and a few megabytes of memory.

The copy has no name, so it goes with the process however that ends. Runs of zeros are holes in it.
"""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from time import monotonic
from typing import NamedTuple

from ..._scheduler.io_profile import LOCAL_IO
from ..._scheduler.job import Progress
from ..._scheduler.watching import unpacking_watcher
from ..._support.errors import CkptlensError, CorruptCheckpoint, NoRoom, check_checksum
from ..._support.fork import ForkSafeLock
from ..._support.keeper import Shelf
from ..._support.limits import limits
from ..blob import Blob, WrappingBlob
from .checksum import crc
from .codecs import PIECE_BYTES, Input, decode
from .deflate import check_inflated_metadata

_ZEROS = bytes(4 << 20)
_KEPT_FREE = 256 << 20  # Other programs need the temporary folder too.
_FREE_CHECK_BYTES = 64 << 20
_IDLE_SECONDS = 30
_WORTH_WATCHING = 32 << 20
_WORTH_A_NOTE = 1 << 20
_DECODER_BYTES = {"deflate": 64 << 10, "bzip2": 4 << 20}
_OTHER_DECODER_BYTES = 8 << 20  # The usual window of xz, and the largest usual one of zstd.
_RESTART_GROWTH = 4
_UNKNOWN = 1 << 64  # As a size. No archive can declare it.

_Steps = Iterator[tuple[int, Input]]

_last_used: weakref.WeakKeyDictionary[Unpacking, float] = weakref.WeakKeyDictionary()
_last_used_lock = ForkSafeLock()


def _release_an_idle_one() -> bool:
    """Make room, if a copy has lain unread for a while, as those in the service's cache do."""
    with _last_used_lock:
        oldest = min(_last_used, key=_last_used.__getitem__, default=None)
        if oldest is None or monotonic() - _last_used[oldest] < _IDLE_SECONDS:
            return False
        del _last_used[oldest]
    oldest.release()
    return True


def _is_zeros(data: bytes) -> bool:
    view, step = memoryview(data), len(_ZEROS)
    return all(_ZEROS.startswith(view[at : at + step]) for at in range(0, len(view), step))


class Stream(NamedTuple):
    kind: str
    stored_bytes: int
    is_checked: bool
    """Whether the stream has a checksum of its own, which has passed."""


class Unpacking:
    """What everything unpacked from one stored file shares, however deeply it is nested."""

    def __init__(self, stored: Blob) -> None:
        self.url, self.stored_bytes = stored.url, stored.size
        self.is_parsed = False
        """Whether `Blob.read` gives metadata, which expands again as it is parsed."""
        self.streams: dict[str, Stream] = {}
        """Those that have been decoded to their end, by URL."""
        self._lock = ForkSafeLock()  # Guards the rest.
        self._expanded = 0
        self._copies: dict[object, _Copy] = {}

    def add_bytes(self, count: int) -> None:
        with self._lock:
            limits.check_expansion(self._expanded + count, self.stored_bytes, f"{self.url}: it")
            self._expanded += count

    def mark_used(self) -> None:
        with _last_used_lock:
            _last_used[self] = monotonic()

    def copy_for(self, owner: object) -> _Copy:
        self.mark_used()
        with self._lock:
            if owner not in self._copies:
                self._copies[owner] = _Copy(self.url)
            return self._copies[owner]

    @property
    def disk_bytes(self) -> int:
        """The size of its copies, holes included."""
        with self._lock:
            copies = list(self._copies.values())
        return sum(each.done for copy in copies for each in list(copy.passes.values()))

    def release(self) -> None:
        """Give back the disk space. Whatever is read afterwards is decoded again."""
        with self._lock:
            self._copies.clear()


class _Copy:
    """A temporary file that holds the streams of one archive, each at a place of its own."""

    def __init__(self, url: str) -> None:
        import tempfile

        self._url = url
        self._lock = ForkSafeLock()  # Guards the file's position, where reads have to use it.
        self._unchecked = 0
        self.passes: dict[int, _Pass] = {}
        self.paused: Shelf[int, _Steps] = Shelf()
        """The decoders of the streams that are partly decoded, by place."""
        with self.explained():
            self._folder = tempfile.gettempdir()
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def write(self, offset: int, data: bytes) -> None:
        if _is_zeros(data):
            return
        self._unchecked += len(data)
        if self._unchecked > _FREE_CHECK_BYTES:
            import shutil

            self._unchecked = 0
            while shutil.disk_usage(self._folder).free < _KEPT_FREE:
                if not _release_an_idle_one():
                    raise self._failed("the disk is nearly full")
        view = memoryview(data)
        while view:
            if hasattr(os, "pwrite"):  # A forked child shares the file's position.
                count = os.pwrite(self._file.fileno(), view, offset)
            else:
                with self._lock:
                    self._file.seek(offset)
                    count = self._file.write(view)
            view, offset = view[count:], offset + count

    def read_into(self, offset: int, view: memoryview) -> None:
        while view:
            if hasattr(os, "preadv"):
                count = os.preadv(self._file.fileno(), [view], offset)
            else:
                with self._lock:
                    self._file.seek(offset)
                    count = self._file.readinto(view)
            if not count:  # Zeros at the end were never written.
                count = min(len(view), len(_ZEROS))
                view[:count] = memoryview(_ZEROS)[:count]
            view, offset = view[count:], offset + count

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except CkptlensError:
            raise
        except OSError as error:
            raise self._failed(error.strerror) from None

    def _failed(self, cause: str | None) -> NoRoom:
        return NoRoom(
            f"{self._url}: is compressed, and its temporary copy failed: {cause}. "
            "Set TMPDIR to a folder with room for it."
        )


class _Pass:
    """How far the decoding of one stream has got."""

    def __init__(self) -> None:
        self.lock = ForkSafeLock()  # Held while decoding. What lies before `done` needs no lock.
        self.done = 0


class Declared(NamedTuple):
    """What an archive says of a compressed member, and where the member's copy is to go."""

    size: int
    crc: int | None = None
    owner: object = None
    """The members of one owner share a temporary file."""
    place: int = 0
    """Where in that file this one starts."""


class UnpackedBlob(WrappingBlob):
    """What `stored` expands to. Its last byte can be read only once its checksum has passed.

    If its size is `declared`, it is decoded only as far as it is read. Otherwise it is decoded now.
    """

    def __init__(
        self, stored: Blob, kind: str, unpacking: Unpacking, declared: Declared | None = None
    ) -> None:
        size, self._crc, owner, self._place = declared or Declared(_UNKNOWN)
        super().__init__(stored, size)
        self.is_local = stored.is_local or declared is None
        self._io, self._in_turn = LOCAL_IO, False
        self._stored, self._kind, self._unpacking = stored, kind, unpacking
        self._owner = owner or object()
        self._damage: CkptlensError | None = None
        if declared is None:
            self._decoded_to(size)
        else:
            unpacking.add_bytes(size)

    def _verify(self) -> bool:
        self._decoded_to(self.size)
        return self._crc is not None

    def _read(self, offset: int, length: int) -> bytes:
        if self._unpacking.is_parsed:
            what = f"{self.url}: its metadata"
            check_inflated_metadata(length, self._unpacking.stored_bytes, what)
        return super()._read(offset, length)

    def _read_into(self, offset: int, view: memoryview) -> None:
        copy = self._decoded_to(offset + len(view))
        with copy.explained():
            copy.read_into(self._place + offset, view)

    def _decoded_to(self, end: int) -> _Copy:
        """Return the copy, once it holds all before `end`."""
        copy = self._unpacking.copy_for(self._owner)
        state = copy.passes.get(self._place) or copy.passes.setdefault(self._place, _Pass())
        if end <= state.done:
            return copy
        watcher = unpacking_watcher.get() if end - state.done > _WORTH_WATCHING else None
        with state.lock, copy.explained(), (watcher or _unwatched)(self.url) as report:
            if self._damage is not None:  # Decoding up to it again for each read is quadratic.
                raise type(self._damage)(*self._damage.args)
            if min(end, self.size) <= state.done:
                return copy
            # It starts afresh after a failed request, or if its decoder had to make room. It then
            # goes well past where it was, so that all such starts add up to about one more pass.
            if (steps := copy.paused.take(self._place)) is None:
                steps, end = (
                    self._decode(weakref.proxy(copy)),
                    max(end, _RESTART_GROWTH * state.done),
                )
            try:
                while state.done < min(end, self.size):
                    done, source = next(steps)
                    state.done = max(state.done, done)
                    report(source.position, self._stored.size)
            except CorruptCheckpoint as error:
                self._damage = type(error)(*error.args)
                raise
            if state.done < self.size:
                decoder_bytes = _DECODER_BYTES.get(self._kind, _OTHER_DECODER_BYTES)
                nbytes = source.held_bytes + min(decoder_bytes + PIECE_BYTES, state.done * 2)
                copy.paused.put(self._place, steps, nbytes)
        return copy

    def _decode(self, copy: _Copy) -> _Steps:
        """Fill the copy, yielding how much of it may be read, and the decoder's input."""
        source, done, computed, is_blank = Input(self._stored), 0, 0, True
        for piece in decode(self._kind, source):
            if self.size == _UNKNOWN:
                self._unpacking.add_bytes(len(piece))
                # The usual bomb, which in gzip stays just under the ratio that honest files reach.
                if is_blank := is_blank and _is_zeros(piece):
                    what = f"{self.url}: the number of zeros that it starts with, so far,"
                    limits.check("expansion_bytes", done, what)
            elif done + len(piece) > self.size:
                raise self._wrong_size(f"over {self.size:,}")
            if self._crc is not None:
                computed = crc("CRC-32", piece, computed)
            self._unpacking.mark_used()
            copy.write(self._place + done, piece)
            done += len(piece)
            if done < self.size:
                yield done, source
        if self.size == _UNKNOWN:
            self.size = done
        elif done < self.size:
            raise self._wrong_size(f"{done:,}")
        elif self._stored.size > _WORTH_A_NOTE:
            self._unpacking.streams.setdefault(self.url, Stream(self._kind, source.position, False))
        if self._crc is not None:
            check_checksum(self._crc, computed, "CRC-32", f"{self.url}: the member", self.url)
        yield done, source

    def _wrong_size(self, found: str) -> CorruptCheckpoint:
        return CorruptCheckpoint(
            f"{self.url}: decompresses to {found} bytes, where {self.size:,} are declared."
        )


def _unwatched(url: str) -> AbstractContextManager[Progress]:
    return nullcontext(lambda done, total: None)
