"""Checkpoints made on the spot, for tests of what sits above the formats.

They are no judge of a format: that is for the fixtures that the real frameworks wrote.
"""

import json
from math import prod

import numpy as np

from ckptlens.checkpoint._formats.safetensors.dtypes import DTYPES

_CODES = {dtype.name: code for code, dtype in DTYPES.items()}


def safetensors_bytes(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def write_safetensors(path, arrays, metadata=None):
    """`arrays` maps names to arrays, or to shapes, which become float32 zeros in a sparse file."""
    header, end = {"__metadata__": metadata} if metadata else {}, 0
    for name, array in arrays.items():
        if isinstance(array, tuple):
            code, shape, nbytes = "F32", array, 4 * prod(array)
        else:
            code, shape, nbytes = _CODES[array.dtype.name], array.shape, array.nbytes
        header[name] = {"dtype": code, "shape": shape, "data_offsets": [end, end + nbytes]}
        end += nbytes
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "wb") as file:
        start = file.write(safetensors_bytes(header))
        file.truncate(start + end)
        for name, array in arrays.items():
            if not isinstance(array, tuple):
                file.seek(start + header[name]["data_offsets"][0])
                file.write(np.asarray(array).tobytes())
    return path


def transformer_shapes(layers=32, width=512, hidden=2048, vocabulary=32_000):
    """A Llama-like model. The defaults give 291 tensors and 668 MB of float32."""
    shapes = {"model.embed_tokens.weight": (vocabulary, width)}
    for layer in range(layers):
        prefix = f"model.layers.{layer}"
        shapes |= {f"{prefix}.self_attn.{x}_proj.weight": (width, width) for x in "qkvo"}
        shapes |= {f"{prefix}.mlp.{x}_proj.weight": (hidden, width) for x in ("gate", "up")}
        shapes[f"{prefix}.mlp.down_proj.weight"] = (width, hidden)
        shapes |= {f"{prefix}.{x}_layernorm.weight": (width,) for x in ("input", "post_attention")}
    return shapes | {"model.norm.weight": (width,), "lm_head.weight": (vocabulary, width)}
