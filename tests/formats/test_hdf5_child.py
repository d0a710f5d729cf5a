"""The process that runs h5py: what it survives, what it may do, and when it ends."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from operator import itemgetter
from pathlib import Path
from unittest.mock import patch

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
from ckptlens.checkpoint._formats.hdf5 import process as process_module
from ckptlens.checkpoint._formats.hdf5.file import ChildBug
from ckptlens.checkpoint._formats.hdf5.listing import open_file
from ckptlens.checkpoint._formats.hdf5.pool import MAX_PER_BACKEND, pool
from ckptlens.checkpoint._support import errors
from ckptlens.fs._backends.blob import BytesBlob
from ckptlens.fs._internal import LOCAL_IO, Cancelled, Job
from support.hdf5 import write_damaged, write_transformer

VALUES = np.arange(6000, dtype="f4").reshape(60, 100)
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="looks at /proc")


@pytest.fixture(autouse=True)
def _no_safety_net():
    with patch.object(errors, "_LIKELY_BUGS", ()):
        yield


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

    def _read_into(self, offset, view):
        self.hook()
        super()._read_into(offset, view)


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
    assert open_file(blob, 0).names == ["w"]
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


@pytest.mark.parametrize("error", [StorageError("the disk is on fire"), Cancelled()], ids=repr)
@pytest.mark.parametrize("compression", ["lzf", "gzip"])
def test_a_failure_at_any_read_passes_through_and_leaves_no_mark(path, compression, error):
    with h5py.File(path, "w") as file:
        file.create_dataset("w", data=VALUES, chunks=(10, 100), compression=compression)
    for allowed in range(100):
        reads = iter([None] * allowed + [error])

        def fail_once(reads=reads):
            if failure := next(reads, None):
                raise failure

        blob, variable = HookedBlob(path, fail_once), None
        try:
            [variable] = open_file(blob, 0).variables()
            np.testing.assert_array_equal(variable, VALUES)
            break
        except type(error) as raised:
            assert raised is error  # noqa: PT017
        assert not pool._lent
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
    assert len(open_file(blob, 0)) == 90
    assert 32 << 20 < sum(lengths) < 2 * blob.size


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_the_child_is_sent_a_models_tree_and_hardly_has_to_ask(tmp_path, monkeypatch, libver):
    asked, fetch = [], process_module._fetch
    monkeypatch.setattr(process_module, "_fetch", lambda *read: asked.append(read) or fetch(*read))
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
    pool.warm()
    [pid] = idle_pids()
    assert_works(path)
    wait_until(lambda: state(pid) == "Z")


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
        variables += open_file(blob, 0).variables()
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


def test_waiting_for_a_child_can_be_cancelled(path, monkeypatch):
    variable = open_checkpoint(path)["w"]

    def give_up(done, total):
        raise TimeoutError

    with monkeypatch.context() as changed:
        changed.setattr(pool_module, "MAX_CHILDREN", 0)
        with pytest.raises(TimeoutError), Job(LOCAL_IO, progress=give_up):
            variable.read()
    np.testing.assert_array_equal(variable, VALUES)


@pytest.mark.parametrize(
    ("broken", "sign"),
    [
        ("tree._storage", "TypeError at tree.py"),  # Within a walk, which skips damage.
        ("stream.Stream._fetch_pages", "TypeError at stream.py"),  # Called by h5py.
        ("values.buffer_for", "TypeError at values.py"),
        ("values.buffer_for = program.explain", "exit status 1"),
    ],
)
def test_a_bug_in_the_child_is_not_passed_off_as_damage(path, monkeypatch, broken, sign):
    sabotage = f"from ckptlens_hdf5 import main as program, stream, tree, values\n{broken} = None\n"
    start = process_module._BOOTSTRAP.replace("main(float", f"{sabotage}main(float")
    monkeypatch.setattr(process_module, "_BOOTSTRAP", start)
    pool.stop_idle()
    try:
        with pytest.raises(ChildBug, match=sign):
            open_checkpoint(path, partial=True)["w"].read()
        monkeypatch.setattr(errors, "_LIKELY_BUGS", (ValueError,))
        with pytest.raises(CorruptCheckpoint, match=rf"lzf\.h5.*malformed.*{sign}"):
            open_checkpoint(path)["w"].read()
    finally:
        pool.stop_idle()


@pytest.mark.parametrize("method", ["spawn", "fork"])
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_pickled_checkpoint_or_variable_reads_in_another_process(path, method):
    checkpoint = open_checkpoint(path)
    np.testing.assert_array_equal(checkpoint["w"], VALUES)
    pids = idle_pids()
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as other:
        arrays = other.submit(type(checkpoint).read_all, checkpoint).result()
        row = other.submit(itemgetter(7), checkpoint["w"]).result()
    np.testing.assert_array_equal(arrays["w"], VALUES)
    np.testing.assert_array_equal(row, VALUES[7])
    np.testing.assert_array_equal(checkpoint["w"], VALUES)
    assert idle_pids() == pids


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
