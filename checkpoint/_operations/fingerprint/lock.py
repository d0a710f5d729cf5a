"""Writes and reads lock files, which docs/trust.md specifies. Every version stays readable.

{"ckptlens_lock": 1, "algorithm": "blake3", "digest": ..., "view": ..., "include": [...],
 "exclude": [...], "variables": {NAME: {"dtype": ..., "shape": [...], "digest": ...}}}
"""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from ....fs import InvalidArgument, Location, limits
from ..._documents.trust import VariableDigest
from ..._opening.request import ViewName
from ..._support.errors import UnsupportedFeature
from .digests import ALGORITHM, digest_of_whole

_VERSION = 1
_HEAD_BYTES = 4096


class Lock(NamedTuple):
    """The digests of a checkpoint, and the view and the globs that chose its variables."""

    url: str
    digest: str
    view: ViewName
    include: list[str]
    exclude: list[str]
    variables: Sequence[VariableDigest]


def write_lock(lock: Lock, location: Location, overwrite: bool) -> None:
    """Write a variable to a line, so that two locks compare well as text."""
    fields = {"ckptlens_lock": _VERSION, "algorithm": ALGORITHM, "digest": lock.digest}
    fields |= {"view": lock.view, "include": lock.include, "exclude": lock.exclude}
    with location.create(overwrite=overwrite) as file:
        file.write(f'{json.dumps(fields, indent=2)[:-2]},\n  "variables": {{'.encode())
        for number, each in enumerate(lock.variables):
            entry = json.dumps({"dtype": each.dtype, "shape": each.shape, "digest": each.digest})
            file.write(f"{',' * bool(number)}\n    {json.dumps(each.name)}: {entry}".encode())
        file.write(b"\n  }\n}\n")


def read_lock(location: Location) -> Lock:
    """Read a lock file. A bad one is a bad argument, since it says nothing of a checkpoint."""
    blob, url = location.open(), location.url
    advice = "`ckptlens hash URI --out FILE` writes one."
    head = blob.read(0, min(blob.size, _HEAD_BYTES))
    if not head.decode(json.detect_encoding(head), "ignore").lstrip().startswith("{"):
        raise InvalidArgument(f"{url}: is not a lock file. {advice}")
    limits.check("header_bytes", blob.size, f"{url}: its size")
    try:
        document = json.loads(blob.read())
    except (ValueError, RecursionError) as error:
        raise InvalidArgument(f"{url}: is not a whole lock file ({error}).") from None
    if "ckptlens_lock" not in document:
        raise InvalidArgument(f"{url}: is JSON, but not a lock file. {advice}")
    if (version := document["ckptlens_lock"]) != _VERSION:
        raise UnsupportedFeature(
            f"{url}: is a lock file of version {version!r:.20}, and this ckptlens reads version "
            f"{_VERSION}. A later release may read it."
        )
    match document:
        case {
            "algorithm": str(algorithm),
            "digest": str(digest),
            "view": "stored" | "model",
            "include": list(include),
            "exclude": list(exclude),
            "variables": dict(entries),
        } if algorithm.lower() == ALGORITHM and all(
            type(glob) is str for glob in include + exclude
        ):
            variables = [_variable(url, *entry) for entry in entries.items()]
        case _:
            raise InvalidArgument(f"{url}: a field of the lock file is missing or malformed.")
    if digest_of_whole(variables) != digest.lower():
        raise InvalidArgument(
            f"{url}: its variables do not add up to its digest, so it was edited or is damaged."
        )
    return Lock(url, digest.lower(), document["view"], include, exclude, variables)


def _variable(url: str, name: str, entry: Any) -> VariableDigest:
    match entry:
        case {"dtype": str(dtype), "shape": list(shape), "digest": str() | None as digest} if all(
            type(size) is int for size in shape
        ) and (digest is None or (len(digest) == 64 and digest.isascii())):
            return VariableDigest(name, tuple(shape), dtype, digest and digest.lower())
    raise InvalidArgument(f"{url}: the lock file's entry for {name!r} is malformed.")
