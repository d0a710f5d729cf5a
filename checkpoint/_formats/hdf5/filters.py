"""Undoes the HDF5 filters that need no child: deflate, shuffle and Fletcher-32."""

import zlib
from collections.abc import Sequence

import numpy as np

from ..._engine.source import Array
from ..._support.errors import CorruptCheckpoint, check_checksum
from .dataset import Filter

DEFLATE, SHUFFLE, FLETCHER32 = 1, 2, 3

_MODULUS = 0xFFFF
_WORDS_PER_SUM = 1 << 16


def can_undo(pipeline: Sequence[Filter]) -> bool:
    codes = [code for code, _ in pipeline]
    return len(set(codes)) == len(codes) and set(codes) <= {DEFLATE, SHUFFLE, FLETCHER32}


def undo(pipeline: Sequence[Filter], data: Array, size: int, what: str) -> Array:
    """Return the `size` bytes that `pipeline` turned into `data`."""
    for code, parameters in reversed(pipeline):
        if code == DEFLATE:
            data = _inflate(data, size + 4, what)  # A checksum may lie inside.
        elif code == SHUFFLE:
            if not parameters or not parameters[0]:
                raise CorruptCheckpoint(f"{what} is shuffled, but its filter gives no width.")
            data = _unshuffle(data, parameters[0])
        else:
            data = _strip_checksum(data, what)
    if len(data) != size:
        raise CorruptCheckpoint(f"{what} holds {len(data):,} bytes, but its shape needs {size:,}.")
    return data


def _inflate(data: Array, max_size: int, what: str) -> Array:
    decoder = zlib.decompressobj()
    try:
        inflated = decoder.decompress(data.data, max_size + 1)
    except zlib.error as error:
        raise CorruptCheckpoint(f"{what} cannot be decompressed ({error}).") from None
    if not decoder.eof:
        raise CorruptCheckpoint(f"{what} is cut short, or decompresses to more than its shape.")
    return np.frombuffer(inflated, np.uint8)


def _unshuffle(data: Array, width: int) -> Array:
    count = len(data) // width
    if width == 1 or count <= 1:
        return data
    restored = np.empty_like(data)
    planes = data[: count * width].reshape(width, count)
    elements = restored[: count * width].reshape(count, width)
    if width <= 16:  # Long strided copies are several times faster than NumPy's transpose.
        for position, plane in enumerate(planes):
            elements[:, position] = plane
    else:
        elements[...] = planes.T
    restored[count * width :] = data[count * width :]
    return restored


def _strip_checksum(data: Array, what: str) -> Array:
    body, stored = data[:-4], data[-4:].tobytes()
    computed = _fletcher32(body)
    # HDF5 before 1.6.3 swapped the bytes of each half.
    if int.from_bytes(stored[2:] + stored[:2], "big") != computed:
        check_checksum(int.from_bytes(stored, "little"), computed, "Fletcher-32", what)
    return body


def _fletcher32(data: Array) -> int:
    if len(data) % 2:
        data = np.append(data, np.uint8(0))
    words = data.view(">u2")
    low = high = 0
    for start in range(0, len(words), _WORDS_PER_SUM):
        sums = words[start : start + _WORDS_PER_SUM].cumsum(dtype=np.uint64)
        high += low * len(sums) + int(sums.sum())
        low += int(sums[-1])
    # The carry wraps around, so only a sum of nothing but zeros comes out as zero.
    return ((high - 1) % _MODULUS + 1) << 16 | (low - 1) % _MODULUS + 1 if low else 0
