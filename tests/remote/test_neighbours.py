"""Chunks that lie side by side share a request, and read as their own library reads them."""

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ckptlens.checkpoint import CorruptCheckpoint, open_checkpoint, stats, verify
from ckptlens.checkpoint._formats.tensorflow.messages import slice_key
from ckptlens.fs import BlockCache, Registry
from ckptlens.fs._backends.archive.joined import JoinedBlob
from ckptlens.fs._internal import REMOTE_IO, BytesBlob, Extent, read_together
from support import cli
from support.dcp import compressed, write_dcp
from support.formats import assert_reads_as
from support.http_server import serve_folder
from support.orbax_files import codec, grid, write_array
from support.tensorflow import entry, write_bundle

VALUES = np.random.default_rng(0).standard_normal((2000, 1536), "f4")
DATA = np.random.default_rng(1).bytes(1 << 20)


class Far(BytesBlob):
    def __init__(self):
        super().__init__(DATA, "far")
        self.is_local, self._io, self.requests = False, REMOTE_IO, []

    def _read(self, offset, length):
        self.requests.append(length)
        return super()._read(offset, length)

    def _read_into(self, offset, view):
        self.requests.append(len(view))
        super()._read_into(offset, view)


@pytest.fixture
def server(tmp_path):
    with serve_folder(tmp_path) as server:
        yield server


def uncached(url):
    return open_checkpoint(url, registry=Registry(cache=BlockCache(max_bytes=0)))


SPANS = st.tuples(st.integers(0, len(DATA) - 50_000), st.integers(0, 50_000))


@given(st.lists(st.tuples(SPANS, st.none() | SPANS, st.booleans()), max_size=40))
def test_a_piece_gets_its_own_bytes_wherever_it_is_said_to_lie(pieces):
    file, got = Far(), {}
    window = file.window(0, file.size)

    def read(number):
        offset, length = pieces[number][0]
        window.read_into(offset, data := bytearray(length))
        got[number] = bytes(data), window.read(offset, length)

    def locate(number):
        true, claimed, is_whole = pieces[number]
        return Extent(window, *(claimed or true), is_whole, has_framing=True)

    read_together(read, range(len(pieces)), locate, REMOTE_IO, 4)
    assert got == {n: (DATA[at : at + size],) * 2 for n, ((at, size), *_) in enumerate(pieces)}


@given(st.lists(st.tuples(st.integers(0, 9000), st.integers(1, 15_000)), min_size=1, max_size=40))
def test_parts_end_to_end_cost_little_more_than_their_bytes(gaps_and_sizes):
    file, spans, end = Far(), [], 0
    for gap, size in gaps_and_sizes:
        spans.append((end + gap, size))
        end += gap + size
    joined = JoinedBlob([file.window(*span) for span in spans])
    assert joined.read() == b"".join(DATA[at : at + size] for at, size in spans)
    assert sum(file.requests) <= 1.1 * joined.size + 18_000 * len(file.requests)
    assert len(file.requests) <= 1 + (end - joined.size) // 8000


@pytest.mark.parametrize("compression", ["gzip", "lzf", None])
def test_a_pass_over_chunked_hdf5_takes_a_request_a_megabyte_or_so(tmp_path, server, compression):
    with h5py.File(tmp_path / "model.h5", "w") as file:
        file.create_dataset("w", data=VALUES, chunks=(125, 128), compression=compression)
    url, stored = f"{server.url}/model.h5", (tmp_path / "model.h5").stat().st_size
    for command in ["stats", url], ["show", url, "w", "--out", tmp_path / "w.npy"]:
        server.reset()
        assert cli.call(*command).returncode == 0
        assert server.request_count <= 18  # For 192 chunks.
        assert 0.9 * stored <= server.bytes_sent <= 1.1 * stored
    assert np.array_equal(np.load(tmp_path / "w.npy"), VALUES)


def test_the_chunks_of_another_dataset_in_between_are_not_fetched(tmp_path, server):
    with h5py.File(tmp_path / "model.h5", "w", rdcc_nbytes=0) as file:
        pair = [file.create_dataset(x, VALUES.shape, "f4", chunks=(10, 1536)) for x in "ab"]
        for start in range(0, len(VALUES), 10):
            for dataset in pair:
                dataset[start : start + 10] = VALUES[start : start + 10]
    variable = uncached(f"{server.url}/model.h5")["a"]
    server.reset()
    assert np.array_equal(variable, VALUES)
    assert server.bytes_sent <= 1.1 * VALUES.nbytes


@pytest.mark.parametrize("compression", ["gzip", None])
def test_row_after_row_fetches_each_chunk_once(tmp_path, server, compression):
    with h5py.File(tmp_path / "model.h5", "w") as file:
        file.create_dataset("w", data=VALUES[:128], chunks=(64, 128), compression=compression)
    variable = open_checkpoint(f"{server.url}/model.h5", registry=Registry())["w"]
    assert np.array_equal([variable[row] for row in range(128)], VALUES[:128])
    assert server.request_count <= 8
    assert server.bytes_sent <= 1.1 * VALUES[:128].nbytes


