"""Reads what a run saves beside its weights: the loss, and whose an optimizer's tensors are."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ....fs import CkptlensError
from ..._documents.scan import OptimizerState
from ..._encodings.json_text import read_json
from ..._model.listing import Listing
from ..._opening.checkpoint import Checkpoint
from ..._views.wrappers import _model_and_state
from .walk import is_about_storage

_TRAINER_STATE = "trainer_state.json"
_LOSS_KEYS = ("loss", "train_loss", "training_loss")
# PyTorch's, TensorFlow's and Keras's, where the wrappers show no model to tell them from.
_SLOT = re.compile(
    r"(^|\.)state\.\d+\.\w+$|[./](exp_avg(_sq)?|momentum_buffer)$|\.OPTIMIZER_SLOT/"
    r"|/(Adam|Momentum|RMSProp|Adagrad|adam_[mv])(_\d)?$|^beta\d_power$|(^|[./])opt_state[./]"
    r"|^(\w*optimizer|\w*metrics|_?loss_tracker)/(.*/)?vars/\d+$|^optimizer_weights/"
    r"|(^|/)keras_api/metrics/"
)
_NUMBERED_STATE = re.compile(r"(|.*\.)state\.(\d+)\.[^.]+")


def without_training_state(listing: Listing) -> Listing:
    state = _model_and_state(listing)[1]
    return listing.where(not (name in state or _SLOT.search(name)) for name in listing.names)


def recorded_loss(
    checkpoint: Checkpoint, step: int, since: int | None
) -> tuple[float | None, list[str]]:
    """Return the last loss that was logged after `since` and up to `step`, and notes."""
    target = checkpoint._opening.target
    try:
        folder = target if target._is_folder else target.parent
        if folder.has_file(_TRAINER_STATE):
            return _logged(read_json(folder.child(_TRAINER_STATE).blob), step, since), []
        losses = map(checkpoint.metadata.get, _LOSS_KEYS)
        loss = next((loss for loss in losses if isinstance(loss, float)), None)
        for name in _LOSS_KEYS if loss is None else ():
            if (saved := checkpoint.get(name)) and saved.size == 1 and saved.dtype.kind == "float":
                return float(saved.read().item()), []
        return loss, []
    except CkptlensError as error:
        if is_about_storage(error):
            raise
        return None, [f"The loss could not be read. {error}"]


def _logged(state: Any, step: int, since: int | None) -> float | None:
    history = state.get("log_history") if isinstance(state, dict) else None
    first = since + 1 if since is not None and since < step else 0
    for entry in reversed(history) if isinstance(history, list) else ():
        match entry:
            case {"step": int(at), "loss": float(loss) | int(loss)} if first <= at <= step:
                return float(repr(loss + 0))  # An integer may be too large to convert itself.
    return None


def parameters_of(checkpoint: Checkpoint, names: Iterable[str]) -> tuple[OptimizerState, ...]:
    """Name the parameter of each `state.N.exp_avg` and the like, if `param_names` was saved.

    Nothing is inferred from order or shape, since groups and frozen layers change the numbering.
    """
    found = [match for name in names if (match := _NUMBERED_STATE.fullmatch(name))]
    known = {x: _numbered(checkpoint.metadata, x) for x in {match[1] for match in found}}
    return tuple(OptimizerState(x[0], known[x[1]][x[2]]) for x in found if x[2] in known[x[1]])


def _numbered(metadata: Mapping[str, Any], prefix: str) -> dict[str, str]:
    parameters: dict[str, str] = {}
    for key, names in metadata.items():
        if key.startswith(f"{prefix}param_groups.") and key.endswith(".param_names"):
            numbers = metadata.get(key.removesuffix("param_names") + "params")
            if _is_list(names) and _is_list(numbers) and len(names) == len(numbers or ()):
                parameters.update(zip(map(str, numbers or ()), map(str, names), strict=True))
    return parameters


def _is_list(value: object) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)
