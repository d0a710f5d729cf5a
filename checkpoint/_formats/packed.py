"""Opens what is wrapped around a checkpoint: an archive, compression, or a cut into byte ranges.

An archive becomes a folder. The other two become the file inside, which keeps its place and URL, so
that what lies beside it is found. No format knows of any of them.
"""

import re
from typing import NoReturn

from ...fs import Blob, limits
from .._support.errors import CutShort, OtherKind
from .base import Format
from .target import Target

_PART = r"(?is)(.+)(\.part)(\d{1,9})(of)(\d{1,9})"


class _Packed(Format):
    """Stands for the format of a file that has to be unpacked to tell."""

    name = ""

    def sniff(self, file: Target) -> bool:
        from ...fs._internal import packing_of

        return part_number(file.name) is not None or packing_of(file.head) is not None

    def open(self, target: Target) -> NoReturn:
        raise OtherKind(f"{target.url}: is an archive or is compressed. Open it by its own path.")


PACKED = _Packed()


def part_number(name: str) -> int | None:
    """Return which byte range of a file this name is that of, counted from 1, if it is any."""
    match = re.fullmatch(_PART, name) if ".part" in name.lower() else None
    return int(match[3]) if match and 1 <= int(match[3]) <= int(match[5]) else None


def unpacked(file: Target) -> Target:
    """Take one wrapping off a file that `PACKED` accepts."""
    from ...fs._internal import ARCHIVES, Unpacking, decompressed, packing_of, unpacked_name

    if part_number(file.name):
        return _joined(file)
    around = file.location._archives()
    unpacking = file._unpacking or (around[0].backend.unpacking if around else Unpacking(file.blob))
    unpacking.is_parsed = True
    if packing_of(file.head) in ARCHIVES:
        return file._relative(file.location._entered(file.blob, unpacking))
    inner = _in_place_of(file, decompressed(file.blob, unpacking), unpacked_name(file.name))
    inner._unpacking = file._relative(file.location)._unpacking = unpacking
    return inner


def member_at(target: Target) -> Target | None:
    """Return what a path with nothing at it leads to, if it goes through an archive."""

    def blob_of(file: Target) -> Blob:
        return _joined(file).blob if part_number(file.name) and file.blob else file.blob

    inside = target.location._in_archive(lambda at: blob_of(target._relative(at)))
    if inside is None:
        return None
    inside._archives()[0].backend.unpacking.is_parsed = True
    return target._relative(inside)


def release_copies(target: Target) -> None:
    """Give back the disk space of all that was decompressed on the way from `target`."""
    if not target.location._archives():  # Otherwise whoever entered that archive shares it.
        for each in list(target._family.values()):
            inside = [root.backend.unpacking for root in each.location._archives()]
            for unpacking in filter(None, [each._unpacking, *inside]):
                unpacking.release()


def _joined(part: Target) -> Target:
    from ...fs._internal import JoinedBlob, parallel_map

    match = re.fullmatch(_PART, part.name)
    assert match is not None
    stem, mark, number, of, total = match.groups()
    limits.check("shards", int(total), f"{part.url}: the number of parts")

    def open_part(n: int) -> Target:
        is_padded = len(number) == len(total)  # Part 10 of 12 does not say.
        names = [f"{stem}{mark}{n:0{width}}{of}{total}" for width in (len(total), 1)]
        for name in dict.fromkeys(names if is_padded else names[1:]):
            if (file := part.sibling(name)).is_file:
                return file
        raise CutShort(f"{part.url}: part {n:,} of {int(total):,}, {name!r}, is missing.")

    parts = parallel_map(open_part, range(1, int(total) + 1), part.location._io.small_width)
    blob = JoinedBlob([each.blob for each in parts])
    blob.url, blob.signature = part.url, "+".join(each.blob.signature for each in parts)
    whole = _in_place_of(part, blob, stem)
    whole._stored_in = parts
    return whole


def _in_place_of(file: Target, blob: Blob, name: str) -> Target:
    inner = Target(file.location, file._family)
    inner.name, inner._blob = name, blob
    inner._stored_in = file._stored_in or [file]
    return inner
