import shutil

import pytest

from ckptlens.checkpoint import CorruptCheckpoint, NotFound, open_checkpoint
from ckptlens.checkpoint._catalog import all_formats
from ckptlens.checkpoint._discovery import checkpoints_in
from ckptlens.checkpoint._target import Target
from ckptlens.fs import Registry
from support.formats import FIXTURES
from support.http_server import serve_folder

ORIGINAL = FIXTURES / "pytorch-dcp/two-ranks/step-40"
NAMES = ["model.columns", "model.count", "model.rows"]


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(ORIGINAL, tmp_path / "step-40")


def replace_in(path, old, new):
    data = path.read_bytes()
    assert old in data
    path.write_bytes(data.replace(old, new))


def found_in(folder):
    found = checkpoints_in(Target(Registry().locate(folder)), all_formats(), by_content=True)
    return [(each.format.name, each.entry.name) for each in found]


@pytest.mark.parametrize("path", ["", "/.metadata", "/__1_0.distcp"])
def test_it_opens_by_its_folder_or_any_of_its_files(path):
    with serve_folder(ORIGINAL.parent) as server:
        for base in (ORIGINAL, f"{server.url}/step-40"):
            checkpoint = open_checkpoint(f"{base}{path}", registry=Registry())
            assert (checkpoint.format, list(checkpoint)) == ("pytorch-dcp", NAMES)
            assert len(checkpoint.files) == 3


def test_entries_that_are_not_tensors_are_metadata():
    metadata = open_checkpoint(ORIGINAL).metadata
    assert (metadata["step"], metadata["betas"]) == (40, [0.9, 0.99])
    assert "pathlib.PosixPath" in metadata["pickle_globals"]


def test_the_folder_is_found_as_one_checkpoint(folder):
    assert found_in(folder) == [("pytorch-dcp", "step-40")]


def test_an_unfinished_save_is_found_once_and_explained(folder):
    (folder / ".metadata").unlink()
    assert found_in(folder) == [("pytorch-dcp", "__0_0.distcp")]
    for path in (folder, folder / "__1_0.distcp"):
        with pytest.raises(NotFound, match="may not have finished"):
            open_checkpoint(path)


def test_a_slice_needs_only_the_ranks_that_hold_it(folder):
    top = open_checkpoint(folder)["model.rows"][:4]
    (folder / "__1_0.distcp").unlink()
    with pytest.raises(NotFound, match=r"__1_0\.distcp"):
        open_checkpoint(folder)
    rows = open_checkpoint(folder, partial=True)["model.rows"]
    assert (rows[:4] == top).all()
    with pytest.raises(NotFound):
        rows.read()


def test_a_cut_file_is_noticed_without_reading_it(folder):
    path = folder / "__0_0.distcp"
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(CorruptCheckpoint, match="stopped early"):
        open_checkpoint(folder)


def test_a_flipped_bit_in_a_piece_is_caught(folder):
    checkpoint = open_checkpoint(folder)
    assert all(variable._verify() for variable in checkpoint.values())
    assert [check.run() for check in checkpoint._contents.checks] == [True, True]
    row = checkpoint["model.rows"][-1].tobytes()
    replace_in(folder / "__1_0.distcp", row, row[::-1])
    for use in ("read", "_verify"):
        with pytest.raises(CorruptCheckpoint, match=r"model\.rows.*CRC"):
            getattr(open_checkpoint(folder)["model.rows"], use)()


def test_a_piece_must_be_what_the_index_says(folder):
    replace_in(folder / ".metadata", b"float32", b"float16")
    with pytest.raises(CorruptCheckpoint, match="should be float16"):
        open_checkpoint(folder)["model.rows"].read()
