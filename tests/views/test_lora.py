"""Adapters on their bases. PEFT wrote the cases, and merged each for comparison."""

import json
import shutil

import numpy as np
import pytest

from ckptlens.checkpoint import (
    CorruptCheckpoint,
    UnsupportedFeature,
    convert,
    diff,
    open_checkpoint,
    scan,
    stats,
    verify,
)
from ckptlens.checkpoint._opening import provenance
from ckptlens.fs import InvalidArgument, NotFound
from support import cli
from support.adapters import CASES, random_adapter, read, write_adapter
from support.builders import write_safetensors
from support.formats import FIXTURES, assert_reads_as
from support.gguf_files import Type, quantised, read_gguf, write_gguf

pytestmark = pytest.mark.usefixtures("no_safety_net")
RNG = np.random.default_rng(0)


@pytest.fixture
def case(tmp_path):
    return shutil.copytree(CASES / "patterns", tmp_path / "case")


def opened(folder, **options):
    return open_checkpoint(folder / "adapter", base=folder / "base.safetensors", **options)


def configure(folder, **changes):
    path = folder / "adapter/adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def rewrite(path, change):
    write_safetensors(path, change(read(path)))


@pytest.mark.parametrize("name", sorted(path.name for path in CASES.iterdir()))
def test_the_weights_are_those_that_peft_merges(name):
    expected = read(CASES / name / "merged.safetensors")
    rtol, atol = (2**-7, 4e-3) if name == "bfloat16" else (1e-6, 3e-7)
    with opened(CASES / name) as checkpoint:
        assert set(checkpoint) == set(expected)
        for key, want in expected.items():
            got = checkpoint[key].read()
            assert got.dtype == want.dtype
            np.testing.assert_allclose(got.astype("f4"), want.astype("f4"), rtol, atol, err_msg=key)
            assert_reads_as(checkpoint[key], got)


@pytest.mark.parametrize("is_dora", [False, True])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_values_depend_on_neither_the_slice_nor_the_workers(tmp_path, is_dora, is_transposed):
    want = random_adapter(tmp_path, (1301, 907), 37, is_dora=is_dora, is_transposed=is_transposed)
    with opened(tmp_path) as checkpoint:
        weight = checkpoint["m.weight"]
        whole = weight.read()
        np.testing.assert_allclose(whole, want, 2e-7, 1e-6 * want.std())
        assert_reads_as(weight, whole, slices=8)
        for index in np.s_[5], np.s_[:, 5], np.s_[900, 900]:
            assert weight[index].tobytes() == whole[index].tobytes()
        for workers in 1, 3:
            convert(checkpoint, out := tmp_path / f"{workers}.safetensors", workers=workers)
            assert read(out)["m.weight"].tobytes() == whole.tobytes()


def test_a_value_that_is_not_finite_spoils_only_what_it_feeds(tmp_path):
    a, b = np.ones((2, 4), "f4"), np.ones((3, 2), "f4")
    a[0, 1], b[2, 1] = np.nan, np.inf
    write_adapter(tmp_path / "adapter", {"m.lora_A.weight": a, "m.lora_B.weight": b}, r=2)
    write_safetensors(tmp_path / "base.safetensors", {"m.weight": np.zeros((3, 4), "f4")})
    want = [[1, np.nan, 1, 1]] * 2 + [[np.inf, np.nan, np.inf, np.inf]]
    np.testing.assert_array_equal(opened(tmp_path)["m.weight"].read(), want)


def test_a_quantised_base_is_dequantised_and_renamed_first(tmp_path):
    weight = quantised(RNG, Type.Q4_0, (8, 64))
    base = write_gguf(
        tmp_path / "m.gguf", {"blk.0.ffn_up.weight": weight}, lambda w: w.add_head_count(2)
    )
    a, b = RNG.normal(size=(1, 64)).astype("f4"), RNG.normal(size=(8, 1)).astype("f4")
    module = "model.layers.0.mlp.up_proj"
    write_adapter(tmp_path / "a", {f"{module}.lora_A.weight": a, f"{module}.lora_B.weight": b})
    merged = open_checkpoint(tmp_path / "a", base=base)[f"{module}.weight"]
    assert merged.dtype == "float32"
    want = read_gguf(base)[0]["blk.0.ffn_up.weight"] + b @ a
    np.testing.assert_allclose(merged.read(), want, atol=1e-6)


