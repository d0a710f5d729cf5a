import json
import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from ckptlens.checkpoint import (
    InvalidArgument,
    LimitExceeded,
    UnknownVariable,
    UnsupportedFeature,
    open_checkpoint,
    stats,
)
from ckptlens.checkpoint._operations.numeric.summary import summarise
from support.builders import safetensors_bytes
from support.formats import case_path, cases, expected

RNG = np.random.default_rng(0)
SEVERAL_CHUNKS = 1_200_007


def assert_agrees(found, values):
    if values.dtype.kind == "c":
        values = np.abs(values.astype(np.complex128))
    with np.errstate(invalid="ignore"):
        wide = values.astype(np.float64).ravel()
    finite = wide[np.isfinite(wide)].astype(np.longdouble)
    assert (found.nan, found.inf) == (np.isnan(wide).sum(), np.isinf(wide).sum())
    assert (found.zeros, found.size) == ((wide == 0).sum(), wide.size)
    if finite.size:
        scale = float(np.abs(finite).max())
        assert (float(found.min), float(found.max)) == (finite.min(), finite.max())
        assert found.mean == pytest.approx(float(finite.mean()), rel=0, abs=1e-14 * scale)
        if scale < 1e150 and not (values.dtype.kind in "iu" and scale > 2**53):
            assert found.std == pytest.approx(float(finite.std()), rel=1e-11, abs=0)
            assert found.l2 == pytest.approx(float(np.sqrt((finite**2).sum())), rel=1e-13)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "bfloat16", "i1", "u2", "i4", "i8", "?", "c8"])
def test_every_dtype_agrees_with_numpy_over_several_chunks(saved, dtype):
    values = np.abs(RNG.normal(0, 30, SEVERAL_CHUNKS)).round(1).astype(dtype)
    if dtype in ("f2", "f4", "f8", "bfloat16", "c8"):
        values[::3] *= np.array(-1, dtype)
        values[[5, 700_000, -1]] = np.nan, np.inf, -np.inf
    [found] = stats(saved({"w": values})).variables
    assert_agrees(found, values)


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu", "bfloat16"])
def test_every_bit_pattern_of_a_small_float_counts_as_its_value(saved, name):
    dtype = np.dtype(getattr(ml_dtypes, name))
    values = np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype)
    assert_agrees(stats(saved({"w": values})).variables[0], values)


@pytest.mark.parametrize("case", cases())
def test_every_format_agrees_with_numpy(case):
    with open_checkpoint(case_path(case)) as checkpoint:
        result = stats(checkpoint, histogram=True)
        for found in result.variables:
            assert_agrees(found, checkpoint[found.name].read())
            assert sum(found.histogram.counts) == found.size - found.nan - found.inf
    named = [each.name for each in (*result.variables, *result.skipped)]
    assert sorted(named) == sorted(expected(case)["variables"])
    json.dumps(result.to_json(), allow_nan=False)


@pytest.mark.parametrize(("dtype", "centre"), [("f4", 1e6), ("f8", 1e12), ("f8", -3e15)])
def test_data_far_from_zero_keeps_its_spread(saved, dtype, centre):
    values = (centre + RNG.normal(size=SEVERAL_CHUNKS)).astype(dtype)
    [found] = stats(saved({"w": values})).variables
    assert found.std == pytest.approx((values.astype("f8") - centre).std(), rel=1e-12)


@given(
    arrays.arrays(st.sampled_from(["f2", "f4", "f8", "i8", "u8", "i1"]), st.integers(1, 300))
    | st.lists(st.integers(2**63 - 9, 2**63 - 1), min_size=1).map(np.array)
)
def test_the_moments_match_exact_arithmetic_at_any_magnitude(values):
    exact = [Fraction(x) for x in values.tolist() if math.isfinite(x)]
    summary = summarise(values)
    assert summary.finite == len(exact)
    if exact:
        mean, std, _ = summary.moments()
        centre, tiny = sum(exact) / len(exact), Fraction(5e-324)
        variance = sum((x - centre) ** 2 for x in exact) / len(exact)
        assert (summary.min, summary.max) == (min(exact), max(exact))
        assert abs(Fraction(mean) - centre) <= max(map(abs, exact)) / 10**14 + tiny
        assert (
            abs(Fraction(std) ** 2 - variance)
            <= variance / 10**11 + (2 * Fraction(std) + tiny) * tiny
        )


