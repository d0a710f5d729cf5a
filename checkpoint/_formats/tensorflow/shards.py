"""Checks that the data shards of a V2 bundle are all there, and opens each when it is read."""

from collections.abc import Mapping
from functools import partial

from ....fs import Blob, FileChanged, IsAFolder, NotFound, limits
from ....fs._internal import ForkSafeLock, crc
from ..._model.listing import Check, Listing
from ..._support.errors import CUT_SHORT, CorruptCheckpoint, CutShort, MissingShard
from ..._support.notes import unexplained_bytes
from ..parts import open_parts
from ..target import Target

_MAX_OPENED_LOCALLY = 1024
"""Past this many local shards, listing the folder is quicker than opening each."""


class Shards:
    """The data files of the index that holds `content`. `ends` has the bytes needed of each."""

    def __init__(self, index: Target, content: bytes, count: int, ends: Mapping[int, int]) -> None:
        limits.check("shards", count, f"{index.url}: the number of data shards")
        if ends and max(ends) >= count:
            raise CorruptCheckpoint(
                f"{index.url}: an entry is in data shard {max(ends):,}, "
                f"but the header says that there are {count:,}."
            )
        self._index = index
        self._prefix = index.name.removesuffix(".index")
        self._count = count
        self._ends = dict(sorted(ends.items()))
        self._fingerprint = len(content), crc("CRC-32", content)
        self._opened: dict[int, Blob] = {}
        self._opening: dict[int, ForkSafeLock] = {}  # So that a shard's readers open it once.

    def survey(self) -> list[Listing]:
        """Return each shard's size, and whether it is missing or short, from one request at most.

        If the folder cannot be listed, only the last shard is looked at, as the one that an
        interrupted copy would lack. The others are left to `verify`, and to their first read.
        """
        numbers = list(self._ends)
        few = len(numbers) <= (_MAX_OPENED_LOCALLY if self._index.location.is_local else 1)
        entries = None if few else self._index.parent.entries
        if entries is None:
            for number in numbers if few else numbers[-1:]:
                if (file := self._file(number)).is_file:
                    self._opened[number] = file.blob

        def survey_one(number: int, file: Target) -> Listing:
            if number in self._opened:
                size = self._opened[number].size
            elif entries and (entry := entries.get(file.name)) and not entry.is_folder:
                size = entry.size
            elif entries is None and not few and number != numbers[-1]:
                check = Check(file.url, partial(self._verify, number))
                return Listing(files={file.url: self._ends[number]}, checks=[check])
            else:
                raise self._missing(number)
            notes = unexplained_bytes(file.url, size - self._ends[number], "follow the last tensor")
            problems = self._problems(number, size)
            return Listing(files={file.url: size}, problems=problems, notes=notes)

        return open_parts(self._index, numbers, self._file, survey_one)

    def window(self, number: int, offset: int, size: int, label: str) -> Blob:
        blob = self._open(number)
        if offset + size > blob.size:
            raise CutShort(
                f"{blob.url}: {label} ends at byte {offset + size:,}, but the file has only "
                f"{blob.size:,} bytes."
            )
        return blob.window(offset, size)

    def _open(self, number: int) -> Blob:
        with self._opening.setdefault(number, ForkSafeLock()):
            if number not in self._opened:
                try:
                    blob = self._file(number).blob
                except (NotFound, IsAFolder):
                    raise self._missing(number) from None
                self._refuse_if_replaced()
                self._opened[number] = blob
        return self._opened[number]

    def _refuse_if_replaced(self) -> None:
        """Raise if the prefix has been saved to again, which puts new bytes at the old offsets."""
        again = Target(self._index.location)
        # Some servers give no version, and then only the bytes can tell.
        if not again.is_file or (
            again.blob.signature != self._index.blob.signature
            and (again.blob.size, crc("CRC-32", again.blob.read())) != self._fingerprint
        ):
            raise FileChanged(
                f"{self._index.url}: the checkpoint was replaced while it was open. Open it again."
            )

    def _verify(self, number: int) -> bool:
        if problems := self._problems(number, self._open(number).size):
            raise problems[0]
        return False

    def _problems(self, number: int, size: int) -> list[CorruptCheckpoint]:
        if size >= self._ends[number]:
            return []
        message = (
            f"{self._file(number).url}: the index has tensors up to byte "
            f"{self._ends[number]:,}, but the file has only {size:,} bytes."
        )
        return [CutShort(message)]

    def _missing(self, number: int) -> MissingShard:
        error = MissingShard(
            f"{self._index.url}: the data shard {self._name(number)!r} is missing. {CUT_SHORT}"
        )
        error.url = self._file(number).url
        return error

    def _name(self, number: int) -> str:
        return f"{self._prefix}.data-{number:05}-of-{self._count:05}"

    def _file(self, number: int) -> Target:
        return self._index.sibling(self._name(number))
