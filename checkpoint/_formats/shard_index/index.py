"""What an index says: the files, and the names that it promises in each.

The index of a mixture of experts has a hundred thousand entries, in long runs that name the same
file. Finding the runs is far quicker than building a dict of them, and is enough as long as every
shard then holds just what its runs name. Anything else is parsed as JSON.
"""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from ....fs import Blob, limits
from ..._encodings.json_text import parse_json, read_text
from ..._support.errors import CorruptCheckpoint
from ..._support.order import natural_sorted

_OPENING = re.compile(rb'"weight_map": ?\{')
# Up to a thousand entries with one value, and the comma or the brace that follows them.
_RUN = re.compile(
    rb'[ \t\r\n]*+"[^"]*+": ?"([^"\x00-\x1f]*+)"'
    rb'(?:,[ \t\r\n]*+"[^"]*+": ?"\1"){0,999}'
    rb"[ \t\r\n]*+([,}])"
)
_ENTRY_BYTES = 76
"""What safetensors takes for a dtype, a shape and two offsets in a file of gigabytes."""

_Runs = dict[str, list[slice]]
"""For each file, the parts of the text that name it."""


class Index:
    def __init__(self, blob: Blob) -> None:
        self._url = blob.url
        self._text = read_text(blob)
        self._weight_map: dict[str, Any] | None = None
        self._runs: _Runs = {}
        document = None
        with suppress(CorruptCheckpoint, UnicodeError):
            document, self._runs = _find_runs(self._text, self._url)
        files: Iterable[str] = self._runs
        if not self._runs:
            document = parse_json(self._text, self._url)
            self._weight_map = document.get("weight_map") if isinstance(document, dict) else None
            files = _files_in(self._weight_map, self._url)
        self.files = natural_sorted(files)
        limits.check("shards", len(self.files), f"{self._url}: the number of shards")
        self.metadata = document.get("metadata") if document else None

    def weight_map(self) -> dict[str, Any]:
        if self._weight_map is None:
            self._weight_map = parse_json(self._text, self._url)["weight_map"]
        return self._weight_map

    def header_estimate(self, file: str) -> int:
        """About how long the file's header is, a little too much being better than too little."""
        runs = self._runs.get(file, ()) if file.endswith(".safetensors") else ()
        entries = sum(self._text.count(b":", run.start, run.stop) for run in runs)
        return sum(run.stop - run.start for run in runs) + entries * (_ENTRY_BYTES - len(file))

    def promises_exactly(self, file: str, held: Sequence[str]) -> bool:
        """Whether the runs give `file` each of these once, and no other."""
        promised: list[str] = []
        for run in self._runs.get(file, ()):
            promised += self._text[run].decode(errors="surrogateescape").split('"')[1::4]
        return bool(promised) and (held == promised or sorted(held) == sorted(promised))


def _find_runs(text: bytes, url: str) -> tuple[Any, _Runs]:
    """The document without its entries, and their runs. No runs means that the text is unusual."""
    opening = _OPENING.search(text)
    if opening is None or b"\\" in text:  # Without escapes, every quote starts or ends a string.
        return None, {}
    runs: _Runs = {}
    at = opening.end()
    while run := _RUN.match(text, at):
        runs.setdefault(run[1].decode(), []).append(slice(*run.span()))
        at = run.end()
        if run[2] == b"}":
            rest = text[: opening.end()] + text[at - 1 :]
            document = parse_json(rest, url)
            is_top_level = isinstance(document, dict) and "weight_map" in document
            if is_top_level and rest.count(b'"weight_map"') == 1:
                return document, runs
            break
    return None, {}


def _files_in(weight_map: Any, url: str) -> set[str]:
    if not isinstance(weight_map, dict) or not weight_map:
        raise CorruptCheckpoint(f"{url}: the index has no weight_map that names any file.")
    names = set()
    for key, value in weight_map.items():
        if type(value) is str:
            names.add(value)
        elif type(value) is list and set(map(type, value)) == {str}:
            names.update(value)
        else:
            raise CorruptCheckpoint(f"{url}: the weight_map gives no file name for {key!r}.")
    return names
