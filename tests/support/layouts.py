"""One weight of 1,024 by 1,024, stored in each way that is read.

A writer takes a folder, and returns the path to open and the arguments of `open_checkpoint`.
"""

import json
import pickle
import shutil
from itertools import product

import gguf
import h5py
import ml_dtypes
import numpy as np
import zstandard

from support.adapters import random_adapter
from support.archives import pack
from support.builders import write_safetensors
from support.dcp import write_dcp
from support.gguf_files import write_gguf
from support.pytorch import literal, mapping, text, write_archive
from support.ranks import save_like_torch, write_zero

SIDE = 1024
VALUES = np.random.default_rng(0).standard_normal((SIDE, SIDE), "f4")
MODEL = {"view": "model"}
LAYOUTS = {}


def layout(name, *arguments, **options):
    def register(write):
        LAYOUTS[name] = lambda folder: write(folder, *arguments, **options)
        return write

    return register


def zstd(data):
    """A stream whose blocks are a sixteenth of the usual size, as the tests' other sizes are."""
    settings = zstandard.ZstdCompressionParameters.from_level(1, window_log=13)
    encoder = zstandard.ZstdCompressor(compression_params=settings).compressobj()
    return encoder.compress(data) + encoder.flush()


def noise(dtype, *shape):
    sides = (*shape, np.dtype(dtype).itemsize)
    return np.random.default_rng(1).integers(0, 120, sides, "u1").view(dtype)[..., 0]


def scales(*shape):
    return np.random.default_rng(2).uniform(0.01, 0.02, shape).astype("f2")


@layout("plain")
def plain(folder):
    return write_safetensors(folder / "model.safetensors", {"w": VALUES}), {}


@layout("column-major", np.savez, "F")
@layout("deflate", np.savez_compressed, "C")
@layout("deflate, column-major", np.savez_compressed, "F")
def npz(folder, save, order):
    save(folder / "model.npz", w=np.asarray(VALUES, order=order))
    return folder / "model.npz", {}


@layout("protocol 2 pickle")
def pickled(folder):
    (folder / "model.pkl").write_bytes(pickle.dumps({"w": VALUES}, 2))
    return folder / "model.pkl", {}


@layout("rows", (16, 1))
@layout("columns", (1, 16))
@layout("grid", (4, 4))
@layout("uneven columns", (1, [3, 100, 130, 600]))
@layout("zstd rows", (16, 1), zstd)
@layout("zstd columns", (1, 16), zstd)
@layout("zstd grid", (4, 4), zstd)
@layout("zstd uneven columns", (1, [3, 100, 130, 330, 500, 700, 900]), zstd)
@layout("zstd long rows", (3, 1), zstd)
@layout("zstd long columns", (1, [300, 600]), zstd)
def dcp(folder, cuts, compress=None):
    return write_dcp(folder, VALUES, cuts, compress=compress), {}


