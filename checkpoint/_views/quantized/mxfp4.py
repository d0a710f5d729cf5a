"""MXFP4, as gpt-oss has it: 4-bit floats, with a power of two for each 32.

    X_blocks  uint8 [experts, out, in / 32, 16]   low nibble first
    X_scales  uint8 [experts, out, in / 32]       the exponent, plus 127

`X` is their product, transposed to [experts, in, out] as transformers holds it.
"""

from __future__ import annotations

from functools import partial

from ..._engine.dtypes import DType
from ..._engine.packed import Unpacked
from ..._engine.reshaped import Reshaped
from ..._engine.source import Source
from ..._engine.wrappers import Transposed
from ..._model.listing import Listing
from ..._model.rows import Row
from ..context import Context
from .layers import Layer, Settings, model_dtype, replaced


def view(listing: Listing, context: Context, settings: Settings) -> Listing:
    names = dict.fromkeys(
        row.name.rpartition("_")[0]
        for row in listing
        if row.name.endswith(("_blocks", "_scales")) and row.spec.dtype == "uint8"
    )
    return replaced(listing, "MXFP4", names, partial(_weight, model_dtype(context)))


def _weight(dtype: DType, layer: Layer) -> Row:
    blocks, scales = layer.required("_blocks", "uint8"), layer.required("_scales", "uint8")
    if len(scales.spec.shape) != 3:
        raise layer.unsupported(f"{scales.name!r} of shape {list(scales.spec.shape)}")
    experts, outputs, groups = scales.spec.shape
    layer.expect(blocks, (experts, outputs, groups, 16), f"scales of {list(scales.spec.shape)}")

    def build() -> Source:
        from .arithmetic import E2M1, dequantized, powers_of_two

        rows = Reshaped(blocks.source(), (experts, outputs, 16 * groups))
        codes = Transposed(Unpacked(rows, 4, 2, 32 * groups), (0, 2, 1))
        powers = powers_of_two(scales.source())
        return dequantized(dtype, codes, E2M1, Transposed(powers, (0, 2, 1)), (1, 32, 1))

    return layer.weight((experts, 32 * groups, outputs), dtype, build, name="")
