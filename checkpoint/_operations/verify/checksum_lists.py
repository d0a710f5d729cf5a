"""Reads the lists of checksums that publishers put beside their files.

DIGEST  NAME, DIGEST *NAME     as sha256sum and its kin write them
SHA256 (NAME) = DIGEST         as BSD's tools and OpenSSL do
DIGEST                         alone, in a list that is named after its file
"""

import re
from json import detect_encoding
from typing import NamedTuple

from ....fs import Blob

MAX_LIST_BYTES = 32 << 20
USUAL_NAMES = ("SHA256SUMS", "MD5SUMS", "checklist.chk")
USUAL_ENDINGS = (".sha256", ".md5")

_ALGORITHMS = {
    32: "md5",
    40: "sha1",
    56: "sha224",
    64: "sha256",
    96: "sha384",
    128: "sha512 blake2b",
}
_ANY = r"md5|sha-?(?:1|224|256|384|512)"
_LIST_NAME = (
    rf"(?i)(?:(.+?)[._-])??(?:(?:{_ANY})(?:[._-]?(?:check)?sums?)?|checksums?)(?:\.txt|\.asc)?"
    r"|.*\.chk"
)
_GNU = r"(?i)\\?([0-9a-f]+)(?:[ \t]+\*?(.+))?"
_BSD = rf"(?i)\\?(?:{_ANY}|blake2b|sha2-\d+) ?\((.+)\) ?= ?([0-9a-f]+)"


class Line(NamedTuple):
    path: str | None
    """With forward slashes, or None if the line names no file."""
    algorithms: tuple[str, ...]
    """Those that give a digest of this length, the likeliest first."""
    digest: str


def is_list(name: str) -> bool:
    return re.fullmatch(_LIST_NAME, name) is not None


def subject_of(name: str) -> str | None:
    """Return the file that a list is named after, as `model.gguf.sha256` is."""
    match = re.fullmatch(_LIST_NAME, name)
    return match[1] if match else None


def read_list(blob: Blob) -> tuple[list[Line], list[int]]:
    """Return the lines that give a checksum, and the numbers of those that make no sense."""
    data = blob.read()
    text = data.decode(detect_encoding(data), "replace")
    text = text.partition("-----BEGIN PGP SIGNATURE")[0]
    lines, senseless = [], []
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        path, digest = None, ""
        if match := re.fullmatch(_GNU, line):
            digest, path = match.groups()
        elif match := re.fullmatch(_BSD, line):
            path, digest = match.groups()
        if len(digest) in _ALGORITHMS:
            path = path.replace("\\", "/") if path and path != "-" else None
            lines.append(Line(path, tuple(_ALGORITHMS[len(digest)].split()), digest.lower()))
        elif line and not line.startswith(("#", ";", "-----BEGIN PGP", "Hash: ")):
            senseless.append(number)
    return lines, senseless
