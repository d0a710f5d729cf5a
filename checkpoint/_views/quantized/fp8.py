"""FP8 in blocks: `W[o, i] = weight[o, i] * weight_scale_inv[o // B0, i // B1]`.

The scale multiplies, despite its name. Blocks at the edges may be partial, so their size has to
come from the config. Where that has none, one scale covers the tensor. Stacked experts have more
axes in front, and other names than `weight`.
"""

from __future__ import annotations

from functools import partial
from math import prod

from ..._engine.dtypes import DType
from ..._engine.source import Source
from ..._model.listing import Listing
from ..._model.rows import Row
from ..context import Context
from .layers import Layer, Settings, count_of, model_dtype, prefixes, replaced, unsupported

_SCALE = "_scale_inv"
_ACTIVATIONS = ("input_scale", "activation_scale")


def view(listing: Listing, context: Context, settings: Settings) -> Listing:
    sides = settings.get("weight_block_size")
    if sides is not None and not (isinstance(sides, list) and len(sides) == 2):
        raise unsupported(listing, f"FP8 with the weight_block_size {sides!r:.40}")
    if prefixes(listing, "weight_scale"):
        raise unsupported(listing, "FP8 with weight_scale in place of weight_scale_inv")
    names = [name.removesuffix(_SCALE) for name in listing.names if name.endswith(_SCALE)]
    activations = {x + end for x in prefixes(listing, "weight_scale_inv") for end in _ACTIVATIONS}
    if activations:
        listing = listing.without(activations)
    return replaced(listing, "FP8", names, partial(_weight, sides, model_dtype(context)))


def _weight(sides: list[object] | None, dtype: DType, layer: Layer) -> Row:
    weight = layer.required("", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2")
    scales, shape = layer.required(_SCALE, "float"), weight.spec.shape
    if len(shape) < 2:
        raise layer.unsupported(f"{weight.name!r} of shape {list(shape)}")
    blocks = [1] * (len(shape) - 2) + [layer.positive(x, "block size") for x in sides or shape[-2:]]
    grid = [*map(count_of, shape, blocks)]
    if not scales.spec.size == prod(grid) == 1:
        layer.expect(scales, grid, f"a weight of {list(shape)} in blocks of {blocks[-2:]}")

    def build() -> Source:
        from .arithmetic import as_grid, dequantized

        return dequantized(dtype, weight.source(), None, as_grid(scales.source(), grid), blocks)

    return layer.weight(shape, dtype, build, name="")
