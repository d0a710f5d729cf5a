"""The model inside a training checkpoint. Each case maps stored names to the model's, or None."""

import pickle
from pathlib import Path

import numpy as np
import pytest

from ckptlens.checkpoint import open_checkpoint
from support.builders import write_safetensors
from support.formats import FIXTURES

pytestmark = pytest.mark.usefixtures("no_safety_net")
EXAMPLES = Path(__file__).parents[2] / "examples/checkpoints"
ADAM = {"optimizer.state.0.exp_avg": None, "optimizer.state.0.step": None}


def kept(*names):
    return {name: name for name in names}


CASES = {
    "lightning": {
        "state_dict.model.w": "model.w",
        "optimizer_states.0.state.0.exp_avg": None,
        "callbacks.best.score": None,
    },
    "tutorial": {"model_state_dict.module.w": "w", "optimizer_state_dict.x": None, "loss": None},
    "beside an optimizer": {"model.model.w": "model.w", "model.head.w": "head.w", **ADAM},
    "an average": {"model.w": "w", **kept("model_ema.w"), "rng_state": None, **ADAM},
    "compiled": {"_orig_mod.module.a._orig_mod.w": "a.w"},
    "fsdp": {"_fsdp_wrapped_module.0._checkpoint_wrapped_module.w": "0.w"},
    "two networks": {**kept("G.w", "D.w"), "optG.state.0.step": None, "d_optim.state.1.x": None},
    "a list": {**kept("0.w"), "1.state.0.exp_avg": None},
    "enclosed": {"app.model.w": "w", "app.optim.state.w.exp_avg": None},
    "flax": {"params/params/a/kernel": "a/kernel", "opt_state/0/mu/a/kernel": None, "step": None},
    "orbax": {"state.params.a.w": "a.w", "state.opt_state.0.count": None, "state.step": None},
    "flax variables": {"params/a/kernel": "a/kernel"},
    "two collections": {**kept("params/a/kernel", "batch_stats/a/mean"), "opt_state/0/n": None},
    "its own model": kept("model.embed.weight", "model.norm.weight"),
    "its own model, in parallel": {"module.model.w": "model.w"},
    "its own model, with a head": kept("model.w", "lm_head.weight") | ADAM,
    "its own model, by its moments": {**kept("model.w"), "optim.state.model.w.exp_avg": None},
    "its own module": kept("module.w", "head.w", "a.module.w"),
    "its own parameters": kept("params.0", "params.1"),
    "parts with odd names": kept("opt.decoder.weight", "optimizer.rate", "scaler.mean", "step"),
    "odd parts of a state dict": {"state_dict.rng.w": "rng.w", "state_dict.step": "step", **ADAM},
    "other weights": {"state_dict.w": "w", **kept("best_model.w", "opt_net.weight", "centres")},
    "only an optimizer": kept(*ADAM),
    "a collision": kept("_orig_mod.w", "w"),
}


def model_names(path):
    with open_checkpoint(path, view="model") as checkpoint:
        return list(checkpoint)


@pytest.mark.parametrize("case", CASES)
def test_each_weight_gets_the_models_name(tmp_path, case):
    names = CASES[case]
    arrays = {name: np.array([number]) for number, name in enumerate(names)}
    path = write_safetensors(tmp_path / "m.safetensors", arrays)
    checkpoint = open_checkpoint(path, view="model")
    got = {name: variable[0] for name, variable in checkpoint.items()}
    assert got == {new: arrays[old][0] for old, new in names.items() if new}
    dropped = list(names.values()).count(None)
    assert any(f"left out {dropped} " in step for step in checkpoint.steps) == bool(dropped)
    assert bool(checkpoint.notes) == (case == "a collision")


@pytest.mark.parametrize(
    ("saved", "names"),
    [
        (lambda w: {"model": {"model.w": w}}, ["model.w"]),
        (lambda w: {"model": {"w": w}, "criterion": {"w": w}}, ["criterion.w", "w"]),
        (lambda w: {"params": {"w": w}, "params_ema": {"w": w}}, ["params_ema.w", "w"]),
        (lambda w: {"weights": {"w": w}, "biases": {"w": w}}, ["biases.w", "weights.w"]),
        (lambda w: {"model.w": w, "optimizer": {"state": {0: {"step": w}}}}, ["model.w"]),
        (lambda w: {"params.embedding": w}, ["params.embedding"]),
    ],
)
def test_a_pickle_tells_a_key_from_a_prefix(tmp_path, saved, names):
    (tmp_path / "m.pkl").write_bytes(pickle.dumps(saved(np.ones(2))))
    assert model_names(tmp_path / "m.pkl") == names


