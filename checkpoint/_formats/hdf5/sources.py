"""Who reads a dataset: the engine if the stored bytes are the values, and otherwise the child."""

from math import prod

import numpy as np

from ....fs import limits
from ..._dtypes import DType
from ..._engine.source import Converted, Source
from ..._engine.strided import Strided
from ..._errors import CorruptCheckpoint, UnsupportedFeature
from . import filters
from .chunks import Chunked
from .dataset import Dataset, ThroughChild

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
    # Chunks are numbered across the grid in 64 bits, and a sparse dataset can claim any shape.
    plain = element.verbatim and not element.axes and dtype.kind != "string"
    plain = plain and 0 < prod(shape) < 2**62
    (chunk_shape, pipeline, located), table = file.ask(
        "chunks", dataset.what, name=name, max_count=limits.chunks if plain else 0
    )
    if len(chunk_shape) != len(shape) - len(element.axes) or 0 in chunk_shape:
        raise CorruptCheckpoint(
            f"{dataset.what}: chunks of shape {chunk_shape} cannot make up shape {list(shape)}."
        )
    checksummed = any(code == filters.FLETCHER32 for code, _ in pipeline)
    through_child = ThroughChild(dataset, dtype, chunk_shape, checksummed=checksummed)
    if not (located and filters.can_undo(pipeline)):
        return through_child
    rows = np.frombuffer(table, np.uint64).reshape(-1, 3 + len(shape))
    return Chunked(dataset, dtype, chunk_shape, pipeline, rows, through_child)
