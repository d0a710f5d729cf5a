"""Tells a model's parameters from its buffers and copies, by names, shapes and its config."""

import re
from collections.abc import Hashable, Mapping
from itertools import compress
from typing import Any

from .._model.listing import Listing
from .._model.rows import TensorSpec
from .._support.names import filter_by_form

HEAD = "lm_head.weight"

# A state dict does not say which of its tensors are trained, so these are the usual names.
_BUFFER = re.compile(
    r"(?<![^./])((running|moving)_(mean|var|variance)|(original_)?inv_freq|masked_bias"
    r"|((causal|attn|attention)_)?mask|(cos|sin)_cached|freqs_(cis|cos|sin)|rope[._]freqs(.weight)?"
    r"|final_logits_bias|_float_tensor|relative_coords_table|(en|de)coder\.version"
    r"|(input|k|v|kv)_scale|_extra_state)(:\d)?$"
    r"|^batch_stats[./]|(?<![^.])parametrizations\.\w+\.\d+\._[uv]$"
    r"|(?<![^.])(activation_post_process|weight_fake_quant)\."
)
_KERAS_NORM = re.compile(r"(?<![^./])batch_normalization\w*/(vars/)?[23]$")
# Buffers only beside the other name: of spectral norm, pruning, quantisation and Keras's
# Normalization. Weight norm has a `weight_v` too, which is trained.
_BUFFER_BESIDE = {
    **dict.fromkeys(("weight_u", "weight_v", "weight_mask"), "weight_orig"),
    "bias_mask": "bias_orig",
    "scale": "zero_point",
    "/mean": "/count",
    "/variance": "/count",
}
_MOMENT = re.compile(r"state\.\d+\.(?!weight|bias)\w+")
_AVERAGE = re.compile(r"(?i)(\w{,40}_)?(ema|swa)(_\w{,40})?[./]")
_EMBEDDINGS = tuple(
    f".{name}.weight"
    for name in (
        "shared",
        "embed_tokens",
        "wte",
        "word_embeddings",
        "embed_in",
        "tok_embeddings",
        "tokens_embed",
        "backbone.embeddings",
    )
)
_HEADS = tuple(
    f".{name}.weight"
    for name in (
        *("lm_head", "lm_head.decoder", "predictions.decoder", "vocab_projector"),
        *("proj_out", "embed_out", "output_projection"),
    )
)
_BIAS_COPIES = {"predictions.decoder.bias": "predictions.bias", "head.decoder.bias": "head.bias"}


def without_buffers(listing: Listing) -> Listing:
    """Keep the rows that look trained."""
    weights = {spec for spec in listing.spec_counts() if _may_be_trained(spec)}
    squares = {spec for spec in weights if _is_causal_mask(spec.shape)}
    masks = compress(listing.names, map(squares.__contains__, listing.specs))
    buffers = [
        *filter_by_form(_BUFFER.search, listing.names),
        *filter(_KERAS_NORM.search, listing.ending_in("/2", "/3")),
        *(x for x in listing.ending_in(*_BUFFER_BESIDE) if _is_beside_its_sign(x, listing)),
        *(name for name in masks if name.endswith(".bias")),
    ]
    return listing.where(map(weights.__contains__, listing.specs)).without(buffers)


def _is_beside_its_sign(name: str, listing: Listing) -> bool:
    signs = _BUFFER_BESIDE.items()
    return any(name.endswith(x) and name.removesuffix(x) + sign in listing for x, sign in signs)


def is_optimizer(listing: Listing) -> bool:
    """Tell whether it is the state dict of one of PyTorch's optimizers, and nothing else."""
    return bool(listing) and all(map(_MOMENT.fullmatch, listing.names))


def is_average(name: str) -> bool:
    return _AVERAGE.match(name) is not None


def without_averages(listing: Listing) -> Listing:
    """Drop a moving average of the weights, unless that is all there is."""
    return listing.without(filter_by_form(is_average, listing.names)) or listing


def _may_be_trained(spec: TensorSpec) -> bool:
    dtype = spec.dtype
    is_quantized = "int" in dtype.kind and dtype.block_bytes == 1 and len(spec.shape) > 1
    return dtype.kind in ("float", "complex") or is_quantized


def _is_causal_mask(shape: tuple[int, ...]) -> bool:
    return len(shape) == 4 and shape[:2] == (1, 1) and shape[2] == shape[3]


def text_config(config: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the config with its language model's settings at the top."""
    inner = next((x for key in ("text_config", "decoder") if (x := config.get(key))), None)
    return {**inner, **config} if isinstance(inner, dict) else config


def embeddings(listing: Listing) -> list[str]:
    """Return the names of the token embeddings, one that is called `shared` first."""
    return sorted(_matrices(listing, _EMBEDDINGS), key=lambda name: "shared." not in name)


def _matrices(listing: Listing, endings: tuple[str, ...]) -> list[str]:
    near = listing.ending_in(*(ending[1:] for ending in endings))
    named = (name for name in near if f".{name}".endswith(endings))
    return [name for name in named if len(listing.row(name).spec.shape) == 2]


def recorded_ties(listing: Listing) -> dict[str, str]:
    """Map each name that the files record as a copy to the name of its original."""
    if all(spec.traits.tie is None for spec in listing.spec_counts()):
        return {}
    groups: dict[Hashable, list[str]] = {}
    for name, spec in zip(listing.names, listing.specs, strict=True):
        if spec.traits.tie is not None:
            groups.setdefault((spec.traits.tie, spec.shape), []).append(name)
    ordered = (sorted(names, key=lambda x: f".{x}".endswith(_HEADS)) for names in groups.values())
    return {copy: first for first, *copies in ordered for copy in copies}


def configured_ties(listing: Listing, config: Mapping[str, Any]) -> dict[str, str]:
    """Map each stored copy that Transformers would tie when it loads to its original."""
    if "model_type" not in config or not (found := embeddings(listing)):
        return {}
    first = found[0]
    copies = found[1:] if "shared." in first else []
    ties: dict[str, str] = {}
    if text_config(config).get("tie_word_embeddings", True):
        copies += _matrices(listing, _HEADS)
        for copy, original in _BIAS_COPIES.items():
            ties |= {x: x.removesuffix(copy) + original for x in listing.ending_in(copy)}
    ties |= dict.fromkeys(copies, first)
    return {
        copy: original
        for copy, original in ties.items()
        if original in listing and listing.row(copy).spec.shape == listing.row(original).spec.shape
    }
