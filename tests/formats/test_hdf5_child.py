"""The process that runs h5py: what it survives, what it may do, and when it ends."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import pytest

from ckptlens.checkpoint import (
    CorruptCheckpoint,
    FileChanged,
    LimitExceeded,
    StorageError,
    open_checkpoint,
)
from ckptlens.checkpoint._formats.hdf5 import file as file_module
from ckptlens.checkpoint._formats.hdf5 import pool as pool_module
from ckptlens.checkpoint._formats.hdf5.contents import open_file
from ckptlens.checkpoint._formats.hdf5.pool import MAX_PER_BACKEND, pool
from ckptlens.fs._backends.blob import BytesBlob
from support.hdf5 import write_damaged, write_transformer

VALUES = np.arange(6000, dtype="f4").reshape(60, 100)
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="looks at /proc")


@pytest.fixture
def path(tmp_path):
    """A file whose values only the child can read."""
    with h5py.File(tmp_path / "lzf.h5", "w") as file:
        file.create_dataset("w", data=VALUES, chunks=(10, 100), compression="lzf")
    return tmp_path / "lzf.h5"


def assert_works(path):
    np.testing.assert_array_equal(open_checkpoint(path)["w"], VALUES)


def idle_pids():
    return [child._process.pid for child in pool._idle]


def state(pid):
    """R if running, S if asleep, Z if it has ended."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except (FileNotFoundError, ProcessLookupError):
        return "Z"


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class HookedBlob(BytesBlob):
    """Calls `hook` before each read."""

    def __init__(self, path, hook=lambda: None):
        super().__init__(path.read_bytes(), "hooked://file")
        self.hook = hook

    def _read(self, offset, length):
        self.hook()
        return super()._read(offset, length)


def test_a_crash_is_an_error_and_the_library_carries_on(tmp_path, path):
    checkpoint = open_checkpoint(write_damaged(tmp_path / "crash.h5", "crash"))
    with pytest.raises(CorruptCheckpoint, match=r"crash\.h5: an attribute .*crashed h5py"):
        checkpoint.metadata  # noqa: B018
    assert checkpoint["words/0"].read().tolist() == [b"some", b"words"]
    assert_works(path)


def test_a_file_that_hangs_h5py_gets_only_a_few_tries(tmp_path, path, monkeypatch):
    checkpoint = open_checkpoint(write_damaged(tmp_path / "spin.h5", "spin"))
    monkeypatch.setenv("CKPTLENS_LIMIT_HDF5_SECONDS", "1")
    monkeypatch.setattr(file_module, "_MAX_DEATHS", 2)
    for number in range(2):
        with pytest.raises(LimitExceeded, match=f"words/{number}.*hdf5_seconds = 1"):
            checkpoint[f"words/{number}"].read()
    with pytest.raises(CorruptCheckpoint, match="2 times"):
        checkpoint["words/5"].read()
    assert checkpoint["weights"].read().tolist() == [0, 1, 2, 3]
    assert_works(path)


def test_waiting_for_storage_does_not_count_as_time(path, monkeypatch):
    monkeypatch.setenv("CKPTLENS_LIMIT_HDF5_SECONDS", "1")  # So small a file gets a quarter.
    delays = [0.5, 0]  # The first read is the parent's own.
    blob = HookedBlob(path, lambda: time.sleep(delays.pop() if delays else 0))
    assert [variable.name for variable in open_file(blob, 0).variables] == ["w"]
    assert not delays


@linux_only
def test_memory_is_limited(tmp_path, path, monkeypatch):
    with h5py.File(tmp_path / "echo.h5", "w") as file:
        strings = np.array(["x" * 500_000] + [""] * 199, h5py.string_dtype())
        address = file.create_dataset("echo", data=strings).id.get_offset()
    data = bytearray((tmp_path / "echo.h5").read_bytes())
    data[address : address + 16 * 200] = data[address : address + 16] * 200  # All one string.
    (tmp_path / "echo.h5").write_bytes(data)
    monkeypatch.setenv("CKPTLENS_LIMIT_HDF5_MEMORY_BYTES", "20MB")
    with pytest.raises(LimitExceeded, match="hdf5_memory_bytes"):
        open_checkpoint(tmp_path / "echo.h5")["echo"].read()
    assert_works(path)


def test_a_storage_error_at_any_read_passes_through_and_leaves_no_mark(path):
    error = StorageError("the disk is on fire")
    for allowed in range(100):
        reads = iter([None] * allowed + [error])

        def fail_once(reads=reads):
            if failure := next(reads, None):
                raise failure

        blob, variable = HookedBlob(path, fail_once), None
        try:
            [variable] = open_file(blob, 0).variables
            np.testing.assert_array_equal(variable, VALUES)
            break
        except StorageError as raised:
            assert raised is error  # noqa: PT017
        if variable:
            np.testing.assert_array_equal(variable, VALUES)
    assert 4 < allowed < 99


