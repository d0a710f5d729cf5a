"""Reads an adapter's config, and refuses the variants whose merge is not `W + s * B @ A`."""

import re
from collections.abc import Mapping, Sequence
from math import isfinite, sqrt
from typing import Any

from ..._support.errors import CorruptCheckpoint, UnsupportedFeature
from ..patterns import MAX_MATCHING_STEPS, worst_steps
from . import CONFIG

_REFUSED = (
    "target_parameters",
    "trainable_token_indices",
    "layer_replication",
    "alora_invocation_tokens",
)
# PEFT turns each new variant on by a key `use_*` or `*_config`, so only these may be set.
_SWITCHES = ("use_rslora", "use_dora")
_ONLY_FOR_INITIALISING = ("eva_config", "corda_config", "loftq_config", "lora_ga_config")
_HARMLESS_INITIALISATIONS = (True, False, None, "gaussian", "eva", "orthogonal")


class Settings:
    """What the config says of the adapted `modules`."""

    def __init__(self, config: Mapping[str, Any], modules: Sequence[str], url: str) -> None:
        self._where = f"{url}: its {CONFIG}"
        self._config = config
        self.is_dora = bool(config.get("use_dora"))
        self.is_stabilised = bool(config.get("use_rslora"))
        self.fan_in_fan_out = bool(config.get("fan_in_fan_out"))
        saved = config.get("modules_to_save")
        self.saved_modules = tuple(map(str, saved)) if isinstance(saved, list) else ()
        self._ranks = self._by_module("r", "rank_pattern", modules)
        self._alphas = self._by_module("lora_alpha", "alpha_pattern", modules)

    def scale(self, module: str, rank: int) -> float:
        if rank != self._ranks[module] or not rank:
            raise CorruptCheckpoint(
                f"{self._where} gives {module!r} the rank {self._ranks[module]}, but its factors "
                f"have rank {rank}. The files may come from different saves."
            )
        return self._alphas[module] / (sqrt(rank) if self.is_stabilised else rank)

    def _by_module(self, key: str, patterns_key: str, modules: Sequence[str]) -> dict[str, float]:
        """Give each module the number of the first pattern that matches it, or else `key`'s."""
        patterns = self._config.get(patterns_key) or {}
        if not isinstance(patterns, dict):
            raise CorruptCheckpoint(f"{self._where} has a {patterns_key} that is no mapping.")
        numbers = [self._number(patterns_key, value) for value in patterns.values()]
        numbers.append(self._number(key, self._config.get(key)))
        firsts = _first_matches(list(patterns), modules, f"{self._where}: its {patterns_key}")
        return {module: numbers[first] for module, first in zip(modules, firsts, strict=True)}

    def _number(self, key: str, value: Any) -> float:
        if type(value) not in (int, float) or abs(value) > 1e30 or not isfinite(value):
            raise CorruptCheckpoint(f"{self._where} has {value!r:.80} in {key}, not a number.")
        return value  # type: ignore[no-any-return]


def check_supported(config: Mapping[str, Any], url: str) -> None:
    if not config:
        raise UnsupportedFeature(
            f"{url}: there is no {CONFIG} beside it to give its scale. Only PEFT's adapters can "
            "be applied, and not kohya's, diffusers' or llama.cpp's."
        )
    if (kind := config.get("peft_type")) != "LORA":
        raise UnsupportedFeature(f"{url}: its peft_type is {kind!r:.80}. Only LORA can be applied.")
    for key, value in config.items():
        is_switch = key.startswith("use_") or key.endswith("_config")
        if (
            value
            and (key in _REFUSED or is_switch)
            and key not in _SWITCHES + _ONLY_FOR_INITIALISING
        ):
            raise UnsupportedFeature(f"{url}: an adapter with {key!r:.80} cannot be applied.")
    if (start := config.get("init_lora_weights")) not in _HARMLESS_INITIALISATIONS:
        raise UnsupportedFeature(
            f"{url}: an adapter with init_lora_weights={start!r:.80} cannot be applied, as that "
            "may have changed its base. PEFT can save PiSSA and its kin as a plain LoRA."
        )


def _first_matches(patterns: list[str], modules: Sequence[str], what: str) -> list[int]:
    """Number the first pattern that matches each name or a dotted suffix, or else one past them."""
    plain = {x: number for number, x in enumerate(patterns) if re.fullmatch(r"[\w.]+", x)}
    others = [(number, x) for number, x in enumerate(patterns) if x not in plain]
    longest = max(map(len, modules), default=0)
    steps = longest**2 // 16 + sum(worst_steps(x, longest) for _, x in others)
    if steps * len(modules) > MAX_MATCHING_STEPS:
        raise UnsupportedFeature(f"{what} could take too long to match with the modules' names.")
    try:
        compiled = [(number, re.compile(f"({x})$")) for number, x in others]
    except (re.error, RecursionError, OverflowError) as error:
        raise CorruptCheckpoint(f"{what} has a bad regular expression: {error}.") from None

    def first(module: str) -> int:
        starts = [0, *(dot.end() for dot in re.finditer(r"\.", module))]
        found = [plain.get(module[start:], len(patterns)) for start in starts]
        found += (number for number, x in compiled if any(x.match(module, at) for at in starts))
        return min(found)

    return [*map(first, modules)]
