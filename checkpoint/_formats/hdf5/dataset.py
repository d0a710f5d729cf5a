"""A dataset, and the source that has HDF5 itself decode its values."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from math import prod
from typing import NamedTuple

import numpy as np

from ....fs import limits
from ..._dtypes import DType
from ..._engine.chunking import CHUNK_BYTES, split
from ..._engine.source import Array, Region, Source, as_slices
from .element import Element
from .file import File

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


class ThroughChild(Source):
    """Values that the child reads, a bounded box at a time."""

    def __init__(
        self,
        dataset: Dataset,
        dtype: DType,
        chunk_shape: Sequence[int] = (),
        *,
        checksummed: bool = False,
    ) -> None:
        super().__init__(dataset.shape, dtype)
        self._dataset = dataset
        self._is_chunked = bool(chunk_shape)
        self._checksummed = checksummed
        axes = dataset.element.axes
        self._grain = (*(chunk_shape or [1] * (len(self.shape) - len(axes))), *axes)
        self._grain_bytes = prod(self._grain) * dataset.element.stored_bytes
        limits.check("decoded_bytes", self._grain_bytes, f"{dataset.what}: the size of a chunk")
        limits.check_expansion(self._grain_bytes, dataset.file.blob.size, dataset.what)

    @property
    def grain(self) -> tuple[int, ...]:
        return self._grain

    def verify(self) -> bool:
        super().verify()
        return self._checksummed

    def read_into(self, region: Region, out: Array) -> None:
        file, name, _, element = dataset = self._dataset
        grain = [-(-side // axis.step) for side, axis in zip(self._grain, region, strict=True)]
        most = CHUNK_BYTES // max(element.stored_bytes, out.itemsize)
        if self.dtype.kind == "string":
            most = min(most, _MAX_STRINGS)
        if self._is_chunked:
            most = min(most, _MAX_CHUNKS * prod(map(min, grain, out.shape)))
            chunks = prod(
                -(-size // side) for size, side in zip(self.shape, self._grain, strict=True)
            )
            limits.check_expansion(chunks * _BYTES_PER_CHUNK_TOUCHED, file.blob.size, dataset.what)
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
            limits.check_expansion(received, file.blob.size, dataset.what)
            place = out[as_slices(box)]
            if self.dtype.kind == "string":
                place[...] = _strings(bytes(payload), lengths).reshape(place.shape)
            else:
                whole = f"V{out.itemsize}"  # Field by field, a record's padding would be garbage.
                place.view(whole)[...] = np.frombuffer(payload, whole).reshape(place.shape)


def _strings(joined: bytes, lengths: list[int]) -> Array:
    spans = pairwise(accumulate(lengths, initial=0))
    return np.array([joined[start:end] for start, end in spans], object)
