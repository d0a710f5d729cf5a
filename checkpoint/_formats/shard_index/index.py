"""Reads what an index says: the files, and the names that it promises in each."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from ....fs import Blob, limits
from ..._encodings.json_text import read_json
from ..._support.errors import CorruptCheckpoint
from ..._support.order import natural_sorted

_ENTRY_BYTES = 82
"""What safetensors takes for quotes, a dtype, a shape and two offsets in a file of gigabytes."""


class Index:
    def __init__(self, blob: Blob) -> None:
        document = read_json(blob, is_shallow=True)
        weight_map = document.get("weight_map") if isinstance(document, dict) else None
        if not isinstance(weight_map, dict) or not weight_map:
            raise CorruptCheckpoint(f"{blob.url}: the index has no weight_map that names any file.")
        self.weight_map: dict[str, Any] = weight_map
        self.metadata = document.get("metadata")
        self._counts = _count_files(weight_map, blob.url)
        self.files = natural_sorted(self._counts)
        limits.check("shards", len(self.files), f"{blob.url}: the number of shards")
        self._entry_bytes = _ENTRY_BYTES + sum(map(len, weight_map)) // len(weight_map)

    def header_estimate(self, file: str) -> int:
        """Guess how long the file's header is. A little too much is better than too little."""
        return self._counts[file] * self._entry_bytes if file.endswith(".safetensors") else 0

    def promises_exactly(self, file: str, held: Sequence[str]) -> bool:
        """Tell whether the index puts just these names in `file`."""
        promised = [*map(self.weight_map.get, held)].count(file)
        return promised == len(held) == len(set(held)) == self._counts[file]


def _count_files(weight_map: dict[str, Any], url: str) -> Counter[str]:
    if set(map(type, weight_map.values())) == {str}:
        return Counter(weight_map.values())
    counts: Counter[str] = Counter()
    for key, value in weight_map.items():
        files = value if type(value) is list else [value]  # Keras gives lists.
        if set(map(type, files)) != {str}:
            raise CorruptCheckpoint(f"{url}: the weight_map gives no file name for {key!r}.")
        counts.update(files)
    return counts
