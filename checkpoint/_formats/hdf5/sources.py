"""Picks the source for a dataset that is no plain row: the engine's if it can, or the child."""

from math import prod

from ....fs import limits
from ..._engine.dtypes import DType
from ..._engine.source import Source
from ..._engine.strided import Strided
from ..._engine.wrappers import Converted
from ..._support.errors import CorruptCheckpoint, UnsupportedFeature
from . import filters
from .chunks import Chunked
from .dataset import Dataset, Layout
from .through_child import ThroughChild

_VALUELESS = {
    "null": "has a null dataspace (h5py.Empty): a type, but no values",
    "external": "takes its values from another file, which is never opened",
}


def source_for(dataset: Dataset) -> Source:
    file, _, shape, dtype, element, storage = dataset
    if storage in _VALUELESS:
        raise UnsupportedFeature(f"{dataset.what} {_VALUELESS[str(storage)]}.")
    if element.spec is None:
        raise UnsupportedFeature(f"{dataset.what} has {dtype} elements, which have no array form.")
    if storage == "chunked":
        return _chunked(dataset)
    if not isinstance(storage, int):
        return ThroughChild(dataset)
    if dtype.kind != "string":
        return Strided(file.blob, storage, shape, dtype, big_endian=element.big_endian)
    padded = DType(element.spec, "other", element.stored_bytes)
    limits.check("decoded_bytes", element.stored_bytes, f"{dataset.what}: the size of a string")
    return Converted(Strided(file.blob, storage, shape, padded), dtype, lambda strings: strings)


def _chunked(dataset: Dataset) -> Source:
    file, name, shape, dtype, element, _ = dataset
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
        and layout.can_list_chunks
        # Remotely the table is worth having for any filter, as HDF5 asks for one chunk at a time.
        and (filters.can_undo(layout.filters) or file.blob._io.small_width > 1)
        and 0 < prod(shape) < 2**62  # Chunks are numbered in 64 bits.
    ):
        return Chunked(dataset, layout)
    return ThroughChild(dataset, layout)
