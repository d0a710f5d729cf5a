"""The source for datasets whose values only HDF5 itself can decode."""

from itertools import accumulate, pairwise
from math import prod

import numpy as np

from ....fs import limits
from ....fs._internal import IoProfile
from ..._engine.chunking import CHUNK_BYTES, split
from ..._engine.gridded import chunks_touched
from ..._engine.source import Array, Region, Source, as_slices
from .dataset import Dataset, Layout
from .filters import FLETCHER32

_MAX_STRINGS = 1 << 16
_MAX_CHUNKS = 1 << 12
_BYTES_PER_CHUNK_TOUCHED = 4 << 10
"""The memory that HDF5 spends on keeping track of each chunk in a selection, even an absent one."""


class ThroughChild(Source):
    """A source that has the child read its values, a bounded box at a time."""

    def __init__(self, dataset: Dataset, layout: Layout | None = None) -> None:
        super().__init__(dataset.shape, dataset.dtype)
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

    @property
    def in_turn(self) -> bool:
        return self._dataset.file.blob._in_turn

    @property
    def _storage_io(self) -> IoProfile:
        return self._dataset.file.blob._io

    def verify(self) -> bool:
        if 0 not in self.shape:
            self._check_work(tuple(map(range, self.shape)))
        super().verify()
        return self._layout is not None and FLETCHER32 in dict(self._layout.filters)

    def _check_work(self, region: Region) -> None:
        """Refuse too large a region. Unwritten values take no room, but do take HDF5 time."""
        file, name, _, _, element, _ = dataset = self._dataset
        size = prod(map(len, region)) * element.stored_bytes
        limits.check_expansion(size, file.stored_bytes, dataset.what)
        if self._layout:
            file.charge(name, chunks_touched(region, self._grain) * _BYTES_PER_CHUNK_TOUCHED)

    def read_into(self, region: Region, out: Array) -> None:
        file, name, _, _, element, _ = dataset = self._dataset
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
                place[...] = _strings(payload, lengths).reshape(place.shape)
            else:
                whole = f"V{out.itemsize}"  # Field by field, a record's padding would be garbage.
                place.view(whole)[...] = np.frombuffer(payload, whole).reshape(place.shape)


def _strings(joined: bytes, lengths: list[int]) -> Array:
    spans = pairwise(accumulate(lengths, initial=0))
    return np.array([joined[start:end] for start, end in spans], object)
