"""The formats that `convert` writes. Each goes from front to back, so any storage will do."""

from __future__ import annotations

import zipfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import BinaryIO, NamedTuple

from ..._engine.dtypes import DType
from ..._model.variable import Variable
from .encoding import is_numpys_own, npy_header, safetensors_dtype, safetensors_header


class Entry(NamedTuple):
    """A variable as it will be stored."""

    name: str
    dtype: DType
    source: Variable

    @property
    def nbytes(self) -> int:
        if self.dtype.kind == "string":
            return self.source.nbytes
        return self.dtype.stored_bytes(self.source.size)


Read = Callable[[Sequence[Entry]], Iterator[tuple[Entry, Iterator[memoryview]]]]
"""Gives the stored bytes of each entry, in the order asked for."""


class Writer(ABC):
    name: str
    suffixes: tuple[str, ...]

    @abstractmethod
    def stored_as(self, dtype: DType, shape: Sequence[int]) -> DType | None:
        """Return the dtype that the format stores this one as, or None if it cannot hold it."""

    @abstractmethod
    def objection(self, name: str, names: Mapping[str, object]) -> str | None:
        """Say why `name`, one of `names`, would not read back as itself."""

    @abstractmethod
    def write(
        self, file: BinaryIO, entries: Sequence[Entry], read: Read, metadata: Mapping[str, str]
    ) -> None: ...


class SafetensorsWriter(Writer):
    name = "safetensors"
    suffixes = (".safetensors", ".sft")

    def stored_as(self, dtype: DType, shape: Sequence[int]) -> DType | None:
        return safetensors_dtype(dtype, shape)

    def objection(self, name: str, names: Mapping[str, object]) -> str | None:
        return "the format reserves it" if name == "__metadata__" else None

    def write(
        self, file: BinaryIO, entries: Sequence[Entry], read: Read, metadata: Mapping[str, str]
    ) -> None:
        # The format allows no padding, so only this order keeps every tensor aligned.
        entries = sorted(entries, key=lambda entry: -entry.dtype.block_bytes)
        tensors = ((entry.name, entry.source.shape, entry.dtype) for entry in entries)
        file.write(safetensors_header(tensors, metadata))
        for _, pieces in read(entries):
            for piece in pieces:
                file.write(piece)


class NpzWriter(Writer):
    name = "npz"
    suffixes = (".npz",)

    def stored_as(self, dtype: DType, shape: Sequence[int]) -> DType | None:
        return dtype if dtype.kind != "string" and is_numpys_own(dtype) else None

    def objection(self, name: str, names: Mapping[str, object]) -> str | None:
        if "\0" in name or len(name.encode()) > 65_000:
            return "a zip archive cannot hold it"
        if name.endswith(".npy") and name.removesuffix(".npy") in names:
            return f"NumPy would take it for {name.removesuffix('.npy')!r}"
        return None

    def write(
        self, file: BinaryIO, entries: Sequence[Entry], read: Read, metadata: Mapping[str, str]
    ) -> None:
        with zipfile.ZipFile(file, "w") as archive:
            for entry, pieces in read(entries):
                header = npy_header(entry.source.shape, entry.dtype)
                about = zipfile.ZipInfo(f"{entry.name}.npy")  # Undated, so output is repeatable.
                about.file_size = len(header) + entry.nbytes
                with archive.open(about, "w") as member:
                    member.write(header)
                    for piece in pieces:
                        member.write(piece)
