"""Adapters in PEFT's layout, for the tests that need larger or odder ones than the fixtures."""

import json

import numpy as np

from ckptlens.checkpoint import open_checkpoint
from support.builders import write_safetensors
from support.formats import FIXTURES

CASES = FIXTURES / "views/lora"


def read(path, **options):
    with open_checkpoint(path, **options) as checkpoint:
        return checkpoint.read_all()


def write_adapter(folder, tensors, **config):
    named = {f"base_model.model.{name}": values for name, values in tensors.items()}
    write_safetensors(folder / "adapter_model.safetensors", named)
    config = {"peft_type": "LORA", "r": 1, "lora_alpha": 1} | config
    (folder / "adapter_config.json").write_text(json.dumps(config))


def random_adapter(folder, shape, rank, *, is_dora=False, is_transposed=False):
    """Writes adapter/ and base.safetensors, and returns their one weight, merged in float64."""
    rng = np.random.default_rng(1)
    shapes = shape, (rank, shape[1]), (shape[0], rank), shape[:1]
    weight, a, b, magnitude = (rng.standard_normal(each, "f4") for each in shapes)
    tensors = {"m.lora_A.weight": a, "m.lora_B.weight": b}
    merged = weight + b.astype("f8") @ a / rank
    if is_dora:
        tensors["m.lora_magnitude_vector"] = magnitude
        merged *= (magnitude / np.linalg.norm(merged, axis=1))[:, None]
    options = {"r": rank, "use_dora": is_dora, "fan_in_fan_out": is_transposed}
    write_adapter(folder / "adapter", tensors, **options)
    stored = np.ascontiguousarray(weight.T) if is_transposed else weight
    write_safetensors(folder / "base.safetensors", {"m.weight": stored})
    return merged.T if is_transposed else merged
