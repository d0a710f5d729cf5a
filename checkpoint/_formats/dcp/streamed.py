"""Opens a chunk's archive from its front, so that a compressed one is decoded only once.

    | data.pkl | ... | byteorder | data/0: the values | version | ... | directory |
    each member: | local header | name | extra | data | PK 7 8 | CRC | size | size |

The directory is at the end of a stream whose length nothing records. But `torch.save` puts all
that describes the values before them, and the index gives their size. Once they have all been
read, the directory is next in the stream: it must agree, and it has their CRC.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator

from ....fs import Blob
from ....fs._internal import (
    BytesBlob,
    ChecksummedBlob,
    ForkSafeLock,
    JoinedBlob,
    WrappingBlob,
    ZipMember,
)
from ..._encodings.zip import MAGIC, ZipArchive
from ..._encodings.zstd import ZstdBlob
from ..._support.errors import CorruptCheckpoint

END_BYTES = 64 << 10
"""How much of an archive may lie before its values, and how much after them."""

_LOCAL = struct.Struct("<4s2xHH16xHH")
_DESCRIPTOR = struct.Struct("<4sIII")
_HAS_DESCRIPTOR = 8


def from_the_front(stream: ZstdBlob, nbytes: int) -> StreamedArchive | None:
    """Open an archive whose values take `nbytes`, unless it is not laid out as usual.

    `stream` is taken to be `2 * END_BYTES` longer than the values, which are over `END_BYTES`.
    """
    head, at = stream.read(0, END_BYTES), 0
    members: list[ZipMember] = []
    while head.startswith(MAGIC, at) and at + _LOCAL.size <= len(head):
        _, flags, method, name_size, extra_size = _LOCAL.unpack_from(head, at)
        name = head[at + _LOCAL.size :][:name_size].decode(errors="surrogateescape")
        start = at + _LOCAL.size + name_size + extra_size
        if method or not flags & _HAS_DESCRIPTOR or start > len(head):
            break
        if name.endswith("/data/0"):
            needed = {name.removesuffix("data/0") + each for each in ("data.pkl", "byteorder")}
            if not needed <= {each.name for each in members}:
                break
            values = ZipMember(name, nbytes, nbytes, at, method, flags, 0)
            return StreamedArchive(stream, head, [*members, values], start)
        if (end := head.find(b"PK\x07\x08", start, len(head) - _DESCRIPTOR.size)) < 0:
            break
        _, crc, _, size = _DESCRIPTOR.unpack_from(head, end)
        if size != end - start:
            break
        members.append(ZipMember(name, size, size, at, method, flags, crc))
        at = end + _DESCRIPTOR.size
    return None


class StreamedArchive(ZipArchive):
    """The members up to the values, which are the last of `members` and lie at `start`."""

    def __init__(self, stream: ZstdBlob, head: bytes, members: list[ZipMember], start: int) -> None:
        self._stream, self._front, self._head = stream, members, head[:start]
        self._lock = ForkSafeLock()  # Makes threads share one read of the stream's end.
        self._whole: ZipArchive | None = None
        end = start + members[-1].size
        body = stream.window(len(head), end - len(head))
        super().__init__(JoinedBlob([stream.known(0, head), body]))
        self._values = _Values(self, members[-1].name)

    def open(self, name: str, *, checked: bool = True) -> Blob:
        return self._values if name == self._front[-1].name else super().open(name, checked=checked)

    def verify_all(self) -> bool:
        """Check every member's CRC, and return whether each has one."""
        checksummed = [self._values._verify()]
        whole = self.whole()
        for name, member in whole.members.items():
            if name != self._front[-1].name:
                checksummed.append(whole.open(name, checked=bool(member.crc))._verify())
        return all(checksummed)

    def whole(self) -> ZipArchive:
        """Return the archive as its directory has it, but with zeros for values."""
        with self._lock:
            if self._whole is None:
                url, values = self.blob.url, self._front[-1]
                if len(tail := self._stream.rest(self.blob.size)) > END_BYTES:
                    raise CorruptCheckpoint(f"{url}: over {END_BYTES:,} bytes follow its values.")
                zeros = _Zeros(self.blob, values.size)
                whole = ZipArchive(
                    JoinedBlob([BytesBlob(self._head, url), zeros, BytesBlob(tail, url)])
                )
                listed = [*whole.members.values()][: len(self._front)]
                if [each[:-1] for each in listed] != [each[:-1] for each in self._front]:
                    raise CorruptCheckpoint(f"{url}: the archive's directory and headers disagree.")
                self._whole = whole
            return self._whole

    def _read_directory(self) -> Iterator[ZipMember]:
        return iter(self._front)


class _Values(ChecksummedBlob):
    """Values whose CRC is known only once they have been read. A CRC of 0 was not computed."""

    def __init__(self, archive: StreamedArchive, name: str) -> None:
        url = archive.blob.url
        stored = archive.stored(name, (), f"{url} ({name})")
        super().__init__(stored, "CRC-32", 0, f"{url}: the member {name!r}")
        self._archive, self._name = archive, name

    def _verify(self) -> bool:
        return super()._verify() and bool(self._expected)

    def _refuse_mismatch(self) -> None:
        if self._computed is not None and (crc := self._archive.whole().members[self._name].crc):
            self._expected = crc
            super()._refuse_mismatch()


class _Zeros(WrappingBlob):
    def _read_into(self, offset: int, view: memoryview) -> None:
        view[:] = bytes(len(view))