@pytest.mark.parametrize(
    "base",
    ["quantized/gptq-4", "quantized/bnb-nf4-nested", "ranks/zero3-subgroups", "ranks/llama3"],
)
def test_the_base_is_taken_in_its_model_view(tmp_path, base):
    want = read(FIXTURES / base, view="model")
    *_, name = (name for name in want if name.endswith(".weight") and want[name].ndim == 2)
    rows, columns = want[name].shape
    a, b = (RNG.integers(-9, 9, x).astype("f4") / 8 for x in ((1, columns), (rows, 1)))
    module = name.removesuffix(".weight")
    write_adapter(tmp_path, {f"{module}.lora_A.weight": a, f"{module}.lora_B.weight": b})
    want[name] = (want[name].astype("f8") + b @ a).astype(want[name].dtype)
    with open_checkpoint(tmp_path, base=FIXTURES / base) as checkpoint:
        assert set(checkpoint) == set(want)
        assert checkpoint.steps[0].startswith("in the base, ")
        assert_reads_as(checkpoint[name], want[name])


def test_a_base_with_a_head_takes_an_adapter_for_its_body(case):
    want = opened(case).read_all()
    rewrite(case / "base.safetensors", lambda x: {f"body.{k}": v for k, v in x.items()})
    np.testing.assert_equal(opened(case).read_all(), {f"body.{k}": v for k, v in want.items()})


def test_steps_and_notes_say_what_happened():
    with opened(CASES / "classifier") as checkpoint:
        assert "merged a LoRA into 2 of the weights of" in checkpoint.steps[-1]
        assert checkpoint.notes == ["The adapter adds 'score.weight', which the base lacks."]
        assert len(checkpoint.files) == 2
    assert "changes the shape of" in opened(CASES / "resized").notes[0]


@pytest.mark.parametrize(
    "change",
    [
        {"target_parameters": ["experts.up"]},
        {"trainable_token_indices": [1]},
        {"layer_replication": [[0, 1]]},
        {"alora_invocation_tokens": [3]},
        {"use_qalora": True},
        {"use_what_comes_next": True},
        {"arrow_config": {"top_k": 1}},
        {"init_lora_weights": "pissa_niter_4"},
        {"init_lora_weights": "olora"},
        {"init_lora_weights": "loftq"},
        {"peft_type": "ADALORA"},
        {"alpha_pattern": {"(.*)*x": 1}},
        {"rank_pattern": {".*" * 9 + "x": 1}},
    ],
    ids=str,
)
def test_what_is_not_a_plain_sum_is_refused_by_name(case, change):
    configure(case, **change)
    with pytest.raises(UnsupportedFeature, match=next(iter(change))):
        opened(case)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"r": 4}, "the rank 4, but its factors have rank 3"),
        ({"use_dora": True}, "use_dora=True"),
        ({"lora_alpha": "7"}, "'7' in lora_alpha"),
        ({"lora_alpha": None}, "None in lora_alpha"),
        ({"alpha_pattern": ["q"]}, "no mapping"),
        ({"alpha_pattern": {"q[": 1}}, "bad regular expression"),
    ],
)
def test_a_config_that_contradicts_the_tensors_is_an_error(case, change, message):
    configure(case, **change)
    with pytest.raises(CorruptCheckpoint, match=message):
        opened(case)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda x: {k: v for k, v in x.items() if "lora_B" not in k}, CorruptCheckpoint, "lora_A"),
        (lambda x: {k: v.ravel()[:0] for k, v in x.items()}, CorruptCheckpoint, "ZeRO-3"),
        (lambda x: x | {"m.lora_E": (1,)}, UnsupportedFeature, "m.lora_E"),
        (lambda x: {"w": (1,)}, CorruptCheckpoint, "no lora_A"),
    ],
)
def test_an_adapter_with_odd_tensors_is_an_error(case, change, error, message):
    rewrite(case / "adapter/adapter_model.safetensors", change)
    with pytest.raises(error, match=message):
        opened(case)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda x: {k: v for k, v in x.items() if ".1." not in k}, InvalidArgument, "no such"),
        (lambda x: {k: v[:5] for k, v in x.items()}, InvalidArgument, r"make \[12, 7\].*\[5, 7\]"),
        (lambda x: {k: v.astype("i1") for k, v in x.items()}, UnsupportedFeature, "is int8"),
    ],
)
def test_the_wrong_base_is_an_error(case, change, error, message):
    rewrite(case / "base.safetensors", change)
    with pytest.raises(error, match=message):
        opened(case)


