"""JSON documents that describe a checkpoint: headers, indexes, array metadata."""

import json
from collections import Counter
from typing import Any

from ...fs import Blob, limits
from .._support.errors import CorruptCheckpoint

_PART_BYTES = 512 << 10


def read_json(blob: Blob) -> Any:
    return parse_json(read_text(blob), blob.url)


def read_text(blob: Blob) -> bytes:
    limits.check("header_bytes", blob.size, f"{blob.url}: its size")
    # An index of many shards has megabytes, and each connection only so much bandwidth.
    parts = ((at, min(_PART_BYTES, blob.size - at)) for at in range(0, blob.size, _PART_BYTES))
    return b"".join(blob.read_ranges(parts))


def parse_json(data: bytes, what: str, *, check_keys: bool = True) -> Any:
    """`what` names the file. `check_keys` refuses a repeated key, at twice the time."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        mapping = dict(pairs)
        if len(mapping) < len(pairs):
            [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
            raise CorruptCheckpoint(f"{what}: the key {key!r} appears more than once.")
        return mapping

    try:
        return json.loads(data, object_pairs_hook=unique if check_keys else None)
    except ValueError as error:
        raise CorruptCheckpoint(f"{what}: is not valid JSON ({error}).") from None
