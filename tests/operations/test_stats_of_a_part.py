"""The statistics of a slice are NumPy's of that slice, and histograms say what their bins hold."""

import h5py
import numpy as np
import pytest

from ckptlens.checkpoint import InvalidSlice, stats
from support import cli

VALUES = np.random.default_rng(0).normal(size=(3, 700, 1, 600)).astype("f4")


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder = tmp_path_factory.mktemp("layouts")
    np.savez(folder / "c.npz", w=VALUES)
    np.savez(folder / "fortran.npz", w=np.asfortranarray(VALUES))
    with h5py.File(folder / "chunked.h5", "w") as file:
        file.create_dataset("w", data=VALUES, chunks=(2, 64, 1, 50))
    return sorted(folder.iterdir())


@pytest.mark.parametrize(
    ("text", "index"),
    [
        (":, 5:", np.s_[:, 5:]),
        ("1", np.s_[1]),
        ("::-2, 3:4, 0, 590:2:-7", np.s_[::-2, 3:4, 0, 590:2:-7]),
        ("..., -1", np.s_[..., -1]),
        ("2, 9, 0, 4", np.s_[2, 9, 0, 4]),
    ],
)
def test_the_statistics_of_a_slice_are_numpys(paths, text, index):
    part = VALUES[index].astype("f8")
    for path in paths:
        result = stats(path, slice=text, histogram=True)
        [found] = result.variables
        assert (result.slice, found.shape, found.size) == (text, part.shape, part.size)
        assert (found.min, found.max) == (part.min(), part.max())
        assert (found.mean, found.std) == pytest.approx((part.mean(), part.std()))
        assert sum(found.histogram.counts) == part.size


def test_a_slice_may_be_empty_but_must_fit(paths):
    assert stats(paths[0], slice="1:1").variables[0].size == 0
    with pytest.raises(InvalidSlice, match="index 3 is out of range"):
        stats(paths[0], slice="3")


def test_the_verdict_on_a_slice_says_that_it_is_one(tmp_path):
    np.savez(path := tmp_path / "w.npz", w=[np.nan, 1, 2])
    done = cli.call("stats", path, "--finite", "--slice", "-2:")
    assert done.returncode == 0
    assert "1 variable sliced [-2:], 2 values" in done.stdout
    assert cli.call("stats", path, "--finite", "--slice", ":1").returncode == 1


@pytest.mark.parametrize(
    ("values", "rows"),
    [
        (np.array([1, 1, 3]), ["1 2", "2 0", "3 1"]),
        (np.array([-128, -1, 0, 127], "i1"), ["-128 to -65 1", "-64 to -1 1", "0 to 63 1"]),
        (np.array([0, 4]), ["0 to 1 1", "2 to 3 0", "4 to 4 1"]),
        (np.array([2**64 - 2, 2**64 - 1], "u8"), [f"{2**64 - 2} 1", f"{2**64 - 1} 1"]),
        (np.array([-(2**63), -1, 2**63 - 1]), [f"{-(2**62)} to -1 1", f"0 to {2**62 - 1} 0"]),
        (np.array([0.9996, 1.0004]), ["0.99960 to 0.99980 1", "1.00020 to 1.00040 1"]),
        (np.array([3 + 4j]), ["5 1", "Complex numbers are measured by their magnitude."]),
    ],
)
def test_each_bin_is_labelled_with_what_it_holds(tmp_path, values, rows):
    np.savez(path := tmp_path / "w.npz", w=values)
    lines = [line.split() for line in cli.call("stats", path, "--bins", "4").stdout.splitlines()]
    for words in map(str.split, rows):
        assert words in [line[: len(words)] for line in lines]


@pytest.mark.parametrize("dtype", ["i1", "u2", "i8"])
def test_integers_have_numpys_bins_unless_whole_ones_are_asked_for(tmp_path, dtype):
    np.savez(path := tmp_path / "w.npz", w=(values := np.arange(3, 110, dtype=dtype)))
    counts, edges = np.histogram(values, 20)
    found = stats(path, histogram=True).variables[0].histogram
    assert (found.edges, found.counts) == (pytest.approx(edges), tuple(counts))
    whole = stats(path, histogram=True, whole_bins=True).variables[0].histogram
    assert (whole.edges, whole.counts) == ((*range(3, 110, 6), 110), (6,) * 17 + (5,))
