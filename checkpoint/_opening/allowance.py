"""Bounds how much of storage a search may look at, when nobody has asked for its answer."""

import os
import threading
from contextlib import suppress
from itertools import islice

from ...fs import Blob, FileInfo, Location, StorageError
from .._formats.target import Target

_ENTRIES_PER_LOOK = 20


class Spent(StorageError):
    """The allowance is used up. No format passes over a `StorageError`, so the search ends."""


class _Allowance(dict[Location, Target]):
    """A family of targets, with the looks that are left to them all. None sets no bound."""

    def __init__(self) -> None:
        self.left: int | None = None
        self._lock = threading.Lock()

    def spend(self, looks: int) -> None:
        with self._lock:
            if self.left is not None:
                if looks > self.left:
                    raise Spent("The search has looked at all that it may.")
                self.left -= looks


class Rationed(Target):
    """A target for which opening a file or listing a folder costs a look, as for its family."""

    _family: _Allowance

    @classmethod
    def at(cls, location: Location) -> "Rationed":
        family = _Allowance()
        family[location] = target = cls(location, family)
        return target

    def allow(self, looks: int) -> None:
        self._family.left = looks

    def can_afford(self, looks: int) -> bool:
        return self._family.left is None or looks <= self._family.left

    @property
    def blob(self) -> Blob:
        if self._blob is None and self._absence is None:
            self._family.spend(1)
        return super().blob

    @property
    def entries(self) -> dict[str, FileInfo] | None:
        if not self._listed and (left := self._family.left) is not None:
            self._family.spend(1 + self._count(left * _ENTRIES_PER_LOOK) // _ENTRIES_PER_LOOK)
        return super().entries

    def _count(self, most: int) -> int:
        """Count a local folder's entries, which costs far less than listing them."""
        if self.location.is_local and not self.location._archives():
            with suppress(OSError), os.scandir(self.location._real_path()) as found:
                return sum(1 for _ in islice(found, most))
        return 0
