"""Who reads a dataset: the engine if the stored bytes are the values, and otherwise the child."""

from math import prod

from ....fs import limits
from ..._engine.dtypes import DType
from ..._engine.source import Source
from ..._engine.strided import Strided
from ..._engine.wrappers import Converted
from ..._support.errors import CorruptCheckpoint, UnsupportedFeature
from . import filters
from .chunks import Chunked
from .dataset import Dataset, Layout, ThroughChild

_VALUELESS = {
    "null": "has a null dataspace (h5py.Empty): a type, but no values",
    "external": "takes its values from another file, which is never opened",
}


def source_for(dataset: Dataset, dtype: DType, storage: int | str) -> Source:
    """`storage` is the address of contiguous values, or the child's word for another layout."""
    element = dataset.element
    if storage in _VALUELESS:
        raise UnsupportedFeature(f"{dataset.what} {_VALUELESS[str(storage)]}.")
    if element.spec is None:
        raise UnsupportedFeature(f"{dataset.what} has {dtype} elements, which have no array form.")
    if storage == "chunked":
        return _chunked(dataset, dtype)
    if not isinstance(storage, int):
        return ThroughChild(dataset, dtype)
    blob = dataset.file.blob
    if dtype.kind != "string":
        return Strided(blob, storage, dataset.shape, dtype, big_endian=element.big_endian)
    padded = DType(element.spec, "other", element.stored_bytes)
    limits.check("decoded_bytes", element.stored_bytes, f"{dataset.what}: the size of a string")
    return Converted(Strided(blob, storage, dataset.shape, padded), dtype, lambda strings: strings)


def _chunked(dataset: Dataset, dtype: DType) -> Source:
    file, name, shape, element = dataset
    layout = Layout(*file.ask("layout", dataset.what, name=name)[0])
    if len(layout.chunk_shape) != len(shape) - len(element.axes) or 0 in layout.chunk_shape:
        raise CorruptCheckpoint(
            f"{dataset.what}: chunks of shape {layout.chunk_shape} "
            f"cannot make up shape {list(shape)}."
        )
    if (
        element.verbatim
        and not element.axes
        and dtype.kind != "string"
        and layout.can_be_tabled
        and filters.can_undo(layout.filters)
        and 0 < prod(shape) < 2**62  # Chunks are numbered in 64 bits.
    ):
        return Chunked(dataset, dtype, layout)
    return ThroughChild(dataset, dtype, layout)
