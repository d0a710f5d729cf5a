"""Tells from a file's name what it is for in a save: weights, training state, or a draft."""

import re

_TENSOR_ENDINGS = r"safetensors|bin|pth?|pkl|ckpt|h5|hdf5|keras|msgpack|onnx|gguf|npz|distcp|tflite"
_TRAINING_STATE = (
    r"(?i)^(lr[_-]|grad[_-])?(optim(i[sz]er)?|opt_state|scheduler|scaler|sampler|dataloader|rng"
    r"|random_state|training_args|extra_state|custom_checkpoint)s?(?![a-z])"
    r"|[._-]optim(i[sz]er)?(_states?)?\.\w+$"
)
_DRAFT = (
    r"(?i)\.(te?mp|part|partial|incomplete|crdownload)([._-][0-9a-f]+)?$"
    r"|\d_temp(_[0-9a-f]{32})?$"  # TensorFlow's.
    r"|orbax-checkpoint-tmp(-\d+)?$"
    r"|^te?mp[._-](checkpoint|ckpt|(global_)?step)"
)


def is_training_state(name: str) -> bool:
    """Tell whether the file holds what resuming a run needs, as opposed to the model."""
    return re.search(_TRAINING_STATE, name) is not None


def has_tensor_ending(name: str) -> bool:
    """Tell whether the name has a checkpoint's ending, perhaps followed by a draft's."""
    return re.search(rf"(?i)\.({_TENSOR_ENDINGS})$", re.sub(_DRAFT, "", name)) is not None


def is_draft(name: str) -> bool:
    """Tell whether the name is one that programs write to, and rename once they have finished."""
    return re.search(_DRAFT, name) is not None
