"""Decodes the common quantised types, to the very bits that the gguf package gives, but sooner.

Each value is a small integer times its group's scale, plus or minus the group's minimum. `d` and
`m` are float16, and the numbers are sizes in bytes:

    q4_0, iq4_nl  d, codes 16                  q2_k    scales 16, codes 64, d, m
    q4_1          d, m, codes 16               q3_k    top bits 32, codes 64, scales 12, d
    q5_0          d, top bits 4, codes 16      q4_k    d, m, scales 12, codes 128
    q5_1          d, m, top bits 4, codes 16   q5_k    d, m, scales 12, top bits 32, codes 128
    q8_0          d, codes 32                  q6_k    codes 128, top bits 64, scales 16, d
    mxfp4         exponent 1, codes 16         iq4_xs  d, top bits of scales 2, scales 4, codes 128

Codes lie in planes: a run of bytes has one run of codes in its low bits, and the next above them.
"""

from collections.abc import Callable

import numpy as np

from ..._engine.packed import bit_fields
from ..._engine.source import Array

_IQ4_LEVELS = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113]
_DOUBLED_E2M1 = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12]
_HALVED_E8M0 = np.ldexp(np.float32(1), np.arange(-128, 128, dtype=np.int32))


def _planes(stored: Array, run: int, bits: int) -> Array:
    """Unpack codes of `bits` bits, from runs of `run` bytes."""
    # NumPy is slow on short rows. So runs move as single elements, and the rest is on flat arrays.
    flat = stored.view(f"V{run}").copy().view(np.uint32)
    mask = 0x01010101 * ((1 << bits) - 1)
    codes = np.empty((len(stored), stored.shape[1] // run, 8 // bits), f"V{run}")
    for plane in range(8 // bits):
        codes[..., plane] = (flat >> plane * bits & mask).view(codes.dtype)
    return codes.view(np.uint8).reshape(len(stored), -1)


def _joined(low: Array, top: Array, bits: int, less: int = 0) -> Array:
    """Put `top` above the `bits` bits of `low`, and subtract `less`."""
    low |= top * np.uint8(1 << bits)
    low -= less
    return low.view(np.int8)


def _pairs_of(levels: list[int]) -> Array:
    """Build the table that turns two codes at a time into their levels."""
    codes = np.arange(0x1000, dtype="<u2").view(np.uint8) & 15
    return np.array(levels, np.int8).take(codes).view("<u2")


_IQ4_PAIRS, _E2M1_PAIRS = _pairs_of(_IQ4_LEVELS), _pairs_of(_DOUBLED_E2M1)


def _levels(codes: Array, pairs: Array) -> Array:
    levels: Array = pairs.take(codes.view("<u2"))
    return levels.view(np.int8)


def _half(blocks: Array, at: int) -> Array:
    return blocks[:, at : at + 2].view("<f2").astype(np.float32)


def _scale(out: Array, codes: Array, scales: Array) -> Array:
    """Fill `out` with the products, and return it with a row for each group."""
    out[...] = codes
    groups = out.reshape(scales.size, -1)
    groups *= scales.reshape(-1, 1)
    return groups


def _q4_0(blocks: Array, out: Array) -> None:
    _scale(out, _planes(blocks[:, 2:], 16, 4).view(np.int8) - 8, _half(blocks, 0))


def _q4_1(blocks: Array, out: Array) -> None:
    _scale(out, _planes(blocks[:, 4:], 16, 4), _half(blocks, 0))
    out += _half(blocks, 2)


def _five_bits(stored: Array, less: int) -> Array:
    top = np.unpackbits(stored[:, :4].view("V4").copy().view(np.uint8), bitorder="little")
    return _joined(_planes(stored[:, 4:], 16, 4), top.reshape(-1, 32), 4, less)


def _q5_0(blocks: Array, out: Array) -> None:
    _scale(out, _five_bits(blocks[:, 2:], 16), _half(blocks, 0))


def _q5_1(blocks: Array, out: Array) -> None:
    _scale(out, _five_bits(blocks[:, 4:], 0), _half(blocks, 0))
    out += _half(blocks, 2)


def _q8_0(blocks: Array, out: Array) -> None:
    _scale(out, blocks[:, 2:].view("V32").copy().view(np.int8), _half(blocks, 0))


def _q2_k(blocks: Array, out: Array) -> None:
    both = blocks[:, :16]
    groups = _scale(out, _planes(blocks[:, 16:80], 32, 2), _half(blocks, 80) * (both & 15))
    groups -= (_half(blocks, 82) * (both >> 4)).reshape(-1, 1)


def _q3_k(blocks: Array, out: Array) -> None:
    scales = _joined(_planes(blocks[:, 96:104], 8, 4), _planes(blocks[:, 104:108], 4, 2), 4, 32)
    codes = _joined(_planes(blocks[:, 32:96], 32, 2), _planes(blocks[:, :32], 32, 1), 2, 4)
    _scale(out, codes, _half(blocks, 108) * scales)


def _with_minima(blocks: Array, out: Array, codes: Array) -> None:
    """Apply eight scales and minima of 6 bits. The last four of each are split across bytes."""
    scales, minima, rest = blocks[:, 4:16].view("<u4").T

    def six_bits(first: Array, low: Array) -> Array:
        halves = first & 0x3F3F3F3F, low & 0x0F0F0F0F | first >> 2 & 0x30303030
        return np.stack(halves, axis=1, dtype="<u4").view(np.uint8)

    groups = _scale(out, codes, _half(blocks, 0) * six_bits(scales, rest))
    groups -= (_half(blocks, 2) * six_bits(minima, rest >> 4)).reshape(-1, 1)


def _q4_k(blocks: Array, out: Array) -> None:
    _with_minima(blocks, out, _planes(blocks[:, 16:], 32, 4))


def _q5_k(blocks: Array, out: Array) -> None:
    codes = _joined(_planes(blocks[:, 48:], 32, 4), _planes(blocks[:, 16:48], 32, 1), 4)
    _with_minima(blocks, out, codes)


def _q6_k(blocks: Array, out: Array) -> None:
    codes = _joined(_planes(blocks[:, :128], 64, 4), _planes(blocks[:, 128:192], 32, 2), 4, 32)
    _scale(out, codes, _half(blocks, 208) * blocks[:, 192:208].view(np.int8))


def _iq4_nl(blocks: Array, out: Array) -> None:
    _scale(out, _levels(_planes(blocks[:, 2:], 16, 4), _IQ4_PAIRS), _half(blocks, 0))


def _iq4_xs(blocks: Array, out: Array) -> None:
    scales = _joined(bit_fields(blocks[:, 4:8], 4), bit_fields(blocks[:, 2:4], 2), 4, 32)
    _scale(out, _levels(_planes(blocks[:, 8:], 16, 4), _IQ4_PAIRS), _half(blocks, 0) * scales)


def _mxfp4(blocks: Array, out: Array) -> None:
    _scale(out, _levels(_planes(blocks[:, 1:], 16, 4), _E2M1_PAIRS), _HALVED_E8M0[blocks[:, 0]])


DECODERS: dict[str, Callable[[Array, Array], None]] = {
    "q4_0": _q4_0,
    "q4_1": _q4_1,
    "q5_0": _q5_0,
    "q5_1": _q5_1,
    "q8_0": _q8_0,
    "q2_k": _q2_k,
    "q3_k": _q3_k,
    "q4_k": _q4_k,
    "q5_k": _q5_k,
    "q6_k": _q6_k,
    "iq4_nl": _iq4_nl,
    "iq4_xs": _iq4_xs,
    "mxfp4": _mxfp4,
}
"""Each fills `out`, which is float32 and has a row for each row of `blocks`."""
