"""A dataset, and the source that has HDF5 itself decode its values."""

from itertools import accumulate, pairwise
from math import prod
from typing import NamedTuple

import numpy as np

from ....fs import limits
from ..._engine.chunking import CHUNK_BYTES, split
from ..._engine.dtypes import DType
from ..._engine.source import Array, Region, Source, as_slices
from ..._engine.tiled import chunks_touched
from .element import Element
from .file import File
from .filters import FLETCHER32, Filter

_MAX_STRINGS = 1 << 16
_MAX_CHUNKS = 1 << 12
_BYTES_PER_CHUNK_TOUCHED = 4 << 10
"""What HDF5 spends on keeping track of each chunk in a selection, even an absent one."""


class Dataset(NamedTuple):
    file: File
    name: str
    shape: tuple[int, ...]
    element: Element

    @property
    def what(self) -> str:
        return f"{self.file.blob.url}: {self.name!r}"


class Layout(NamedTuple):
    """How a dataset is chunked."""

    chunk_shape: list[int]
    filters: list[Filter]
    header: int
    """The address of the dataset's header."""
    can_be_tabled: bool
    """Whether HDF5 can say where all the chunks are."""


class ThroughChild(Source):
    """Values that the child reads, a bounded box at a time."""

    def __init__(self, dataset: Dataset, dtype: DType, layout: Layout | None = None) -> None:
        super().__init__(dataset.shape, dtype)
        self._dataset = dataset
        self._layout = layout
        axes = dataset.element.axes
        self._grain = (
            *(layout.chunk_shape if layout else [1] * (len(self.shape) - len(axes))),
            *axes,
        )
        self._grain_bytes = prod(self._grain) * dataset.element.stored_bytes
        limits.check("decoded_bytes", self._grain_bytes, f"{dataset.what}: the size of a chunk")
        limits.check_expansion(self._grain_bytes, dataset.file.stored_bytes, dataset.what)

    @property
    def grain(self) -> tuple[int, ...]:
        return self._grain

    def verify(self) -> bool:
        if 0 not in self.shape:
            self._check_work(tuple(map(range, self.shape)))
        super().verify()
        return (
            any(code == FLETCHER32 for code, _ in self._layout.filters) if self._layout else False
        )

    def _check_work(self, region: Region) -> None:
        """Unwritten values take no room in the file, but take HDF5 time like any others."""
        file, name, _, element = dataset = self._dataset
        size = prod(map(len, region)) * element.stored_bytes
        limits.check_expansion(size, file.stored_bytes, dataset.what)
        if self._layout:
            file.charge(name, chunks_touched(region, self._grain) * _BYTES_PER_CHUNK_TOUCHED)

    def read_into(self, region: Region, out: Array) -> None:
        file, name, _, element = dataset = self._dataset
        grain = [-(-side // axis.step) for side, axis in zip(self._grain, region, strict=True)]
        most = CHUNK_BYTES // max(element.stored_bytes, out.itemsize)
        if self.dtype.kind == "string":
            most = min(most, _MAX_STRINGS)
        if self._layout:
            most = min(most, _MAX_CHUNKS * prod(map(min, grain, out.shape)))
        self._check_work(region)
        received = 0
        for box in split(out.shape, most, grain, range(out.ndim)):
            part = [axis[at.start : at.stop] for axis, at in zip(region, box, strict=True)]
            lengths, payload = file.ask(
                "read",
                dataset.what,
                extra_memory=4 * self._grain_bytes,
                name=name,
                region=[(at.start, len(at), at.step if len(at) > 1 else 1) for at in part],
            )
            received += len(payload)  # Any number of strings can share one long value.
            limits.check_expansion(received, file.stored_bytes, dataset.what)
            place = out[as_slices(box)]
            if self.dtype.kind == "string":
                place[...] = _strings(bytes(payload), lengths).reshape(place.shape)
            else:
                whole = f"V{out.itemsize}"  # Field by field, a record's padding would be garbage.
                place.view(whole)[...] = np.frombuffer(payload, whole).reshape(place.shape)


def _strings(joined: bytes, lengths: list[int]) -> Array:
    spans = pairwise(accumulate(lengths, initial=0))
    return np.array([joined[start:end] for start, end in spans], object)
