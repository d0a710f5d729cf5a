"""Transformers judges what `convert(loadable=True)` writes, and `info`'s count of parameters."""

import json

import pytest

from ckptlens.checkpoint import convert
from support import cli

pytestmark = pytest.mark.full

SIZES = {"vocab_size": 40, "hidden_size": 16, "intermediate_size": 32}
LAYERS = {"num_hidden_layers": 2, "num_attention_heads": 2}
MODELS = {
    "GPT2LMHeadModel": {"vocab_size": 40, "n_embd": 16, "n_layer": 2, "n_head": 2},
    "LlamaForCausalLM": SIZES | LAYERS | {"tie_word_embeddings": False},
    "Qwen2ForCausalLM": SIZES | LAYERS | {"num_key_value_heads": 1, "tie_word_embeddings": True},
    "BertForMaskedLM": SIZES | LAYERS,
    "T5ForConditionalGeneration": {"vocab_size": 40, "d_model": 16, "d_ff": 32, "num_layers": 2},
}


def made(name):
    import torch
    import transformers

    torch.manual_seed(0)
    kind = getattr(transformers, name)
    return kind(kind.config_class(**MODELS[name], architectures=[name])).eval()


def assert_loads_as(folder, model):
    import torch

    loaded, report = type(model).from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert loaded.num_parameters() == model.num_parameters()  # So the ties are the same.


@pytest.mark.parametrize("shard", [None, "20kB"])
@pytest.mark.parametrize("name", MODELS)
def test_a_training_checkpoint_becomes_a_model(tmp_path, name, shard):
    import torch

    model = made(name)
    model.config.save_pretrained(tmp_path)
    weights = {f"module._orig_mod.{k}": x for k, x in model.state_dict().items()}
    state = {"state": {0: {"exp_avg": torch.ones(3)}}, "param_groups": [{"params": [0]}]}
    torch.save({"state_dict": weights, "optimizer": state, "epoch": 3}, tmp_path / "last.ckpt")
    convert(tmp_path / "last.ckpt", tmp_path / "out", loadable=True, max_shard_size=shard)
    assert_loads_as(tmp_path / "out", model)
    for path in "last.ckpt", "out":
        card = json.loads(cli.call("info", tmp_path / path, "--json").stdout)["model"]
        assert card["parameters"] == model.num_parameters()


def test_a_quantised_model_loads_as_floats(tmp_path):
    import torch
    from safetensors.torch import save_file

    model, stored = made("LlamaForCausalLM"), {}
    for name, weight in model.state_dict().items():
        stored[name] = weight
        if name.endswith("_proj.weight"):
            scales = torch.rand(weight.shape[0] // 8, weight.shape[1] // 8) / 100
            spread = scales.repeat_interleave(8, 0).repeat_interleave(8, 1)
            stored[name] = (weight / spread).clamp(-448, 448).to(torch.float8_e4m3fn)
            stored[f"{name}_scale_inv"] = scales
            weight.copy_(stored[name].float() * spread)
    save_file(stored, tmp_path / "model.safetensors")
    settings = {"quant_method": "fp8", "weight_block_size": [8, 8]}
    config = model.config.to_dict() | {"dtype": "float32", "quantization_config": settings}
    (tmp_path / "config.json").write_text(json.dumps(config))
    convert(tmp_path, tmp_path / "out", loadable=True)
    assert_loads_as(tmp_path / "out", model)


def test_like_and_transpose_fit_another_programs_weights(tmp_path):
    import torch

    model = made("GPT2LMHeadModel")
    model.save_pretrained(tmp_path / "ref")
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(1)
    # nanoGPT has Linear layers where GPT-2 has their transposes.
    weights = {
        name: x.T if ".c_" in name and x.ndim == 2 else x for name, x in model.state_dict().items()
    }
    torch.save({"model": weights}, tmp_path / "ckpt.pt")
    options = {"like": tmp_path / "ref", "transpose": "*.c_*.weight", "loadable": True}
    convert(tmp_path / "ckpt.pt", tmp_path / "out", **options)
    assert_loads_as(tmp_path / "out", model)
