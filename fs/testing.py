"""The promises that every filesystem keeps, as pytest classes for a plugin's tests to inherit.

    class TestVault(FilesystemContract):
        @pytest.fixture
        def registry(self): ...  # A Registry that can reach, and write to, an empty folder.

        @pytest.fixture
        def put(self): ...  # put("a/b.bin", data) stores it without ckptlens and returns its URL.

Storage that cannot list or be written inherits only `ReadContract`, or also `ListContract`.
"""

import pickle
import random
from collections.abc import Callable

import pytest

from ._paths.location import Location
from ._registry.registry import Registry
from ._scheduler.parallel import parallel_map
from ._support.errors import (
    AlreadyExists,
    FailedPrecondition,
    FileChanged,
    InvalidArgument,
    IsAFolder,
    NotAFolder,
    NotFound,
    OutOfRange,
)

__all__ = ["FilesystemContract", "ListContract", "ReadContract", "WriteContract"]

_Put = Callable[[str, bytes], str]
_DATA = random.Random(0).randbytes(600_001)
_ODD_NAMES = ["w[1].bin", "a b+c.bin", "100%25.bin", "wéights.bin", "a=1&b.bin"]


def _write(file: Location, data: bytes) -> Location:
    with file.create(overwrite=True) as output:
        output.write(data)
    return file


def _names(folder: Location) -> list[str]:
    return sorted(entry.name for entry in folder.children() or ())


class _Fixtures:
    @pytest.fixture
    def file(self, registry: Registry, put: _Put) -> Location:
        return registry.locate(put("top/file", b"0123456789"))

    @pytest.fixture
    def top(self, file: Location) -> Location:
        """Return a folder that holds only `file`."""
        return file.parent


class ReadContract(_Fixtures):
    """Tests that reads give exactly the bytes asked for, of one version, or raise."""

    def test_any_range_reads_right(self, registry: Registry, put: _Put) -> None:
        blob = registry.open(put("model.bin", _DATA))
        assert blob.size == len(_DATA)
        for offset, length in (0, 0), (0, 1), (16383, 2), (600_000, 1), (600_001, 0), (5, 500_000):
            assert blob.read(offset, length) == _DATA[offset : offset + length]
        buffer = bytearray(400_000)
        blob.read_into(200_001, buffer)
        assert buffer == _DATA[200_001:]

    def test_threads_can_share_a_blob(self, registry: Registry, put: _Put) -> None:
        blob = registry.open(put("model.bin", _DATA))
        offsets = range(0, 590_000, 37_000)
        found = parallel_map(lambda offset: blob.read(offset, 999), offsets, 16)
        assert found == [_DATA[offset : offset + 999] for offset in offsets]

    def test_a_read_past_the_end_is_out_of_range(self, file: Location) -> None:
        with pytest.raises(OutOfRange):
            file.open().read(5, 6)

    def test_an_empty_file_reads_as_empty(self, registry: Registry, put: _Put) -> None:
        assert registry.open(put("empty", b"")).read() == b""

    def test_a_file_maps_unless_it_is_empty(self, file: Location, put: _Put) -> None:
        assert bytes(file.map()) == b"0123456789"
        put("top/empty", b"")
        with pytest.raises(InvalidArgument):
            file.parent.child("empty").map()

    def test_stat_gives_name_and_size(self, file: Location) -> None:
        assert file.stat()[:3] == ("file", False, 10)
        assert file.exists()

    def test_a_missing_file_is_not_found(self, top: Location) -> None:
        for missing in top.child("absent"), top.child("absent/too"), top.child("fil"):
            assert not missing.exists()
            for operation in missing.open, missing.stat, missing.map:
                with pytest.raises(NotFound):
                    operation()

    def test_names_are_literal(self, top: Location, put: _Put) -> None:
        put("top/w1.bin", b"what the pattern would match")
        for name in _ODD_NAMES:
            put(f"top/{name}", name.encode())
            assert top.child(name).name == name
            assert top.child(name).open().read() == name.encode()

    def test_reopening_a_replaced_file_reads_the_new_bytes(
        self, registry: Registry, put: _Put
    ) -> None:
        url = put("model.bin", b"old weights")
        assert registry.open(url).read(0, 3) == b"old"

        put("model.bin", b"new weights")  # Same length: size alone is not a version.
        assert registry.open(url).read(0, 3) == b"new"

    def test_a_file_replaced_while_open_raises(self, registry: Registry, put: _Put) -> None:
        url = put("model.bin", _DATA)
        blob = registry.open(url)
        put("model.bin", b"longer" + _DATA)
        with pytest.raises(FileChanged):
            blob.read(599_000, 10)
        assert registry.open(url).read(0, 6) == b"longer"

    def test_another_process_can_rebuild_a_location(self, file: Location) -> None:
        rebuilt = Registry()._restore(pickle.loads(pickle.dumps(file._spec())))
        assert rebuilt.url == file.url
        assert rebuilt.open().read() == b"0123456789"


