"""Strings behind a table of their offsets, as TensorFlow Lite and OpenVINO store a tensor of them.

u32 count | u32 offset of each, and of the end | the strings, end to end
"""

from collections.abc import Sequence
from itertools import pairwise
from math import prod

from ...fs import Blob, limits
from .._engine.dtypes import DType
from .._engine.source import Array, Decoded, Source
from .._support.errors import CorruptCheckpoint


def string_table(blob: Blob, shape: Sequence[int], what: str) -> Source:
    """Return the source of the strings. Offsets may count from the table or from after it."""
    count = prod(shape)
    start = 4 * (count + 2)

    def load() -> Array:
        import numpy as np

        limits.check("decoded_bytes", blob.size, f"{what}: its size")
        data = blob.read()
        stated, *offsets = np.frombuffer(data, "<u4", count + 2).tolist()
        if offsets[0] == 0:
            offsets = [start + offset for offset in offsets]
        if (stated, offsets[0]) != (count, start) or sorted([*offsets, len(data)])[:-1] != offsets:
            raise CorruptCheckpoint(f"{what} does not have a sound table of {count:,} strings.")
        return np.fromiter((data[a:b] for a, b in pairwise(offsets)), object, count)

    if not 0 < start <= blob.size:
        raise CorruptCheckpoint(f"{what}: {count:,} strings cannot be {blob.size:,} bytes.")
    return Decoded(shape, DType.named("string"), load, what)
