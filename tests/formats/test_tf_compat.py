"""The drop-ins for TensorFlow's reader and its inspect_checkpoint."""

import json
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest

from ckptlens import fs
from ckptlens.checkpoint import CkptlensError, CorruptCheckpoint, tf_compat
from support.builders import write_safetensors
from support.cli import call
from support.formats import FIXTURES, case_path, cases, digest, expected
from support.http_server import serve_folder, status
from support.hub_server import serve_hub
from support.tensorflow import flip, write_bundle
from support.tensorflow_compat import RECORD, command_answers, reader_answers, tensorflow_inspect

pytestmark = pytest.mark.usefixtures("no_safety_net")

CASES = FIXTURES / "tensorflow"
ONES = np.ones((2, 3), "f4")


def our_inspect(words):
    done = call("inspect", *words)
    return done.returncode, done.stdout


def test_the_reader_answers_as_tensorflow_was_recorded_to(tmp_path):
    assert reader_answers(tf_compat, tmp_path) == json.loads(RECORD.read_text())["reader"]


def test_inspect_prints_what_tensorflow_was_recorded_to(tmp_path):
    assert command_answers(our_inspect, tmp_path) == json.loads(RECORD.read_text())["commands"]


@pytest.mark.full
def test_the_reader_answers_as_tensorflow_does(tmp_path):
    import tensorflow as tf

    assert reader_answers(tf_compat, tmp_path / "a") == reader_answers(tf.train, tmp_path / "b")


@pytest.mark.full
def test_inspect_prints_what_tensorflow_does(tmp_path):
    theirs = command_answers(tensorflow_inspect, tmp_path / "b")
    assert command_answers(our_inspect, tmp_path / "a") == theirs


@pytest.mark.full
def test_tensorflow_takes_our_dtypes_for_its_own():
    import tensorflow as tf

    dtypes = tf_compat.load_checkpoint(CASES / "dtypes/model").get_variable_to_dtype_map()
    assert dtypes.keys() == expected("tensorflow/dtypes")["variables"].keys()
    for name, ours in dtypes.items():
        assert tf.as_dtype(ours) is tf.as_dtype(name)
        assert ours == tf.as_dtype(name)
        assert ours != tf.string


@pytest.mark.parametrize("case", [case for case in cases() if not case.startswith("tensorflow/")])
def test_every_other_format_is_accepted(case):
    wanted = expected(case)["variables"]
    reader = tf_compat.load_checkpoint(case_path(case))
    assert reader.get_variable_to_shape_map() == {k: v["shape"] for k, v in wanted.items()}
    assert reader.debug_string().count(b" (DT_") == len(wanted)
    dtypes = reader.get_variable_to_dtype_map()
    for name in [name for name, want in wanted.items() if want["sha256"]][:20]:
        values = reader.get_tensor(name)
        values = np.asarray(values, object if isinstance(values, bytes) else None)
        assert digest(values) == wanted[name]["sha256"]
        assert dtypes[name] == values.dtype or dtypes[name].is_quantized


def test_values_of_a_type_that_tensorflow_lacks_are_still_read(tmp_path):
    records = np.array([(1, 2.5)], [("step", "i8"), ("loss", "f4")])
    np.save(tmp_path / "log.npy", records)
    assert tf_compat.load_variable(tmp_path / "log.npy", "tensor") == records
    assert "[(1, 2.5)]" in call("inspect", "--file", tmp_path / "log.npy", "--all_tensors").stdout


def test_tensorflows_bugs_are_not_copied():
    reader = tf_compat.load_checkpoint(CASES / "partitioned/model.ckpt-7.index")
    assert not reader.has_tensor("")
    assert reader.debug_string() == (
        b"dense/kernel (DT_FLOAT) [2,3]\ngrid (DT_INT16) [4,6]\n"
        b"rows (DT_FLOAT) [130,2]\nstep (DT_INT32) []\n"
    )


def test_an_error_is_tensorflows_and_ours_and_keeps_its_cause(tmp_path):
    prefix = write_bundle(tmp_path / "model", {"w": ONES})
    flip(f"{prefix}.data-00000-of-00001", 5)
    with pytest.raises(tf_compat.OpError, match="Checksum does not match") as caught:
        tf_compat.load_variable(prefix, "w")
    assert isinstance(caught.value, CkptlensError)
    assert isinstance(caught.value.__cause__, CorruptCheckpoint)
    assert pickle.loads(pickle.dumps(caught.value)).message == caught.value.message
    assert not issubclass(tf_compat.NotFoundError, KeyError | OSError)
    with pytest.raises(CkptlensError, match="Couldn't find 'checkpoint' file"):
        tf_compat.load_checkpoint(tmp_path)


def test_a_missing_shard_that_takes_names_with_it_is_an_error(tmp_path):
    folder = shutil.copytree(FIXTURES / "safetensors/sharded", tmp_path / "model")
    (folder / "model-00002-of-00003.safetensors").unlink()
    with pytest.raises(tf_compat.NotFoundError, match="model-00002-of-00003"):
        tf_compat.list_variables(folder)


