"""GPTQ: `W[o, i] = scales[g, o] * (q[i, o] - z[g, o])`, where `g = g_idx[i]`.

    qweight  int32 [in * bits / 32, out]      q, packed down the columns
    qzeros   int32 [groups, out * bits / 32]  z, packed along the rows
    scales   float [groups, out]
    g_idx    int32 [in]                       out of order with act-order; absent from old files

Version 1 stores each zero one too low. Its writers subtract from whole words, so a zero of 0
borrows from its neighbour, and only adding to whole words undoes that. With 3 bits, where fields
straddle words, they subtract from each field.
"""

from __future__ import annotations

import weakref
from collections import deque
from functools import partial

from ....fs._internal import Shelf
from ..._engine.dtypes import DType
from ..._engine.packed import Unpacked
from ..._engine.source import Array, Region, Source
from ..._engine.wrappers import Converted, Transposed, Wrapper
from ..._model.listing import Listing
from ..._model.rows import Row
from ..context import Context
from .layers import (
    Layer,
    Settings,
    count_of,
    model_dtype,
    prefixes,
    read_groups,
    replaced,
    unsupported,
)

_ONES = {2: 0x55555555, 4: 0x11111111, 8: 0x01010101}


def view(listing: Listing, context: Context, settings: Settings) -> Listing:
    beside = context.read_json("quantize_config.json")
    documents = [settings, beside] if isinstance(beside, dict) else [settings]
    formats = {
        str(each[key]).lower()
        for each in documents
        for key in ("checkpoint_format", "format")
        if each.get(key)
    }
    if any(each.get("is_marlin_format") for each in documents):
        raise unsupported(listing, "GPTQ in the Marlin layout")
    if others := formats - {"gptq", "gptq_v2"}:
        raise unsupported(listing, f"GPTQ in the format {min(others)!r:.40}")
    if len(formats) > 1:
        raise unsupported(listing, "GPTQ whose configs say both 'gptq' and 'gptq_v2'")
    settings = {**documents[-1], **settings}
    if settings.get("rotation"):
        raise unsupported(listing, "GPTQ with a rotation")
    decode = partial(_weight, settings, "gptq_v2" not in formats, model_dtype(context))
    return replaced(listing, "GPTQ", prefixes(listing, "qweight", "qzeros", "g_idx"), decode)


def _weight(settings: Settings, is_v1: bool, dtype: DType, layer: Layer) -> Row:
    qweight, qzeros = layer.required("qweight", "int32"), layer.required("qzeros", "int32")
    scales = layer.required("scales", "float")
    is_dynamic = bool(settings.get("dynamic"))  # Then bits and group size vary by layer.
    is_plain = settings.get("desc_act") is False and not is_dynamic
    g_idx = (layer.optional if is_plain else layer.required)("g_idx", "int")
    (words, outputs), (groups, _) = layer.matrix(qweight), layer.matrix(scales)
    if is_dynamic and g_idx:
        bits = 32 * words // layer.positive(g_idx.spec.size, "length of g_idx")
    else:
        bits = layer.positive(settings.get("bits"), "number of bits")
    if bits not in (2, 3, 4, 8):
        raise layer.unsupported(f"{bits} bits")
    inputs = g_idx.spec.size if g_idx else 32 * words // bits
    size = count_of(inputs, groups) if is_dynamic else settings.get("group_size")
    size = layer.positive(inputs if size == -1 else size, "group_size")

    reason = f"{bits} bits, {inputs:,} inputs and groups of {size:,}"
    layer.expect(qweight, (count_of(inputs * bits, 32), outputs), reason)
    layer.expect(scales, (groups if is_dynamic else count_of(inputs, size), outputs), reason)
    layer.expect(qzeros, (groups, count_of(outputs * bits, 32)), reason)
    if g_idx:
        layer.expect(g_idx, (inputs,), reason)

    def build() -> Source:
        from .arithmetic import dequantized, integers

        order = read_groups(layer, g_idx, groups, size) if g_idx else None
        terms = [scales.source(), _zeros(qzeros.source(), bits, outputs, is_v1)]
        by_row = [Transposed(x if order is None else _Reread(x), (1, 0)) for x in terms]
        return dequantized(
            dtype,
            Transposed(Unpacked(qweight.source(), bits, 0, inputs), (1, 0)),
            integers(bits),
            by_row[0],
            (1, size),
            zeros=by_row[1],
            groups=order,
            constants=[g_idx.source()] if g_idx else [],
        )

    return layer.weight((outputs, inputs), dtype, build)


def _zeros(words: Source, bits: int, outputs: int, is_v1: bool) -> Source:
    if is_v1 and bits in _ONES:
        words = Converted(words, words.dtype, lambda stored: stored + _ONES[bits])
    zeros = Unpacked(words, bits, 1, outputs)
    if is_v1 and bits == 3:
        return Converted(zeros, zeros.dtype, lambda stored: (stored + 1) & 7)
    return zeros


class _Reread(Wrapper):
    """Scales or zeros of act-order, where every chunk of a pass needs all of them."""

    def __init__(self, inner: Source) -> None:
        super().__init__(inner)
        self._kept: Shelf[None, Array] = Shelf()

    def read_into(self, region: Region, out: Array) -> None:
        if out.shape != self.shape:
            self._inner.read_into(region, out)
            return
        out[...] = self._kept.get_or_load(None, partial(self._load, region), lambda x: x.nbytes)

    def _load(self, region: Region) -> Array:
        _rereading.append(weakref.ref(self._kept))
        if len(_rereading) > _MAX_REREADING and (oldest := _rereading.popleft()()):
            oldest.clear()
        return self._inner.read(region)


_MAX_REREADING = 8  # A job may hold the sources of every layer, and never comes back to one.
_rereading: deque[weakref.ref[Shelf[None, Array]]] = deque()
