"""Tells archives and compressed files by their first bytes, and guesses at them by name."""

import re
import zlib

HEAD_BYTES = 512
"""How much of a file tells its kind."""
ARCHIVES = ("zip", "tar")

_SIGNATURES = {
    "zip": rb"PK\x03\x04|PK\x05\x06",
    "tar": rb".{257}ustar",
    "gzip": rb"\x1f\x8b\x08",
    "bzip2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
    "xz": rb"\xfd7zXZ\0",
    # pzstd starts with a frame that decoders skip.
    "zstd": rb"(\x50\x2a\x4d\x18\x04\0\0\0....)?\x28\xb5\x2f\xfd",
    "lz4": rb"\x04\x22\x4d\x18",
    "lzma": rb"\x5d\0\0..\xff{8}",
    "zlib": rb"\x78[\x01\x5e\x9c\xda]",
}
_COMPRESSED_ENDING = r"(?i)\.(gz|gzip|bz2|xz|lzma|zst|zstd|lz4|z)$"
_ARCHIVE_ENDING = r"(?i)\.(zip|tar|tgz|tbz2?|txz|tzst|nemo|mar)$"
_CHECKPOINT_ENDING = r"(?i)\.(pt2?|pth|keras|npz)$"
_PART_ENDING = r"(?i)\.part\d+of\d+$"


def packing_of(head: bytes) -> str | None:
    """Name the kind of archive or compression that a file which starts with `head` is in."""
    kind = next((x for x, mark in _SIGNATURES.items() if re.match(mark, head, re.DOTALL)), None)
    if kind == "zlib":  # Two bytes are often there by chance.
        try:
            zlib.decompressobj().decompress(head[:HEAD_BYTES])
        except zlib.error:
            return None
    return kind


def unpacked_name(name: str) -> str:
    """Return the name of the file inside a compressed one."""
    return re.sub(_COMPRESSED_ENDING, "", name) or "data"


def has_archive_ending(name: str) -> bool:
    return re.search(_ARCHIVE_ENDING, unpacked_name(name)) is not None


def is_part(name: str) -> bool:
    return re.search(_PART_ENDING, name) is not None


def may_be_packed(name: str) -> bool:
    """Tell whether the name makes it worth a request to see if a path goes on into the file."""
    endings = _COMPRESSED_ENDING, _ARCHIVE_ENDING, _CHECKPOINT_ENDING, _PART_ENDING
    return any(re.search(ending, name) for ending in endings)
