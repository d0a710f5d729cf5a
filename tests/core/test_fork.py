"""A child that is forked while another thread reads, as a DataLoader's is, reads rightly."""

import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np

from support.dcp import compressed, write_dcp
from support.formats import FIXTURES, case_path
from support.http_server import serve_folder

FORKER = [sys.executable, "-Wignore", Path(__file__).parents[1] / "support/forker.py"]


def fork_while_reading(children, *paths):
    done = subprocess.run(
        [*FORKER, str(children), *map(str, paths)], capture_output=True, text=True, timeout=300
    )
    assert done.stdout.splitlines() == [f"{children} right"] * len(paths), done.stderr


def test_twenty_children_of_a_reader_of_zstd(tmp_path):
    values = np.random.default_rng(0).standard_normal((512, 256), "f4")
    fork_while_reading(20, write_dcp(tmp_path, values, (1, 4), compress=compressed))


def test_children_of_readers_of_every_other_layout():
    cases = [
        *("orbax/codecs", "pytorch/deflated", "flax/chunked", "archive/zip", "archive/zstd"),
        *("orbax/ocdbt", "pytorch-dcp/two-ranks", "tensorflow/partitioned"),
    ]
    with serve_folder(FIXTURES) as server:
        remote = [f"{server.url}/{case_path(x).relative_to(FIXTURES)}" for x in cases]
        fork_while_reading(3, *map(case_path, cases), *remote)


def test_children_of_readers_of_the_model_view():
    lora = FIXTURES / "views/lora/gpt2-dora"
    others = [f"{FIXTURES / x}#model" for x in ("quantized/gptq-4", "ranks/zero3-subgroups")]
    fork_while_reading(5, f"{lora}/adapter#model#{lora}/base.safetensors", *others)


def test_children_of_readers_of_hdf5(tmp_path):
    with h5py.File(tmp_path / "model.h5", "w") as file:
        for name in "gzip", "lzf":
            file.create_dataset(name, data=np.arange(9999), chunks=(999,), compression=name)
    fork_while_reading(3, tmp_path / "model.h5")


def test_a_child_does_not_wait_for_an_import_that_a_thread_had_begun(tmp_path):
    (tmp_path / "slow.py").write_text("import time; time.sleep(0.3)")
    script = """
import os, signal, sys, threading, time
import ckptlens.fs
threading.Thread(target=__import__, args=["slow"]).start()
while "slow" not in sys.modules:
    time.sleep(0.001)
if not os.fork():
    signal.alarm(10)
    import slow
    os._exit(0)
sys.exit(bool(os.wait()[1]))
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 0
