"""What the child reports about a dataset: its element type, and how its values are stored."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from ..._engine.dtypes import DType, Kind
from ..._support.errors import UnsupportedFeature
from .file import File

Filter = tuple[int, Sequence[int]]
"""A filter's number and its parameters."""


class Element(NamedTuple):
    """An HDF5 datatype, in NumPy's terms."""

    name: str
    kind: Kind
    stored_bytes: int
    axes: list[int]
    """The axes that an HDF5 array type adds to the shape."""
    spec: Any
    """The NumPy dtype that h5py reads it as, or None if there is none that holds plain values."""
    verbatim: bool
    """Whether the stored bytes are that dtype's, but for their order."""
    big_endian: bool
    label: str | None
    """The name that an attribute gives to an opaque type."""

    def dtype(self) -> DType:
        if self.spec is None:
            return DType.opaque(self.name, self.stored_bytes)
        if self.kind == "string":
            return DType.named("string")
        with suppress(UnsupportedFeature):
            if self.label and DType.named(self.label).block_bytes == self.stored_bytes:
                return DType.named(self.label)
        return DType(self.name, self.kind, self.stored_bytes, read_as=_numpy_spec(self.spec))


class Dataset(NamedTuple):
    file: File
    name: str
    shape: tuple[int, ...]
    dtype: DType
    element: Element
    storage: int | str
    """The address of contiguous values, or else "chunked", "external", "null" or "other"."""

    @property
    def what(self) -> str:
        return f"{self.file.blob.url}: {self.name!r}"


class Layout(NamedTuple):
    """The shape and the filters of a dataset's chunks."""

    chunk_shape: list[int]
    filters: list[Filter]
    header: int
    """The address of the dataset's header."""
    can_list_chunks: bool
    """Whether HDF5 can say where all the chunks are."""


def _numpy_spec(spec: Any) -> Any:
    """Restore the tuples that NumPy wants in a dtype, where JSON has lists."""
    if isinstance(spec, list):
        return _numpy_spec(spec[0]), tuple(spec[1])
    if isinstance(spec, dict):
        return spec | {"formats": [_numpy_spec(field) for field in spec["formats"]]}
    return spec