class ListContract(_Fixtures):
    """Tests that folders list, and are told from files."""

    def test_children_are_bare_names_with_kinds_and_sizes(self, top: Location, put: _Put) -> None:
        put("top/sub/deep/x", b"x")
        put("topmost", b"a neighbour with the same prefix")
        entries = sorted(entry[:3] for entry in top.children() or ())
        assert entries == [("file", False, 10), ("sub", True, 0)]

    def test_a_new_file_is_seen_at_once(self, top: Location, put: _Put) -> None:
        assert _names(top) == ["file"]
        put("top/new", b"x")
        assert top.child("new").exists()
        assert _names(top) == ["file", "new"]

    def test_a_folder_exists_and_does_not_open(self, top: Location) -> None:
        assert top.stat().is_folder
        for operation in top.open, top.map:
            with pytest.raises(IsAFolder):
                operation()

    def test_only_a_folder_has_children(self, file: Location, top: Location) -> None:
        with pytest.raises(NotAFolder):
            file.children()
        with pytest.raises(NotFound):
            top.child("absent").children()

    def test_no_path_leads_through_a_file(self, file: Location) -> None:
        for below in file.child("x"), file.child("x/y"):
            assert not below.exists()
            for operation in below.open, below.stat, below.children:
                with pytest.raises(NotAFolder):
                    operation()

    def test_glob_gives_whole_paths(self, top: Location, put: _Put) -> None:
        for name in "a1", "b1", "sub/a2", "w[1]":
            put(f"top/{name}", b"x")
        for pattern, names in {
            "?1": ["a1", "b1"],
            "[^a]1": ["b1"],
            "[a-b]*": ["a1", "b1"],
            "*/a?": ["sub/a2"],
            "**/a*": ["a1", "sub/a2"],
            r"w\[1\]": ["w[1]"],
            "file": ["file"],
            "absent": [],
            "absent/*": [],
        }.items():
            assert top.glob(pattern) == [top.child(name) for name in names]


