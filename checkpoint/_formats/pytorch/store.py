"""Describes storages, the runs of bytes that tensors are views of, and the files that hold them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Container
from typing import Any, NamedTuple

from ....fs import Blob, CkptlensError, limits
from ..._encodings.pickle.budget import Budget
from ..._encodings.pickle.objects import Global, is_record, items_of, unpack, unresolved
from ..._encodings.pickle.unpickler import Unpickler
from ..._engine.dtypes import DType
from ..._model.listing import Check
from ..._support.errors import Malformed
from .dtypes import dtype_of

_MAX_COUNT = 2**63 - 1


class Storage(NamedTuple):
    store: Store
    key: str
    dtype: DType
    nbytes: int
    window: tuple[int, int] | None = None
    """The offset and size in bytes, if only a part of the storage is meant, as old files allow."""

    def part(self, offset: Any, count: Any) -> Storage:
        size = self.dtype.block_bytes
        return self._replace(window=(natural(offset) * size, natural(count) * size))


class Store(ABC):
    """The file of one saved object, which gives its tree and the storages that it refers to."""

    layout: str
    pickle: Blob | None = None
    """The pickle, with any arrays inside it, if there may be a checksum over it."""
    in_paddle = False
    """Whether the arrays now being listed are Paddle's, in which uint16 stands for bfloat16."""
    _key_prefix = ""

    def __init__(self, blob: Blob, budget: Budget) -> None:
        self.blob = blob
        self.budget = budget
        self.globals: dict[str, Global] = {}
        self.storages: list[Storage] = []
        """One for each reference that has been unpickled."""
        self.problems: list[CkptlensError] = []
        self.notes: list[str] = []
        self.end = blob.size
        """Where the object ends, once it is loaded."""
        self.outside_state_dict: set[str] = set()
        """The keys of the saved dict that the file marks as no part of the model's state."""
        self.embedded: dict[int, tuple[Any, Any]] = {}
        """By its `id`, each byte string that was looked into, and the object that it holds."""

    @abstractmethod
    def load(self) -> Any:
        """Unpickle the saved object, with a `Storage` in place of each reference to one."""

    @abstractmethod
    def open(self, storage: Storage) -> Blob:
        """Return all of a storage's bytes, or raise if there are not as many as it declares."""

    def is_big_endian(self) -> bool:
        return False  # Only archives are written in the machine's order.

    def checks(self, covered: Container[str] = ()) -> list[Check]:
        """Return what `verify` should test besides the storages with the keys in `covered`."""
        return []

    def _unpickler(self, blob: Blob, expected_bytes: int = 0) -> Unpickler:
        return Unpickler(blob, self.budget, self.globals, expected_bytes, self._resolve)

    def _resolve(self, reference: Any) -> Any:
        """Return what a persistent id stands for."""
        if type(reference) is not tuple or not reference or reference[0] != "storage":
            return unresolved(reference)
        _, kind, key, _, count = unpack(reference, 5)
        if type(key) is not str:
            raise Malformed("a storage's key is not a string")
        key, dtype = self._key_prefix + key, dtype_of(kind)
        self.budget.spend(4 + len(key) // 64)
        storage = Storage(self, key, dtype, natural(count) * dtype.block_bytes)
        if len(reference) > 5 and reference[5] is not None:
            storage = storage.part(*items_of(reference[5], 3)[1:])
        self.storages.append(storage)
        return storage


def natural(number: Any) -> int:
    if type(number) is not int or not 0 <= number <= _MAX_COUNT:
        raise Malformed("a size, stride or offset is not a natural number of 63 bits")
    return number


def naturals(numbers: Any, url: str) -> tuple[int, ...]:
    """Check and return a shape, strides or an index, which may be a `torch.Size`."""
    if type(numbers) is not tuple:
        is_size = is_record(numbers, "torch.Size")
        numbers = items_of(unpack(numbers.args, 1)[0] if is_size else numbers)
    if len(numbers) > 8:  # Looking a limit up costs more than the rest.
        limits.check("rank", len(numbers), f"{url}: the rank of a tensor")
    for number in numbers:
        if type(number) is not int or not 0 <= number <= _MAX_COUNT:
            natural(number)  # It raises. Calling it for every number would slow a listing.
    return tuple(numbers)
