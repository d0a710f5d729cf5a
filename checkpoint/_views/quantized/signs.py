"""Tells from names and dtypes alone that weights are quantised. It reads no config."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import compress

from ..._engine.dtypes import DType
from ..._model.listing import Listing
from ..._model.rows import Row, TensorSpec

_BITSANDBYTES = (".quant_state.bitsandbytes__nf4", ".quant_state.bitsandbytes__fp4", ".quant_map")
# The ends of names that only a packed tensor has, and who writes them.
_PACKED = {
    "qweight": "GPTQ or AWQ",
    "qzeros": "GPTQ or AWQ",
    "weight_packed": "compressed-tensors",
    "W_q": "HQQ",
    "q_weight": "EXL2",
    "trellis": "EXL3",
}
# The end of the name of some integers or small floats, and that of their scales.
_SCALED = (
    ("", "_scale_inv", "FP8"),
    ("", "_scale", "compressed-tensors or FP8"),
    ("weight", "scale_weight", "FP8"),
    ("weight", "SCB", "bitsandbytes"),
    ("weight", "scales", "MLX"),
    ("blocks", "scales", "MXFP4"),
    ("codes", "codebooks", "AQLM"),
    ("B", "s", "Marlin"),
    ("_data", "_scale", "Quanto"),
)
_HINT = "The weights are quantised, and these are the stored tensors. --view model decodes them."


def is_narrow(dtype: DType) -> bool:
    """Tell whether a weight of this type could need scales."""
    return dtype.kind in ("int", "uint") or (dtype.kind == "float" and dtype.block_bytes == 1)


def packed_by_bitsandbytes(listing: Listing) -> list[str]:
    """Return the names of the weights that have a state of bitsandbytes' 4-bit schemes."""
    states = listing.ending_in(*_BITSANDBYTES)
    ends = ((name, end) for name in states for end in _BITSANDBYTES if name.endswith(end))
    return list(dict.fromkeys(name.removesuffix(end) for name, end in ends))


def first_packed(listing: Listing) -> tuple[str, str] | None:
    """Return the name of a tensor that is packed or scaled, and the schemes that it looks like."""
    return next(_packed(listing), None)


def _packed(listing: Listing) -> Iterator[tuple[str, str]]:
    narrow = {spec for spec in listing.spec_counts() if is_narrow(spec.dtype) and spec.shape}
    for name in compress(listing.names, map(narrow.__contains__, listing.specs)):
        if scheme := _PACKED.get(name.rpartition(".")[2]):
            yield name, scheme
        for end, scale, scheme in _SCALED:
            if name.endswith(end) and name.removesuffix(end) + scale in listing:
                yield name, scheme


def quantised_parts(listing: Listing) -> set[str]:
    """Return the names of the codes, scales and tables that quantised weights are made of."""
    weights = {*packed_by_bitsandbytes(listing), *(name for name, _ in _packed(listing))}
    owners = weights | {name.rpartition(".")[0] for name in weights}
    return {x for x in listing.names if x.rpartition(".")[0] in owners and not x.endswith("bias")}


def may_be_quantised(listing: Listing) -> bool:
    """Tell whether any tensor could belong to a quantised weight, in a scheme known or not."""
    return any(
        name.endswith((*_PACKED, "weight_scale", "_scale_inv", "scales"))
        or (
            is_narrow(spec.dtype)
            and (name.endswith("weight") or (len(spec.shape) > 1 and not name.endswith("_ids")))
        )
        for name, spec, *_ in listing
    ) or bool(first_packed(listing))


def floats_with_scales(listing: Listing) -> list[str]:
    """Return the names of the weights that have scales, yet are too wide to need them."""
    scales = listing.ending_in("weight_scale", "weight_scale_inv")
    weights = (name.rpartition("_scale")[0] for name in scales)
    return [x for x in weights if x in listing and not is_narrow(listing.row(x).spec.dtype)]


def with_hint(listing: Listing) -> Listing:
    """Add the note that the model view exists, and mark packed bytes that pass for floats."""
    packed = set(packed_by_bitsandbytes(listing))
    has_scales = any(spec.traits.quantization for spec in listing.spec_counts())
    if not (packed or has_scales or first_packed(listing)):
        return listing
    if packed:
        listing = listing.with_rows(_marked(row) if row.name in packed else row for row in listing)
    return listing.replace(notes=[*listing.notes, _HINT])


def _marked(row: Row) -> Row:
    from ..._engine.packed import Mislabelled

    spec = row.spec
    if spec.dtype.kind != "float" or spec.dtype.block_elements > 1:
        return row
    dtype = Mislabelled(spec.dtype.name, "float", spec.dtype.block_bytes)
    # With a source for its place, it is not measured in a stack with its neighbours.
    return Row(row.name, TensorSpec(spec.shape, dtype, spec.nbytes, spec.traits), row.source)