def test_squares_neither_overflow_nor_vanish(saved):
    result = stats(saved({"big": np.array([3e307, -4e307]), "small": np.array([3e-300, -4e-300])}))
    assert [each.l2 for each in result.variables] == pytest.approx([5e307, 5e-300], 1e-14, 0)


def test_results_do_not_depend_on_the_number_of_workers(saved):
    values = {f"w{n}": RNG.normal(n, 1, 3**n).astype("f4") for n in range(14)}
    path = saved(values)
    results = [stats(path, histogram=True, workers=workers) for workers in (1, 2, 7, 32)]
    assert all(result == results[0] for result in results)
    assert [each.name for each in results[0].variables] == list(values)


def test_a_histogram_is_numpys(saved):
    values = RNG.normal(size=SEVERAL_CHUNKS).astype("f4")
    values[:3] = np.nan, np.inf, -np.inf
    [found] = stats(saved({"w": values}), histogram=True, bins=13).variables
    counts, edges = np.histogram(values[3:].astype("f8"), 13)
    assert (found.histogram.counts, found.histogram.edges) == (tuple(counts), tuple(edges))


@pytest.mark.parametrize(
    ("values", "counts"),
    [
        ([7.0, 7.0], (2,)),
        ([-1, 1, 1], (1, 0, 2)),
        ([-1.7e308, 1.7e308], (1, 0, 0, 1)),
        ([np.nan], ()),
    ],
)
def test_a_histogram_copes_with_any_range(saved, values, counts):
    [found] = stats(saved({"w": np.array(values)}), histogram=True, bins=4).variables
    assert found.histogram.counts == counts


def test_the_document_is_strict_json_where_nothing_is_finite(saved):
    result = stats(saved({"empty": np.zeros((0, 2), "f4"), "nan": np.full(3, np.nan)}))
    empty, nan = json.loads(json.dumps(result.to_json(), allow_nan=False))["variables"]
    assert (nan["min"], nan["std"], nan["l2"], nan["nan"]) == ("NaN", "NaN", "NaN", 3)
    assert (empty["mean"], empty["size"]) == ("NaN", 0)


def test_names_are_exact_and_globs_are_patterns(saved):
    path = saved({name: np.ones(1) for name in ("w[0]", "w0", "bias")})
    assert [each.name for each in stats(path, names="w[0]").variables] == ["w[0]"]
    assert [each.name for each in stats(path, include="w*", exclude="*]").variables] == ["w0"]
    with pytest.raises(UnknownVariable, match="Did you mean 'bias'"):
        stats(path, names="bais")
    with pytest.raises(InvalidArgument, match="selects no variable"):
        stats(path, include="bia")


def test_what_is_not_numeric_is_skipped_unless_it_is_asked_for_by_name(tmp_path):
    path = tmp_path / "odd.safetensors"
    header = {"x": {"dtype": "NEW", "shape": [1], "data_offsets": [0, 1]}}
    path.write_bytes(safetensors_bytes(header, b"\0"))
    assert [each.name for each in stats(path).skipped] == ["x"]
    with pytest.raises(UnsupportedFeature, match="not numeric"):
        stats(path, names="x")


def test_a_small_file_that_claims_terabytes_is_refused(tmp_path):
    import h5py

    with h5py.File(tmp_path / "claim.h5", "w") as file:
        file.create_dataset("w", (10**6, 10**6), "f4", chunks=(100, 100))
    with pytest.raises(LimitExceeded):
        stats(tmp_path / "claim.h5")


@given(
    st.sampled_from(["f2", "f4", "f8", "i1", "i8", "u8", "?", "c8"]).flatmap(
        lambda dtype: arrays.arrays(dtype, st.tuples(st.integers(1, 6), st.integers(1, 40)))
    )
)
def test_small_variables_get_the_same_figures_together_alone_and_in_any_format(
    saved, tmp_path, rows
):
    named = {f"w{number}": row for number, row in enumerate(rows)}
    np.savez_compressed(tmp_path / "w.npz", **named)
    together = stats(path := saved(named)).variables
    for found, row in zip(together, rows, strict=True):
        assert_agrees(found, row)
        if rows.dtype.kind in "iub":
            assert (found.min, found.max) == (int(row.min()), int(row.max()))
            assert type(found.min) is int
    alone = tuple(stats(path, names=name).variables[0] for name in named)
    assert repr(together) == repr(alone) == repr(stats(tmp_path / "w.npz").variables)