def test_damage_in_a_run_is_put_down_to_its_chunk(tmp_path, server):
    with h5py.File(tmp_path / "model.h5", "w") as file:
        dataset = file.create_dataset("w", data=VALUES[:64], chunks=(16, 1536), compression=1)
        at = dataset.id.get_chunk_info(2).byte_offset + 5000
    with open(tmp_path / "model.h5", "r+b") as file:
        file.seek(at)
        file.write(bytes(8))
    variable = uncached(f"{server.url}/model.h5")["w"]
    with pytest.raises(CorruptCheckpoint, match=r"the chunk at \[32, 0\]"):
        variable.read()
    assert np.array_equal(variable[:32], VALUES[:32])


@pytest.mark.parametrize("seed", range(3))
def test_random_hdf5_layouts_read_as_h5py_reads_them(tmp_path, server, seed):
    rng = np.random.default_rng(seed)
    with h5py.File(tmp_path / "model.h5", "w", rdcc_nbytes=0) as file:
        for name in range(8):
            shape = rng.integers(4, 30, rng.integers(1, 4)).tolist()
            dataset = file.create_dataset(
                str(name),
                shape,
                rng.choice(["<f4", ">i2", "u1", ">f8"]),
                chunks=tuple(int(rng.integers(2 + size // 6, size + 1)) for size in shape),
                compression=rng.choice(["gzip", "lzf", None]),
                shuffle=rng.random() < 0.5,
                fletcher32=rng.random() < 0.5,
                fillvalue=7,
            )
            chunks = list(dataset.iter_chunks())
            for number in rng.permutation(len(chunks))[: max(len(chunks) * 9 // 10, 1)]:
                dataset[chunks[number]] = rng.integers(0, 99, dataset[chunks[number]].shape)
    url = f"{server.url}/model.h5"
    with h5py.File(tmp_path / "model.h5") as file:
        for name, variable in uncached(url).items():
            assert_reads_as(variable, file[name][...].astype(file[name].dtype.name), slices=8)
    assert verify(url).ok


INNER = [codec("bytes", endian="little"), codec("zstd", level=1), codec("crc32c")]
SHARDED = codec("sharding_indexed", chunk_shape=[100, 128], codecs=INNER)


@pytest.mark.full
@pytest.mark.parametrize(
    ("metadata", "ocdbt"),
    [
        ({"chunks": [100, 128], "compressor": {"id": "zstd"}}, {}),
        ({"chunks": [100, 128], "compressor": {"id": "gzip"}}, {}),
        ({"chunk_grid": grid(100, 128), "codecs": INNER}, {}),
        ({"chunk_grid": grid(2000, 1536), "codecs": [SHARDED]}, {}),
        ({"chunk_grid": grid(200, 256), "codecs": [SHARDED]}, {}),
    ],
)
def test_a_pass_over_zarr_chunks_in_one_file(tmp_path, server, metadata, ocdbt):
    write_array(tmp_path / "item", "w", VALUES, metadata, ocdbt=ocdbt)
    stored = sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file())
    [found] = stats(f"{server.url}/item", registry=Registry()).variables
    assert found.max == VALUES.max()
    assert server.bytes_sent <= 1.1 * stored
    variable = uncached(f"{server.url}/item")["w"]
    server.reset()
    assert np.array_equal(variable, VALUES)
    assert server.request_count <= 20  # For 240 chunks, in the order that threads finished them.
    assert_reads_as(variable, VALUES)


def test_the_slices_of_a_partitioned_variable_share_a_request(tmp_path, server):
    rows = VALUES[:600]
    slices = [((at, 3), (0, 1536)) for at in range(0, 600, 3)]
    pieces = {slice_key(b"w", each): rows[each[0][0] :][:3] for each in slices}
    extra = {b"w": entry("float32", rows.shape, slices=slices)}
    write_bundle(tmp_path / "model", pieces, extra=extra)
    variable = uncached(f"{server.url}/model.index")["w"]
    assert np.array_equal(variable[0], rows[0])
    server.reset()
    assert np.array_equal(variable, rows)
    assert (server.request_count, server.bytes_sent) == (1, rows.nbytes)


@pytest.mark.parametrize("compress", [None, compressed])
def test_a_piece_of_dcp_takes_one_request_once_its_file_is_open(tmp_path, server, compress):
    write_dcp(tmp_path, VALUES, (1, 16), compress=compress)
    variable = open_checkpoint(f"{server.url}/.metadata", registry=Registry())["w"]
    server.reset()
    assert np.array_equal(variable, VALUES)
    assert server.request_count <= 2 * 16 + 2
    assert_reads_as(variable, VALUES)
