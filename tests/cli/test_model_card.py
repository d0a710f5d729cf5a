"""`info` says what model this is, and `ls --fold` shows its shape."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from fastapi.testclient import TestClient

from ckptlens.checkpoint import open_checkpoint
from support import cli
from support.builders import write_safetensors
from support.service import app_for, documented, get

FIXTURES = Path(__file__).parents[1] / "fixtures"
EXAMPLES = Path(__file__).parents[2] / "examples/checkpoints"
QUANTIZED = FIXTURES / "quantized"
LLAMA = {"model_type": "llama", "hidden_size": 4, "num_hidden_layers": 1, "vocab_size": 10}
WEIGHTS = {
    "model.embed_tokens.weight": (10, 4),
    "lm_head.weight": (10, 4),
    "model.norm.weight": (4,),
}


def card(*words):
    done = cli.call("info", *words, "--json")
    assert done.returncode == 0, done.stderr
    assert cli.call("info", *words).returncode == 0
    return json.loads(done.stdout)["model"]


def saved(folder, weights, config):
    write_safetensors(folder / "model.safetensors", weights)
    (folder / "config.json").write_text(config if isinstance(config, str) else json.dumps(config))
    return folder


@pytest.mark.parametrize(
    ("stated", "count", "is_estimate"),
    [
        ({"tie_word_embeddings": True}, 44, False),
        ({"tie_word_embeddings": False}, 84, False),
        ({}, 44, True),
    ],
)
def test_a_tied_head_counts_once(tmp_path, stated, count, is_estimate):
    model = card(saved(tmp_path, WEIGHTS, LLAMA | stated))
    assert (model["parameters"], model["is_estimate"]) == (count, is_estimate)
    tie = {"name": "lm_head.weight", "same_as": "model.embed_tokens.weight"}
    assert model["ties"] == [tie] * (count == 44)
    assert [*model["memory"].values()] == [4 * count, 2 * count, count, count // 2]
    assert cli.call("info", tmp_path).stdout.startswith("Model       Llama, 1 layer, width 4")


def test_the_head_that_an_encoder_and_decoder_leave_out_is_named(tmp_path):
    config = {"model_type": "t5", "architectures": ["T5ForConditionalGeneration"]}
    model = card(saved(tmp_path, {"shared.weight": (10, 4)}, config))
    assert model["ties"] == [{"name": "lm_head.weight", "same_as": "shared.weight"}]
    assert model["parameters"] == 40


def test_buffers_and_averages_are_no_parameters(tmp_path):
    weights = {
        "h.0.attn.bias": (1, 1, 8, 8),
        "h.0.attn.c_attn.bias": (6,),
        "bn.running_var": (3,),
        "rotary.inv_freq": (2,),
        "position_ids": np.zeros((1, 8), np.int64),
        "ema.h.0.attn.c_attn.bias": (6,),
    }
    model = card(saved(tmp_path, weights, {}))
    assert (model["parameters"], model["left_out"]) == (6, {"buffers": 77, "training state": 6})


@pytest.mark.parametrize("view", ["stored", "model"])
@pytest.mark.parametrize("case", ["gptq-3", "awq", "bnb-nf4-as-floats", "mlx", "mxfp4", "fp8"])
def test_packed_weights_count_as_what_they_stand_for(case, view):
    expected = open_checkpoint(QUANTIZED / f"expected/{case}.safetensors")
    model = card(QUANTIZED / case, "--view", view)
    assert model["parameters"] == sum(variable.size for variable in expected.values())
    assert model["memory"]["stored"] == sum(
        x.nbytes for x in open_checkpoint(QUANTIZED / case).values()
    )
    assert model["quantization"]
    assert not model["is_estimate"]


def test_a_scheme_that_is_not_decoded_gives_an_estimate(tmp_path):
    shutil.copy(QUANTIZED / "gptq-4/model.safetensors", tmp_path)
    settings = {"quantization_config": {"quant_method": "novel", "bits": 4}}
    (tmp_path / "config.json").write_text(json.dumps(settings))
    model = card(tmp_path)
    assert (model["parameters"], model["is_estimate"]) == (3077, True)
    assert model["quantization"] == "novel, 4 bits"


@pytest.mark.parametrize(
    "config",
    ["{", "[]", "", {"model_type": 3, "architectures": [[]], "text_config": 1, "quantization": 2}],
)
def test_no_config_stops_info(tmp_path, config):
    model = card(saved(tmp_path, {"w": (3,)}, config))
    assert (model["architecture"], model["parameters"]) == (None, 3)
    assert len(model["estimate_reasons"]) == (config in ("{", ""))


def test_gguf_and_keras_describe_themselves():
    model = card(EXAMPLES / "gguf")
    facts = [model[key] for key in ("architecture", "layers", "width", "vocabulary")]
    assert (facts, model["quantization"]) == (["llama", 2, 64, 96], "q4_0, q8_0")
    keras = card(EXAMPLES / "keras/convnet.keras")
    moving = open_checkpoint(EXAMPLES / "keras/convnet.keras").select("*normalization/vars/[23]")
    assert keras["architecture"] == "Keras Sequential"
    assert keras["parameters"] == 1450 - sum(each.size for each in moving) < 1450


def test_a_shard_gives_an_estimate(tmp_path):
    write_safetensors(shard := tmp_path / "model-00001-of-00002.safetensors", {"w": (3,)})
    assert card(shard)["is_estimate"]


def test_the_service_sees_a_changed_config(tmp_path):
    client = TestClient(app_for({"m": saved(tmp_path, WEIGHTS, LLAMA)}))
    for width in 4, 512:
        (tmp_path / "config.json").write_text(json.dumps(LLAMA | {"hidden_size": width}))
        assert documented(get(client, "checkpoint", uri="m://"))["model"]["width"] == width


@pytest.mark.full
def test_a_small_view_of_a_large_storage_is_pointed_out(tmp_path):
    import torch

    torch.save({"w": torch.zeros(100_000)[:3]}, tmp_path / "m.pt")
    assert "12 B, but the files have 40" in cli.call("info", tmp_path / "m.pt").stdout


def test_folding_keeps_what_differs_apart(tmp_path):
    weights = {f"layers.{i}.experts.{j}.w1": (2,) for i in range(12) for j in range(4)}
    weights |= {"layers.5.experts.3.w1": (3,), "fc1": (1,), "fc2": (1,)}
    write_safetensors(path := tmp_path / "m.safetensors", weights)
    rows = json.loads(cli.call("ls", path, "--fold", "--json").stdout)["variables"]
    assert [(row["name"], row["count"]) for row in rows] == [
        ("fc1", 1),
        ("fc2", 1),
        ("layers.{0-4,6-11}.experts.{0-3}.w1", 44),
        ("layers.5.experts.{0-2}.w1", 3),
        ("layers.5.experts.3.w1", 1),
    ]
    assert "50 variables, 99 elements" in cli.call("ls", path, "--fold").stdout


@pytest.mark.parametrize(
    ("names", "trained"),
    [
        ("weight_orig weight_u weight_v", 1),
        ("weight_g weight_v", 2),
        ("parametrizations.weight.original parametrizations.weight.0._u", 1),
        ("a.weight_orig a.weight_mask", 1),
        ("a.weight a.scale a.weight_fake_quant.scale a.activation_post_process.min_val", 2),
        ("state.0.exp_avg state.0.step", 0),
        ("state.0.weight state.0.bias", 2),
        (" ".join(f"batch_normalization_7/vars/{number}" for number in range(4)), 2),
        ("h.1.mask h.2.mask h.1.mask1 h.1.1mask bn_2/moving_mean:0 bn_2/gamma:0", 3),
    ],
)
def test_what_is_not_trained_is_told_by_the_names_beside_it(tmp_path, names, trained):
    assert (
        card(saved(tmp_path, dict.fromkeys(names.split(), (3,)), {}))["parameters"] == 3 * trained
    )


@pytest.mark.parametrize(("name", "count"), [("backbone.embeddings", 40), ("unheard_of", 80)])
def test_a_tie_that_cannot_be_placed_gives_an_estimate(tmp_path, name, count):
    weights = {f"{name}.weight": (10, 4), "lm_head.weight": (10, 4)}
    model = card(saved(tmp_path, weights, LLAMA | {"tie_word_embeddings": True}))
    assert (model["parameters"], model["is_estimate"]) == (count, count == 80)


@pytest.mark.full
def test_the_statistics_of_keras_layers_are_no_parameters_whatever_their_names(tmp_path):
    import keras

    layers = keras.layers
    inner = keras.Sequential([layers.Dense(5), layers.BatchNormalization(name="a")])
    outer = [layers.Normalization(name="b"), inner, layers.BatchNormalization(scale=False)]
    model = keras.Sequential([keras.Input((4,)), *outer])
    model.save(tmp_path / "m.keras")
    model.save(tmp_path / "m.h5")
    model.save_weights(tmp_path / "m.weights.h5")
    assert [card(path)["parameters"] for path in tmp_path.iterdir()] == [25 + 10 + 5] * 3
