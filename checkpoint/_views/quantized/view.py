"""Finds out how a model is quantised, and lets no packed weight pass for a decoded one."""

from __future__ import annotations

from importlib import import_module

from ..._model.listing import Listing
from ..._support.errors import UnsupportedFeature
from ..._support.names import some_names
from ..._support.notes import Caveat
from ..context import Context
from . import affine, bitsandbytes
from .layers import Settings, prefixes, unsupported
from .signs import first_packed, floats_with_scales, is_narrow, may_be_quantised

_MODULES = {
    "gptq": "gptq",
    "awq": "awq",
    "compressed-tensors": "compressed_tensors",
    "fp8": "fp8",
    "mxfp4": "mxfp4",
    "mlx": "mlx",
}
"""The module for each `quant_method` that needs its config."""


def dequantize(listing: Listing, context: Context) -> Listing:
    method, settings = _settings(listing, context)
    # The config may be another file's. bitsandbytes' packed bytes can pass for floats.
    if method not in (None, "bitsandbytes") and not may_be_quantised(listing):
        method, settings = None, {}
    if method in _MODULES:
        listing = import_module(f".{_MODULES[method]}", __package__).view(
            listing, context, settings
        )
    elif method not in (None, "bitsandbytes"):
        raise unsupported(listing, f"the quant_method {method!r:.40}")
    listing = affine.view(bitsandbytes.view(listing, context, settings), context)
    _refuse_leftovers(listing, method)
    if settings.get("format") != "dense" and (doubtful := floats_with_scales(listing)):
        message = (
            f"{listing.origin.url}: the scales beside {some_names(doubtful)} are not applied, as "
            "no config.json says to. The values may be quantised codes that were cast to floats."
        )
        return listing.replace(notes=[*listing.notes, Caveat(message)])
    return listing


def _settings(listing: Listing, context: Context) -> tuple[str | None, Settings]:
    """Return the `quant_method` and its settings, wherever the model's tools put them."""
    config = context.config
    if isinstance(mlx := config.get("quantization"), dict) and "group_size" in mlx:
        return str(mlx.get("quant_method", "mlx")), mlx
    for holder in config, config.get("text_config"):
        for key in "quantization_config", "compression_config":
            if isinstance(holder, dict) and isinstance(found := holder.get(key), dict) and found:
                is_bitsandbytes = "load_in_4bit" in found or "load_in_8bit" in found
                if method := found.get("quant_method") or (is_bitsandbytes and "bitsandbytes"):
                    return str(method).lower(), found
    if prefixes(listing, "qweight"):
        if isinstance(found := context.read_json("quantize_config.json"), dict):
            return str(found.get("quant_method") or found.get("method") or "gptq").lower(), found
        if isinstance(found := context.read_json("quant_config.json"), dict) and "w_bit" in found:
            return "awq", found
    return None, {}


def _refuse_leftovers(listing: Listing, method: str | None) -> None:
    url = listing.origin.url
    if packed := first_packed(listing):
        name, scheme = packed
        why = f"its config says {method!r}" if method else "no config.json beside it says how"
        hint = "" if method else "A file that is mounted or served alone needs its whole folder. "
        raise UnsupportedFeature(
            f"{url}: {name!r} looks quantised with {scheme}, but {why}, so it is not decoded. "
            f"{hint}The stored view shows the tensors as they are."
        )
    for name, spec, *_ in listing if method else ():
        is_weight = name.endswith("weight") or spec.dtype.kind == "float"
        if is_weight and len(spec.shape) > 1 and is_narrow(spec.dtype):
            raise UnsupportedFeature(
                f"{url}: {name!r} is {spec.dtype} in a model that is quantised with {method}, but "
                "its scales are missing. If this is one shard, open the whole model."
            )
