"""GGUF under its source's names. llama.cpp's converter wrote each case from the file beside it."""

import numpy as np
import pytest

from ckptlens.checkpoint import CorruptCheckpoint, diff, open_checkpoint
from ckptlens.checkpoint._views.gguf.architectures import ARCHITECTURES
from ckptlens.fs import Registry
from support.adapters import read
from support.formats import FIXTURES, assert_reads_as
from support.gguf_files import Type, quantised, write_gguf
from support.http_server import serve_folder

pytestmark = pytest.mark.usefixtures("no_safety_net")
CASES = sorted((FIXTURES / "views/gguf").glob("*.gguf"))
QUERY = "blk.0.attn_q.weight"


def heads(count):
    return lambda writer: writer.add_head_count(count)


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_the_model_view_is_the_model_that_was_converted(path):
    source = read(path.with_suffix(".safetensors"))
    with open_checkpoint(path, view="model") as checkpoint:
        assert (set(checkpoint), checkpoint.notes) == (set(source), [])
        for name, variable in checkpoint.items():
            got = variable.read()
            assert got.shape == source[name].shape
            atol = 0.02 if variable.dtype == "q8_0" else 2e-7 * ("gemma" in path.stem)
            np.testing.assert_allclose(got.astype("f4"), source[name].astype("f4"), 0, atol)
            assert_reads_as(variable, got)


def test_every_architecture_has_a_case():
    found = {open_checkpoint(path).metadata["general.architecture"] for path in CASES}
    assert found == set(ARCHITECTURES)


def test_diff_shows_the_error_of_each_quantised_layer():
    path = FIXTURES / "views/gguf/mistral.gguf"
    for each in diff(path.with_suffix(".safetensors"), path, view="model").variables:
        is_quantised = each.dtype_b == "q8_0"
        assert (each.verdict == "differs") == is_quantised
        assert not is_quantised or 0.9999 < each.cosine < 1


@pytest.mark.parametrize(
    ("describe", "why"),
    [(lambda w: w.add_string("general.architecture", "new"), "'new'"), (id, "head_count")],
)
def test_what_cannot_be_undone_keeps_its_names(tmp_path, describe, why):
    path = write_gguf(tmp_path / "m.gguf", {QUERY: np.ones((8, 2), "f4")}, describe)
    checkpoint = open_checkpoint(path, view="model")
    assert (list(checkpoint), checkpoint.steps) == ([QUERY], [])
    assert why in checkpoint.notes[0]


def test_a_tensor_that_we_do_not_know_is_kept_and_named(tmp_path):
    tensors = {name: np.ones((8, 2), "f4") for name in (QUERY, "blk.0.attn_qkv.weight")}
    checkpoint = open_checkpoint(write_gguf(tmp_path / "m.gguf", tensors, heads(2)), view="model")
    assert list(checkpoint) == ["blk.0.attn_qkv.weight", "model.layers.0.self_attn.q_proj.weight"]
    assert "'blk.0.attn_qkv.weight'" in checkpoint.notes[0]


def test_heads_that_do_not_fit_the_rows_are_an_error(tmp_path):
    path = write_gguf(tmp_path / "m.gguf", {QUERY: np.ones((8, 2), "f4")}, heads(3))
    with pytest.raises(CorruptCheckpoint, match=r"\[8, 2\].* 3 heads"):
        open_checkpoint(path, view="model")


def test_one_head_fetches_about_its_own_blocks(tmp_path):
    weight = quantised(np.random.default_rng(0), Type.Q8_0, (2048, 2048))
    write_gguf(tmp_path / "m.gguf", {QUERY: weight}, heads(16))
    with serve_folder(tmp_path) as server:
        checkpoint = open_checkpoint(f"{server.url}/m.gguf", view="model", registry=Registry())
        [query] = checkpoint.values()
        server.reset()
        assert query[1280:1408].shape == (128, 2048)
        assert server.request_count <= 2
        assert server.bytes_sent <= 1.5 * weight[0].nbytes / 16
