"""Lists the members of a zip or a tar, under the names that the archive gives them."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from ..._support.errors import CorruptCheckpoint, CutShort, UnsupportedFeature
from ..._support.limits import limits
from ..blob import Blob
from .checksum import ChecksummedBlob
from .deflate import check_inflated_metadata
from .unpacked import Declared, UnpackedBlob, Unpacking
from .zip import ZipReader

_ZIP_METHODS = {8: "deflate", 12: "bzip2", 93: "zstd", 95: "xz"}
_TAR_BLOCK = 512
_MAX_TAR_HEADER = 1 << 20
_TAR_PADDING = 4 << 20  # `tar -b` chooses how far an archive is padded.


class Member(NamedTuple):
    """A file, a link, or a folder, which has neither `open` nor `link`."""

    name: str
    size: int = 0
    modified: float | None = None
    open: Callable[[str], Blob] | None = None
    """Given the URL to go by, returns the bytes. Their `_verify` tests the member's checksum."""
    link: str | None = None
    """Where a link leads, from its own folder."""


def zip_members(blob: Blob, unpacking: Unpacking, remarks: list[str]) -> Iterator[Member]:
    """Yield the files of a zip archive, and add to `remarks` what they do not account for."""
    try:
        reader = ZipReader(blob)
    except struct.error:
        raise CorruptCheckpoint(f"{blob.url}: the zip directory is damaged.") from None
    if reader.unexplained > 0:
        remarks.append(f"{reader.unexplained:,} bytes lie outside the archive")

    def open_member(name: str, place: int, url: str) -> Blob:
        member = reader.members[name]
        data = reader.stored(name, _ZIP_METHODS, url)
        # `torch.save` can be told to compute none, and then writes 0.
        crc = None if member.size and not member.crc else member.crc
        if member.method:
            declared = Declared(member.size, crc, blob, place)
            return UnpackedBlob(data, _ZIP_METHODS[member.method], unpacking, declared)
        return data if crc is None else ChecksummedBlob(data, "CRC-32", crc, f"{url}: the member")

    place = 0
    for name, member in reader.members.items():
        # Some tools for Windows write its own separator.
        yield Member(name.replace("\\", "/"), member.size, None, partial(open_member, name, place))
        place += (member.size + 1) * bool(member.method)
    limits.check_expansion(place, unpacking.stored_bytes, f"{blob.url}: its members")


class _TarFile:
    """What `tarfile` needs of a file. It asks for as long a name as a header declares."""

    def __init__(self, blob: Blob) -> None:
        self._blob, self._position = blob, 0

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> None:
        self._position = position

    def read(self, count: int) -> bytes:
        url, start, size = self._blob.url, self._position, self._blob.size
        if not 0 <= count <= _MAX_TAR_HEADER or start < 0:
            raise CorruptCheckpoint(f"{url}: a tar header declares {count:,} bytes for itself.")
        if start + count > size:
            raise CutShort(f"{url}: the tar archive goes on past its {size:,} bytes.")
        self._position += count
        return self._blob.read(start, count)


def tar_members(blob: Blob, unpacking: Unpacking, remarks: list[str]) -> Iterator[Member]:
    """Yield the members of a tar archive, and add to `remarks` what they do not account for."""
    import tarfile

    def refuse(url: str) -> Blob:
        raise UnsupportedFeature(f"{url}: is stored as a sparse file, which cannot be read.")

    file: Any = _TarFile(blob)
    count = end = 0
    try:
        archive = tarfile.TarFile(fileobj=file, encoding="utf-8")
        while (info := archive.next()) is not None:
            archive.members.clear()  # type: ignore[attr-defined]
            if info.size < 0 or archive.offset <= end:
                raise ValueError("a negative size")
            count, end = count + 1, archive.offset
            limits.check("variables", count, f"{blob.url}: the number of members")
            what = f"{blob.url}: the list of its members"
            check_inflated_metadata(count * _TAR_BLOCK, unpacking.stored_bytes, what)
            member = Member(info.name, info.size, info.mtime if abs(info.mtime) < 2**35 else None)
            if info.isreg():
                window = partial(blob.window, info.offset_data, info.size)
                yield member._replace(open=refuse if info.issparse() else window)
            elif info.issym():
                yield member._replace(link=info.linkname)
            elif info.islnk():  # It names its target from the top.
                depth = sum(x not in ("", ".") for x in info.name.split("/")) - 1
                yield member._replace(link="../" * depth + info.linkname.lstrip("/"))
            elif info.isdir():
                yield member
    except CutShort:
        raise
    except (tarfile.TarError, ValueError, IndexError, OverflowError, RecursionError):
        pass  # As `tarfile` itself does at most bad headers. No end marker will be found there.
    rest = blob.read(end, min(_TAR_PADDING, blob.size - end)) if end < blob.size else b""
    if not rest.startswith(bytes(_TAR_BLOCK)):
        raise CorruptCheckpoint(f"{blob.url}: the tar header at byte {end:,} is damaged.")
    if rest.strip(b"\0") or end + len(rest) < blob.size:
        remarks.append(f"{blob.size - end:,} bytes follow the end of the archive")
