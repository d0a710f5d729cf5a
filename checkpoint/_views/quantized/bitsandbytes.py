"""bitsandbytes, whose tensors describe themselves and need no config.

4 bits: `W[n] = quant_map[q[n]] * absmax[n // blocksize]`, over the flattened matrix.

    weight                                  q, high nibble first, under any dtype
    weight.absmax, weight.quant_map
    weight.quant_state.bitsandbytes__nf4    or fp4: JSON with the shape, dtype and blocksize
    weight.nested_absmax, .nested_quant_map with double quantisation, which packs absmax likewise

8 bits: `W[o, i] = weight[o, i] * SCB[o] / 127`, unless `weight_format` names a tiled layout.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import partial
from math import prod

from ..._engine.packed import Unpacked
from ..._engine.reshaped import Reshaped
from ..._engine.source import Source
from ..._engine.wrappers import Converted
from ..._model.listing import Listing
from ..._model.rows import Row
from ..context import Context
from .layers import FLOAT32, Layer, Settings, count_of, model_dtype, prefixes, replaced
from .signs import packed_by_bitsandbytes

_STATE = ".quant_state.bitsandbytes__"


def view(listing: Listing, context: Context, settings: Settings) -> Listing:
    packed = packed_by_bitsandbytes(listing)
    if settings.get("quant_method") == "bitsandbytes" and settings.get("load_in_4bit"):
        # A column is how a packed weight looks if its state is in another shard.
        storage = settings.get("bnb_4bit_quant_storage", "uint8")
        packed += [
            row.name
            for row in listing
            if row.name.endswith(".weight") and row.spec.shape[1:] == (1,)
            if row.spec.dtype.name == storage
        ]
    decode = partial(_four_bits, context)
    listing = replaced(listing, "bitsandbytes 4-bit", dict.fromkeys(packed), decode, reads=True)
    if not (scaled := prefixes(listing, "SCB")):
        return listing
    decode = partial(_eight_bits, listing.load_metadata())
    return replaced(listing, "bitsandbytes int8", scaled, decode, reads=True)


def _four_bits(context: Context, layer: Layer) -> Row:
    state_row = layer.optional(f"{_STATE}fp4", "uint8") or layer.required(f"{_STATE}nf4", "uint8")
    packed, quant_map = (
        layer.required("", "uint", "int", "float"),
        layer.required(".quant_map", "float"),
    )
    try:
        state = json.loads(layer.read_small(state_row).tobytes())
    except (ValueError, RecursionError):
        state = None
    if not isinstance(state, dict) or not isinstance(state.get("shape"), list):
        raise layer.contradiction(f"{state_row.name!r} is not JSON with a shape")
    shape = [layer.positive(side, "shape") for side in state["shape"]]
    count, size = prod(shape), layer.positive(state.get("blocksize"), "blocksize")
    if packed.spec.nbytes != count_of(count, 2):
        raise layer.contradiction(
            f"{packed.name!r} has {packed.spec.nbytes:,} bytes, "
            f"but its shape {shape} needs {count_of(count, 2):,}"
        )
    is_nested = "nested_blocksize" in state
    absmax = layer.required(".absmax", "uint8" if is_nested else "float")
    layer.expect(absmax, (count_of(count, size),), f"the shape {shape} in blocks of {size:,}")
    layer.expect(quant_map, (16,), "4 bits")
    scales = _nested(layer, absmax, state) if is_nested else absmax.source
    dtype = model_dtype(context, state.get("dtype"))

    def build() -> Source:
        from .arithmetic import dequantized

        words = Reshaped(packed.source(), [packed.spec.size])
        codes: Source = Unpacked(words, 4, 0, count, order=(1, 0))
        by_block, blocks = scales(), [size]
        if count % size == 0:  # With a row to each block, the arithmetic is quicker.
            codes, blocks = Reshaped(codes, (count // size, size)), [1, size]
            by_block = Reshaped(by_block, (count // size, 1))
        levels = layer.read_small(quant_map).astype("float32")
        constants = [quant_map.source(), state_row.source()]
        flat = dequantized(dtype, codes, levels, by_block, blocks, constants=constants)
        return Reshaped(flat, shape)

    return layer.weight(shape, dtype, build, name="")


def _nested(layer: Layer, absmax: Row, state: Settings) -> Callable[[], Source]:
    """Return what builds the source of scales that are themselves quantised."""
    scales, quant_map = (
        layer.required(".nested_absmax", "float"),
        layer.required(".nested_quant_map", "float"),
    )
    size = layer.positive(state["nested_blocksize"], "nested_blocksize")
    layer.expect(scales, (count_of(absmax.spec.size, size),), f"nested blocks of {size:,}")
    layer.expect(quant_map, (256,), "8 bits")
    if not isinstance(offset := state.get("nested_offset"), float):
        raise layer.contradiction(f"the nested_offset of {layer.module!r} is {offset!r:.40}")

    def build() -> Source:
        from .arithmetic import dequantized

        levels, constants = layer.read_small(quant_map).astype("float32"), [quant_map.source()]
        centred = dequantized(
            FLOAT32, absmax.source(), levels, scales.source(), [size], constants=constants
        )
        return Converted(centred, FLOAT32, lambda values: values + offset)

    return build


def _eight_bits(metadata: Settings, layer: Layer) -> Row:
    weight, maxima = layer.required("weight", "int8"), layer.required("SCB", "float")
    outputs, inputs = layer.matrix(weight)
    layer.expect(maxima, (outputs,), f"a weight of {[outputs, inputs]}")
    layout = metadata.get(f"{layer.prefix}weight_format", 0)  # Old files have it as text.
    if stated := layer.optional("weight_format"):
        layout = layer.read_small(stated).flat[0]
    if layout not in (0, "row"):
        raise layer.unsupported(f"the tiled weight_format {layout!s:.40}")

    def build() -> Source:
        from .arithmetic import dequantized

        scales = Converted(maxima.source(), FLOAT32, lambda x: x.astype("float32") / 127)
        by_row = Reshaped(scales, (outputs, 1))
        return dequantized(FLOAT32, weight.source(), None, by_row, (1, inputs))

    return layer.weight((outputs, inputs), FLOAT32, build)
