"""As SQLite does it: fail the nth storage call of each operation, for every n.

Whether that call alone fails or all from there on, the outcome is the right answer or a
StorageError, and nothing is left behind: not in the cache, the process or the destination.
"""

import gc
import itertools
import os
import shutil
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import pytest
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from ckptlens.checkpoint import StorageError, convert, diff, open_checkpoint, scan, stats, verify
from ckptlens.checkpoint._documents.listing import checkpoint_document
from ckptlens.checkpoint._formats.hdf5.pool import pool
from ckptlens.fs import BlockCache, Registry
from support.formats import FIXTURES, cases, digest, expected

pytestmark = pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="counts through /proc")


class Faults:
    def __init__(self, first=None, for_good=False):
        self._numbers = itertools.count(1)
        self._first, self._for_good = first, for_good
        self.injected = False

    def call(self):
        number = next(self._numbers)
        if self._first and (number == self._first or (self._for_good and number > self._first)):
            self.injected = True
            raise ConnectionResetError("injected")


def faulty(method):
    def call(self, *arguments, **options):
        self.faults.call()
        return getattr(LocalFileSystem(), method)(*arguments, **options)

    return call


class FaultyFileSystem(AbstractFileSystem):
    """The local disk, as remote storage."""

    protocol, root_marker = "faulty", "/"
    faults = Faults()
    ls, info, cat_file, _open, mv, rm_file, rmdir, mkdir, makedirs = map(
        faulty, ["ls", "info", "cat_file", "_open", "mv", "rm_file", "rmdir", "mkdir", "makedirs"]
    )


def new_registry(root):
    # Small blocks make small files take several reads, and without retries each fault surfaces.
    registry = Registry(BlockCache(block_size=2048))
    registry.register("faulty", FaultyFileSystem)
    registry.mount("m", f"faulty://{root}", writable=True, retries=0)
    return registry


def children():
    found = set()
    for thread in Path("/proc/self/task").iterdir():
        # The kernel lists a joined thread a little longer, and may drop it between the two looks.
        with suppress(FileNotFoundError, ProcessLookupError):
            found.update((thread / "children").read_text().split())
    return found


def resources():
    gc.collect()
    pool.stop_idle()  # A few HDF5 readers wait a while for more work, by design.
    return {
        "threads": threading.active_count(),
        "processes": len(children()),
        "descriptors": len(os.listdir("/proc/self/fd")),
        "temporary files": len(os.listdir(tempfile.gettempdir())),
    }


def survives_every_fault(root, operation, record_property, after_failure=lambda for_good: None):
    FaultyFileSystem.faults = Faults()
    right = operation(new_registry(root))
    before = resources()
    injected = failures = 0
    for for_good in False, True:
        for first in itertools.count(1):
            registry = new_registry(root)
            faults = FaultyFileSystem.faults = Faults(first, for_good)
            try:
                answer = operation(registry)
            except StorageError:
                failures += 1
                FaultyFileSystem.faults = Faults()
                after_failure(for_good)
                answer = operation(registry)  # Through the cache that the failure left.
            assert answer == right, f"call {first} failed, for_good={for_good}"
            if not faults.injected:
                break
            injected += 1
    assert failures
    assert {kind: count for kind, count in resources().items() if count > before[kind]} == {}
    record_property("faults", injected)


@pytest.fixture(autouse=True)
def own_temporary_folder(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path_factory.mktemp("temporary")))


def readable(case):
    return [name for name, want in expected(case)["variables"].items() if want["sha256"]][:8]


@pytest.mark.parametrize("case", cases())
def test_reading_each_format(case, record_property):
    def read(registry):
        with open_checkpoint(f"m://{expected(case)['open']}", registry=registry) as checkpoint:
            values = checkpoint.read_all(readable(case))
            return checkpoint_document(checkpoint), {k: digest(v) for k, v in values.items()}

    survives_every_fault(FIXTURES / case, read, record_property)


@pytest.fixture
def run(tmp_path):
    shutil.copytree(FIXTURES / "safetensors/sharded", tmp_path / "run/step-1")
    shutil.copytree(FIXTURES / "tensorflow/partitioned", tmp_path / "run/step-2")
    shutil.copy(FIXTURES / "numpy/deflated/arrays.npz", tmp_path / "run/step-3")
    (tmp_path / "out").mkdir()
    return tmp_path


@pytest.mark.parametrize(
    "job",
    [
        lambda r: stats("m://run/step-1", registry=r),
        lambda r: diff("m://run/step-1", "m://run/step-2", registry=r, by_content=True),
        lambda r: verify("m://run/step-2", registry=r),
        lambda r: verify("m://run/step-3", registry=r, finite=True),
        lambda r: scan("m://run", registry=r, finite=True),
    ],
    ids=["stats", "diff", "verify", "verify-finite", "scan"],
)
def test_each_question(run, job, record_property):
    survives_every_fault(run, lambda registry: job(registry).to_json(), record_property)


def converting(name, **options):
    return lambda r: convert("m://run/step-2", f"m://out/{name}", registry=r, **options)


@pytest.mark.parametrize(
    "write",
    [
        converting("model.safetensors"),
        converting("model.npz"),
        converting("model.h5"),
        lambda r: r.locate("m://run/step-3").copy(r.locate("m://out/copy")),
    ],
    ids=["safetensors", "npz", "hdf5", "copy"],
)
def test_each_write(run, write, record_property):
    def written():
        found = [path for path in (run / "out").iterdir() if not path.name.startswith(".")]
        values = [open_checkpoint(path).read_all() for path in found]
        for path in found:
            path.unlink()
        return [{name: digest(array) for name, array in each.items()} for each in values]

    def operation(registry):
        write(registry)
        return written()

    def only_a_hidden_draft_is_left(for_good):
        assert written() == []
        # Storage that has failed for good cannot be asked to remove the draft.
        for path in list((run / "out").iterdir()):
            assert for_good, path
            path.unlink()

    survives_every_fault(run, operation, record_property, only_a_hidden_draft_is_left)


def test_listing_and_matching_files(run, record_property):
    def look(registry):
        top = registry.locate("m://run")
        found = [(location.url, entry.size) for location, entry in top.walk()]
        return found, [each.url for each in registry.glob("m://run/*/*.index")], top.exists()

    survives_every_fault(run, look, record_property)


def test_a_move_never_loses_the_file(run, record_property):
    source, moved = run / "run/step-3", run / "out/moved"
    content = source.read_bytes()

    def put_back(for_good=False):
        assert {path.read_bytes() for path in (source, moved) if path.exists()} == {content}
        source.write_bytes(content)
        moved.unlink(missing_ok=True)

    def move(registry):
        registry.locate("m://run/step-3").rename(registry.locate("m://out/moved"))
        outcome = source.exists(), moved.read_bytes()
        put_back()
        return outcome

    survives_every_fault(run, move, record_property, put_back)


def test_making_and_removing_folders(run, record_property):
    def make_and_remove(registry):
        registry.locate("m://out/a/b").mkdir(parents=True)
        (run / "out/a/b/file").touch()
        registry.locate("m://out/a").remove_tree()
        return list((run / "out").iterdir())

    survives_every_fault(run, make_and_remove, record_property)
