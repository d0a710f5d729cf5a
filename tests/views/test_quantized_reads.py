"""The sources of quantised weights: what they promise, and what they cost to read."""

import json
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from hypothesis import strategies as st

from ckptlens.checkpoint import DType, convert, open_checkpoint, stats
from ckptlens.checkpoint._engine.computed import preloaded
from ckptlens.checkpoint._engine.packed import Unpacked
from ckptlens.checkpoint._engine.wrappers import Transposed
from ckptlens.checkpoint._operations.convert import read_ahead
from ckptlens.checkpoint._operations.execution import in_order
from ckptlens.checkpoint._views.quantized import arithmetic
from ckptlens.checkpoint.plugin import Strided
from ckptlens.fs import Registry
from support.builders import write_safetensors
from support.http_server import serve_folder
from support.source_contract import SourceContract

RNG = np.random.default_rng(0)


def stored(storage, values):
    return Strided(storage.blob(values.tobytes()), 0, values.shape, DType.named(values.dtype.name))


def packed(codes, bits, axis, word="<i4"):
    """Codes as a stream of bits along an axis, lowest first, padded to whole words."""
    stream = (np.moveaxis(codes, axis, -1)[..., None] >> np.arange(bits)) & 1
    stream = stream.reshape(*stream.shape[:-2], -1)
    padding = -stream.shape[-1] % (8 * np.dtype(word).itemsize)
    stream = np.pad(stream, [(0, 0)] * (stream.ndim - 1) + [(0, padding)])
    words = np.ascontiguousarray(np.packbits(stream, -1, "little")).view(word)
    return np.moveaxis(words, -1, axis)


def is_small(shape):
    return np.prod(shape) < 400


def random_codes(draw, storage, most_bits=8):
    shape = draw(st.lists(st.sampled_from([1, 2, 9, 41]), min_size=1, max_size=3).filter(is_small))
    bits, axis = draw(st.integers(1, most_bits)), draw(st.integers(0, len(shape) - 1))
    codes = np.random.default_rng(0).integers(0, 1 << bits, shape, "u1")
    words = packed(codes, bits, axis, draw(st.sampled_from(["u1", "<f2", "<i4"])))
    return Unpacked(stored(storage, words), bits, axis, shape[axis]), codes, bits


class TestUnpacked(SourceContract):
    def build(self, draw, storage):
        return random_codes(draw, storage)[:2]