@layout("Orbax rows", (64, SIDE))
@layout("Orbax columns", (SIDE, 64))
@layout("Orbax long columns", (SIDE, 256))
@layout("Orbax column-major grid", (256, 256), "F")
def orbax(folder, sides, order="C"):
    (folder / "w").mkdir()
    array = {"shape": VALUES.shape, "chunks": sides, "dtype": "<f4", "order": order}
    array |= {"zarr_format": 2, "compressor": {"id": "zstd"}, "fill_value": None, "filters": None}
    (folder / "w/.zarray").write_text(json.dumps(array))
    leaf = {"key_metadata": [{"key": "w"}], "value_metadata": {"value_type": "jax.Array"}}
    (folder / "_METADATA").write_text(json.dumps({"tree_metadata": {"('w',)": leaf}}))
    for row, column in product(*(range(SIDE // side) for side in sides)):
        chunk = VALUES[row * sides[0] :, column * sides[1] :][: sides[0], : sides[1]]
        (folder / f"w/{row}.{column}").write_bytes(zstd(chunk.tobytes(order)))
    return folder, {}


@layout("HDF5 gzip grid", (64, 128), "gzip")
@layout("HDF5 gzip columns", (SIDE, 16), "gzip")
@layout("HDF5 lzf columns", (SIDE, 64), "lzf")
def hdf5(folder, sides, compression):
    with h5py.File(folder / "model.h5", "w") as file:
        file.create_dataset("w", data=VALUES, chunks=sides, compression=compression)
    return folder / "model.h5", {}


@layout("in a tar", "tar", "columns")
@layout("in a tar.gz", "tar.gz", "column-major")
@layout("in a deflated zip", "d.zip", "plain")
def archive(folder, ending, inner):
    (inside := folder / "inside").mkdir()
    LAYOUTS[inner](inside)
    members = {path.name: path.read_bytes() for path in inside.iterdir()}
    shutil.rmtree(inside)
    return pack(folder / f"model.{ending}", members), {}


@layout("ZeRO-3 ranks", 3)
@layout("ZeRO-2 ranks", 2)
def zero(folder, stage):
    return write_zero(folder, {"w": VALUES}, 4, stage), MODEL


@layout("Llama column ranks")
def llama(folder):
    for rank, part in enumerate(np.hsplit(VALUES, 8)):
        weights = {"attention.wq.weight": np.ones((1, 8)), "attention.wo.weight": part}
        state = {f"layers.0.{name}": values for name, values in weights.items()}
        save_like_torch(state, folder / f"consolidated.0{rank}.pth")
    (folder / "params.json").write_text("{}")
    return folder, MODEL


@layout("Megatron stack of columns")
def megatron(folder):
    write_dcp(folder, VALUES[None], (1, 1, 16), name="decoder.layers.w")
    (folder / "metadata.json").write_text('{"sharded_backend": "torch_dist"}')
    return folder, MODEL


@layout("LoRA")
@layout("DoRA", is_dora=True)
@layout("DoRA, transposed", is_dora=True, is_transposed=True)
def lora(folder, **options):
    random_adapter(folder, VALUES.shape, 2, **options)
    return folder / "adapter", {"base": folder / "base.safetensors"}


@layout("LoRA over zstd columns")
def lora_over_columns(folder):
    path, options = lora(folder)
    options["base"].unlink()
    return path, {
        "base": write_dcp(folder / "base", VALUES, (1, 16), compress=zstd, name="m.weight")
    }


@layout("GGUF blocks", "llama", "ffn_up")
@layout("GGUF queries", "llama", "attn_q")
@layout("GGUF transposed", "gpt2", "ffn_up")
def in_gguf(folder, architecture, module):
    def describe(writer):
        writer.arch = architecture
        writer.add_architecture()
        writer.add_head_count(8)

    kind = gguf.GGMLQuantizationType.Q8_0
    tensors = {f"blk.0.{module}.weight": (gguf.quantize(VALUES, kind), kind)}
    return write_gguf(folder / "model.gguf", tensors, describe), MODEL


@layout("scaled integers")
def scaled_integers(folder):
    codes = noise("i1", SIDE, SIDE)
    storage = text("storage") + b"ctorch\nQInt8Storage\n" + text("0") + text("cpu")
    view = b"".join(map(literal, (0, codes.shape, (SIDE, 1))))
    scheme = b"(ctorch\nper_tensor_affine\n%b%bt" % (literal(0.5), literal(3))
    opcodes = b"ctorch._utils\n_rebuild_qtensor\n((%b%btQ%b%b\x89NtR"
    opcodes %= storage, literal(codes.size), view, scheme
    return write_archive(folder / "model.pt", mapping(w=opcodes), {"0": codes}), MODEL


def quantised(name, settings, tensors):
    def write(folder):
        key = "quantization" if name == "MLX" else "quantization_config"
        (folder / "config.json").write_text(json.dumps({"dtype": "float32", key: settings}))
        arrays = {f"proj.{suffix}": values for suffix, values in tensors.items()}
        return write_safetensors(folder / "model.safetensors", arrays), MODEL

    LAYOUTS[name] = write


_GROUPS = SIDE // 128
_FOUR_BITS = {"bits": 4, "group_size": 128}
_TERMS = {"qzeros": noise("i4", _GROUPS, SIDE // 8), "scales": scales(_GROUPS, SIDE)}
for _name, _order in ("GPTQ", np.arange(SIDE)), ("GPTQ act-order", np.arange(SIDE) * 77 % SIDE):
    quantised(
        _name,
        {"quant_method": "gptq", **_FOUR_BITS},
        {"qweight": noise("i4", SIDE // 8, SIDE), "g_idx": (_order // 128).astype("i4"), **_TERMS},
    )
quantised(
    "AWQ",
    {"quant_method": "awq", **_FOUR_BITS},
    {"qweight": noise("i4", SIDE, SIDE // 8), **_TERMS},
)
quantised(
    "MLX",
    _FOUR_BITS,
    {
        "weight": noise("u4", SIDE, SIDE // 8),
        "scales": scales(SIDE, _GROUPS),
        "biases": scales(SIDE, _GROUPS),
    },
)
quantised(
    "bitsandbytes",
    {"quant_method": "bitsandbytes"},
    {
        "weight": noise("u1", SIDE * SIDE // 2, 1),
        "weight.absmax": scales(SIDE * SIDE // 64).astype("f4"),
        "weight.quant_map": np.linspace(-1, 1, 16, dtype="f4"),
        "weight.quant_state.bitsandbytes__nf4": np.frombuffer(
            json.dumps({"shape": [SIDE, SIDE], "blocksize": 64}).encode(), "u1"
        ),
    },
)
_WEIGHTS = {"num_bits": 4, "strategy": "group", "group_size": 128}
quantised(
    "compressed-tensors",
    {
        "quant_method": "compressed-tensors",
        "format": "pack-quantized",
        "config_groups": {"all": {"targets": ["Linear"], "weights": _WEIGHTS}},
    },
    {
        "weight_packed": noise("i4", SIDE, SIDE // 8),
        "weight_scale": scales(SIDE, _GROUPS),
        "weight_shape": np.array([SIDE, SIDE]),
    },
)
quantised(
    "FP8",
    {"quant_method": "fp8", "weight_block_size": [128, 128]},
    {
        "weight": noise(ml_dtypes.float8_e4m3fn, SIDE, SIDE),
        "weight_scale_inv": scales(_GROUPS, _GROUPS),
    },
)
quantised(
    "MXFP4",
    {"quant_method": "mxfp4"},
    {
        "weight_blocks": noise("u1", 2, SIDE, 16, 16),
        "weight_scales": noise("u1", 2, SIDE, 16) % 8 + 120,
    },
)
