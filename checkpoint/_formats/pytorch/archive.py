"""The zip layout. Every member is in one folder, whose name means nothing.

    data.pkl         the object; a storage is ("storage", class, key, device, element count)
    data/KEY         a storage's bytes
    byteorder        "little" or "big"; older files have none and are little-endian
    code/, constants.pkl, constants/KEY      TorchScript only

A CRC of 0 means that it was not computed, which `torch.save` can be told to skip.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from ....fs import Blob
from ..._encodings.pickle import Unpickler
from ..._encodings.pickled import Budget, Persistent
from ..._encodings.zip import ZipArchive
from ..._model.listing import Check
from ..._support.errors import CorruptCheckpoint, UnsupportedFeature
from . import is_main_pickle, other_kind
from .store import Storage, Store

_MIN_EXPECTED = 4 << 20
_EXPECTED_PER_MEMBER = 1 << 10
_ALWAYS_CHECKED = 1 << 20


class ArchiveStore(Store):
    def __init__(self, archive: ZipArchive, budget: Budget) -> None:
        super().__init__(archive.blob, budget)
        self.archive = archive
        main = next(filter(is_main_pickle, archive.members), None)
        if main is None:
            if kind := other_kind(archive.members):
                raise UnsupportedFeature(f"{self.blob.url}: is {kind}, which cannot be read.")
            raise CorruptCheckpoint(f"{self.blob.url}: the archive has no data.pkl.")
        self.folder = main.removesuffix("data.pkl")
        self.is_script = f"{self.folder}constants.pkl" in archive.members
        self.layout = "TorchScript" if self.is_script else "zip"
        self._big_endian: bool | None = None
        self.pickle = self.member(main)
        self.root = self.load("data")

    def load(self, stem: str) -> Any:
        """Read the pickle STEM.pkl, whose storages are in the folder STEM."""
        blob = self.member(f"{self.folder}{stem}.pkl")
        expected = max(_MIN_EXPECTED, _EXPECTED_PER_MEMBER * len(self.archive.members))
        unpickler = Unpickler(blob, self.budget, expected)
        root = unpickler.load()
        if blob.size <= _ALWAYS_CHECKED:  # A larger one was too, unless it has large arrays in it.
            blob._verify()
        self._take_names(unpickler)
        for reference in unpickler.references:
            self._bind(reference, f"{self.folder}{stem}/")
        return root

    def member(self, name: str) -> Blob:
        member = self.archive.members.get(name)
        return self.archive.open(name, checked=bool(member and member.crc))

    def open(self, key: str, nbytes: int | None) -> Blob:
        if problem := self._disagreement(key, nbytes):
            raise problem
        return self.member(key)

    def resolve(self, reference: Any) -> Any:
        return reference  # `_bind` has seen to it.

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

    def checks(self, covered: set[str]) -> Sequence[Check]:
        others = (name for name in self.archive.members if name not in covered)
        return [Check(name, partial(self._verify, name)) for name in others]

    def _verify(self, name: str) -> bool:
        return self.member(name)._verify()

    def _bind(self, reference: Persistent, folder: str) -> None:
        """Replace a storage's id with the storage, keyed by its member's name."""
        found = super().resolve(reference.id)
        if type(found) is Storage:
            key = folder + found.key
            self.budget.spend(4 + len(key) // 64)
            reference.id = Storage(self, key, *found[2:])
            whole = found.start is None and found.dtype.block_bytes
            if not self.problems and (
                problem := self._disagreement(key, found.nbytes if whole else None)
            ):
                self.problems.append(problem)  # Reading the others says the same of each.

    def _disagreement(self, key: str, nbytes: int | None) -> CorruptCheckpoint | None:
        member = self.archive.members.get(key)
        if member is None:
            return CorruptCheckpoint(f"{self.blob.url}: the archive lacks the storage {key!r}.")
        if nbytes is not None and nbytes != member.size:
            return CorruptCheckpoint(
                f"{self.blob.url}: the pickle declares {nbytes:,} bytes for the storage {key!r}, "
                f"but the archive holds {member.size:,}."
            )
        return None
