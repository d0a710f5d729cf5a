"""Reads the superblock, which gives the width of addresses, the file's length and its root.

versions 0, 1  | signature | version | 4 | O | L | 9 or 13 | base | - | end | - | - | root |
versions 2, 3  | signature | version | O | L | flags | base | - | end | root | checksum |
O and L are the widths of addresses and lengths. All from `base` on are addresses.
"""

from typing import NamedTuple

from ....fs import Blob
from ..._support.errors import CorruptCheckpoint, CutShort, UnsupportedFeature

_LONGEST = 256


class Superblock(NamedTuple):
    address_bytes: int
    length_bytes: int
    size: int
    """The size of the file, without its user block."""
    root: int


def read_superblock(blob: Blob) -> Superblock:
    data = blob.read(0, min(_LONGEST, blob.size))
    if len(data) > 16:
        version = data[8]
        if version > 3:
            raise UnsupportedFeature(f"{blob.url}: HDF5 superblock version {version} is unknown.")
        width, length_bytes = data[13:15] if version < 2 else data[9:11]
        start, count = (24 + 4 * version, 6) if version < 2 else (12, 4)
        if not {width, length_bytes} <= {2, 4, 8, 16, 32}:
            raise CorruptCheckpoint(
                f"{blob.url}: the HDF5 superblock gives addresses {width} bytes "
                f"and lengths {length_bytes}."
            )
        if len(data) >= start + count * width:
            base, _, end, *_, root = (
                int.from_bytes(data[at : at + width], "little")
                for at in range(start, start + count * width, width)
            )
            return Superblock(width, length_bytes, min(end - base, 2**63 - 1), root)
    raise CutShort(f"{blob.url}: the file ends within the HDF5 superblock.")
