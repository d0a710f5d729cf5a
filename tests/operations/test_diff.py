import json
import math
import re
import struct
import zipfile

import h5py
import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from ckptlens.checkpoint import InvalidArgument, diff, open_checkpoint
from ckptlens.checkpoint._operations.numeric.comparison import Tolerance, compare_numbers
from support.formats import FIXTURES, case_path, cases, expected
from support.http_server import serve_folder

RNG = np.random.default_rng(1)
NAN, INF = np.nan, np.inf


@pytest.fixture
def compared(saved):
    def compare(a, b, **options):
        return diff(saved(a, "a.safetensors"), saved(b, "b.safetensors"), **options)

    return compare


def verdicts(result):
    return {each.name: each.verdict for each in result.variables}


def test_each_variable_gets_its_verdict(compared):
    one = np.ones(4)
    result = compared(
        {"same": one, "near": one, "far": one, "gone": one, "bent": one},
        {"same": one, "near": one + 1e-9, "far": -one, "new": one, "bent": one.reshape(2, 2)},
        atol=1e-6,
    )
    assert not result.same
    assert verdicts(result) == {
        "same": "equal",
        "near": "close",
        "far": "differs",
        "gone": "removed",
        "new": "added",
        "bent": "reshaped",
    }


def test_the_figures_are_numpys_over_several_chunks_and_any_workers(compared):
    a = RNG.normal(size=(900, 1001)).astype("f4")
    b = a.copy()
    b[500::7] += RNG.normal(size=b[500::7].shape).astype("f4")
    results = [compared({"w": a}, {"w": b}, workers=workers) for workers in (1, 5)]
    [found], x, y = results[0].variables, a.astype("f8").ravel(), b.astype("f8").ravel()
    assert results[0] == results[1]
    assert found.differing == (x != y).sum()
    assert (found.max_abs, found.max_rel) == (abs(x - y).max(), (abs(x - y) / abs(y)).max())
    assert found.cosine == pytest.approx(x @ y / np.sqrt((x @ x) * (y @ y)), rel=1e-12)


@pytest.mark.parametrize(
    ("a", "b", "differing"),
    [
        (np.int64([2**53]), np.int64([2**53 + 1]), 1),
        (np.int64([2**63 - 1, 5]), np.uint64([2**63, 5]), 1),
        (np.int64([-1]), np.uint64([2**64 - 1]), 1),
        (np.int8([-1]), np.uint8([255]), 1),
        (np.int64([2**53 + 1, 2**60]), np.float64([2**53, 2**60]), 1),
        (np.int64([-1, 2**60]), np.float64([-1 + 2**-53, 2**60]), 1),
        (np.int64([2**24 + 1]), np.float32([2**24]), 1),
        (np.float64([NAN, 1]), np.float64([1, NAN]), 2),
        (np.float64([NAN, INF, -INF, 0.0]), np.float16([-NAN, INF, -INF, -0.0]), 0),
        (np.float64([INF, INF, NAN]), np.float64([-INF, 1e308, INF]), 3),
        (np.float64([0.0]), np.float64([5e-324]), 1),
        (np.complex64([complex(NAN, 1), 1j, 2]), np.complex64([complex(NAN, 2), 1j, 2]), 1),
        (np.complex64([1 + 1j, 2]), np.float32([1, 2]), 1),
        (np.array([True, False]), np.int32([1, 0]), 0),
    ],
)
def test_different_values_are_never_equal(compared, a, b, differing):
    for first, second in (a, b), (b, a):
        [found] = compared({"w": first}, {"w": second}).variables
        assert (found.verdict, found.differing) == ("differs" if differing else "equal", differing)


@given(st.data())
def test_equality_is_that_of_pythons_exact_numbers(data):
    dtypes = st.sampled_from(["i8", "u8", "i4", "f2", "f4", "f8", "?"])
    a = data.draw(arrays.arrays(dtypes, 20))
    with np.errstate(all="ignore"):
        b = a.astype(data.draw(dtypes))
    pairs = zip(a.tolist(), b.tolist(), strict=True)
    unequal = sum(x != y and not (math.isnan(x) and math.isnan(y)) for x, y in pairs)
    assert compare_numbers(a, b, Tolerance(0, 0), is_cast=False).differing == unequal


def test_large_integers_differ_by_exactly_what_they_do(compared):
    result = compared({"w": np.uint64([2**64 - 1])}, {"w": np.uint64([2**64 - 4])}, atol=2)
    assert (result.variables[0].max_abs, result.same) == (3, False)


