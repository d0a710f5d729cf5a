"""Takes the model out of a training checkpoint: strips its wrappers and leaves out trainer state.

A name alone proves little, since a model may have parts called `model`, `scaler` or `opt`. So such
a name counts only beside what no model has: an optimizer's moments, or a key such as `state_dict`.
What is not recognised is kept.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from .._model.listing import Listing
from .context import Context, GaveStateDict
from .renaming import left_out, with_names

# torch.compile, FSDP, activation checkpointing and Lightning wrap modules at any depth.
_INNER_WRAPPER = re.compile(
    r"(?<![^.])_(orig_mod|fsdp_wrapped_module|fpw_module|checkpoint_wrapped_module"
    r"|forward_module|original_module)\."
)
_HEAD = re.compile(r"[^./]*[./]?")
_STATE_DICT = re.compile(r"(?i)((model|net|network|module)_?)?state_?dict\.|(model|net)_state\.")
_MODEL = re.compile(r"(model|net|network|module|weights|model_weights|params|target)[./]")
_AVERAGE = re.compile(r"(?i)(.*_)?(ema|swa)(_.*|[./])")
_OPTIMIZER = re.compile(r"(?i)(.*_)?opt(im(i[sz]er)?)?s?([_\d].*|[A-Z]?[./])")
_SURE_OPTIMIZER = re.compile(r"(?i)(.*_)?opt(im(i[sz]er)?)?_state(s|_dict)?[./]")
_OPTIMIZER_PART = re.compile(
    r"(?<![^./])(state|param_groups|vars|_variables|_?iter(ations)?|exp_avg|mu)(?![^./])"
)
_MOMENT = re.compile(r"(?<![^.])state\..+\.(exp_avg(_sq)?|momentum_buffer|square_avg)$")
_TRAINER_STATE = re.compile(
    r"(?i)((.*_)?(schedulers?|rngs?|(rng|random)_states?|(grad|loss|amp)_scaler)(_state(_dict)?)?"
    r"|scaler(_state_dict)?|amp|callbacks|loops|(train_)?dataloader|sampler|train(er)?_state"
    r"|hyper_parameters|metrics|dynamic_scale|MixedPrecision\w*)[./]?"
    r"|(global_)?steps?|epoch|iter(ation)?|(train_|val_)?loss|best_\w+|(dropout_)?key"
)
_PROGRESS = re.compile(r"epoch|(global_)?step|iter(ation|_num)?|.*\.param_groups\.0\.lr")
_FLAX_LEAVES = tuple(separator + leaf for separator in "./" for leaf in ("kernel", "embedding"))
_MAX_DEPTH = 8

_Groups = dict[str, list[str]]
"""Names by their first part, with its separator, which is left off the names."""


def unwrapped(listing: Listing, context: Context) -> Listing:
    is_state_dict = any(isinstance(step, GaveStateDict) for step in listing.steps)
    metadata: Callable[[], Mapping[str, Any]] = dict if is_state_dict else listing.load_metadata
    prefix, state = _model_and_state(list(listing.names), cache(metadata))
    if state:
        starts = tuple(each for each in state if each[-1] in "./")
        is_state = [name in state or name.startswith(starts) for name in listing.names]
        listing = left_out(listing, is_state, sorted(state))
    names = [name.removeprefix(prefix) for name in listing.names]
    stripped = {prefix: None} if prefix else {}
    for at, name in enumerate(names):
        if "_mod" in name:
            stripped |= {match[0]: None for match in _INNER_WRAPPER.finditer(name)}
            names[at] = _INNER_WRAPPER.sub("", name)
    # DataParallel's wrapper covers the whole state dict, or else `module` is the model's own.
    own = [at for at, name in enumerate(listing.names) if name.startswith(prefix)]
    while own and all(names[at].startswith("module.") for at in own):
        stripped["module."] = None
        for at in own:
            names[at] = names[at].removeprefix("module.")
    return with_names(listing, names, f"stripped {', '.join(map(repr, stripped))}")


def _model_and_state(
    names: list[str], metadata: Callable[[], Mapping[str, Any]]
) -> tuple[str, set[str]]:
    """Return the prefix of the model's tensors, and the prefixes and names of training state."""
    model = prefix = ""
    state: set[str] = set()
    for _ in range(_MAX_DEPTH):
        groups = _grouped(names)
        dicts = [head for head in groups if _STATE_DICT.fullmatch(head)]
        dropped = _state_among(groups, is_sure=bool(dicts))
        rest = [head for head in groups if head not in dropped]
        if not rest:
            break  # An optimizer's own file has no model to find.
        if dropped:
            model = prefix
            state |= {prefix + head for head in dropped}
        if len(dicts) == 1:
            return prefix + dicts[0], state
        parts = [head for head in rest if head[-1:] in (".", "/") and not _AVERAGE.fullmatch(head)]
        if len(parts) != 1:
            break
        [head] = parts
        names = groups[head]
        if head[:-1] == "params" and any(name.endswith(_FLAX_LEAVES) for name in names):
            model = prefix + head
        elif _MODEL.fullmatch(head) and (dropped or (not prefix and _tells_progress(metadata()))):
            model = prefix + head
            if head[-1] == "." and not any(name.startswith("params.") for name in names):
                break  # What follows is a state dict, in which every name is the model's.
        elif len(rest) > 1:
            break
        prefix += head
    return model, state


def _grouped(names: list[str]) -> _Groups:
    groups: _Groups = defaultdict(list)
    for name in names:
        head = _HEAD.match(name)[0]  # type: ignore[index]
        groups[head].append(name[len(head) :])
    return groups


def _state_among(groups: _Groups, *, is_sure: bool) -> set[str]:
    """Return the groups that are training state. `is_sure` says that this is no state dict."""

    def is_optimizer(head: str, names: list[str]) -> bool:
        if _OPTIMIZER.fullmatch(head):
            is_named = is_sure or _SURE_OPTIMIZER.fullmatch(head)
            return bool(is_named) or any(map(_OPTIMIZER_PART.search, names))
        return bool(_MOMENT.match(names[0]) or _MOMENT.match(names[-1])) and all(
            name.startswith(("state.", "param_groups.")) for name in names
        )

    found = {head for head, names in groups.items() if is_optimizer(head, names)}
    if found or is_sure:
        found |= {
            head
            for head, names in groups.items()
            if _TRAINER_STATE.fullmatch(head)
            if not any(name.endswith(("weight", "kernel")) for name in names)
        }
    return found


def _tells_progress(metadata: Mapping[str, Any]) -> bool:
    """Tell whether numbers such as the epoch were saved too, which a state dict never holds."""
    return any(type(v) in (int, float) and _PROGRESS.fullmatch(k) for k, v in metadata.items())
