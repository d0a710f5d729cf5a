"""What is said of a checkpoint that lies inside a pipeline, a folder or an archive."""

import json
import shutil
from pathlib import Path

import numpy as np

from ckptlens.checkpoint import scan, verify
from support.builders import write_safetensors
from support.formats import FIXTURES
from support.ranks import write_zero

EXAMPLES = Path(__file__).parents[2] / "examples/checkpoints"


def test_a_component_that_is_only_an_adapter_is_a_caveat(tmp_path):
    (tmp_path / "model_index.json").write_text(json.dumps({"unet": ["diffusers", "Model"]}))
    (tmp_path / "unet").mkdir()
    factors = {f"a.lora_{side}.weight": np.ones((2, 2), "f4") for side in "AB"}
    write_safetensors(tmp_path / "unet/adapter_model.safetensors", factors)
    result = verify(tmp_path, view="model")
    assert (result.ok, result.complete) == (True, False)
    assert any("not merged" in note for note in result.notes)


def test_a_run_one_level_down_still_has_its_other_steps_named(tmp_path):
    run = shutil.copytree(EXAMPLES / "tensorflow", tmp_path / "run")
    [note] = verify(tmp_path).notes
    assert note == f"{run}: its other steps are left out: 'ckpt-100.index'."


def test_an_orbax_run_one_level_down_has_its_other_steps_named(tmp_path):
    run = shutil.copytree(FIXTURES / "orbax/manager/run", tmp_path / "run")
    assert f"{run}: the checkpoints in subfolders are left out: '9'." in verify(tmp_path).notes


def test_a_scan_says_once_that_an_archive_is_compressed(tmp_path):
    folder = write_zero(tmp_path / "save", {"w": np.ones(4)}, 2)
    [note] = scan(shutil.make_archive(tmp_path / "z", "gztar", folder)).notes
    assert "is compressed with gzip" in note