@pytest.mark.parametrize(("a", "b"), [(1.0, INF), (INF, 1.0), (NAN, 0.0), (-INF, INF)])
def test_no_tolerance_reaches_nan_or_infinity(compared, a, b):
    assert not compared({"w": np.array(a)}, {"w": np.array(b)}, rtol=1e300, atol=1e308).same


def test_the_tolerance_is_that_of_isclose(compared):
    a, b = RNG.normal(size=(2, 200))
    named = [{str(n): x for n, x in enumerate(side)} for side in (a, b)]
    result = compared(*named, rtol=0.7, atol=0.2)
    assert [x.verdict == "close" for x in result.variables] == list(np.isclose(a, b, 0.7, 0.2))


@pytest.mark.parametrize("scale", [1e300, 1e-300])
def test_the_cosine_holds_at_any_magnitude(compared, scale):
    result = compared({"w": np.array([scale, 0, NAN])}, {"w": np.array([scale, scale, 1])})
    assert result.variables[0].cosine == pytest.approx(0.5**0.5)


def test_a_cast_to_bfloat16_is_told_from_a_change(compared):
    a = RNG.normal(size=1000).astype("f4")
    b = a.astype(ml_dtypes.bfloat16)
    result = compared({"cast": a, "changed": a}, {"cast": b, "changed": b[::-1]})
    assert [(x.verdict, x.note) for x in result.variables] == [
        ("differs", "only by rounding"),
        ("differs", None),
    ]
    assert compared({"w": a}, {"w": b}, rtol=0.004).same


def test_strings_and_records_are_compared_too(tmp_path):
    record = np.array([(1, NAN)], "i4,f4")
    sides = {
        "a": {"same": [b"x", b"y"], "text": [b"x", b"y"], "kind": [b"1"], "record": record},
        "b": {"same": [b"x", b"y"], "text": [b"x", b"z"], "kind": [1], "record": record},
    }
    for name, values in sides.items():
        np.savez(tmp_path / name, **values)
    result = diff(tmp_path / "a.npz", tmp_path / "b.npz", atol=1e9)
    assert {x.name: x.differing for x in result.variables} == {
        "same": 0,
        "text": 1,
        "kind": 1,
        "record": 0,
    }


@pytest.mark.parametrize("case", cases())
def test_a_checkpoint_equals_itself_except_where_it_cannot_be_read(case):
    with open_checkpoint(case_path(case)) as checkpoint:
        result = diff(checkpoint, checkpoint)
    assert verdicts(result) == {
        name: "equal" if entry["sha256"] else "unreadable"
        for name, entry in expected(case)["variables"].items()
    }
    assert result.same == ("unreadable" not in verdicts(result).values())
    json.dumps(result.to_json(), allow_nan=False)


@pytest.mark.parametrize("layout", ["fortran", "deflated", "chunked"])
def test_one_changed_element_is_found_however_the_sides_are_stored(saved, tmp_path, layout):
    a = (np.arange(3 * 900 * 1100) % 251).astype("f4").reshape(3, 900, 1100)
    b = a.copy()
    b[2, 899, 17] += 1
    other = tmp_path / ("b.h5" if layout == "chunked" else "b.npz")
    if layout == "chunked":
        with h5py.File(other, "w") as file:
            file.create_dataset("w", data=b, chunks=(3, 900, 64), compression="lzf")
    elif layout == "deflated":
        np.savez_compressed(other, w=b)
    else:
        np.savez(other, w=np.asfortranarray(b))
    [found] = diff(saved({"w": a}), other).variables
    assert (found.differing, found.max_abs) == (1, 1)


def test_structure_only_reads_no_values(saved, tmp_path):
    saved({"w": (1000, 1000), "v": np.ones(2, "f4")}, "a.safetensors")
    saved({"w": (1000, 1000), "v": np.ones(2, "f2")}, "b.safetensors")
    with serve_folder(tmp_path) as server:
        result = diff(*(f"{server.url}/{x}.safetensors" for x in "ab"), structure_only=True)
        assert server.request_count == 2
    assert verdicts(result) == {"w": "equal", "v": "differs"}
    assert result.structure_only
    assert all(each.differing is None for each in result.variables)


@pytest.mark.parametrize(
    "rename", ["module.1.=", {"module.1.": ""}, [(re.compile(r"^module\.\d\.(.)"), r"\1")]]
)
def test_rename_rules_pair_variables(compared, rename):
    one = np.ones(1)
    result = compared(
        {"module.1.w": one, "module.10": one}, {"w": one, "module.10": one}, rename=rename
    )
    assert result.same
    assert ("module.1.w", "w") in [(each.name, each.name_b) for each in result.variables]


