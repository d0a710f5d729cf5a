"""The listings of large folders, which are kept for a short while to serve their later pages."""

import pickle
from collections.abc import Sequence
from typing import Any

from ...checkpoint._documents.folders import Folder, read_folder
from ...fs import Location
from ...fs._internal import ExpiringLRU, browsing

KEPT_SECONDS = 30

_BLOCK = 1000
_BYTES_PER_MEMBER = 500  # A location in an archive keeps the table of its members.


class _Packed(Sequence[Any]):
    """A sequence that is kept in pickled blocks, which take a fifth of the objects' memory."""

    def __init__(self, items: Sequence[Any]) -> None:
        self._length = len(items)
        self._blocks = [
            pickle.dumps(items[at : at + _BLOCK]) for at in range(0, len(items), _BLOCK)
        ]
        self.nbytes = sum(map(len, self._blocks))

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, at: int | slice) -> Any:
        if isinstance(wanted := range(self._length)[at], int):
            return self[wanted : wanted + 1][0]
        blocks = {n: pickle.loads(self._blocks[n]) for n in {each // _BLOCK for each in wanted}}
        return [blocks[each // _BLOCK][each % _BLOCK] for each in wanted]


class Folders:
    def __init__(self, max_bytes: int) -> None:
        self._cache: ExpiringLRU[tuple[Location, str], tuple[Folder, int]] = ExpiringLRU(
            KEPT_SECONDS, weigh=lambda kept: kept[1], max_weight=max_bytes
        )

    @property
    def nbytes(self) -> int:
        return self._cache._weight

    def listed(self, location: Location, *, anew: bool) -> Folder:
        """Return a folder's listing: a recent one if the folder is large, unless asked `anew`."""
        key = location, location.url
        if not anew and (kept := self._cache.get(key)):
            return kept[0]
        self._cache.delete(key)
        with browsing():
            folder = read_folder(location)
        if len(folder.entries) > _BLOCK:
            entries = _Packed(folder.entries)
            members = len(entries) if folder.location._archives() else 0
            nbytes = entries.nbytes + _BYTES_PER_MEMBER * members
            self._cache.put(key, (folder._replace(entries=entries), nbytes))
        return folder
