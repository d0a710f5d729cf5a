"""AWQ's GEMM layout: `W[o, i] = scales[g, o] * (q[i, o] - z[g, o])`, where `g = i // group_size`.

    qweight  int32 [in, out / 8]
    qzeros   int32 [groups, out / 8]
    scales   float [groups, out]

The names are GPTQ's, so only the config tells the two apart.
"""

from __future__ import annotations

from functools import partial

from ..._engine.dtypes import DType
from ..._engine.packed import Unpacked
from ..._engine.source import Source
from ..._engine.wrappers import Transposed
from ..._model.listing import Listing
from ..._model.rows import Row
from ..context import Context
from .layers import Layer, Settings, count_of, model_dtype, prefixes, replaced, unsupported

_NIBBLES = (0, 4, 1, 5, 2, 6, 3, 7)
"""Where in a word each of its eight columns is."""


def view(listing: Listing, context: Context, settings: Settings) -> Listing:
    for key in "version", "format", "checkpoint_format":
        if (layout := str(settings.get(key) or "gemm")).lower() != "gemm":
            raise unsupported(listing, f"AWQ in the layout {layout!r:.40}")
    if settings.get("backend") == "llm-awq":
        raise unsupported(listing, "AWQ in the layout of 'llm-awq'")
    if (bits := settings.get("bits", settings.get("w_bit"))) != 4:
        raise unsupported(listing, f"AWQ with {bits!r:.40} bits")
    size = settings.get("group_size", settings.get("q_group_size"))
    decode = partial(_weight, size, model_dtype(context))
    return replaced(listing, "AWQ", prefixes(listing, "qweight", "qzeros"), decode)


def _weight(group_size: object, dtype: DType, layer: Layer) -> Row:
    qweight, qzeros = layer.required("qweight", "int32"), layer.required("qzeros", "int32")
    scales = layer.required("scales", "float")
    inputs, words = layer.matrix(qweight)
    size = layer.positive(inputs if group_size == -1 else group_size, "group_size")
    reason = f"a qweight of {[inputs, words]} and groups of {size:,}"
    layer.expect(scales, (count_of(inputs, size), 8 * words), reason)
    layer.expect(qzeros, (count_of(inputs, size), words), reason)

    def unpacked(row: Row) -> Source:
        return Transposed(Unpacked(row.source(), 4, 1, 8 * words, _NIBBLES), (1, 0))

    def build() -> Source:
        from .arithmetic import dequantized, integers

        by_row = Transposed(scales.source(), (1, 0))
        return dequantized(
            dtype, unpacked(qweight), integers(4), by_row, (1, size), zeros=unpacked(qzeros)
        )

    return layer.weight((8 * words, inputs), dtype, build)