def test_only_an_adapter_takes_a_base_and_only_a_model_is_one(case):
    with pytest.raises(InvalidArgument, match="is not an adapter"):
        open_checkpoint(case / "merged.safetensors", base=case / "base.safetensors")
    with pytest.raises(InvalidArgument, match="cannot be a base"):
        open_checkpoint(case / "adapter", base=case / "adapter")
    with pytest.raises(NotFound):
        verify(case / "adapter", base=case / "mistyped")
    (case / "adapter/adapter_config.json").unlink()
    with pytest.raises(UnsupportedFeature, match=r"no adapter_config\.json"):
        opened(case)


def test_a_base_that_the_config_names_is_reported_and_not_followed(case):
    configure(case, base_model_name_or_path=str(case / "base.safetensors"))
    stored, model = (open_checkpoint(case / "adapter", view=view) for view in ("stored", "model"))
    assert list(model) == list(stored)
    assert "--base" in stored.notes[0]
    assert str(case / "base.safetensors") in model.notes[0]
    assert cli.call("stats", case / "adapter", "--strict").returncode == 0
    assert cli.call("stats", case / "adapter", "--strict", "--view", "model").returncode == 2


def test_diff_gives_each_adapter_its_base(case):
    adapter, base, merged = case / "adapter", case / "base.safetensors", case / "merged.safetensors"
    verdicts = {each.name: each.verdict for each in diff(base, adapter, view="model").variables}
    assert verdicts == {name: "differs" if "proj" in name else "equal" for name in read(base)}
    for sides in (merged, adapter), (adapter, merged), (adapter, adapter):
        assert diff(*sides, base=base, atol=1e-6).same
    assert diff(merged, opened(case), view="model", atol=1e-6).same
    assert diff(base, base, view="model").same
    assert "lora_A" in diff(adapter, adapter, view="model").variables[0].name
    with pytest.raises(InvalidArgument, match="Neither"):
        diff(merged, merged, base=base)
    done = cli.call("diff", base, adapter, "--view", "model")
    assert (done.returncode, "lora_A" in done.stdout) == (1, False)


def test_an_open_adapter_keeps_its_base(case):
    assert len(stats(opened(case), view="model").variables) == len(read(case / "base.safetensors"))


def test_scan_applies_a_base_to_the_adapters_alone(case):
    found = scan(case, base=case / "base.safetensors").checkpoints
    assert [each.variables for each in found] == [21] * 3
    assert not any(each.notes for each in scan(case).checkpoints)
    with pytest.raises(NotFound, match="mistyped"):
        scan(case, base=case / "mistyped")


def test_convert_never_replaces_the_base(case):
    before = (base := case / "base.safetensors").read_bytes()
    with pytest.raises(InvalidArgument, match="never replaced"):
        convert(case / "adapter", base, base=base, force=True)
    assert base.read_bytes() == before


def test_convert_drops_metadata_that_may_no_longer_be_true(case):
    base = case / "base.safetensors"
    write_safetensors(base, read(base), {"format": "pt", "sha256": "abc"})
    convert(case / "adapter", case / "new.safetensors", base=base)
    assert open_checkpoint(case / "new.safetensors").metadata == {"format": "pt"}
    convert(base, case / "same.safetensors", view="model")
    assert open_checkpoint(case / "same.safetensors").metadata["sha256"] == "abc"


def test_whatever_was_opened_is_closed_once(case, monkeypatch):
    still_open, stored_listing = [], provenance.stored_listing

    def watched(request, target):
        listing, entry = stored_listing(request, target)
        still_open.append(request.url)
        return listing.replace(close=lambda: still_open.remove(request.url)), entry

    monkeypatch.setattr(provenance, "stored_listing", watched)
    with opened(case):
        assert len(still_open) == 2
    diff(case / "adapter", case / "adapter", view="model")
    configure(case, r=4)
    with pytest.raises(CorruptCheckpoint):
        opened(case)
    assert still_open == []
