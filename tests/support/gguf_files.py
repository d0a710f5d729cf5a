"""GGUF files, written and read back by the gguf package."""

import gguf
import ml_dtypes
import numpy as np
from gguf import GGMLQuantizationType as Type

from support.random_trees import random_array


def quantised(rng, kind, shape):
    """A tensor for `write_gguf` that holds normal values."""
    return gguf.quantize(rng.normal(size=shape).astype("float32"), kind), kind


def random_blocks(rng, kind, rows, blocks=2):
    """Likewise, but of any bytes, for the types that the package cannot quantise to."""
    return random_array(rng, "uint8", (*rows, blocks * gguf.GGML_QUANT_SIZES[kind][1])), kind


def write_gguf(path, tensors, describe=lambda writer: None, **options):
    """`tensors` maps names to arrays, or to (bytes, type). Returns the first file."""
    writer = gguf.GGUFWriter(path, "llama", **options)
    describe(writer)
    for name, tensor in tensors.items():
        data, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return writer.format_shard_names(path)[0]


def read_gguf(*paths):
    """The arrays, and the dtype names of the quantised ones."""
    arrays, dtypes = {}, {}
    for tensor in (each for path in paths for each in gguf.GGUFReader(path).tensors):
        data = np.array(tensor.data)
        if tensor.tensor_type == Type.BF16:
            data = data.view(ml_dtypes.bfloat16)
        elif data.dtype == np.uint8:
            with np.errstate(all="ignore"):
                data = gguf.dequantize(data, tensor.tensor_type)
            dtypes[tensor.name] = tensor.tensor_type.name.lower()
        arrays[tensor.name] = data
    return arrays, dtypes
