"""Storages, the runs of bytes that tensors are views of, and what each layout says of them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from ....fs import Blob, CkptlensError, limits
from ..._encodings.pickle import Unpickler
from ..._encodings.pickled import Budget, Persistent, is_record
from ..._engine.dtypes import DType
from ..._model.listing import Check
from .dtypes import dtype_of

_MAX_COUNT = 2**63 - 1


class Storage(NamedTuple):
    store: Store
    key: str
    dtype: DType
    nbytes: int
    start: int | None = None
    """Set if it is a part of the storage under `key`, as old files allow."""

    def open(self) -> Blob:
        blob = self.store.open(self.key, self.nbytes if self.start is None else None)
        return blob if self.start is None else blob.window(self.start, self.nbytes)

    def part(self, offset: Any, count: Any) -> Storage:
        size = self.dtype.block_bytes
        return self._replace(start=natural(offset) * size, nbytes=natural(count) * size)


class Store(ABC):
    """One saved object: its tree, and the storages that the tree refers to."""

    layout: str
    root: Any
    pickle: Blob | None = None
    """The pickle, with any arrays inside it, if there may be a checksum over it."""

    def __init__(self, blob: Blob, budget: Budget) -> None:
        self.blob = blob
        self.budget = budget
        self.globals: list[str] = []
        self.references: list[Persistent] = []
        self.problems: list[CkptlensError] = []
        self.notes: list[str] = []

    @abstractmethod
    def open(self, key: str, nbytes: int | None) -> Blob:
        """The bytes of a storage, which are refused unless there are `nbytes` of them."""

    def resolve(self, reference: Any) -> Any:
        """What a persistent id stands for: a `Storage`, or else more of the tree."""
        if type(reference) is not tuple or not reference or reference[0] != "storage":
            return reference
        key, dtype = reference[2], dtype_of(reference[1])
        if type(key) is not str:
            raise ValueError("a storage's key is not a string")
        storage = Storage(self, key, dtype, natural(reference[4]) * dtype.block_bytes)
        if len(reference) > 5 and reference[5] is not None:
            return storage.part(*reference[5][1:])
        return storage

    def _take_names(self, unpickler: Unpickler) -> None:
        self.globals += unpickler.globals
        self.references += unpickler.references

    def is_big_endian(self) -> bool:
        return False  # Only archives are written in the machine's order.

    def checks(self, covered: set[str]) -> Sequence[Check]:
        """What `verify` should test besides the storages with the keys in `covered`."""
        return ()


def natural(number: Any) -> int:
    if type(number) is not int or not 0 <= number <= _MAX_COUNT:
        raise ValueError("a size, stride or offset is not a natural number of 63 bits")
    return number


def naturals(numbers: Any, url: str) -> tuple[int, ...]:
    """A shape, strides or an index, which may be a `torch.Size`."""
    if type(numbers) is not tuple:
        numbers = numbers.args[0] if is_record(numbers, "torch.Size") else numbers
        if type(numbers) not in (tuple, list):
            raise ValueError("a shape is not a sequence")
    if len(numbers) > 8:  # Looking a limit up costs more than the rest.
        limits.check("rank", len(numbers), f"{url}: the rank of a tensor")
    for number in numbers:
        if type(number) is not int or not 0 <= number <= _MAX_COUNT:
            natural(number)
    return tuple(numbers)