class WriteContract(_Fixtures):
    """Tests that writes appear whole or not at all, and fail alike everywhere."""

    @pytest.fixture
    def strict(self, registry: Registry, top: Location) -> Location:
        """Return `top` on a mount that does not make missing parents."""
        registry.mount("contract-strict", top, writable=True, auto_mkdir=False)
        return registry.locate("contract-strict://")

    @pytest.mark.parametrize("size", [0, 1, len(_DATA)])
    def test_written_bytes_read_back(self, top: Location, size: int) -> None:
        with top.child("new").create() as output:
            assert output.tell() == 0
            output.write(_DATA[:size])
            assert output.tell() == size
        assert top.child("new").open().read() == _DATA[:size]
        assert _names(top) == ["file", "new"]

    def test_a_seekable_file_can_be_patched(self, top: Location) -> None:
        with top.child("new").create(seekable=True) as output:
            output.write(b"....body")
            output.seek(0)
            output.write(b"head")
            assert output.read() == b"body"
        assert top.child("new").open().read() == b"headbody"

    def test_nothing_shows_until_the_end(self, file: Location) -> None:
        with file.create(overwrite=True) as output:
            output.write(_DATA)
            output.close()
            assert file.open().read() == b"0123456789"
        assert file.open().read() == _DATA

    def test_a_failed_write_changes_nothing(self, file: Location, top: Location) -> None:
        for target in file, top.child("new"):
            with pytest.raises(KeyError), target.create(overwrite=True) as output:  # noqa: PT012
                output.write(_DATA)
                raise KeyError
        del output
        assert _names(top) == ["file"]
        assert file.open().read() == b"0123456789"

    def test_only_overwrite_replaces(self, file: Location, top: Location, put: _Put) -> None:
        with pytest.raises(AlreadyExists), file.create():
            pass
        with pytest.raises(AlreadyExists), top.child("raced").create() as output:  # noqa: PT012
            output.write(b"second")
            put("top/raced", b"first")
        assert top.child("raced").open().read() == b"first"
        assert _names(top) == ["file", "raced"]

    def test_append_creates_or_extends(self, top: Location) -> None:
        for data in b"one", b"two":
            with top.child("log").append() as output:
                output.write(data)
        assert top.child("log").open().read() == b"onetwo"

    def test_odd_names_are_written_literally(self, top: Location) -> None:
        for name in _ODD_NAMES:
            _write(top.child("source"), b"x").rename(top.child(name))
        assert _names(top) == sorted(["file", *_ODD_NAMES])

    def test_a_missing_parent_is_not_found(self, strict: Location) -> None:
        orphan, file = strict.child("absent/x"), strict.child("file")
        for operation in (
            orphan.mkdir,
            lambda: _write(orphan, b""),
            lambda: orphan.append().__enter__(),
            lambda: file.rename(orphan),
            lambda: file.copy(orphan),
        ):
            with pytest.raises(NotFound):
                operation()
        assert _names(strict) == ["file"]

    def test_nothing_is_made_below_a_file(self, file: Location, top: Location) -> None:
        below, other = file.child("x"), _write(top.child("other"), b"x")
        for operation in (
            below.mkdir,
            below.remove,
            below.rmdir,
            below.remove_tree,
            lambda: below.child("y").mkdir(parents=True),
            lambda: _write(below, b""),
            lambda: other.rename(below),
            lambda: below.copy(other),
        ):
            with pytest.raises(NotAFolder):
                operation()

    def test_file_operations_refuse_a_folder(self, file: Location, top: Location) -> None:
        for operation in (
            top.remove,
            lambda: _write(top, b""),
            lambda: top.rename(top.parent.child("moved")),
            lambda: top.copy(top.parent.child("copied")),
            lambda: file.rename(top),
            lambda: file.copy(top),
        ):
            with pytest.raises(IsAFolder):
                operation()

    def test_changing_a_missing_path_is_not_found(self, file: Location, top: Location) -> None:
        missing = top.child("absent")
        for operation in (
            missing.remove,
            missing.rmdir,
            missing.remove_tree,
            lambda: missing.rename(file),
            lambda: missing.copy(file),
        ):
            with pytest.raises(NotFound):
                operation()

    def test_an_empty_folder_can_be_made_and_removed(self, top: Location) -> None:
        folder = top.child("empty")
        folder.mkdir()
        assert folder.stat().is_folder
        assert folder.children() == []
        assert _names(top) == ["empty", "file"]
        folder.rmdir()
        assert not folder.exists()

    def test_mkdir_refuses_a_taken_name(self, file: Location, top: Location) -> None:
        for taken in file, top:
            with pytest.raises(AlreadyExists):
                taken.mkdir()
        with pytest.raises(NotAFolder):
            file.mkdir(parents=True)

    def test_mkdir_with_parents_can_be_repeated(self, strict: Location) -> None:
        for _ in range(2):
            strict.child("a/b/c").mkdir(parents=True)
        assert _names(strict.child("a/b")) == ["c"]

    def test_rmdir_takes_only_an_empty_folder(self, file: Location, top: Location) -> None:
        with pytest.raises(FailedPrecondition, match="not empty"):
            top.rmdir()
        with pytest.raises(NotAFolder):
            file.rmdir()
        assert file.exists()

    def test_remove_tree_takes_a_tree_or_a_file(self, top: Location, put: _Put) -> None:
        for name in "tree/a", "tree/sub/b", "tree2", "lone":
            put(f"top/{name}", b"x")
        top.child("tree/empty").mkdir()
        top.child("tree").remove_tree()
        top.child("lone").remove_tree()
        assert _names(top) == ["file", "tree2"]

    def test_copy_and_rename_overwrite(self, file: Location, top: Location) -> None:
        copied, moved = (_write(top.child(name), b"old bytes!") for name in ("copied", "moved"))
        assert moved.open().read() == b"old bytes!"
        file.copy(copied)
        file.rename(moved)
        assert copied.open().read() == moved.open().read() == b"0123456789"
        assert _names(top) == ["copied", "moved"]

    def test_a_file_is_never_moved_onto_itself(self, file: Location, strict: Location) -> None:
        with pytest.raises(InvalidArgument, match="same file"):
            file.rename(strict.child("file"))
        assert file.open().read() == b"0123456789"


class FilesystemContract(ReadContract, ListContract, WriteContract):
    """All the tests, for storage that can be read, listed and written."""
