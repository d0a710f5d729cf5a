"""A write that is cut short, however that happens, leaves the destination as it was."""

import contextlib
import errno
import gc
import os
import signal
import subprocess
import sys
import tracemalloc

import pytest

from ckptlens.fs import AccessDenied, FailedPrecondition, NotFound, Registry, StorageError

ON_LINUX = pytest.mark.skipif(sys.platform != "linux", reason="needs O_TMPFILE and /proc")


@pytest.fixture
def old(tmp_path):
    (tmp_path / "model.bin").write_bytes(b"old")
    return Registry().locate(tmp_path / "model.bin")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def python(script, *arguments):
    prelude = "import os, resource, sys\nfrom ckptlens.fs import *\n"
    prelude += "file = Registry().locate(sys.argv[1])\n"
    command = [sys.executable, "-BP", "-c", prelude + script, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@ON_LINUX
def test_kill_9_leaves_nothing(old, tmp_path):
    script = (
        "with file.create(overwrite=True) as f: f.write(bytes(1 << 20)); os.kill(os.getpid(), 9)"
    )
    assert python(script, old.url).returncode == -signal.SIGKILL
    assert contents(tmp_path) == {"model.bin": b"old"}


def test_a_full_disk_leaves_nothing_even_if_the_writer_swallows_the_error(old, tmp_path):
    script = """if True:
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        try:
            with file.create(overwrite=True) as output:
                try:
                    output.write(bytes(1 << 20))
                except StorageError:
                    output.seek(0)
        except StorageError as error:
            print(error)
    """
    assert python(script, old.url).stdout == f"{old.url}: File too large.\n"
    assert contents(tmp_path) == {"model.bin": b"old"}


@ON_LINUX
@pytest.mark.parametrize("has_unnamed_files", [True, False])
@pytest.mark.parametrize("call", ["fsync", "replace"])
def test_a_failure_while_publishing_leaves_nothing(
    old, tmp_path, monkeypatch, call, has_unnamed_files
):
    def fail(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device", "/the/real/path")

    if not has_unnamed_files:
        monkeypatch.delattr(os, "O_TMPFILE")
    monkeypatch.setattr(os, call, fail)
    with pytest.raises(StorageError, match=r"device\.$"), old.create(overwrite=True) as file:
        file.write(b"new")
    assert contents(tmp_path) == {"model.bin": b"old"}
    held = [os.path.realpath(entry.path) for entry in os.scandir("/proc/self/fd")]
    assert not [path for path in held if path.startswith(str(tmp_path))]


def test_a_replaced_file_keeps_its_mode_and_a_link_s_target_is_untouched(old, tmp_path):
    os.chmod(old.url, 0o600)
    (tmp_path / "link").symlink_to("model.bin")
    with old.parent.child("link").create(overwrite=True) as file:
        file.write(b"new")
    assert contents(tmp_path) == {"model.bin": b"old", "link": b"new"}
    assert (tmp_path / "link").lstat().st_mode & 0o777 == 0o600


def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with (
        pytest.raises(FailedPrecondition),
        Registry().locate(tmp_path / "pipe").create(overwrite=True),
    ):
        pass
    assert (tmp_path / "pipe").is_fifo()


def test_a_mount_is_read_only_unless_marked(old, tmp_path):
    registry = Registry()
    registry.mount("models", tmp_path)
    file, new = registry.locate("models://model.bin"), registry.locate("models://new")
    for operation in (
        file.remove,
        file.remove_tree,
        file.parent.rmdir,
        new.mkdir,
        new.create().__enter__,
        new.append().__enter__,
        lambda: old.copy(new),
        lambda: old.rename(new),
        lambda: file.rename(old.parent.child("new")),
    ):
        with pytest.raises(AccessDenied, match="read-only"):
            operation()
    assert contents(tmp_path) == {"model.bin": b"old"}


def test_one_file_is_known_under_all_its_names(old, tmp_path):
    (tmp_path / "soft").symlink_to("model.bin")
    (tmp_path / "hard").hardlink_to(old.url)
    (tmp_path / "twin").write_bytes(b"old")
    registry = Registry()
    registry.mount("models", tmp_path)
    names = ["model.bin", "soft", "hard", "twin", "absent"]
    same = [old.is_same_file(registry.locate(f"models://{name}")) for name in names]
    assert same == [True, True, True, False, False]


def test_removing_a_tree_follows_no_link(old, tmp_path):
    (tmp_path / "tree").mkdir()
    for name, target in ("up", ".."), ("file", "../model.bin"), ("dangling", "absent"):
        (tmp_path / "tree" / name).symlink_to(target)
    old.parent.child("tree").remove_tree()
    assert contents(tmp_path) == {"model.bin": b"old"}


def test_removing_a_tree_goes_on_past_a_failure_and_counts_what_is_left(tmp_path, monkeypatch):
    for name in "a/stuck", "a/free", "b/free":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()

    def unlink(path, unlink=os.unlink):
        if path.endswith("stuck"):
            raise PermissionError
        unlink(path)

    with monkeypatch.context() as patch, pytest.raises(AccessDenied, match="files 1, folders 2"):  # noqa: PT012
        patch.setattr(os, "unlink", unlink)
        Registry().locate(tmp_path).remove_tree()
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a", "stuck"]


def test_a_copy_takes_little_memory(tmp_path):
    with open(tmp_path / "big", "wb") as file:
        file.truncate(48 << 20)
    folder = Registry().locate(tmp_path)
    tracemalloc.start()
    try:
        folder.child("big").copy(folder.child("copy"))
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()
    assert folder.child("copy").stat().size == 48 << 20


def test_a_large_upload_streams_in_parts_and_a_failed_one_is_aborted(s3):
    bucket, data = s3.new_bucket(), os.urandom(17 << 20)
    location = Registry().locate(f"s3://{bucket}/big", s3.options)

    def uploads():
        return s3.client.list_multipart_uploads(Bucket=bucket).get("Uploads", [])

    with contextlib.suppress(KeyboardInterrupt), location.create() as file:
        file.write(data)
        assert len(uploads()) == 1
        raise KeyboardInterrupt
    del file
    gc.collect()
    assert uploads() == []
    with pytest.raises(NotFound):
        location.stat()
    with location.create() as file:
        file.write(data)
    assert s3.get(bucket, "big") == data
