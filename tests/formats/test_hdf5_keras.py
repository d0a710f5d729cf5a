"""Models that Keras writes in each of its ways read back bit for bit."""

import numpy as np
import pytest

from ckptlens.checkpoint import open_checkpoint
from support.formats import assert_reads_as, digest

pytestmark = pytest.mark.full


def random_model(keras, seed, dtypes):
    rng = np.random.default_rng(seed)
    layers = keras.layers

    def dense():
        return layers.Dense(int(rng.integers(20, 40)), dtype=str(rng.choice(dtypes)))

    inner = keras.Sequential([dense() for _ in range(3)])
    stack = [layers.Embedding(50, 8), layers.LSTM(5), layers.BatchNormalization(), inner, dense()]
    model = keras.Sequential([keras.Input((4,), dtype="int32"), *stack])
    model.set_weights([rng.normal(size=w.shape).astype(w.dtype) for w in model.get_weights()])
    return model


def assert_holds_the_weights(path, model):
    weights = {digest(values): values for values in model.get_weights()}
    with open_checkpoint(path) as checkpoint:
        assert checkpoint.format == "hdf5"
        assert checkpoint.metadata
        for variable in checkpoint.values():
            assert_reads_as(variable, weights.pop(digest(variable.read())))
    assert not weights


@pytest.mark.parametrize("seed", range(3))
def test_keras_3(tmp_path, seed):
    import keras

    model = random_model(keras, seed, ["float16", "bfloat16", "float32", "float64"])
    model.save(tmp_path / "model.keras")
    model.save(tmp_path / "unzipped", zipped=False)
    model.save_weights(tmp_path / "whole.weights.h5")
    (tmp_path / "shards").mkdir()
    # So tight that a layer's kernel and bias fall in different shards.
    largest = max(values.nbytes for values in model.get_weights())
    model.save_weights(tmp_path / "shards/run.weights.json", max_shard_size=(largest + 8) / 2**30)
    assert len(list(tmp_path.glob("shards/*.h5"))) > 2
    for name in "model.keras", "unzipped", "whole.weights.h5", "shards/run.weights.json", "shards":
        assert_holds_the_weights(tmp_path / name, model)

    legacy = random_model(keras, seed, ["float16", "float32"])
    legacy.save(tmp_path / "legacy.h5")
    assert_holds_the_weights(tmp_path / "legacy.h5", legacy)


@pytest.mark.parametrize("seed", range(2))
def test_keras_2(tmp_path, seed):
    import tf_keras

    model = random_model(tf_keras, seed, ["float16", "float32", "float64"])
    model.save(tmp_path / "model.h5")
    model.save(tmp_path / "model.keras")
    model.save_weights(tmp_path / "weights.h5")
    for name in "model.h5", "model.keras", "weights.h5":
        assert_holds_the_weights(tmp_path / name, model)
