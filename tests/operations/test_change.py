"""What a diff says of how much changed: relative L2, groups, order, prefixes and live mappings."""

import json
import sys

import ml_dtypes
import numpy as np
import pytest
from fastapi.testclient import TestClient

from ckptlens.checkpoint import InvalidArgument, diff, open_checkpoint
from ckptlens.checkpoint._operations.diff.groups import group_of
from support import cli
from support.service import API, app_for

RNG = np.random.default_rng(0)
NAMES = [f"net.layers.{n}.{leaf}" for n in range(6) for leaf in ("weight", "bias")]
BASE = {name: RNG.normal(size=8).astype("f4") for name in [*NAMES, "head.weight"]}
SCALES = {"net.layers.4.weight": 1.5, "net.layers.5.bias": 1.125, "head.weight": 1.25}
TUNED = {name: values * SCALES.get(name, 1) for name, values in BASE.items()}


def prefixed(prefix, arrays=BASE):
    return {prefix + name: values for name, values in arrays.items()}


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ([3.0, 4.0], [3.0, 4.0], 0),
        ([3.0, 4.0], [3.0, 5.0], 0.2),
        ([3e200, 4e200], [3e200, 5e200], 0.2),
        ([3e-200, 4e-200], [3e-200, 5e-200], 0.2),
        ([1.0, 0.0], [1.0, 1e-30], 1e-30),
        ([2**62], [2**62 + 1], 2.0**-62),
        ([3 + 4j], [3 + 5j], 0.2),
        ([-np.inf, np.nan, 5.0], [-np.inf, np.nan, 6.0], 0.2),
        ([0.0], [0.0], 0),
        ([0.0], [1.0], np.inf),
        ([1.0, 1.0], [1.0, np.nan], np.inf),
    ],
)
def test_relative_l2_is_the_norm_of_the_change_over_that_of_a(a, b, expected):
    [found] = diff({"w": np.array(a)}, {"w": np.array(b)}).variables
    assert found.relative_l2 == pytest.approx(expected, rel=1e-12, abs=0)


def test_a_group_is_measured_as_one_vector_without_its_counters(saved):
    a = {"bn.weight": RNG.normal(size=(900, 700)), "bn.bias": RNG.normal(size=9)}
    b = {name: values + RNG.normal(size=values.shape) / 9 for name, values in a.items()}
    x, y = (np.concatenate([each.ravel() for each in side.values()]) for side in (a, b))
    [group] = diff(saved(a | {"bn.n": np.array(1)}), b | {"bn.n": np.array(10**6)}).groups
    assert (group.name, group.variables, group.changed) == ("bn", 3, 3)
    assert group.relative_l2 == pytest.approx(np.linalg.norm(y - x) / np.linalg.norm(x))


@pytest.mark.parametrize(
    ("name", "depth", "group"),
    [
        ("model.layers.3.mlp.experts.7.weight", None, "model.layers.3"),
        ("bert/encoder/layer_11/output/kernel", None, "bert/encoder/layer_11"),
        ("model.fc1.weight", None, "model.fc1"),
        ("dense/kernel/.ATTRIBUTES/VARIABLE_VALUE", None, "dense"),
        ("scale", None, "scale"),
        ("a.b.c", 1, "a"),
        ("a.b.c", 2, "a.b"),
        ("a.b.c", 3, "a.b.c"),
    ],
)
def test_groups(name, depth, group):
    assert group_of(name, depth) == group


def test_a_group_that_gained_a_variable_is_not_untouched():
    result = diff(BASE, TUNED | {"net.layers.0.extra": np.ones(1)})
    assert result.untouched == ("net.layers.1", "net.layers.2", "net.layers.3")
    assert diff(BASE, TUNED, structure_only=True).untouched == ()


def test_top_keeps_the_largest_changes_and_the_verdict():
    def names(**options):
        result = diff(BASE, TUNED, **options)
        assert not result.same
        return [each.name for each in result.variables]

    assert names() == sorted(BASE)
    assert names(top=2) == ["head.weight", "net.layers.4.weight"]
    assert names(top=2, sort="change") == ["net.layers.4.weight", "head.weight"]
    for wrong in {"top": 0}, {"depth": -1}, {"sort": "size"}:
        with pytest.raises(InvalidArgument):
            names(**wrong)


