"""PyTorch's quantised tensors read as their stored integers. What those stand for is metadata."""

from __future__ import annotations

from typing import Any

from .._model.variable import Variable
from .._opening.checkpoint import Checkpoint

_FIELDS = (
    "q_scale",
    "q_zero_point",
    "q_per_channel_scales",
    "q_per_channel_zero_points",
    "q_per_channel_axis",
)


def scales_of(checkpoint: Checkpoint, variable: Variable) -> dict[str, Any]:
    """Empty if the variable has none."""
    if not variable.dtype.name.startswith(("qint", "quint")):
        return {}
    keys = {field: f"{variable.name}.{field}" for field in _FIELDS}
    metadata = checkpoint.metadata
    return {field: metadata[key] for field, key in keys.items() if key in metadata}
