"""Writes HDF5. h5py lays the file out in memory, with holes, and the values stream into the holes.

So h5py never meets a storage error, which it may not survive, and the file needs no seeking.
bfloat16 is stored as Keras does it: opaque, with a `dtype` attribute.
"""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO

from ....fs._internal import check_cancelled
from ..._engine.dtypes import DType
from ..._support.errors import UnsupportedFeature
from .encoding import is_numpys_own
from .writers import Entry, Read, Writer

_PAGE = 4096


class Hdf5Writer(Writer):
    name = "hdf5"
    suffixes = (".h5", ".hdf5", ".hdf")

    def stored_as(self, dtype: DType, shape: Sequence[int]) -> DType | None:
        is_plain = is_numpys_own(dtype) and dtype.numpy.kind in "biufcS"
        return dtype if is_plain or dtype.name in ("bfloat16", "string") else None

    def objection(self, name: str, names: Mapping[str, object]) -> str | None:
        parts = name.split("/")
        if "\0" in name or "" in parts or "." in parts:
            return "it is not a path as HDF5 spells them"
        groups = ("/".join(parts[:depth]) for depth in range(1, len(parts)))
        group = next((group for group in groups if group in names), None)
        return None if group is None else f"{group!r} would be both a dataset and a group"

    def write(
        self, file: BinaryIO, entries: Sequence[Entry], read: Read, metadata: Mapping[str, str]
    ) -> None:
        import h5py

        skeleton = _SparseFile()
        with h5py.File(skeleton, "w") as root:
            offsets = {entry.name: _declare(root, entry) for entry in entries}
        holes = [entry for entry in entries if offsets[entry.name]]
        position = 0
        for entry, pieces in read(sorted(holes, key=lambda entry: offsets[entry.name])):
            skeleton.copy_to(file, position, offsets[entry.name])
            for piece in pieces:
                file.write(piece)
            position = offsets[entry.name] + entry.nbytes
        skeleton.copy_to(file, position, skeleton.size)


def _declare(root: Any, entry: Entry) -> int:
    """Create the entry's dataset. Return its values' offset, or 0 if none are left to write."""
    import h5py

    check_cancelled()
    if entry.dtype.kind == "string":
        strings = entry.source.read()
        if any(b"\0" in string for string in strings.flat):
            raise UnsupportedFeature(
                f"{entry.source._what} holds binary data, which an HDF5 string cannot. "
                "Leave it out with --exclude."
            )
        root.create_dataset(entry.name, data=strings, dtype=h5py.string_dtype("ascii"))
        return 0
    layout = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    layout.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    is_opaque = entry.dtype == "bfloat16"
    dtype = "V2" if is_opaque else entry.dtype.numpy.newbyteorder("<")
    dataset = root.create_dataset(
        entry.name, entry.source.shape, dtype, dcpl=layout, fill_time="never", track_times=False
    )
    if is_opaque:
        dataset.attrs["dtype"] = "bfloat16"
    if entry.nbytes and dataset.id.get_offset() is None:  # h5py drops `layout` for a scalar.
        dataset[()] = dataset[()]
    return dataset.id.get_offset() if entry.nbytes else 0


class _SparseFile(io.RawIOBase):
    """A file in memory, in which what was never written takes no room."""

    def __init__(self) -> None:
        self.size = 0
        self._position = 0
        self._pages: dict[int, bytearray] = {}

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position

    def truncate(self, size: int | None = None) -> int:
        self.size = self._position if size is None else size
        return self.size

    def write(self, data: Any) -> int:
        rest = whole = memoryview(data).cast("B")
        while rest:
            number, start = divmod(self._position, _PAGE)
            part, rest = rest[: _PAGE - start], rest[_PAGE - start :]
            self._pages.setdefault(number, bytearray(_PAGE))[start : start + len(part)] = part
            self._position += len(part)
        self.size = max(self.size, self._position)
        return len(whole)

    def readinto(self, buffer: Any) -> int:
        view, found = memoryview(buffer).cast("B"), io.BytesIO()
        self.copy_to(found, self._position, self._position + len(view))
        view[:] = found.getbuffer()
        self._position += len(view)
        return len(view)

    def copy_to(self, file: BinaryIO, start: int, end: int) -> None:
        while start < end:
            number, offset = divmod(start, _PAGE)
            part = (self._pages.get(number) or bytes(_PAGE))[offset : offset + end - start]
            start += file.write(part)
