"""PEFT's LoRA adapters, applied to a base model as its values are read.

    adapter_config.json          r, lora_alpha, use_rslora, use_dora, ...
    base_model.model.M.lora_A.weight [r, in]     M.weight + (alpha / r) * B @ A
    base_model.model.M.lora_B.weight [out, r]
    base_model.model.N                           replaces the base's N, before any merging

`settings` reads the config, `merging` rewrites the base's rows, and `values` does the arithmetic.
"""

import re
from collections.abc import Mapping
from typing import Any

from ..._model.listing import Listing
from ..._support.notes import Caveat
from ..context import Context

CONFIG = "adapter_config.json"

_FACTOR = re.compile(r"lora[._](A|B|a|b|down|up|embedding_[AB])(?![^.])")


def adapter_config(listing: Listing, context: Context) -> Mapping[str, Any] | None:
    """Return None for what is no adapter, and else its config, which is empty if it has none."""
    is_named = context.url.rpartition("/")[2].startswith("adapter_model")
    if not is_named and not any("lora" in x and _FACTOR.search(x) for x in listing.names):
        return None
    config = context.read_json(CONFIG)
    return config if isinstance(config, dict) else {}


def unapplied(listing: Listing, config: Mapping[str, Any]) -> Listing:
    """Add the caveat that an adapter's tensors are shown as they are stored."""
    named = config.get("base_model_name_or_path")
    hint = f" Its config names {named[:200]!r}." if named and isinstance(named, str) else ""
    note = (
        f"This is an adapter, shown without its base. Give the base with --base.{hint}"
        if config
        else f"It holds an adapter's tensors, which are not merged: there is no {CONFIG}."
    )
    return listing.replace(notes=[*listing.notes, Caveat(note)])
