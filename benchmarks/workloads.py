"""Writes a benchmark workload with its own framework: python workloads.py FOLDER NAME"""

import json
import sys
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.builders import safetensors_bytes, transformer_shapes

TOKENIZER_STRINGS = {"tokens": 128_000, "merges": 280_000}


def model():
    rng = np.random.default_rng(0)
    return {
        name: rng.standard_normal(shape, np.float32) * 0.02
        for name, shape in transformer_shapes().items()
    }


def safetensors(folder):
    from safetensors.numpy import save_file

    save_file(model(), folder / "model.safetensors")


def bfloat16(folder):
    import torch
    from safetensors.torch import save_file

    tensors = {name: torch.from_numpy(array).bfloat16() for name, array in model().items()}
    save_file(tensors, folder / "model.safetensors")


def pytorch(folder):
    import torch

    torch.save({k: torch.from_numpy(array) for k, array in model().items()}, folder / "model.pt")


def tensorflow(folder):
    import tensorflow as tf

    arrays = model()
    tf.raw_ops.SaveV2(
        prefix=str(folder / "model"),
        tensor_names=list(arrays),
        shape_and_slices=[""] * len(arrays),
        tensors=list(arrays.values()),
    )


def hdf5(folder):
    import h5py

    with h5py.File(folder / "model.h5", "w") as file:
        for name, array in model().items():
            file[name.replace(".", "/")] = array  # A group for each layer, as Keras has.


def gguf(folder):
    from gguf import GGUFWriter

    writer = GGUFWriter(folder / "model.gguf", "llama")
    writer.add_token_list([f"tok{n}" for n in range(TOKENIZER_STRINGS["tokens"])])
    writer.add_token_merges([f"m{n} t{n % 977}" for n in range(TOKENIZER_STRINGS["merges"])])
    for name, array in model().items():
        writer.add_tensor(name, array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def expert_names(layer, count):
    return [f"model.layers.{layer}.mlp.experts.{n // 3}.w{n % 3}.weight" for n in range(count)]


def shards(folder):
    from safetensors.numpy import save_file

    weight_map = {}
    for number in range(64):
        file = f"model-{number + 1:05}-of-00064.safetensors"
        tensors = {name: np.ones((8, 8), np.float32) for name in expert_names(number, 1500)}
        save_file(tensors, folder / file)
        weight_map |= dict.fromkeys(tensors, file)
    index = json.dumps({"metadata": {}, "weight_map": weight_map}, indent=2)
    (folder / "model.safetensors.index.json").write_text(index)


def _streamed(path, shapes):
    """The safetensors library would hold all of a large model, and refuses a header over 100 MB."""
    header, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + 4 * shape[0] * (shape[1] if len(shape) > 1 else 1)
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [start, end]}
    noise = np.random.default_rng(0).standard_normal(1 << 22, np.float32).tobytes()
    with open(path, "wb") as file:
        file.write(safetensors_bytes(header))
        for written in range(0, end, len(noise)):
            file.write(noise[: end - written])


def large(folder):
    """7 GB, with one tensor of 2 GB."""
    shapes = transformer_shapes(width=1472, hidden=6400)
    _streamed(folder / "model.safetensors", shapes | {"lm_head.weight": (340_000, 1472)})


def _experts(thousands, shape):
    names = (name for layer in range(thousands) for name in expert_names(layer, 1000))
    return dict.fromkeys(names, shape)


def many(folder):
    for thousands in 100, 1000:
        _streamed(folder / f"{thousands}k.safetensors", _experts(thousands, (4, 4)))


def tiny(folder):
    from safetensors.numpy import save_file

    values = np.random.default_rng(0).standard_normal((200_000, 16), np.float32)
    save_file(dict(zip(_experts(200, None), values, strict=True)), folder / "model.safetensors")


def large_and_many(folder):
    """7 GB in a million variables."""
    _streamed(folder / "model.safetensors", _experts(1000, (42, 42)))


if __name__ == "__main__":
    globals()[sys.argv[2]](Path(sys.argv[1]))
