"""Reads zip archives: the directory from the end of the file, and each member as a blob.

    | local header | name | extra | data | ... | directory | zip64 end | locator | end record |

The directory says where each local header is, but the header's length is known only by reading
it. So listing costs a read or two, and finding a member's data costs one more.
"""

import struct
from collections.abc import Container, Iterator
from typing import NamedTuple

from ..._support.errors import CorruptCheckpoint, CutShort, UnsupportedFeature
from ..._support.limits import limits
from ..blob import Blob
from .checksum import ChecksummedBlob
from .deflate import InflatedBlob, check_inflated_metadata

MAGIC = b"PK\x03\x04"
EMPTY_MAGIC = b"PK\x05\x06"

_LOCAL = struct.Struct("<4s2xHH16xHH")
_ENTRY = struct.Struct("<4s4xHH4xIIIHHH8xI")
_END = struct.Struct("<4s6xHIIH")
_LOCATOR = struct.Struct("<4s4xQ4x")
_END64 = struct.Struct("<4s28xQQQ")
_TAIL = 0xFFFF + _END.size + _LOCATOR.size + _END64.size  # Room for the longest comment.
_SHORT_TAIL = 1024
_IN_ZIP64 = 0xFFFFFFFF
_STORED, _DEFLATED = 0, 8
_ENCRYPTED = 1


class ZipMember(NamedTuple):
    name: str
    size: int
    stored_size: int
    header_offset: int
    method: int
    flags: int
    crc: int