class TestDequantized(SourceContract):
    passes = None  # A box of one element reads its group's scale too. Real costs are pinned below.

    @pytest.fixture(autouse=True)
    def small_pieces(self, monkeypatch):
        monkeypatch.setattr(arithmetic, "_PIECE_ELEMENTS", 200)

    def build(self, draw, storage):
        source, codes, bits = random_codes(draw, storage, most_bits=4)
        if draw(st.booleans()):
            source, codes = Transposed(source, range(codes.ndim)[::-1]), codes.T
        rng = np.random.default_rng(1)
        blocks = [draw(st.sampled_from([1, 4, 32])) for _ in codes.shape]
        groups = [np.arange(size) // block for size, block in zip(codes.shape, blocks, strict=True)]
        scales, zeros, biases = rng.normal(size=(3, *(x[-1] + 1 for x in groups))).astype("f2")
        if is_shuffled := draw(st.booleans()):
            rng.shuffle(groups[-1])
        dtype = DType.named(draw(st.sampled_from(["float16", "bfloat16", "float32"])))
        at = np.ix_(*groups)
        values = (codes.astype("f4") - zeros[at]) * scales[at] + biases[at]
        return arithmetic.dequantized(
            dtype,
            source,
            arithmetic.integers(bits),
            stored(storage, scales),
            blocks,
            zeros=stored(storage, zeros),
            biases=stored(storage, biases),
            groups=groups[-1] if is_shuffled else None,
        ), values.astype(dtype.numpy)


class TestPreloaded(TestDequantized):
    def build(self, draw, storage):
        source, values = super().build(draw, storage)
        return preloaded(source, tuple(map(range, values.shape))), values


SIDE = 2048


def noise(dtype, *shape):
    return RNG.integers(0, 120, (*shape, np.dtype(dtype).itemsize), "u1").view(dtype)[..., 0]


def scales(*shape):
    return RNG.uniform(0.01, 0.02, shape).astype("f2")


def gptq(groups):
    return {"quant_method": "gptq", "bits": 4, "group_size": 128}, {
        "qweight": noise("i4", SIDE // 8, SIDE),
        "qzeros": noise("i4", SIDE // 128, SIDE // 8),
        "scales": scales(SIDE // 128, SIDE),
        "g_idx": (groups // 128).astype("i4"),
    }


def bitsandbytes():
    state = json.dumps({"shape": [SIDE, SIDE], "blocksize": 64}).encode()
    return {"quant_method": "bitsandbytes"}, {
        "weight": noise("u1", SIDE * SIDE // 2, 1),
        "weight.absmax": scales(SIDE * SIDE // 64).astype("f4"),
        "weight.quant_map": np.linspace(-1, 1, 16, dtype="f4"),
        "weight.quant_state.bitsandbytes__nf4": np.frombuffer(state, "u1"),
    }


def compressed_tensors():
    weights = {"num_bits": 4, "strategy": "group", "group_size": 128}
    groups = {"config_groups": {"all": {"targets": ["Linear"], "weights": weights}}}
    return {"quant_method": "compressed-tensors", "format": "pack-quantized", **groups}, {
        "weight_packed": noise("i4", SIDE, SIDE // 8),
        "weight_scale": scales(SIDE, SIDE // 128),
        "weight_shape": np.array([SIDE, SIDE]),
    }


def fp8():
    return {"quant_method": "fp8", "weight_block_size": [128, 128]}, {
        "weight": noise(ml_dtypes.float8_e4m3fn, SIDE, SIDE),
        "weight_scale_inv": scales(SIDE // 128, SIDE // 128),
    }


def mxfp4():
    return {"quant_method": "mxfp4"}, {
        "weight_blocks": noise("u1", 4, SIDE, 32, 16),
        "weight_scales": noise("u1", 4, SIDE, 32) % 8 + 120,
    }


# With each, a sixty-fourth of the weight that lies together in storage.
MODELS = {
    "gptq": (lambda: gptq(np.arange(SIDE)), np.s_[:, 100:132]),
    "act-order": (lambda: gptq(RNG.permutation(SIDE)), np.s_[:, 100:132]),
    "bitsandbytes": (bitsandbytes, np.s_[100:132]),
    "compressed-tensors": (compressed_tensors, np.s_[100:132]),
    "fp8": (fp8, np.s_[100:132]),
    "mxfp4": (mxfp4, np.s_[2, :, 100:228]),
}


def write_model(folder, kind):
    """Returns the size of the weights' file."""
    settings, tensors = MODELS[kind][0]()
    config = {"dtype": "float16", "quantization_config": settings}
    (folder / "config.json").write_text(json.dumps(config))
    arrays = {f"proj.{name}": values for name, values in tensors.items()}
    return write_safetensors(folder / "model.safetensors", arrays).stat().st_size


@pytest.fixture
def reads(monkeypatch):
    """The lengths of the reads of tensors, which no cache rounds or hides."""
    lengths, read_into = [], Strided.read_into

    def counted(self, region, out):
        lengths.append(out.nbytes)
        read_into(self, region, out)

    monkeypatch.setattr(Strided, "read_into", counted)
    return lengths


@pytest.mark.parametrize("kind", MODELS)
def test_a_listing_reads_no_weights_and_a_slice_about_its_own(kind, tmp_path, reads):
    size = write_model(tmp_path, kind)
    with open_checkpoint(tmp_path, view="model") as model:
        assert sum(reads) < 100
        model["proj.weight"][MODELS[kind][1]]
    every_scale = size / 25 if kind == "act-order" else 0
    assert size / 80 < sum(reads) < 2 * size / 64 + every_scale


@pytest.mark.parametrize("kind", MODELS)
def test_what_a_listing_a_slice_and_a_pass_fetch(kind, tmp_path):
    size = write_model(tmp_path, kind)
    with serve_folder(tmp_path) as server:
        url = f"{server.url}/model.safetensors"
        open_checkpoint(url, registry=Registry()).close()
        assert server.request_count == 1
        server.reset()
        with open_checkpoint(url, view="model", registry=Registry()) as model:
            assert server.request_count <= 4
            assert server.bytes_sent < 140_000
            server.reset()
            part = model["proj.weight"][MODELS[kind][1]]
            assert server.request_count <= 4
            assert server.bytes_sent <= 5 * 65_536
        for run in stats, lambda url, **more: convert(url, tmp_path / "out.safetensors", **more):
            server.reset()
            run(url, view="model", registry=Registry())
            assert server.bytes_sent < 1.15 * size
    with open_checkpoint(tmp_path / "out.safetensors") as written:
        assert written["proj.weight"][MODELS[kind][1]].tobytes() == part.tobytes()


@pytest.mark.parametrize("kind", ["act-order", "mxfp4"])
@pytest.mark.parametrize("room", [64 << 20, 3 << 19])
def test_weights_that_are_stored_transposed_convert_in_one_pass(
    kind, room, tmp_path, reads, monkeypatch
):
    monkeypatch.setattr(read_ahead, "_MAX_PRELOADED_BYTES", room)
    monkeypatch.setattr(in_order, "CROSSED_BYTES", 1 << 20)
    size = write_model(tmp_path, kind)
    convert(tmp_path / "model.safetensors", tmp_path / "out.npz", view="model")
    assert sum(reads) < 1.1 * size
    with open_checkpoint(tmp_path / "model.safetensors", view="model") as model:
        wanted = model["proj.weight"].read()
    with np.load(tmp_path / "out.npz") as written:
        assert written["proj.weight"].tobytes() == wanted.tobytes()


def test_a_plain_listing_imports_nothing_of_this_and_a_quantised_one_no_numpy(tmp_path):
    write_model(tmp_path, "gptq")
    plain = {"w": np.ones((2, 2), "f2"), "step": np.array(1, "i4"), "ids": np.ones((1, 4), "i8")}
    script = """if True:
        import sys
        from ckptlens.checkpoint import open_checkpoint
        open_checkpoint(sys.argv[1])
        assert not [name for name in sys.modules if "quantized" in name]
        open_checkpoint(sys.argv[2]), open_checkpoint(sys.argv[2], view="model")
        assert "numpy" not in sys.modules
    """
    paths = write_safetensors(tmp_path / "other/plain.safetensors", plain), tmp_path
    subprocess.run([sys.executable, "-c", script, *paths], check=True)


def test_an_adapter_is_merged_into_a_transposed_weight_in_one_pass(tmp_path, reads, monkeypatch):
    monkeypatch.setattr(in_order, "CROSSED_BYTES", 1 << 20)
    size, adapter = write_model(tmp_path, "act-order"), tmp_path / "adapter"
    down, up = RNG.integers(-2, 3, (2, 2, SIDE)).astype("f4")
    factors = {"proj.lora_A.weight": down, "proj.lora_B.weight": up.T}
    write_safetensors(adapter / "adapter_model.safetensors", factors)
    config = {"peft_type": "LORA", "r": 2, "lora_alpha": 2}
    (adapter / "adapter_config.json").write_text(json.dumps(config))
    base = tmp_path / "model.safetensors"
    convert(adapter, tmp_path / "out.npz", base=base)
    assert sum(reads) < 1.1 * size
    with open_checkpoint(base, view="model") as model, np.load(tmp_path / "out.npz") as written:
        wanted = model["proj.weight"].read() + up.T @ down
        assert np.allclose(written["proj.weight"], wanted, rtol=1e-3, atol=1e-3)
