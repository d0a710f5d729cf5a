"""Takes the model out of a training checkpoint: strips its wrappers and leaves out trainer state.

A name alone proves little, since a model may have parts called `model`, `scaler` or `opt`. So such
a name counts only beside what no model has: an optimizer's moments, a key such as `state_dict`,
or a dict inside the saved dict. Even then, only what has the structure, dtype or shape of training
state is left out. What is doubtful is kept.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import compress, count, repeat

from .._model.listing import Listing
from .._model.rows import TensorSpec
from .._support.names import some_names
from .context import Context, GaveStateDict
from .renaming import left_out, with_names

# torch.compile, FSDP, activation checkpointing and Lightning wrap modules at any depth.
_INNER_WRAPPER = re.compile(
    r"(?<![^.])_(orig_mod|fsdp_wrapped_module|fpw_module|checkpoint_wrapped_module"
    r"|forward_module|original_module)\."
)
_HEAD = re.compile(r"[^./]*[./]?")
_STATE_DICT = re.compile(r"(?i)((model|net|network|module)_?)?state_?dict\.|(model|net)_state\.")
_MODEL = re.compile(r"(model|net|network|module)[./]")
_WEIGHTS = re.compile(r"((model_|network_)?weights|params|target)[./]")
_AVERAGE = re.compile(r"(?i)(\w{,40}_)?(ema|swa)(_.*|[./])")
_OPTIMIZER = re.compile(r"(?i)(\w{,40}_)?opt(im(i[sz]er)?)?s?([_\d].*|[A-Z]?[./])")
_SURE_OPTIMIZER = re.compile(r"(?i)(\w{,40}_)?opt(im(i[sz]er)?)?_state(s|_dict)?[./]")
_ONLY_IN_OPTIMIZERS = re.compile(
    r"(?<![^./])(exp_avg(_sq)?|momentum_buffer|square_avg|beta\d_power|_?iter(ations?)?(:0)?)$"
    r"|^(exp_avg|_variables|param_groups)[./]|^(\w+\.)?state\..+\.step$"
)
_NUMBERED_STATE = re.compile(r"(\w+\.)?state\.\d+\..")
_WEIGHT = re.compile(r"(weight|kernel)$|(?<![^./])(weight|bias)\w*$")
_MOMENT = re.compile(r"state\.(.+)\.(exp_avg(_sq)?|momentum_buffer|square_avg)$")
_TRAINER_STATE = re.compile(
    r"(?i)(((lr_)?schedulers?|(\w{,40}_)?(rngs?|(rng|random)_states?)|(grad|loss|amp)_scaler)"
    r"(_state(_dict)?)?|callbacks|loops|(train_)?dataloader|train(er)?_state|metrics"
    r"|dynamic_scale|MixedPrecision\w*)[./]?"
)
_COUNTER = re.compile(
    r"(?i)(global_)?steps?|epoch|iter(ation)?|save_counter|(train_|val_)?loss|best_\w+"
)
_RANDOM_KEY = re.compile(r"(?i)(dropout_)?key")
_FLAX_LEAVES = tuple(separator + leaf for separator in "./" for leaf in ("kernel", "embedding"))
# A TensorFlow checkpoint of a Keras 3 model files the weights themselves under its optimizer.
_WEIGHTS_IN_OPTIMIZER = "/_trainable_variables/"
_MAX_DEPTH = 8

_Groups = dict[str, list[str]]
"""Names by their first part, with its separator, which is left off the names."""


def unwrapped(listing: Listing, context: Context) -> Listing:
    is_state_dict = any(isinstance(step, GaveStateDict) for step in listing.steps)
    prefix, state = ("", {}) if is_state_dict else _model_and_state(listing)
    if state:
        listing = left_out(listing, [*map(state.get, listing.names)])
    names = [name.removeprefix(prefix) for name in listing.names]
    stripped = {prefix: None} if prefix else {}
    for at, name in enumerate(names):
        if "_mod" in name:
            stripped |= {match[0]: None for match in _INNER_WRAPPER.finditer(name)}
            names[at] = _INNER_WRAPPER.sub("", name)
    # DataParallel's wrapper covers the whole state dict, or else `module` is the model's own.
    own = [*compress(count(), map(str.startswith, listing.names, repeat(prefix)))]
    for _ in range(_MAX_DEPTH):
        if own and all(names[at].startswith("module.") for at in own):
            stripped["module."] = None
            for at in own:
                names[at] = names[at].removeprefix("module.")
    return with_names(listing, names, f"stripped {some_names(list(stripped))}")


def _model_and_state(listing: Listing) -> tuple[str, dict[str, str]]:
    """Return the prefix of the model's tensors, and the group of each that is training state."""
    model, prefix, names, sections = "", "", list(listing.names), listing.sections
    state: dict[str, str] = {}
    for _ in range(_MAX_DEPTH):
        groups = _grouped(names)
        found = [head for head in groups if _STATE_DICT.fullmatch(head)] or [
            head for head in groups if _MODEL.fullmatch(head) and head[:-1] in (sections or ())
        ]
        is_sure = bool(found) or "save_counter" in groups
        dropped = _state_among(listing, prefix, groups, is_sure=is_sure)
        rest = [head for head in groups if head not in dropped]
        if not rest:
            break  # An optimizer's own file has no model to find.
        for head in dropped:
            whole = (prefix + head + name for name in groups[head])
            state |= {x: prefix + head for x in whole if _WEIGHTS_IN_OPTIMIZER not in x}
            model = prefix
        if len(found) == 1 and found[0] in rest:
            return prefix + found[0], state
        parts = [head for head in rest if head[-1:] in (".", "/") and not _AVERAGE.fullmatch(head)]
        if len(parts) != 1 or (sections is not None and parts[0][:-1] not in sections):
            break
        [head] = parts
        names = groups[head]
        if _is_wrapper(head, names, groups, dropped) or (sections and _WEIGHTS.fullmatch(head)):
            model = prefix + head
            if head[-1] == "." and not names[0].startswith("params."):
                break  # What follows is a state dict, in which every name is the model's.
        elif len(rest) > 1:
            break
        prefix, sections = prefix + head, None
    return model, state