class ZipReader:
    def __init__(self, blob: Blob, kind: str = "a zip archive") -> None:
        """Read the directory. `kind` is what to call the file if that is missing."""
        self.blob = blob
        self._kind = kind
        self.unexplained = 0
        self.members: dict[str, ZipMember] = {}
        """In the directory's order, without folders."""
        self._opened: dict[tuple[str, bool], Blob] = {}
        for member in self._read_directory():
            if member.name in self.members:
                raise self._corrupt(f"the archive has two members named {member.name!r}")
            if not member.name.endswith("/"):
                self.members[member.name] = member

    def open(self, name: str, *, checked: bool = True) -> Blob:
        """Return a member, decompressed. If `checked`, reading all of it checks its CRC."""
        blob = self._opened.get((name, checked))
        if blob is None:
            blob = self._locate(name)
            if checked:
                what = f"{self.blob.url}: the member {name!r}"
                blob = ChecksummedBlob(blob, "CRC-32", self.members[name].crc, what)
            blob = self._opened.setdefault((name, checked), blob)
        return blob

    def read(self, name: str) -> bytes:
        """Read all of a member that holds metadata."""
        if member := self.members.get(name):
            what = f"{self.blob.url}: the member {name!r}"
            limits.check("header_bytes", member.size, f"{what}: its size")
            check_inflated_metadata(member.size, self.blob.size, what)
        return self.open(name).read()

    def verify(self, name: str) -> bool:
        """Check a member's CRC, as a `Check` does."""
        return self.open(name)._verify()

    def _locate(self, name: str) -> Blob:
        stored = self.stored(name, [_DEFLATED], f"{self.blob.url} ({name})")
        member = self.members[name]
        return InflatedBlob(stored, member.size) if member.method else stored

    def stored(self, name: str, methods: Container[int], url: str) -> Blob:
        """Return a member's bytes as they are stored: plain, or compressed in one of `methods`."""
        member = self.members.get(name)
        if member is None:
            raise self._corrupt(f"the archive has no member {name!r}")
        raw_name = name.encode(errors="surrogateescape")
        header = self.blob.read(member.header_offset, _LOCAL.size + len(raw_name))
        magic, flags, method, name_length, extra_length = _LOCAL.unpack_from(header)
        found = (magic, method, flags & _ENCRYPTED, name_length, header[_LOCAL.size :])
        if found != (MAGIC, member.method, member.flags & _ENCRYPTED, len(raw_name), raw_name):
            raise self._corrupt(f"the archive's directory and its header for {name!r} disagree")
        if member.flags & _ENCRYPTED or (member.method and member.method not in methods):
            how = "encrypted" if member.flags & _ENCRYPTED else f"in zip method {member.method}"
            raise UnsupportedFeature(
                f"{self.blob.url}: the member {name!r} is {how}, which cannot be read. "
                "Unpack the archive first."
            )
        start = member.header_offset + len(header) + extra_length
        stored = self.blob.window(start, member.stored_size, url)
        if member.method == _STORED and member.size != member.stored_size:
            raise self._corrupt(
                f"the member {name!r} declares {member.size:,} bytes "
                f"and stores {member.stored_size:,}"
            )
        return stored

    def _read_directory(self) -> Iterator[ZipMember]:
        count, size, offset = self._find_directory()
        limits.check("variables", count, f"{self.blob.url}: the number of members")
        limits.check("header_bytes", size, f"{self.blob.url}: the size of the zip directory")
        directory = self.blob.read(offset, size)
        at = seen = claimed = 0
        first = offset
        while at < size:
            if not directory.startswith(b"PK\x01\x02", at) or at + _ENTRY.size > size:
                raise self._corrupt(f"entry {seen:,} of the zip directory is damaged")
            _, flags, method, crc, stored, full, name_size, extra_size, comment_size, header = (
                _ENTRY.unpack_from(directory, at)
            )
            at += _ENTRY.size + name_size
            name = directory[at - name_size : at].decode(errors="surrogateescape")
            if _IN_ZIP64 in (full, stored, header):
                full, stored, header = _widen(directory[at : at + extra_size], full, stored, header)
            if header + stored > offset:
                raise self._corrupt(f"the member {name!r} runs past the end of the archive's data")
            claimed += stored
            if claimed > offset:  # Members that share one stream would multiply its expansion.
                raise self._corrupt(f"the archive's members overlap, at {name!r} or before it")
            at += extra_size + comment_size
            seen += 1
            first = min(first, header)
            yield ZipMember(name, full, stored, header, method, flags, crc)
        self.unexplained += first
        if (seen - count) % 0x10000:  # Some writers let a 16-bit count wrap round.
            raise self._corrupt(f"the zip directory has {seen:,} entries and declares {count:,}")

    def _find_directory(self) -> tuple[int, int, int]:
        """Find the first archive's directory. Saving twice to an open file appends a second."""
        stop, archives = self.blob.size, 1
        while True:
            count, size, offset, start, end = self._read_end(stop, archives == 1)
            if start <= 0 or self.blob.read(start, len(MAGIC)) != MAGIC:
                break
            stop, archives = start, archives + 1
            limits.check("shards", archives, f"{self.blob.url}: the number of archives in it")
        self.unexplained = self.blob.size - end + max(start, 0)
        if offset + size > self.blob.size:
            raise self._corrupt(
                f"the zip directory ends at byte {offset + size:,} of {self.blob.size:,}"
            )
        if count * _ENTRY.size > size:
            raise self._corrupt(f"the zip directory's {size:,} bytes cannot hold {count:,} entries")
        return count, size, offset

    def _read_end(self, stop: int, is_last: bool) -> tuple[int, int, int, int, int]:
        """Read the end records of the archive that ends by `stop`.

        Return its directory's count, size and offset, and where the archive starts and ends.
        """
        base = max(stop - (_TAIL if is_last else _SHORT_TAIL), 0)
        tail = self.blob.read(base, stop - base)
        at = tail.rfind(EMPTY_MAGIC, 0, len(tail) - _END.size + len(EMPTY_MAGIC))
        if at < 0 or len(tail) < _END.size:
            raise CutShort(
                f"{self.blob.url}: starts as {self._kind}, but the directory that should end its "
                f"{stop:,} bytes is missing."
            )
        _, count, size, offset, comment = _END.unpack_from(tail, at)
        end = min(base + at + _END.size + comment, stop)
        if at >= _LOCATOR.size and tail.startswith(b"PK\x06\x07", at - _LOCATOR.size):
            _, position = _LOCATOR.unpack_from(tail, at - _LOCATOR.size)
            if (
                at := tail.rfind(b"PK\x06\x06", 0, max(at - _LOCATOR.size - _END64.size + 4, 0))
            ) >= 0:
                _, count, size, offset = _END64.unpack_from(tail, at)
            if at < 0 or position != offset + size:
                raise self._corrupt("the zip64 end record is not where the archive says")
        return count, size, offset, base + at - offset - size, end

    def _corrupt(self, cause: str) -> CorruptCheckpoint:
        return CorruptCheckpoint(f"{self.blob.url}: {cause}.")


def _widen(extra: bytes, *fields: int) -> list[int]:
    """Return `fields`, taking those too large for 32 bits in order from the zip64 record."""
    at = 0
    while (record := struct.unpack_from("<HH", extra, at))[0] != 1:
        at += 4 + record[1]
    wide = list(struct.unpack_from(f"<{fields.count(_IN_ZIP64)}Q", extra, at + 4))
    return [wide.pop(0) if field == _IN_ZIP64 else field for field in fields]