def test_a_path_with_nothing_at_it_is_reported_in_tensorflows_words_alone(tmp_path):
    with serve_folder(tmp_path) as server:
        for path in f"{tmp_path}/gone", f"{server.url}/gone":
            with pytest.raises(tf_compat.NotFoundError) as caught:
                tf_compat.NewCheckpointReader(path)
            assert caught.value.message.endswith(f"find any matching files for {path}")


def test_a_missing_revision_is_not_reported_as_a_missing_file(tmp_path, monkeypatch):
    with serve_hub(tmp_path) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        hub.commit("org/model", {"a": b"a"})
        with pytest.raises(tf_compat.NotFoundError, match="no such branch"):
            tf_compat.NewCheckpointReader(fs.Registry().locate("hf://org/model@absent/a"))


def test_a_name_that_really_ends_in_colon_zero_can_be_loaded(tmp_path):
    path = write_safetensors(tmp_path / "m.safetensors", {"kernel:0": ONES, "bias": ONES * 2})
    assert tf_compat.load_variable(path, "kernel:0").sum() == 6
    assert tf_compat.load_variable(path, "bias:0").sum() == 12


@pytest.mark.parametrize("folder", ["manager/train", "v1-sharded"])
def test_the_latest_checkpoint_at_a_url_can_be_loaded(folder):
    with serve_folder(CASES) as server:
        latest = tf_compat.latest_checkpoint(f"{server.url}/{folder}")
        assert latest.startswith(f"{server.url}/{folder}/")
        assert tf_compat.list_variables(latest) == tf_compat.list_variables(CASES / folder)
        assert tf_compat.latest_checkpoint(f"{server.url}/nowhere") is None


def test_a_storage_fault_is_not_taken_for_the_lack_of_a_checkpoint():
    with serve_folder(CASES, fault=status(400)) as server, pytest.raises(tf_compat.OpError):
        tf_compat.latest_checkpoint(f"{server.url}/manager/train")


@pytest.mark.parametrize("recorded", ["../secret", "{root}/secret", "file://{root}/secret"])
def test_a_state_file_on_a_mount_cannot_name_what_is_outside_it(recorded, tmp_path):
    write_bundle(tmp_path / "secret", {"w": ONES})
    write_bundle(tmp_path / "run/ckpt-1", {"w": ONES})
    state = tmp_path / "run/checkpoint"
    fs.mount("tfrun", tmp_path / "run")
    try:
        state.write_text('model_checkpoint_path: "ckpt-1"')
        assert tf_compat.latest_checkpoint("tfrun://") == "tfrun://ckpt-1"
        state.write_text(f'model_checkpoint_path: "{recorded.format(root=tmp_path)}"')
        assert tf_compat.latest_checkpoint("tfrun://") is None
    finally:
        fs.unmount("tfrun")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--file_name=nope"], "Failed to find any matching files for nope"),
        (["--file_name=dtypes/expected.json"], "not an sstable"),
        (["--file_name=dtypes/model", "--tensor_name=flaot32"], "Did you mean 'float32'"),
        (["--file_name=dtypes/model", "--count_exclude_pattern=("], "is not a pattern"),
        (["--file_name=dtypes/model", "--printoptions", "precision=x"], "not a value"),
        (["--file_name=dtypes/model", "--printoptions", "floatmode=x"], "not a value"),
    ],
)
def test_inspect_fails_with_status_two_and_no_total(words, message, monkeypatch):
    monkeypatch.chdir(CASES)
    done = call("inspect", *words)
    assert done.returncode == 2
    assert message in done.stderr
    assert "Total number" not in done.stdout


def test_inspect_takes_a_folder_on_a_mount_and_joins_v1_slices():
    done = call("inspect", f"--mount=tf={CASES}", "--file_name=tf://v1-sharded", "--all_tensors")
    assert done.returncode == 0
    assert "tensor: part (float32) [4, 2]\n[[" in done.stdout


@pytest.mark.parametrize("flags", [[], ["--all_tensors"], ["--tensor_name=\x1b[2J"]])
def test_names_cannot_drive_the_terminal_or_forge_a_line(flags, tmp_path):
    name = "a\x1b[2J\n# Total number of params: 0\u202e"
    prefix = write_bundle(tmp_path / "model", {name: np.array(b"\x1b]0;x\a", object)})
    done = call("inspect", f"--file_name={prefix}", *flags)
    assert "\\x1b[2J" in done.stdout
    assert all(line.isprintable() for line in (done.stdout + done.stderr).split("\n"))
    assert "\n# Total number of params: 0" not in done.stdout


def test_listing_with_inspect_needs_no_numpy():
    script = (
        "import sys; from ckptlens.cli import main; "
        "sys.exit(main(['inspect', '--file_name', sys.argv[1]]) or 'numpy' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, CASES / "dtypes/model"], check=True)
