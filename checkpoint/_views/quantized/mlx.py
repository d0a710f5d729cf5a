"""MLX's affine mode: `W = q * scales + biases`, in groups along the last axis.

    weight          uint32 [..., in * bits / 32]   q, packed along the rows
    scales, biases  float  [..., in / group_size]  `bias` is something else: the layer's own

Shapes cannot tell bits from group size, so both come from the config, where a layer may have an
entry of its own.
"""

from __future__ import annotations

from functools import partial

from ..._engine.dtypes import DType
from ..._engine.packed import Unpacked
from ..._engine.source import Source
from ..._model.listing import Listing
from ..._model.rows import Row
from ..context import Context
from .layers import Layer, Settings, model_dtype, prefixes, replaced


def view(listing: Listing, context: Context, settings: Settings) -> Listing:
    packed = listing.where(spec.dtype == "uint32" for spec in listing.specs)
    layers = dict.fromkeys([*prefixes(packed, "weight"), *prefixes(listing, "biases")])
    return replaced(listing, "MLX", layers, partial(_weight, settings, model_dtype(context)))


def _weight(settings: Settings, dtype: DType, layer: Layer) -> Row:
    if isinstance(own := settings.get(layer.module), dict):
        settings = own
    if (mode := settings.get("mode", "affine")) != "affine":
        raise layer.unsupported(f"the mode {mode!r:.40}")
    weight = layer.required("weight", "uint32")
    scales, biases = layer.required("scales", "float"), layer.required("biases", "float")
    bits = layer.positive(settings.get("bits"), "number of bits")
    size = layer.positive(settings.get("group_size"), "group_size")
    if bits not in (2, 3, 4, 5, 6, 8):
        raise layer.unsupported(f"{bits} bits")
    *outer, groups = scales.spec.shape or (0,)
    reason = f"scales of {list(scales.spec.shape)}, {bits} bits and groups of {size:,}"
    layer.expect(weight, (*outer, -(-groups * size * bits // 32)), reason)
    layer.expect(biases, (*outer, groups), reason)

    def build() -> Source:
        from .arithmetic import dequantized, integers

        codes = Unpacked(weight.source(), bits, len(outer), groups * size)
        blocks = [1] * len(outer) + [size]
        return dequantized(
            dtype, codes, integers(bits), scales.source(), blocks, biases=biases.source()
        )

    return layer.weight((*outer, groups * size), dtype, build)