def test_names_too_many_for_the_cache_of_hdf5_are_not_read_again_for_each_member(tmp_path):
    with h5py.File(tmp_path / "long.h5", "w") as file:
        cache = file.id.get_mdc_config()  # Or writing would be as slow as reading must not be.
        cache.max_size = cache.min_size = cache.initial_size = 128 << 20
        cache.set_initial_size = True
        file.id.set_mdc_config(cache)
        for number in range(90):
            file[f"{number:0400000}"] = number
    lengths = []

    class CountedBlob(BytesBlob):
        def _read_into(self, offset, view):
            lengths.append(len(view))
            super()._read_into(offset, view)

    blob = CountedBlob((tmp_path / "long.h5").read_bytes(), "long.h5")
    assert len(open_file(blob, 0).variables) == 90
    assert 32 << 20 < sum(lengths) < 2 * blob.size


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_the_child_is_sent_a_models_tree_and_hardly_has_to_ask(tmp_path, monkeypatch, libver):
    asked, fetch = [], file_module._fetch
    monkeypatch.setattr(file_module, "_fetch", lambda *read: asked.append(read) or fetch(*read))
    assert len(open_checkpoint(write_transformer(tmp_path / "model.h5", libver=libver))) == 291
    assert 1 <= len(asked) <= 2


def test_a_replaced_file_is_noticed(path):
    variable = open_checkpoint(path)["w"]
    path.write_bytes(path.read_bytes() + b"\0")
    with pytest.raises(FileChanged):
        variable.read()


def test_one_child_serves_file_after_file_and_is_replaced_if_it_dies(path):
    pool.stop_idle()
    with open_checkpoint(path) as closed:
        [pid] = idle_pids()
    assert_works(path)
    assert idle_pids() == [pid]
    os.kill(pid, signal.SIGKILL)
    np.testing.assert_array_equal(closed["w"], VALUES)


@linux_only
def test_an_idle_child_ends_by_itself(path, monkeypatch):
    pool.stop_idle()
    monkeypatch.setattr(pool_module, "IDLE_SECONDS", 0.3)
    assert_works(path)
    wait_until(lambda: all(state(pid) == "Z" for pid in idle_pids()))


@linux_only
def test_the_child_can_open_no_file_and_is_given_no_secret(path, monkeypatch):
    pool.stop_idle()
    monkeypatch.setenv("HF_TOKEN", "dummy")
    assert_works(path)
    [pid] = idle_pids()
    limits = Path(f"/proc/{pid}/limits").read_text()
    assert limits.partition("Max open files")[2].split()[:2] == ["0", "0"]
    assert b"HF_TOKEN" not in Path(f"/proc/{pid}/environ").read_bytes()


def test_a_stalled_backend_takes_only_its_share_of_children(path):
    release, stalled = threading.Event(), []

    def stall():
        stalled.append(None)
        release.wait()

    variables = []
    for _ in range(MAX_PER_BACKEND + 2):
        blob = HookedBlob(path)
        blob.is_local = False
        variables += open_file(blob, 0).variables
        blob.hook = stall
    with ThreadPoolExecutor(len(variables)) as threads:
        reads = [threads.submit(variable.read) for variable in variables]
        try:
            wait_until(lambda: len(stalled) >= MAX_PER_BACKEND)
            assert_works(path)
            assert len(stalled) == len(pool._lent) == MAX_PER_BACKEND
        finally:
            release.set()
    for read in reads:
        np.testing.assert_array_equal(read.result(), VALUES)


def run_script(tmp_path, text, *arguments, **options):
    """A script without a __main__ guard, which multiprocessing would run twice."""
    script = tmp_path / "script.py"
    script.write_text(
        "import os, sys, time\nfrom ckptlens.checkpoint import open_checkpoint\n"
        "from ckptlens.checkpoint._formats.hdf5.pool import pool\n"
        f"checkpoint = open_checkpoint(sys.argv[1])\npid = pool._idle[0]._process.pid\n{text}"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-u", script, *arguments], **pipes, **options)


def test_a_fork_gets_children_of_its_own(tmp_path, path):
    text = (
        "forked = os.fork()\n"
        "sums = {int(checkpoint['w'][1].sum()) for _ in range(30)}\n"
        "if forked: os.waitpid(forked, 0)\n"
        "print(sums, pool._idle[0]._process.pid == pid, 'h5py' in sys.modules)"
    )
    out, err = run_script(tmp_path, text, path).communicate()
    assert (out, err) == ("{14950} False False\n{14950} True False\n", "")


@linux_only
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_spinning_child_ends_silently_with_its_parent(tmp_path, how):
    text = "print(pid)\ntry: checkpoint.metadata\nexcept KeyboardInterrupt: pass"
    environment = os.environ | {"CKPTLENS_LIMIT_HDF5_SECONDS": "120"}
    damaged = write_damaged(tmp_path / "spin.h5", "spin")
    with run_script(tmp_path, text, damaged, env=environment, start_new_session=True) as parent:
        pid = int(parent.stdout.readline())
        wait_until(lambda: all(state(pid) == "R" and not time.sleep(0.02) for _ in range(10)))
        os.killpg(parent.pid, how)  # The whole group, as a terminal does it.
        assert parent.stderr.read() == ""
    wait_until(lambda: state(pid) == "Z")


def test_an_interpreter_that_cannot_start_is_not_blamed_on_the_file(path, monkeypatch):
    pool.stop_idle()
    for executable in "/nonexistent/python", "/bin/false":
        monkeypatch.setattr(sys, "executable", executable)
        with pytest.raises(StorageError, match="process"):
            open_checkpoint(path)
