"""GPTQ to float16, against a torch script: python views_quantized.py FUNCTION ARGUMENT..."""

import json
import sys
from pathlib import Path

from harness import PEERS
from views import Job

WIDTH, GROUP_SIZE, LAYERS = 4096, 128, 24


def write(folder, scale):
    """Square layers of random 4-bit weights, 403 million to a shard. Every other has act-order."""
    import numpy as np
    from safetensors.numpy import save_file

    rng, groups, shards = np.random.default_rng(0), WIDTH // GROUP_SIZE, {}
    for shard in range(int(scale)):
        tensors = {}
        for layer in range(shard * LAYERS, (shard + 1) * LAYERS):
            columns = rng.permutation(WIDTH) if layer % 2 else np.arange(WIDTH)
            parts = {
                "qweight": rng.integers(-(2**31), 2**31, (WIDTH // 8, WIDTH), np.int32),
                "qzeros": rng.integers(0, 2**31, (groups, WIDTH // 8), np.int32) & 0x77777777,
                "scales": rng.uniform(0.002, 0.02, (groups, WIDTH)).astype(np.float16),
                "g_idx": (columns // GROUP_SIZE).astype(np.int32),
            }
            tensors |= {f"layers.{layer}.{name}": values for name, values in parts.items()}
        name = f"model-{shard + 1:05}-of-{int(scale):05}.safetensors"
        save_file(tensors, Path(folder, name))
        shards |= dict.fromkeys(tensors, name)
    settings = {"quant_method": "gptq", "bits": 4, "group_size": GROUP_SIZE, "desc_act": True}
    config = {"dtype": "float16", "quantization_config": settings}
    Path(folder, "config.json").write_text(json.dumps(config))
    Path(folder, "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))


def dequantize(folder, out):
    import torch
    from safetensors.torch import load_file, save_file

    [file] = Path(folder).glob("*.safetensors")
    stored, weights = load_file(file), {}
    shifts = torch.arange(0, 32, 4, dtype=torch.int32)
    for layer in (name.removesuffix(".qweight") for name in stored if name.endswith(".qweight")):
        qweight, qzeros, scales, g_idx = (
            stored[f"{layer}.{part}"] for part in ("qweight", "qzeros", "scales", "g_idx")
        )
        codes = (qweight[:, None] >> shifts[:, None]).to(torch.int8).flatten(0, 1) & 15
        zeros = ((qzeros[..., None] >> shifts).to(torch.int8).flatten(1) & 15) + 1
        weights[f"{layer}.weight"] = (scales[g_idx] * (codes - zeros[g_idx])).T.contiguous()
    save_file(weights, Path(out, "model.safetensors"))


JOBS = [
    Job(
        "GPTQ 4-bit, 403 million weights",
        "A vectorised torch script",
        goal=1.5,
        workload="gptq",
        write=lambda folder, scale: [PEERS, __file__, "write", folder, scale],
        source=lambda folder: [folder],
        theirs=lambda folder, out: [PEERS, __file__, "dequantize", folder, out],
    )
]

if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
