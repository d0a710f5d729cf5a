"""What is claimed about values: NaN and Inf, masks, norms, and the metadata beside them."""

import math
import pickle

import numpy as np
import pytest
from gguf import GGUFWriter

from ckptlens.checkpoint import Incomplete, convert, diff, scan, stats, verify
from support import cli

MASK = np.float32([0, -np.inf])


@pytest.mark.parametrize(
    "hidden",
    [
        np.float16([1, np.nan]).view("V2"),
        np.array([np.nan, "x"], object),
        np.array([(np.nan, 1)], [("a", "f4"), ("b", "i4")]),
    ],
    ids=["void16", "object", "record"],
)
def test_values_that_are_not_numbers_are_never_called_finite(tmp_path, hidden):
    np.savez(path := tmp_path / "step-1.npz", w=np.ones(2), hidden=hidden)
    for result in verify(path, finite=True), stats(path), scan(tmp_path, finite=True):
        assert not result.complete
        assert "'hidden'" in result.notes[-1]
    for line, never in [
        (f"verify {path} --finite", "and no NaN or Inf"),
        (f"stats {path} --finite", "all finite"),
        (f"scan {tmp_path} --finite", "  finite"),
    ]:
        done = cli.call(*line.split())
        assert (done.returncode, never in done.stdout) == (0, False), done.stdout
        assert cli.call(*line.split(), "--strict").returncode == 2
        assert cli.call(*line.split(), "--strict", "--exclude", "hidden").returncode == 0


def test_text_and_integers_cannot_hide_a_nan(tmp_path):
    np.savez(path := tmp_path / "w.npz", text=np.array(["nan"]), step=np.array(3))
    assert verify(path, finite=True, strict=True).ok


def test_damage_in_opaque_values_is_still_damage(tmp_path):
    np.savez(path := tmp_path / "w.npz", w=np.full(9, 0.1).view("V8"))
    path.write_bytes(path.read_bytes().replace(np.float64(0.1).tobytes(), bytes(8), 1))
    assert [x.code for x in verify(path, finite=True).problems] == ["corrupt_checkpoint"]


def test_a_file_without_variables_gets_no_verdict_on_values(saved):
    path = saved({})
    assert not stats(path).complete
    assert not diff(path, path).complete
    assert "finite" not in cli.call("stats", path).stdout
    assert "NaN" not in cli.call("verify", path, "--finite").stdout


@pytest.mark.parametrize("size", [2, 5000, 3_000_000])
def test_only_an_empty_variable_has_a_norm_of_0_without_a_finite_value(saved, size):
    arrays = {
        "empty": np.ones(0, np.float32),
        "inf": np.full(size, np.inf, np.float32),
        "nan": np.full(size, np.nan, np.float32),
        "w": np.float32([3, 4, np.nan]),
    }
    empty, inf, nan, w = (each.l2 for each in stats(saved(arrays)).variables)
    assert (empty, math.isnan(inf), math.isnan(nan), w) == (0, True, True, 5)
    assert "L2 5:" in cli.call("stats", saved(arrays)).stdout
    assert "L2 -:" in cli.call("stats", saved(arrays), "nan").stdout


@pytest.mark.parametrize("command", ["verify", "stats"])
@pytest.mark.parametrize(
    ("values", "is_mask"),
    [
        (MASK, True),
        (np.float32(np.inf), True),
        (np.float32([0, np.inf]), False),
        (np.float32([np.nan, -np.inf]), False),
    ],
)
def test_a_mask_is_blamed_unless_it_is_allowed(saved, command, values, is_mask):
    path = saved({"m": np.asarray(values), "w": np.ones(2)})
    blamed = cli.call(command, path, "--finite")
    assert (blamed.returncode, "--allow-masks" in blamed.stderr) == (1, is_mask)
    allowed = cli.call(command, path, "--finite", "--allow-masks", "--strict")
    assert (allowed.returncode, "'m' looks like a mask" in allowed.stderr) == (not is_mask, is_mask)
    assert scan(path, finite=True).masks == verify(path, finite=True).masks == ("m",) * is_mask
    assert stats(path, allow_masks=True).non_finite == ("m",) * (not is_mask)


def write_gguf(path, end_token, last_word):
    writer = GGUFWriter(path, "llama")
    writer.add_eos_token_id(end_token)
    writer.add_float32("odd", math.nan)
    writer.add_token_list([*map(str, range(999)), last_word])
    writer.add_tensor("w", np.ones(4, np.float32))
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file()
    writer.close()
    return path


def test_metadata_that_differs_is_named_and_the_status_stays(tmp_path):
    a, b = write_gguf(tmp_path / "a.gguf", 1, "x"), write_gguf(tmp_path / "b.gguf", 2, "y")
    result = diff(a, b, strict=True)
    assert result.same
    assert result.metadata_differs == ("tokenizer.ggml.eos_token_id", "tokenizer.ggml.tokens")
    done = cli.call("diff", a, b)
    assert (done.returncode, done.stdout) == (0, "Same tensors: 1 equal\n")
    assert "eos_token_id" in done.stderr
    assert diff(a, a).notes == ()
    assert diff(a, convert(a, tmp_path / "a.npz").uri).notes == ()


def test_a_strict_conversion_that_overflows_writes_nothing(saved, tmp_path):
    source = saved({"w": np.float32([1e9])})
    with pytest.raises(Incomplete, match="Overflow"):
        convert(source, tmp_path / "out/half.npz", dtype="float16", strict=True)
    assert list(tmp_path.iterdir()) == [source]


def test_bytes_that_are_known_only_by_their_size_are_not_called_the_same(tmp_path):
    for number in 1, 2:
        saved = {"w": np.ones(2), "tree": bytes([number]) * 5000}
        (tmp_path / f"{number}.pkl").write_bytes(pickle.dumps(saved))
    result = diff(tmp_path / "1.pkl", tmp_path / "2.pkl")
    assert (result.complete, result.notes) == (False, ("Only the size of 'tree' was compared.",))