def _grouped(names: list[str]) -> _Groups:
    groups: _Groups = defaultdict(list)
    head, is_branch = "", False
    for name in names:
        if not (is_branch and name.startswith(head)):  # Neighbours mostly share theirs.
            head = _HEAD.match(name)[0]  # type: ignore[index]
            is_branch, group = head.endswith((".", "/")), groups[head]
        group.append(name.removeprefix(head))
    return groups


def _is_wrapper(head: str, names: list[str], groups: _Groups, dropped: set[str]) -> bool:
    """Tell whether `head`, the one group that is left, is a key that the model was saved under."""
    if head[:-1] == "params" and any(name.endswith(_FLAX_LEAVES) for name in names):
        return True
    if not dropped or not (_MODEL.fullmatch(head) or _WEIGHTS.fullmatch(head)):
        return False
    # A distributed optimizer files each moment under the model's own name for the weight.
    moments = (_MOMENT.match(name) for each in dropped for name in groups[each])
    return {each[1] for each in moments if each}.isdisjoint(head + name for name in names)


def _state_among(listing: Listing, prefix: str, groups: _Groups, *, is_sure: bool) -> set[str]:
    """Return the groups that are training state. `is_sure` says that this is no state dict."""
    found = {head for head, names in groups.items() if _is_optimizer(head, names)}
    if found or is_sure:
        for head, names in groups.items():
            specs = (listing.row(prefix + head + name).spec for name in names)
            if _is_bookkeeping(head, names, specs):
                found.add(head)
    return found


def _is_optimizer(head: str, names: list[str]) -> bool:
    if _SURE_OPTIMIZER.fullmatch(head):
        return not any(map(_WEIGHT.match, names))
    if _OPTIMIZER.fullmatch(head):
        return any(map(_ONLY_IN_OPTIMIZERS.search, names)) or all(
            _NUMBERED_STATE.match(name) and not _WEIGHT.search(name) for name in names
        )
    return bool(_MOMENT.match(names[0]) or _MOMENT.match(names[-1])) and all(
        name.startswith(("state.", "param_groups.")) for name in names
    )


def _is_bookkeeping(head: str, names: list[str], specs: Iterable[TensorSpec]) -> bool:
    """Tell whether a group is named as a trainer's, and has only single numbers or raw state."""
    if _COUNTER.fullmatch(head):
        return all(spec.size <= 1 for spec in specs)
    if _RANDOM_KEY.fullmatch(head):
        return all(spec.dtype.name == "uint32" for spec in specs)
    return (
        bool(_TRAINER_STATE.fullmatch(head))
        and not any(map(_WEIGHT.search, names))
        and all(spec.size <= 1 or spec.dtype.kind not in ("float", "complex") for spec in specs)
    )
