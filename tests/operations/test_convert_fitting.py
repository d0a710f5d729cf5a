"""`convert` with `loadable`, `like` and `transpose`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from ckptlens.checkpoint import Incomplete, convert, diff, open_checkpoint
from ckptlens.fs import AlreadyExists, InvalidArgument, Location, StorageError
from support import cli
from support.builders import write_safetensors

FIXTURES = Path(__file__).parents[1] / "fixtures"
EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"
VALUES = np.arange(12, dtype=np.float32).reshape(4, 3)
CONFIG = {"model_type": "llama", "tie_word_embeddings": True, "dtype": "float32", "vocab_size": 4}


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(folder, weights, config=CONFIG):
    write_safetensors(Path(folder, "model.safetensors"), weights)
    if config:
        Path(folder, "config.json").write_text(json.dumps(config))
        Path(folder, "tokenizer.json").write_text(f'"of {folder}"')
    return folder


def config_of(folder):
    return json.loads(Path(folder, "config.json").read_text())


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.mark.parametrize("wrapper", ["", "module._orig_mod.", "state_dict.model."])
def test_a_loadable_folder_is_unwrapped_and_tied(wrapper):
    saved("m", {wrapper + EMBEDDING: VALUES, wrapper + HEAD: VALUES})
    done = cli.call("convert", "m", "out", "--loadable", "--dtype", "bf16")
    assert "with config.json, tokenizer.json" in done.stdout, done.stderr
    written = open_checkpoint("out")
    assert (list(written), written.metadata) == ([EMBEDDING], {"format": "pt"})
    assert config_of("out") == CONFIG | {"dtype": "bfloat16"}


def test_a_head_that_differs_is_kept_and_untied():
    convert(saved("m", {EMBEDDING: VALUES, HEAD: -VALUES}), "out", loadable=True)
    assert diff("m", "out").same
    assert config_of("out")["tie_word_embeddings"] is False


@pytest.mark.parametrize("case", ["gptq-4", "mlx", "bnb-int8"])
def test_no_quantisation_config_is_left(case):
    shutil.copytree(FIXTURES / "quantized" / case, "m")
    config = config_of("m") if Path("m/config.json").exists() else {}
    Path("m/config.json").write_text(json.dumps(config | {"model_type": "llama"}))
    convert("m", "out", loadable=True)
    assert "quantization" not in Path("out/config.json").read_text()
    assert diff("m", "out", view="model").same


def test_an_adapter_takes_the_config_and_tokenizer_of_its_base():
    case = FIXTURES / "views/lora/attention"
    saved("base", {}, {"model_type": "any"})
    shutil.copy(case / "base.safetensors", "base/model.safetensors")
    convert(case / "adapter", "out", base="base", loadable=True)
    assert contents("out")["tokenizer.json"] == b'"of base"'
    assert diff(case / "merged.safetensors", "out", atol=1e-5).same
    with pytest.raises(InvalidArgument, match="--base"):
        convert(case / "adapter", "other", loadable=True)


def test_a_config_is_needed_and_can_be_a_references():
    saved("m", {EMBEDDING: VALUES}, None)
    with pytest.raises(InvalidArgument, match="--like"):
        convert("m", "out", loadable=True)
    convert("m", "out", loadable=True, like=saved("ref", {EMBEDDING: (4, 3), HEAD: (4, 3)}))
    assert (config_of("out"), diff("m", "out").same) == (CONFIG, True)


def test_no_source_and_no_earlier_config_is_replaced_unasked():
    saved("m", {EMBEDDING: VALUES})
    Path("m/model.safetensors").rename("m/old.safetensors")
    with pytest.raises(InvalidArgument, match="never replaced"):
        convert("m", "m", loadable=True, force=True)
    with pytest.raises(InvalidArgument, match="never replaced"):
        convert("m", "ref", like=saved("ref", {EMBEDDING: (4, 3)}), force=True)
    Path("ref/model.safetensors").unlink()
    with pytest.raises(AlreadyExists, match=r"config\.json"):
        convert("m", "ref", loadable=True)


@pytest.mark.parametrize("shard", [None, 48])
def test_a_failure_beside_the_weights_changes_nothing(monkeypatch, shard):
    saved("m", {EMBEDDING: VALUES, "w": VALUES})
    before, create = contents(saved("old", {"w": (1,)}, {"model_type": "old"})), Location.create

    def failing(location, **options):
        if location.name == "tokenizer.json":
            raise StorageError("The disk is full.")
        return create(location, **options)

    monkeypatch.setattr(Location, "create", failing)
    for folder in "old", "new":
        with pytest.raises(StorageError):
            convert("m", folder, loadable=True, force=True, max_shard_size=shard)
    assert (contents("old"), Path("new").exists()) == (before, False)


def test_like_gives_the_names_shapes_and_dtypes():
    saved("m", {"net.w": VALUES, "net.b": VALUES[:1], "net.spare": VALUES}, None)
    saved("ref", {"w": np.zeros((3, 4), np.float16), "b": np.zeros(3, np.float64)}, None)
    with pytest.raises(Incomplete, match="spare"):
        convert("m", "out.npz", like="ref", transpose="*w", strict=True)
    convert("m", "out.npz", like="ref", transpose="*w")
    with np.load("out.npz") as written:
        assert sorted(written) == ["b", "w"]
        np.testing.assert_array_equal(written["w"], VALUES.T.astype(np.float16), strict=True)
        np.testing.assert_array_equal(written["b"], VALUES[0].astype(np.float64), strict=True)


def test_like_lists_all_that_does_not_fit():
    saved("m", {"w": VALUES, "n": np.ones(2, np.int64), "odd": VALUES}, None)
    saved("ref", {"w": (3, 4), "n": np.ones(2, np.int8), "gone": (1,)}, None)
    done = cli.call("convert", "m", "out/", "--like", "ref")
    assert (done.returncode, Path("out").exists()) == (2, False)
    for text in "'gone' is missing", "not cast to int8", "[3, 4], which --transpose", "'odd'":
        assert text in done.stderr


def test_like_does_not_choose_between_two_prefixes():
    saved("m", {"student.w": VALUES, "teacher.w": -VALUES}, None)
    with pytest.raises(InvalidArgument, match="'w' is missing"):
        convert("m", "out/", like=saved("ref", {"w": VALUES}, None))


def test_transposing_swaps_the_last_two_axes_of_matrices():
    stack = np.arange(3_000_000, dtype=np.float32).reshape(2, 1500, 1000)
    saved("m", {"stack": stack, "bias": VALUES[0]}, None)
    result = convert("m", "out/", transpose=["*", "bias"])
    assert result.notes == ("The transpose pattern 'bias' matches no matrix.",)
    assert np.array_equal(open_checkpoint("out")["stack"].read(), stack.swapaxes(1, 2))


def test_files_of_an_earlier_tokenizer_are_a_caveat():
    Path(saved("out", {"w": (1,)}), "vocab.txt").write_text("old")
    with pytest.raises(Incomplete, match=r"vocab\.txt"):
        convert(saved("m", {EMBEDDING: VALUES}), "out", loadable=True, force=True, strict=True)


@pytest.mark.parametrize(
    ("kind", "wrapper", "names"),
    [
        ("bert", "model.", "embeddings.w encoder.w"),
        ("bert", "bert.", "bert.w classifier.w"),
        ("xlm-roberta", "model.", "roberta.w qa_outputs.w"),
        ("deberta-v2", "backbone.", "deberta.w classifier.w"),
        ("llama", "llm.", "model.norm.w lm_head.w"),
        ("t5", "net.", "encoder.w decoder.w"),
        ("llama", "", "model.embed_tokens.w model.norm.w"),
        ("opt", "", "model.decoder.w"),
        ("llama", "backbone.", "embed_tokens.w norm.w"),
        ("clip", "model.", "logit_scale text_model.w vision_model.w"),
        ("mamba2", "", "backbone.embeddings.w backbone.norm_f.w"),
        ("modernbert", "", "model.embeddings.w model.final_norm.w head.w"),
        ("llava", "", "language_model.model.w language_model.lm_head.w vision_tower.w"),
        ("distilbert", "", "distilbert.embeddings.w distilbert.transformer.w"),
    ],
)
def test_a_wrapper_is_told_from_the_models_own_body(kind, wrapper, names):
    source = saved("in", {wrapper + name: (2,) for name in names.split()}, {"model_type": kind})
    result = convert(source, "out", loadable=True, strict=True)
    assert {each.name for each in result.variables} == set(names.split())


@pytest.mark.parametrize("other", ["loss_fn.weight", "teacher.roberta.w"])
def test_what_a_training_module_has_beside_the_model_is_left_out(other):
    weights = dict.fromkeys([other, "model.roberta.w"], (2,))
    result = convert(saved("in", weights, {"model_type": "roberta"}), "out", loadable=True)
    assert [each.name for each in result.variables] == ["roberta.w"]
    assert other in result.caveats[0]


@pytest.mark.parametrize(("head", "size"), [(HEAD, 6), (HEAD, 4), ("lm_heads.0.weight", 4)])
def test_the_config_follows_an_embedding_that_was_resized(head, size):
    convert(saved("m", {EMBEDDING: (6, 3), head: (size, 3)}), "out", loadable=True, strict=True)
    assert config_of("out")["vocab_size"] == size


def test_missing_layers_are_a_caveat():
    weights = {EMBEDDING: VALUES, "model.layers.0.w": (2,), "model.layers.1.w": (2,)}
    source = saved("m", weights, CONFIG | {"num_hidden_layers": 2})
    assert convert(source, "whole", loadable=True).complete
    with pytest.raises(Incomplete, match="2 layers and the weights have 1"):
        convert(source, "out", loadable=True, exclude="*.1.*", strict=True)


@pytest.mark.parametrize("name", ["h.0.kernel", "tf_bert/pooler/bias", "layers.0.attention.wq.w"])
def test_another_frameworks_names_are_not_called_loadable(name):
    with pytest.raises(Incomplete, match="random weights"):
        convert(saved("in", {name: (2,)}), "out", loadable=True, strict=True)
