"""Checkpoints and results in a notebook, and as PyTorch tensors."""

import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from ckptlens.checkpoint import (
    InvalidArgument,
    UnsupportedFeature,
    convert,
    diff,
    open_checkpoint,
    scan,
    stats,
    verify,
)
from support.builders import write_safetensors

NAME = "<img src=x onerror=alert(1)>"
VALUES = np.arange(6, dtype=np.float32).reshape(2, 3)
EXAMPLES = Path(__file__).parents[2] / "examples/checkpoints"


@pytest.fixture
def path(tmp_path):
    arrays = {NAME: VALUES} | {f"w{n}": VALUES for n in range(50)}
    write_safetensors(path := tmp_path / "<img>-1.safetensors", arrays)
    return path


def test_reading_casts(path):
    variable = open_checkpoint(path)[NAME]
    for dtype in "bfloat16", np.float64, ml_dtypes.float8_e4m3fn, "int8":
        np.testing.assert_array_equal(variable.read(dtype=dtype), VALUES.astype(dtype), strict=True)
    with pytest.raises(InvalidArgument, match="float33"):
        variable.read("float33")


def test_everything_has_a_frame_and_html_in_which_names_are_text(path):
    ckpt = open_checkpoint(path)
    dry = convert(path, path.parent / "out.npz", dry_run=True)
    for each in ckpt, stats(path), diff(path, path), dry:
        assert list(each.to_pandas()["name"]) == list(ckpt) == ckpt._ipython_key_completions_()
        assert "11 more rows" in each._repr_html_()
    for each in ckpt, ckpt[NAME], stats(path), dry, verify(path), scan(path.parent):
        assert "<img" not in each._repr_html_()
        assert "&lt;img" in each._repr_html_()


def test_a_frame_has_columns_without_rows_and_keeps_the_notes(path):
    assert list(verify(path).to_pandas().columns) == ["code", "message", "variable"]
    result = stats(path, exclude="typo")
    assert result.to_pandas()["max"].tolist() == [5] * 51
    assert "typo" in result.to_pandas("skipped").attrs["notes"][0]
    with pytest.raises(InvalidArgument, match="'skipped'"):
        result.to_pandas("rows")


def test_a_missing_package_is_named(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(UnsupportedFeature, match="pip install torch"):
        open_checkpoint(path).to_torch()


@pytest.mark.full
def test_tensors_are_those_that_torch_loads(tmp_path, monkeypatch):
    import torch

    floats = torch.float32, torch.bfloat16, torch.float8_e4m3fn
    others = torch.int64, torch.bool, torch.complex64
    state = {str(x): torch.arange(6).reshape(2, 3).to(x) for x in floats + others}
    state |= {"scalar": torch.tensor(2, dtype=torch.bfloat16), "empty": torch.zeros(0, 2)}
    state |= {"tied": state["torch.float32"], "crossed": state["torch.float32"].T}
    torch.save(state, file := tmp_path / "m.pt")
    monkeypatch.setattr("ckptlens.checkpoint._model.to_torch._GROUP_BYTES", 30)
    ckpt = open_checkpoint(file)
    cast = {k: x.half() if x.is_floating_point() else x for k, x in state.items()}
    torch.testing.assert_close(ckpt.to_torch(dtype=torch.float16), cast, rtol=0, atol=0)
    assert all(x.is_meta for x in ckpt.to_torch(device="meta").values())
    if torch.accelerator.is_available():
        assert not ckpt.to_torch(device=0)["tied"].is_cpu
    else:
        with pytest.raises((RuntimeError, AssertionError)):
            ckpt.to_torch(device=0)
    assert list(ckpt.to_torch(names=["tied", "scalar", "tied"])) == ["tied", "scalar"]
    loaded = ckpt.to_torch()
    file.write_bytes(bytes(file.stat().st_size))
    torch.testing.assert_close(loaded, state, rtol=0, atol=0)
    assert loaded["tied"] is loaded["torch.float32"]
    loaded["tied"].add_(1)
    assert loaded["crossed"].equal(state["crossed"])
    with pytest.raises(InvalidArgument, match="floating"):
        ckpt.to_torch(dtype=torch.int8)


@pytest.mark.full
def test_strings_are_refused_by_name():
    with pytest.raises(UnsupportedFeature, match=r"OBJECT_GRAPH.*names="):
        open_checkpoint(EXAMPLES / "tensorflow").to_torch()
