import shutil
import tracemalloc

import numpy as np
import pytest
import zstandard

from ckptlens.checkpoint import CorruptCheckpoint, LimitExceeded, NotFound, open_checkpoint
from ckptlens.checkpoint._formats.catalog import all_formats
from ckptlens.checkpoint._formats.discovery import checkpoints_in
from ckptlens.checkpoint._formats.target import Target
from ckptlens.fs import Registry
from support.formats import FIXTURES
from support.http_server import serve_folder
from support.pytorch import literal, mapping, tensor, text, write_archive

pytestmark = pytest.mark.usefixtures("no_safety_net")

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
    assert [variable._verify() for variable in checkpoint.values()] == [True] * 3
    assert [check.run() for check in checkpoint._listing.checks] == [True, True]
    row = checkpoint["model.rows"][-1].tobytes()
    replace_in(folder / "__1_0.distcp", row, row[::-1])
    for use in ("read", "_verify"):
        with pytest.raises(CorruptCheckpoint, match=r"model\.rows.*CRC"):
            getattr(open_checkpoint(folder)["model.rows"], use)()


def test_a_piece_must_be_what_the_index_says(folder):
    replace_in(folder / ".metadata", b"float32", b"float16")
    with pytest.raises(CorruptCheckpoint, match="should be float16"):
        open_checkpoint(folder)["model.rows"].read()


@pytest.mark.parametrize("field", ["storage_data", "relative_path", "properties", "sizes"])
def test_a_field_that_the_index_lacks_is_named(folder, field):
    replace_in(folder / ".metadata", field.encode(), field.upper().encode())
    with pytest.raises(CorruptCheckpoint, match=rf"\.metadata.*lacks.*{field}"):
        open_checkpoint(folder)


def test_a_data_file_outside_the_folder_is_missing(folder):
    shutil.copy(folder / "__1_0.distcp", folder.parent / "_0.distcp")
    replace_in(folder / ".metadata", b"__1_0.distcp", b"../_0.distcp")
    with pytest.raises(NotFound, match="is missing"):
        open_checkpoint(folder)


def write_by_hand(folder, piece, size, count, *, zstd=False, apart=True):
    """`count` float32 vectors of that size, each of which is stored as the bytes `piece`."""

    def record(kind, **fields):
        return f"ctorch.distributed.checkpoint.metadata\n{kind}\n)".encode() + b"\x81%bb" % mapping(
            **fields
        )

    piece = zstandard.compress(piece) if zstd else piece
    entry = record(
        "TensorStorageMetadata",
        properties=record("TensorProperties", dtype=b"ctorch\nfloat32\n"),
        size=literal((size,)),
        chunks=b"(%bl" % record("Chunk", offsets=literal((0,)), sizes=literal((size,))),
    )
    places = b"".join(
        record("MetadataIndex", fqn=text(f"w{n}"), offset=literal((0,)))
        + record(
            "_StorageInfo",
            relative_path=text("__0_0.distcp"),
            offset=literal(n * len(piece) * apart),
            length=literal(len(piece)),
            transform_descriptors=literal(["stream.zstd/1"] * zstd),
        )
        for n in range(count)
    )
    entries = mapping(**{f"w{n}": entry for n in range(count)})
    index = record("Metadata", state_dict_metadata=entries, storage_data=b"(%bd" % places)
    (folder / ".metadata").write_bytes(b"\x80\x02%b." % index)
    (folder / "__0_0.distcp").write_bytes(piece * count)
    return folder


def archive_of(values, folder):
    opcodes = tensor(count=values.size, shape=values.shape)
    return write_archive(folder / "piece", opcodes, {"0": values}).read_bytes()


def test_compressed_pieces_are_not_held_in_memory(tmp_path):
    values = np.arange(4 << 20, dtype="<f4") % 251
    write_by_hand(tmp_path, archive_of(values, tmp_path), values.size, 3, zstd=True)
    checkpoint = open_checkpoint(tmp_path)
    assert np.array_equal(checkpoint["w0"].read(), values)
    tracemalloc.start()
    try:
        for name in ("w1", "w2"):
            assert np.array_equal(checkpoint[name][-99_999::5000], values[-99_999::5000])
        assert tracemalloc.get_traced_memory()[1] < values.nbytes / 2
    finally:
        tracemalloc.stop()


def test_pieces_cannot_overlap(tmp_path):
    write_by_hand(tmp_path, archive_of(np.ones(4, "<f4"), tmp_path), 4, 2, apart=False)
    with pytest.raises(CorruptCheckpoint, match="overlap"):
        open_checkpoint(tmp_path, partial=True)


@pytest.mark.parametrize("bomb", ["pickle", "zstd"])
def test_many_pieces_cannot_each_take_what_one_file_may(tmp_path, bomb):
    if bomb == "pickle":  # Each step doubles the number of paths to the tensor.
        piece = write_archive(tmp_path / "piece", tensor() + b"2\x86" * 12).read_bytes()
    else:
        piece = bytes(20 << 20)
    checkpoint = open_checkpoint(write_by_hand(tmp_path, piece, 4, 200, zstd=bomb == "zstd"))
    with pytest.raises(LimitExceeded, match="expansion_ratio"):
        checkpoint["w0"].read()
