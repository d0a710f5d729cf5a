"""Tensors whose file gives their scales and zero points: `(stored - zero_point) * scale`."""

from __future__ import annotations

from collections.abc import Iterable, Sized
from functools import partial
from math import prod
from typing import Any

from ..._engine.dtypes import DType
from ..._engine.source import Decoded, Source
from ..._model.listing import Listing
from ..._model.rows import Row
from ..context import Context
from .layers import FLOAT32, Layer, model_dtype, replaced


def view(listing: Listing, context: Context) -> Listing:
    scaled = {spec for spec in listing.spec_counts() if spec.traits.quantization}
    names = listing.where(map(scaled.__contains__, listing.specs)).names if scaled else []
    return replaced(listing, "scaled integers", names, partial(_weight, model_dtype(context)))


def _weight(dtype: DType, layer: Layer) -> Row:
    stored = layer.required("", "int", "uint", "float")
    shape, traits = stored.spec.shape, stored.spec.traits
    assert traits.quantization
    scale, zero_point, axis = traits.quantization
    if axis is not None and not -len(shape) <= axis < len(shape):
        raise layer.contradiction(f"{stored.name!r} of shape {list(shape)} has no axis {axis}")
    counts, blocks = [1] * len(shape), [max(size, 1) for size in shape]
    if axis is not None:
        counts[axis], blocks[axis] = shape[axis], 1
    for numbers in scale, zero_point:
        if isinstance(numbers, Sized) and len(numbers) not in (1, prod(counts)):
            raise layer.contradiction(
                f"{stored.name!r} of shape {list(shape)} has {len(numbers):,} scales or zero "
                f"points along axis {axis}"
            )

    def spread(numbers: Any) -> Source:
        import numpy as np

        values = np.array(list(numbers) if isinstance(numbers, Iterable) else numbers, np.float32)
        return Decoded(counts, FLOAT32, partial(np.resize, values, counts), layer.module)

    def build() -> Source:
        from .arithmetic import dequantized

        codes = stored.source()
        return dequantized(dtype, codes, None, spread(scale), blocks, zeros=spread(zero_point))

    weight = layer.weight(shape, dtype, build, name="")
    return weight.with_traits(traits._replace(quantization=None))