def test_a_rename_that_would_hide_a_variable_is_refused(compared):
    with pytest.raises(InvalidArgument, match="both 'a' and 'b' the name 'b'"):
        compared({"a": np.zeros(1), "b": np.ones(1)}, {"b": np.ones(1)}, rename="a=b")


def test_globs_apply_to_either_name_of_a_pair(compared):
    sides = {"old.w": np.ones(1), "x": np.ones(1)}, {"new.w": np.ones(1), "y": np.ones(1)}
    for include in "old.*", "new.*":
        assert verdicts(compared(*sides, rename="old=new", include=include)) == {"old.w": "equal"}


@pytest.mark.parametrize(
    "options",
    [
        {"rtol": -1},
        {"atol": NAN},
        {"rename": "no rule"},
        {"rename": "=x"},
        {"rename": [(re.compile("w"), r"\9")]},
        {"include": "nothing"},
        {"workers": 0},
        {"by_content": True, "structure_only": True},
    ],
)
def test_a_senseless_request_is_refused(compared, options):
    with pytest.raises(InvalidArgument):
        compared({"w": np.ones(1)}, {"w": np.ones(1)}, **options)


def test_by_content_pairs_what_was_renamed_or_transposed(compared):
    wide, square, kernel, bias = (
        RNG.normal(size=shape).astype("f4") for shape in [(700, 1100), (9, 9), (4, 4, 3, 3), 6]
    )
    result = compared(
        {"wide": wide, "square": square, "kernel": kernel, "bias": bias, "kept": square + 1},
        {
            "p": wide.T,
            "q": square.T,
            "r": kernel.transpose(2, 3, 1, 0),
            "s": bias.reshape(1, 6, 1),
            "kept": (square + 1).T,
        },
        by_content=True,
    )
    assert result.same
    assert {x.name: (x.verdict, x.name_b, x.transposed) for x in result.variables} == {
        "wide": ("moved", "p", True),
        "square": ("moved", "q", True),
        "kernel": ("moved", "r", True),
        "bias": ("moved", "s", False),
        "kept": ("moved", "kept", True),
    }


def test_by_content_is_not_fooled_by_equal_statistics(compared):
    rows = np.eye(6)
    result = compared(
        {f"a{n}": rows[n] for n in range(5)},
        {f"b{n}": rows[5 - n] for n in range(5)},
        by_content=True,
    )
    pairs = {x.name: x.name_b for x in result.variables if x.verdict == "moved"}
    assert pairs == {f"a{n}": f"b{5 - n}" for n in range(1, 5)}
    assert (verdicts(result)["a0"], verdicts(result)["b0"]) == ("removed", "added")


def test_by_content_uses_each_variable_once(compared):
    a, b = ({f"{x}{n}": np.zeros(3) for n in range(count)} for x, count in (("a", 100), ("b", 99)))
    result = compared(a, b, by_content=True)
    assert [x.name_b for x in result.variables] == [*b, None]


def test_by_content_allows_for_the_tolerance(compared):
    a = {f"a{n}": RNG.normal(size=(30, 20)).astype("f4") for n in range(40)}
    b = {f"b{39 - n}": x.T.astype(ml_dtypes.bfloat16) for n, x in enumerate(a.values())}
    assert compared(a, b, by_content=True, rtol=0.004).same
    assert "moved" not in verdicts(compared(a, b, by_content=True)).values()


@pytest.mark.full
def test_minilm_keeps_its_values_in_onnx():
    result = diff(
        "hf://sentence-transformers/all-MiniLM-L6-v2",
        "hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx",
        by_content=True,
    )
    found = list(verdicts(result).values())
    assert (found.count("equal"), found.count("moved"), found.count("removed")) == (66, 36, 2)
    assert len(found) == 104
    assert all(each.transposed for each in result.variables if each.verdict == "moved")


def test_the_same_integers_under_another_scale_differ(tmp_path):
    original = FIXTURES / "pytorch/quantized/model.pt"
    with zipfile.ZipFile(original) as old, zipfile.ZipFile(tmp_path / "b.pt", "w") as new:
        for name in old.namelist():
            scales = struct.pack(">d", 0.125), struct.pack(">d", 0.25)
            new.writestr(name, old.read(name).replace(*scales))
    assert verdicts(diff(original, tmp_path / "b.pt")) == {"rows": "equal", "whole": "differs"}
