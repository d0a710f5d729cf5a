"""Reads the tensors that are not plain. The gguf package decodes the rarer quantised types.

In a big-endian file the 16-bit scales inside a block are big-endian too. But the gguf package's
writer leaves blocks, and bfloat16, as they were given to it, so there are big-endian files with
little-endian scales and nothing in the header to say so. The values show it: neighbouring numbers
have like exponents, which read in the wrong order become noise. That evidence is only ever used
to refuse a tensor, never to read it against the format.
"""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Literal

import numpy as np

from ....fs import Blob
from ..._engine.dtypes import DType
from ..._engine.packed import Packed
from ..._engine.source import Array, Source
from ..._engine.strided import Strided
from ..._support.errors import CorruptCheckpoint, UnsupportedFeature
from .blocks import DECODERS
from .header import Entry, Header

# Where the scales are in a block, for the types that gguf-convert-endian defines an order for.
_SCALE_OFFSETS: dict[str, tuple[int, ...]] = {
    "q4_0": (0,),
    "q8_0": (0,),
    "q4_k": (0, 2),
    "q6_k": (208,),
    "mxfp4": (),
    "nvfp4": (),
}
_SAMPLE_BLOCKS = 512


def tensor_source(blob: Blob, header: Header, entry: Entry) -> Source:
    shape, dtype = entry.spec.shape, entry.spec.dtype
    what = f"{blob.url}: {entry.name!r}"
    if dtype.kind == "other":
        raise UnsupportedFeature(f"{what} has ggml type {entry.code:,}, which is not known.")
    if entry.offset % header.alignment:
        raise CorruptCheckpoint(
            f"{what} is at offset {entry.offset:,}, which is not aligned to {header.alignment:,}."
        )
    if prod(shape[-1:]) % dtype.block_elements:
        raise CorruptCheckpoint(
            f"{what} has shape {list(shape)}, but the rows of {dtype} are made of blocks "
            f"of {dtype.block_elements}."
        )
    offset = header.values_start + entry.offset
    blocks = prod(shape) // dtype.block_elements
    if dtype.block_elements == 1:
        plain = Strided(blob, offset, shape, dtype, big_endian=header.big_endian)
        suspect = header.big_endian and dtype == "bfloat16"
        if suspect and _apparent_order(blob, offset, blocks, dtype, 0) == "little":
            raise _doubtful_order(what, dtype)
        return plain

    scales: tuple[int, ...] = ()
    if header.big_endian:
        if dtype.name not in _SCALE_OFFSETS:
            raise UnsupportedFeature(f"{what} is big-endian {dtype}, which has no agreed layout.")
        scales = _SCALE_OFFSETS[dtype.name]
        if scales and _apparent_order(blob, offset, blocks, dtype, scales[0]) != "big":
            raise _doubtful_order(what, dtype)
    decoder = DECODERS.get(dtype.name) or partial(_decode_with_package, entry.code)
    decode = partial(_dequantise, decoder, dtype.block_elements, scales)
    try:
        decode(np.zeros((1, dtype.block_bytes), np.uint8))
    except NotImplementedError:
        raise UnsupportedFeature(
            f"{what} is {dtype}, which the installed gguf package cannot dequantise."
        ) from None
    return Packed(blob, offset, shape, dtype, decode)


def _dequantise(
    decoder: Callable[[Array, Array], None],
    block_elements: int,
    swapped_scales: tuple[int, ...],
    blocks: Array,
) -> Array:
    for at in swapped_scales:
        blocks[:, [at, at + 1]] = blocks[:, [at + 1, at]]
    values = np.empty((len(blocks), block_elements), np.float32)
    with np.errstate(all="ignore"):  # An infinite scale times zero is NaN, as in llama.cpp.
        decoder(blocks, values)
    return values


def _decode_with_package(code: int, blocks: Array, out: Array) -> None:
    import gguf

    # As one row, because the package works through many rows in small groups.
    values = gguf.dequantize(blocks.reshape(-1), gguf.GGMLQuantizationType(code))
    out[...] = values.reshape(out.shape)


def _apparent_order(
    blob: Blob, offset: int, blocks: int, dtype: DType, at: int
) -> Literal["big", "little"] | None:
    """Guess the byte order of the 16-bit float at `at` in each block, or return None."""
    sample = blob.read(offset, min(blocks, _SAMPLE_BLOCKS) * dtype.block_bytes) if blocks else b""
    pairs = np.frombuffer(sample, np.uint8).reshape(-1, dtype.block_bytes)[:, at : at + 2]
    if (pairs[:, 0] == pairs[:, 1]).all() and blocks <= _SAMPLE_BLOCKS:
        return "big"  # Either order gives the same values.
    exponents = (pairs[pairs.any(axis=1)] >> 2 & 0x1F).astype(int)
    if len(exponents) < 2:
        return None
    noise_if_big, noise_if_little = np.abs(np.diff(exponents, axis=0)).mean(axis=0)
    if noise_if_little > 2 * noise_if_big + 2:
        return "big"
    return "little" if noise_if_big > 2 * noise_if_little + 2 else None


def _doubtful_order(what: str, dtype: DType) -> UnsupportedFeature:
    return UnsupportedFeature(
        f"{what} is {dtype} in a big-endian file, but its bytes do not look big-endian. Some "
        "writers leave this type unswapped, and nothing records which did, so it is not read."
    )
