"""Finds zip archives that were written one after another to the same file.

Only an archive's end says where it starts, so they are found from the back. PyTorch counts
offsets from the start of each archive, and Python's `zipfile` from the start of the file.
"""

from contextlib import suppress
from typing import NamedTuple

from ...fs import Blob, limits
from .._support.errors import CorruptCheckpoint, parsing
from .zip import ZipArchive

_MIN_ENTRY_BYTES = 46


class PlacedArchive(NamedTuple):
    archive: ZipArchive
    end: int


class _LastArchive(ZipArchive):
    """The last archive in a blob. What lies around it is for the caller to explain."""

    @property
    def notes(self) -> list[str]:
        return []

    @property
    def start(self) -> int:
        members = self.members.values()
        return self._base + min((each.header_offset for each in members), default=self._directory)

    def _find_directory(self) -> tuple[int, int, int]:
        count, size, self._directory, self._base, self.end = self._read_end(self.blob.size, True)
        if self._base < 0 or count * _MIN_ENTRY_BYTES > size:
            raise self._corrupt("the zip directory does not fit in its archive")
        self.blob = self.blob.window(self._base, self.end - self._base)
        return count, size, self._directory


def archives_in(blob: Blob) -> dict[int, PlacedArchive]:
    """Return the sound archives at the end of `blob`, by the offset at which each starts."""
    found: dict[int, PlacedArchive] = {}
    stop, members = blob.size, 0
    with suppress(CorruptCheckpoint), parsing(blob.url):
        while stop and len(found) < limits.shards:
            archive = _LastArchive(blob.window(0, stop))
            members += len(archive.members)
            limits.check("variables", members, f"{blob.url}: the number of members")
            stop = archive.start
            found[stop] = PlacedArchive(archive, archive.end)
    return found
