"""Reads the zip layout. Every member is in one folder, whose name means nothing.

    data.pkl         the object; a storage is ("storage", class, key, device, element count)
    data/KEY         a storage's bytes
    byteorder        "little" or "big"; older files have none and are little-endian
    code/, constants.pkl, constants/KEY      TorchScript only

A CRC of 0 means that it was not computed, which `torch.save` can be told to skip.
"""

from collections.abc import Container
from functools import partial
from typing import Any

from ....fs import Blob
from ..._encodings.pickle.budget import Budget
from ..._encodings.zip import ZipArchive
from ..._model.listing import Check
from ..._support.errors import CorruptCheckpoint, UnsupportedFeature
from ..._support.notes import unexplained_bytes
from .signatures import is_main_pickle, unsupported_kind
from .store import Storage, Store

_MIN_EXPECTED = 4 << 20
_EXPECTED_PER_MEMBER = 1 << 10
_ALWAYS_CHECKED = 1 << 20


class ArchiveStore(Store):
    """A zip archive. The key of a storage is the name of its member."""

    def __init__(self, archive: ZipArchive, budget: Budget) -> None:
        super().__init__(archive.blob, budget)
        self.archive = archive
        self.notes += archive.notes
        main = next(filter(is_main_pickle, archive.members), None)
        if main is None:
            if kind := unsupported_kind(archive.members):
                raise UnsupportedFeature(f"{self.blob.url}: is {kind}, which cannot be read.")
            raise CorruptCheckpoint(f"{self.blob.url}: the archive has no data.pkl.")
        self.folder = main.removesuffix("data.pkl")
        self.is_script = f"{self.folder}constants.pkl" in archive.members
        self.layout = "TorchScript" if self.is_script else "zip"
        self._big_endian: bool | None = None
        self.pickle = self.member(main)

    def load(self, stem: str = "data") -> Any:
        """Unpickle STEM.pkl, whose storages are in the folder STEM."""
        blob = self.member(f"{self.folder}{stem}.pkl")
        self._key_prefix = f"{self.folder}{stem}/"
        expected = max(_MIN_EXPECTED, _EXPECTED_PER_MEMBER * len(self.archive.members))
        unpickler = self._unpickler(blob, expected)
        root = unpickler.load()
        self.notes += unexplained_bytes(blob.url, unpickler.cursor.remaining, "follow the pickle")
        if blob.size <= _ALWAYS_CHECKED:  # A larger one was too, unless it has large arrays in it.
            blob._verify()
        if problem := next(filter(None, map(self._problem_with, self.storages)), None):
            self.problems = [problem]  # Reading the others says the same of each.
        return root

    def member(self, name: str) -> Blob:
        return self.archive.open(name, checked=bool(self.archive.members[name].crc))

    def open(self, storage: Storage) -> Blob:
        if problem := self._problem_with(storage):
            raise problem
        return self.member(storage.key)

    def is_big_endian(self) -> bool:
        if self._big_endian is None:
            name, order = f"{self.folder}byteorder", b"little"
            if name in self.archive.members:
                blob = self.member(name)
                order = blob.read(0, min(blob.size, 16))
            if order not in (b"little", b"big"):
                raise CorruptCheckpoint(f"{self.blob.url}: its byte order is given as {order!r}.")
            self._big_endian = order == b"big"
        return self._big_endian

    def checks(self, covered: Container[str] = ()) -> list[Check]:
        others = (name for name in self.archive.members if name not in covered)
        return [Check(name, partial(self._verify, name)) for name in others]

    def _verify(self, name: str) -> bool:
        return self.member(name)._verify()

    def _problem_with(self, storage: Storage) -> CorruptCheckpoint | None:
        url, key = self.blob.url, storage.key
        if (member := self.archive.members.get(key)) is None:
            return CorruptCheckpoint(f"{url}: the archive lacks the storage {key!r}.")
        if storage.dtype.block_bytes and storage.nbytes != member.size:
            return CorruptCheckpoint(
                f"{url}: the pickle declares {storage.nbytes:,} bytes for the storage {key!r}, "
                f"but the archive holds {member.size:,}."
            )
        return None