def test_the_command_and_the_route_agree_with_the_library(saved, tmp_path):
    a, b = saved(prefixed("module."), "a.safetensors"), saved(TUNED, "b.safetensors")
    options = {"strip_prefix": "module.", "sort": "change", "top": 1}
    flags = "--strip-prefix", "module.", "--sort", "change", "--top", "1"
    done = cli.call("diff", a, b, *flags)
    assert done.returncode == 1
    assert "net.layers.4.weight" in done.stdout
    assert "head.weight" not in done.stdout
    assert "Untouched: net.layers.0 to net.layers.3\nDifferent: 10 equal, 3 differ" in done.stdout

    expected = diff(a, b, depth=1, **options).to_json()
    assert json.loads(cli.call("diff", a, b, *flags, "--depth", "1", "--json").stdout) == expected
    query = options | {"a": "m://a.safetensors", "b": "m://b.safetensors", "depth": 1}
    reply = TestClient(app_for({"m": tmp_path})).get(f"{API}/diff", params=query).json()
    assert reply | {"a": str(a), "b": str(b)} == expected


@pytest.mark.parametrize(
    ("a", "b", "prefixes"),
    [
        ("module.", "", ["module."]),
        ("", "state_dict.model.", ["state_dict.model."]),
        ("module.", "_orig_mod.", ["module.", "_orig_mod."]),
        ("net.", "", ["net."]),  # Which B's own names start with too.
    ],
)
def test_the_prefix_that_is_suggested_pairs_the_names(a, b, prefixes):
    [note] = diff(prefixed(a), prefixed(b)).notes
    assert " ".join(f"--strip-prefix {x}" for x in prefixes) + " pairs 13" in note
    result = diff(prefixed(a), prefixed(b), strip_prefix=prefixes)
    assert result.same
    assert not result.notes


def test_no_prefix_is_suggested_for_a_new_head():
    renamed = {name.replace("head", "classifier"): values for name, values in BASE.items()}
    assert not diff(BASE, renamed).notes
    assert diff(BASE, BASE, strip_prefix="x.").notes == ("No name starts with 'x.'.",)


def test_a_mapping_stands_on_either_side(saved):
    half = RNG.normal(size=(1500, 900)).astype(ml_dtypes.bfloat16)
    path = saved({"a.half": half, "a.b.0": np.ones(2), "n": np.array(3)})
    live = {"a": {"half": np.asfortranarray(half), "b": [np.ones(2, ">f4")]}, "n": np.int64(3)}
    assert diff(path, live).same
    assert diff(live, path).same
    assert diff(dict(open_checkpoint(path)), live).same
    assert diff({"module.n": np.array(3)}, {"n": np.array(3)}, view="model").same


def test_what_a_mapping_holds_besides_numbers_is_a_caveat():
    result = diff(BASE, BASE | {"epoch": 3})
    assert result.same
    assert not result.complete
    assert "'epoch'" in result.notes[0]
    words = {"w": np.array(["a"])}
    assert diff(words, words).variables[0].verdict == "unreadable"


@pytest.mark.full
def test_torch_tensors_as_they_are_in_a_model(tmp_path):
    import torch

    model = torch.nn.Sequential(torch.nn.Linear(4, 3).bfloat16(), torch.nn.BatchNorm1d(3))
    extra = {"f8": torch.randn(3, 4).to(torch.float8_e4m3fn).T, "c": torch.tensor([1j]).conj()}
    torch.save(model.state_dict() | extra, path := tmp_path / "model.pt")
    assert diff(path, model.state_dict() | extra).same
    model[0].weight.data *= 2
    [most] = diff(path, dict(model.named_parameters()), sort="change", top=1).variables
    assert (most.name, most.relative_l2) == ("0.weight", 1)
    for odd in torch.ones(2, device="meta"), torch.ones(2).to_sparse():
        assert diff({"w": odd}, {"w": np.ones(2)}).variables[0].verdict == "unreadable"
    with pytest.raises(InvalidArgument, match="state_dict"):
        diff(path, model)


def test_a_mapping_imports_no_framework():
    import subprocess

    code = (
        "import sys, numpy; from ckptlens.checkpoint import diff; w = {'w': numpy.ones(2)};"
        "assert diff(w, w).same and 'torch' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("side", [np.ones(2), iter([("w", np.ones(2))])])
def test_what_is_no_mapping_is_refused_with_advice(side):
    with pytest.raises(InvalidArgument, match="Make a dict"):
        diff(side, {"w": np.ones(2)}, view="model")
