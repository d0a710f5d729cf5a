"""compressed-tensors: `W = (q - weight_zero_point) * weight_scale`.

    int-, float- and naive-quantized   q is `weight`
    pack-quantized                     `weight_packed` is int32, with q + 2^(bits-1) packed along
                                       the rows and cut to `weight_shape`. Zero points are packed
                                       down the columns
    nvfp4-pack-quantized               `weight_packed` is uint8, with two 4-bit floats each, and
                                       the scales are divided by `weight_global_scale`
    mxfp4-pack-quantized               likewise, but a scale is an exponent, plus 127

A scale covers the tensor, a row, a group in a row, or a block. `weight_g_idx` may give each
column's group. The config assigns a scheme to layers by name, by pattern or by class, and a
checkpoint does not record classes, so those are told apart by the shapes that they would give.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from ....fs import CkptlensError
from ..._engine.dtypes import DType
from ..._engine.packed import Unpacked
from ..._engine.source import Source
from ..._engine.wrappers import Converted
from ..._model.listing import Listing
from ..._model.rows import Row
from ..context import Context
from ..patterns import worst_steps
from .layers import (
    FLOAT32,
    Layer,
    Settings,
    count_of,
    model_dtype,
    prefixes,
    read_groups,
    replaced,
    unsupported,
)
from .signs import is_narrow

_PLAIN = ("int-quantized", "float-quantized", "naive-quantized")
_PACKED, _NVFP4, _MXFP4 = "pack-quantized", "nvfp4-pack-quantized", "mxfp4-pack-quantized"
_ACTIVATIONS = [
    f"{side}_{part}"
    for side in ("input", "output")
    for part in ("scale", "zero_point", "global_scale")
]
_MAX_STEPS_A_MATCH = 10**8
_DENSE_SINCE = (0, 21)
"""The first version that is known to let a field straddle two words."""


class _Scheme(NamedTuple):
    format: object
    bits: object
    strategy: object
    group_size: object
    block_structure: object
    is_symmetric: bool
    has_g_idx: bool


class _Group(NamedTuple):
    targets: Sequence[str]
    scheme: _Scheme


def view(listing: Listing, context: Context, settings: Settings) -> Listing:
    if settings.get("transform_config"):
        raise unsupported(listing, "compressed-tensors with a transform_config")
    sparsity = settings.get("sparsity_config")
    if isinstance(sparsity, dict) and (layout := sparsity.get("format", "dense")) != "dense":
        raise unsupported(listing, f"compressed-tensors in the format {layout!r:.40}")
    groups = _groups(settings)
    for _, scheme in groups:
        if scheme.format not in (*_PLAIN, _PACKED, _NVFP4, _MXFP4, "dense"):
            raise unsupported(listing, f"compressed-tensors in the format {scheme.format!r:.40}")
    # A model that was saved before compression has scales beside weights that are still floats.
    is_compressed = settings.get("quantization_status") == "compressed" and any(
        scheme.format != "dense" for _, scheme in groups
    )
    layers = [
        prefix
        for prefix in prefixes(listing, "weight_scale", "weight_packed", "weight_shape")
        if is_compressed
        or f"{prefix}weight" not in listing
        or is_narrow(listing[f"{prefix}weight"].dtype)
    ]
    version = [*map(int, re.findall(r"[0-9]{1,9}", str(settings.get("version")))[:2])]
    decode = partial(_weight, groups, tuple(version) >= _DENSE_SINCE, model_dtype(context))
    return replaced(listing, "compressed-tensors", layers, decode, reads=True)


def _groups(settings: Settings) -> list[_Group]:
    stated, groups = settings.get("config_groups"), []
    for group in stated.values() if isinstance(stated, dict) else ():
        if isinstance(group, dict) and isinstance(weights := group.get("weights"), dict):
            scheme = _Scheme(
                group.get("format") or settings.get("format"),
                weights.get("num_bits"),
                weights.get("strategy"),
                weights.get("group_size"),
                weights.get("block_structure"),
                weights.get("symmetric") is not False,
                weights.get("actorder") in ("group", True),
            )
            targets = group.get("targets")
            groups.append(_Group([*map(str, targets)] if isinstance(targets, list) else [], scheme))
    return groups


def _candidates(layer: Layer, groups: Sequence[_Group]) -> list[_Scheme]:
    """Return the schemes that a layer could have. A name beats a pattern, and that a class."""

    def is_pattern_for_it(target: str) -> bool:
        return target.startswith("re:") and _matches(layer, target.removeprefix("re:"))

    tests = [layer.module.__eq__, is_pattern_for_it, lambda x: x.isidentifier() and x[0].isupper()]
    for test in tests if len(groups) > 1 else [bool]:
        if found := [scheme for targets, scheme in groups if any(map(test, targets))]:
            return [scheme for at, scheme in enumerate(found) if scheme not in found[:at]]
    raise layer.contradiction(f"no group of the config has {layer.module!r} among its targets")


def _matches(layer: Layer, pattern: str) -> bool:
    if worst_steps(pattern, len(layer.module)) > _MAX_STEPS_A_MATCH:
        raise layer.unsupported(f"the target {pattern!r:.60}, which could take too long to match")
    try:
        return re.match(pattern, layer.module) is not None
    except (re.error, RecursionError, OverflowError):
        raise layer.contradiction(f"the target {pattern!r:.60} is no regular expression") from None


def _weight(groups: Sequence[_Group], is_dense: bool, dtype: DType, layer: Layer) -> Row:
    for suffix in _ACTIVATIONS:
        layer.optional(suffix)
    rows, errors = [], []
    for scheme in _candidates(layer, groups):
        try:
            rows.append(_decoded(layer, scheme, is_dense, dtype))
        except CkptlensError as error:
            errors.append(error)
    if len(rows) > 1:
        raise layer.unsupported(f"several groups that could each be that of {layer.module!r}")
    if not rows:
        raise errors[0]
    return rows[0]


def _decoded(layer: Layer, scheme: _Scheme, is_dense: bool, dtype: DType) -> Row:
    is_packed, is_nvfp4 = scheme.format == _PACKED, scheme.format == _NVFP4
    is_mxfp4 = scheme.format == _MXFP4
    bits = layer.positive(scheme.bits, "num_bits")
    if is_packed:
        stored = layer.required("weight_packed", "int32")
        shape = _packed_shape(layer, stored, bits, is_dense)
    elif is_nvfp4 or is_mxfp4:
        stored = layer.required("weight_packed", "uint8")
        shape = layer.matrix(stored)[0], 2 * layer.matrix(stored)[1]
    else:
        stored = layer.required("weight", "int8", "float8_e4m3fn")
        shape = layer.matrix(stored)
    blocks = _blocks(layer, scheme, shape)
    grid = [*map(count_of, shape, blocks)]
    reason = f"a weight of {list(shape)} with a scale for each {list(blocks)}"

    def on_grid(row: Row | None) -> Row | None:
        if row and (row.spec.size, *grid) != (1, 1, 1):
            layer.expect(row, grid, reason)
        return row

    scales = on_grid(layer.required("weight_scale", "uint8" if is_mxfp4 else "float"))
    find = layer.optional if scheme.is_symmetric else layer.required
    zeros = find("weight_zero_point", "int", "uint", "float")
    has_packed_zeros = is_packed and zeros is not None and zeros.spec.dtype == "int32"
    if zeros and has_packed_zeros:
        layer.expect(zeros, (count_of(grid[0] * bits, 32), grid[1]), reason)
    else:
        on_grid(zeros)
    if g_idx := (layer.required if scheme.has_g_idx else layer.optional)("weight_g_idx", "int"):
        layer.expect(g_idx, shape[1:], reason)
    if divisor := layer.required("weight_global_scale", "float") if is_nvfp4 else None:
        layer.expect(divisor, divisor.spec.shape[:1] and (1,), "one scale for the tensor")

    def build() -> Source:
        from .arithmetic import E2M1, as_grid, dequantized, integers, powers_of_two

        assert scales
        codes, levels = stored.source(), None
        if is_packed:  # Packed zero points have the codes' offset, which then cancels.
            codes = Unpacked(codes, bits, 1, shape[1])
            levels = integers(bits, 0 if has_packed_zeros else -(1 << bits - 1))
        elif is_nvfp4 or is_mxfp4:
            codes, levels = Unpacked(codes, 4, 1, shape[1]), E2M1
        zero_points = zeros.source() if zeros else None
        if zero_points and has_packed_zeros:
            zero_points = Unpacked(zero_points, bits, 0, grid[0])
        factors = as_grid(powers_of_two(scales.source()) if is_mxfp4 else scales.source(), grid)
        return dequantized(
            dtype,
            codes,
            levels,
            _divided(factors, float(layer.read_small(divisor).flat[0])) if divisor else factors,
            blocks,
            zeros=as_grid(zero_points, grid) if zero_points else None,
            groups=read_groups(layer, g_idx, grid[1], blocks[1]) if g_idx else None,
            constants=[row.source() for row in (g_idx, divisor) if row],
        )

    return layer.weight(shape, dtype, build)


def _packed_shape(layer: Layer, packed: Row, bits: int, is_dense: bool) -> tuple[int, int]:
    if bits > 8 or (32 % bits and not is_dense):
        raise layer.unsupported(f"{bits} bits, as this version of it packs them")
    stated = layer.required("weight_shape", "int")
    if stated.spec.shape != (2,):
        raise layer.unsupported(f"a weight of {stated.spec.size:,} axes")
    outputs, inputs = (layer.positive(x, "weight_shape") for x in layer.read_small(stated).tolist())
    reason = f"a weight of {[outputs, inputs]} and {bits} bits"
    layer.expect(packed, (outputs, count_of(inputs * bits, 32)), reason)
    return outputs, inputs


def _blocks(layer: Layer, scheme: _Scheme, shape: tuple[int, int]) -> tuple[int, int]:
    """Return the shape of what one scale covers."""
    sides = scheme.block_structure
    if scheme.strategy == "tensor":
        return shape
    if scheme.strategy == "channel":
        return 1, shape[1]
    if scheme.strategy in ("group", "tensor_group"):
        return 1, layer.positive(scheme.group_size, "group_size")
    if scheme.strategy == "block" and isinstance(sides, list) and len(sides) == 2:
        high, wide = (layer.positive(side, "block_structure") for side in sides)
        return high, wide
    raise layer.unsupported(f"the strategy {scheme.strategy!r:.40}")


def _divided(scales: Source, divisor: float) -> Source:
    import numpy as np

    divide = np.errstate(all="ignore")(lambda values: values.astype(np.float32) / divisor)
    return Converted(scales, FLOAT32, divide)