def test_tensorflow_loses_its_suffix_and_its_slots():
    layers = "hidden/0", "hidden/1", "logits"
    want = [f"{layer}/{leaf}" for layer in layers for leaf in ("bias", "kernel")]
    assert model_names(EXAMPLES / "tensorflow") == want
    assert model_names(FIXTURES / "tensorflow/saved-model") == ["bias", "kernel"]


def test_keras_weights_take_their_layers_own_names():
    want = ["dense_2/0", "dense_2/1", "dense_3/0", "dense_3/1"]
    assert model_names(FIXTURES / "hdf5/keras3-sharded") == want


@pytest.mark.full
def test_wrapped_torch_modules_give_their_own_state_dict(tmp_path):
    import torch
    from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

    inner = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3))
    model = torch.nn.ModuleDict({"model": inner})
    want = sorted(model.state_dict())
    inner[0] = checkpoint_wrapper(inner[0])
    optimizer = torch.optim.AdamW(model.parameters())
    inner(torch.randn(4, 2)).sum().backward()
    optimizer.step()
    state = torch.nn.DataParallel(torch.compile(model)).state_dict()
    saved = {"model": state, "opt": optimizer.state_dict(), "rng": torch.get_rng_state()}
    torch.save(saved, tmp_path / "m.pt")
    assert model_names(tmp_path / "m.pt") == want


@pytest.mark.full
@pytest.mark.parametrize("library", ["keras", "tf_keras"])
@pytest.mark.parametrize("file", ["m.keras", "m.weights.h5", "m.h5", "checkpoint"])
def test_a_trained_keras_model_keeps_exactly_its_weights(tmp_path, library, file):
    import tensorflow as tf

    keras = __import__(library)
    layers = keras.layers
    block = [layers.Dense(3, name="inner"), layers.BatchNormalization(name="norm")]
    model = keras.Sequential(
        [keras.Input((2,)), keras.Sequential(block, name="block"), layers.Dense(1, name="head")]
    )
    model.compile("adam", "mse", metrics=["mae"])
    model.fit(np.random.default_rng(0).normal(size=(8, 2)), np.ones(8), verbose=0)
    path = str(tmp_path / file)
    if file == "checkpoint":
        path = tf.train.Checkpoint(model=model, optimizer=model.optimizer).save(path)
    else:
        (model.save_weights if "weights" in file else model.save)(path)
    with open_checkpoint(path, view="model") as checkpoint:
        got = checkpoint.read_all()
    want = sorted(x.tobytes() for x in model.get_weights())
    assert sorted(x.tobytes() for x in got.values()) == want, list(got)
    if library == "keras" and file in ("m.keras", "m.weights.h5"):
        assert {name[:-2] for name in got} == {"block/inner", "block/norm", "head"}
    elif file == "m.h5":
        assert any(name.endswith("head/kernel") for name in got)


W = np.ones((4, 4), "f4")
MOMENTS = {"state": {0: {"step": np.array(1.0), "exp_avg": W}}}


@pytest.mark.parametrize(
    "weights",
    [
        {"camera_optimizer.pose_adjustment": W},
        {"opt_flow.weight_ih_l0": W, "pose_opt.embeds": W, "best_prompt": W, "opt_scale": W[0, :1]},
        {"key": W, "query": W, "steps": W, "loss": W},
        {"opt.state.weight": W, "opt.out.weight": W},
        {"opt.state.0.weight": W, "opt.state.0.bias": W, "opt_state.weight": W},
        {"scheduler.betas": W, "metrics.centres": W, "rng.table": W},
    ],
)
@pytest.mark.parametrize("model", [{"model": {"w": W}}, {"w": W}])
def test_weights_that_are_only_named_like_training_state_are_kept(tmp_path, model, weights):
    state = {"optimizer": MOMENTS, "rng_state": np.ones(9, "u1"), "best_loss": np.array(0.5)}
    state["dropout_key"] = np.ones(2, "u4")
    (tmp_path / "m.pkl").write_bytes(pickle.dumps(model | weights | state))
    assert set(model_names(tmp_path / "m.pkl")) == {"w", *weights}
