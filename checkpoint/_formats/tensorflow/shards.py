"""The data shards of a V2 bundle: whether they are all there, and the way to their bytes."""

import threading
from collections.abc import Iterator, Mapping
from functools import partial

from ....fs import Blob, CkptlensError, FileChanged, IsAFolder, NotFound, limits
from ..._encodings.checksum import crc
from ..._model.listing import Check
from ..._support.errors import CUT_SHORT, CorruptCheckpoint, MissingShard
from ..target import Target

_MAX_OPENED_LOCALLY = 1024
"""Past this many, a listing is the quicker way to learn of local shards too."""


class Shards:
    def __init__(self, index: Target, content: bytes, count: int, ends: Mapping[int, int]) -> None:
        """`content` is the index's. `ends` has the bytes needed of each shard that is in use."""
        limits.check("shards", count, f"{index.url}: the number of data shards")
        if ends and max(ends) >= count:
            raise CorruptCheckpoint(
                f"{index.url}: an entry is in data shard {max(ends):,}, "
                f"but the header says that there are {count:,}."
            )
        self.is_local = index.location.is_local
        self._index = index
        self._prefix = index.name.removesuffix(".index")
        self._count = count
        self._ends = dict(sorted(ends.items()))
        self._fingerprint = len(content), crc("CRC-32", content)
        self._opened: dict[int, Blob] = {}
        self._opening: dict[int, threading.Lock] = {}  # So that a shard's readers open it once.
        self._unseen: list[int] = []

    def survey(self) -> tuple[dict[str, int], list[CkptlensError]]:
        """Each shard's size by URL, and which are missing or short, from one request at most.

        Without a listing only the last shard is looked at, as the one that an interrupted copy
        would lack. The others are taken to have the size that the index implies.
        """
        numbers = list(self._ends)
        few = len(numbers) <= (_MAX_OPENED_LOCALLY if self.is_local else 1)
        listing = None if few else self._index.parent.entries
        if not few and listing is None:
            self._unseen = numbers[:-1]
        sizes = {self._file(number).url: self._ends[number] for number in self._unseen}
        problems = []
        for number in numbers[len(self._unseen) :]:
            size = None
            if listing is not None:
                if (entry := listing.get(self._name(number))) and not entry.is_folder:
                    size = entry.size
            elif self._file(number).is_file:
                self._opened[number] = self._file(number).blob
                size = self._opened[number].size
            if size is not None:
                sizes[self._file(number).url] = size
            if problem := self._problem(number, size):
                problems.append(problem)
        return sizes, problems

    def remaining_checks(self) -> Iterator[Check]:
        for number in self._unseen:
            yield Check(self._file(number).url, partial(self._check, number))

    def window(self, number: int, offset: int, size: int, label: str) -> Blob:
        blob = self._open(number)
        if offset + size > blob.size:
            raise CorruptCheckpoint(
                f"{blob.url}: {label} ends at byte {offset + size:,}, but the file has only "
                f"{blob.size:,} bytes. {CUT_SHORT}"
            )
        return blob.window(offset, size)

    def _open(self, number: int) -> Blob:
        with self._opening.setdefault(number, threading.Lock()):
            if number not in self._opened:
                try:
                    blob = self._file(number).blob
                except (NotFound, IsAFolder):
                    raise self._missing(number) from None
                self._refuse_if_replaced()
                self._opened[number] = blob
        return self._opened[number]

    def _refuse_if_replaced(self) -> None:
        """A save under the same prefix since the listing would put new bytes at old offsets."""
        again = Target(self._index.location)
        # Some servers give no version, and then only the bytes can tell.
        if not again.is_file or (
            again.blob.signature != self._index.blob.signature
            and (again.blob.size, crc("CRC-32", again.blob.read())) != self._fingerprint
        ):
            raise FileChanged(
                f"{self._index.url}: the checkpoint was replaced while it was open. Open it again."
            )

    def _check(self, number: int) -> bool:
        if problem := self._problem(number, self._open(number).size):
            raise problem
        return False

    def _problem(self, number: int, size: int | None) -> CkptlensError | None:
        if size is None:
            return self._missing(number)
        if size < self._ends[number]:
            return CorruptCheckpoint(
                f"{self._file(number).url}: the index has tensors up to byte "
                f"{self._ends[number]:,}, but the file has only {size:,} bytes. {CUT_SHORT}"
            )
        return None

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
