"""FP8 in blocks: `W[o, i] = weight[o, i] * weight_scale_inv[o // B0, i // B1]`.

The scale multiplies, despite its name. Blocks at the edges may be partial, so their size has to
come from the config. Stacked experts have more axes in front, and other names than `weight`.
"""

from __future__ import annotations

from functools import partial

from ..._engine.dtypes import DType
from ..._engine.source import Source
from ..._model.listing import Listing
from ..._model.rows import Row
from ..context import Context
from .layers import Layer, Settings, count_of, model_dtype, replaced, unsupported

_SCALE = "_scale_inv"


def view(listing: Listing, context: Context, settings: Settings) -> Listing:
    sides = settings.get("weight_block_size")
    if not isinstance(sides, list) or len(sides) != 2:
        raise unsupported(listing, "FP8 without a weight_block_size of two numbers")
    names = [name.removesuffix(_SCALE) for name in listing.names if name.endswith(_SCALE)]
    return replaced(listing, "FP8", names, partial(_weight, sides, model_dtype(context)))


def _weight(sides: list[object], dtype: DType, layer: Layer) -> Row:
    weight = layer.required("", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2")
    scales, shape = layer.required(_SCALE, "float"), weight.spec.shape
    if len(shape) < 2:
        raise layer.unsupported(f"{weight.name!r} of shape {list(shape)}")
    blocks = [1] * (len(shape) - 2) + [layer.positive(x, "weight_block_size") for x in sides]
    reason = f"a weight of {list(shape)} in blocks of {sides}"
    layer.expect(scales, [*map(count_of, shape, blocks)], reason)

    def build() -> Source:
        from .arithmetic import dequantized

        return dequantized(dtype, weight.source(), None, scales.source(), blocks)

    return layer.weight(shape, dtype, build, name="")
