"""What counts as a change to an open local file, and the ways of Windows."""

import argparse
import os
from types import SimpleNamespace

import pytest

from ckptlens.cli._options.wildcards import expand_paths
from ckptlens.fs import FileChanged, Registry


@pytest.fixture
def path(tmp_path):
    (tmp_path / "model.bin").write_bytes(b"weights")
    return tmp_path / "model.bin"


def rewrite_in_secret(path):
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:  # The kernel's clock is coarse.
        path.write_bytes(b"WEIGHTS")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def change_mode(path):
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.chmod(before.st_mode ^ 0o010)


def test_a_new_mode_or_link_is_no_change_and_hides_no_later_one(path):
    blob, link = Registry().open(path), path.with_name("link")
    for change in lambda: change_mode(path), lambda: os.link(path, link), link.unlink:
        change()
        assert blob.read() == b"weights"
    rewrite_in_secret(path)
    for _ in range(2):
        with pytest.raises(FileChanged):
            blob.read()
        change_mode(path)


def test_a_write_is_noticed_beside_a_new_mode(path):
    os.utime(path, (1e9, 1e9))
    blob = Registry().open(path)
    path.write_bytes(b"WEIGHTS")
    change_mode(path)
    with pytest.raises(FileChanged):
        blob.read()


def test_stat_may_give_the_time_of_creation_for_ctime(path, monkeypatch):
    def stat(name):
        status = os.stat(name)
        fields = {key: getattr(status, key) for key in dir(status) if key.startswith("st_")}
        return SimpleNamespace(**fields | {"st_ctime_ns": 1})

    windows = SimpleNamespace(**vars(os) | {"stat": stat})
    monkeypatch.setattr("ckptlens.fs._backends.local.backend.os", windows)
    blob = Registry().open(path)
    assert blob.read() == b"weights"
    rewrite_in_secret(path)
    with pytest.raises(FileChanged):
        blob.read()


def test_a_pattern_matches_where_its_characters_make_an_invalid_name(path, monkeypatch):
    def stat(name):
        if "*" in name:
            error = OSError(22, "The filename syntax is incorrect")
            error.winerror = 123
            raise error
        return os.stat(name)

    windows = SimpleNamespace(**vars(os) | {"stat": stat})
    monkeypatch.setattr("ckptlens.fs._backends.local.backend.os", windows)
    assert [found.name for found in Registry().glob(path.with_name("*.bin"))] == [path.name]


def test_a_path_with_one_match_is_expanded_for_a_shell_that_does_not(tmp_path):
    (folder := tmp_path / "run[1]").mkdir()
    for name in "a.pt", "b.pt":
        (folder / name).touch()
    given = {"a": f"{folder}/a*", "b": f"{folder}/?.pt", "uri": "s3://b/*", "name": f"{folder}/a*"}
    expand_paths(arguments := argparse.Namespace(**given))
    assert vars(arguments) == given | {"a": f"{folder}/a.pt"}
