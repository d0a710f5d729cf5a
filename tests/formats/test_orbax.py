import json
import shutil

import numpy as np
import pytest
import zstandard

from ckptlens.checkpoint import (
    AccessDenied,
    CorruptCheckpoint,
    LimitExceeded,
    NotFound,
    UnknownFormat,
    UnsupportedFeature,
    open_checkpoint,
    scan,
    verify,
)
from ckptlens.fs import Registry
from ckptlens.fs._backends.archive.checksum import crc
from support.damage import without_safety_net
from support.formats import FIXTURES, case_path, digest, expected
from support.http_server import serve_folder
from support.orbax_files import codec, grid, write_array
from support.random_trees import assert_holds, flatten, random_array, random_shape, random_tree

DTYPES = (
    *("float32", "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float64", "complex64", "complex128", "bfloat16", "int4", "float8_e4m3fn"),
)


@pytest.fixture(autouse=True)
def no_catch_all():
    with without_safety_net:
        yield


@pytest.fixture
def copy(tmp_path):
    return lambda case: shutil.copytree(case_path(f"orbax/{case}"), tmp_path / "copy")


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


def assert_matches(checkpoint, case):
    wanted = {name: x["sha256"] for name, x in expected(f"orbax/{case}")["variables"].items()}
    assert wanted
    assert {name: digest(values) for name, values in checkpoint.read_all().items()} == wanted


@pytest.mark.parametrize(
    ("case", "file"),
    [
        ("ocdbt", "_METADATA"),
        ("ocdbt", "manifest.ocdbt"),
        ("zarr2", "_CHECKPOINT_METADATA"),
        ("aggregate", "checkpoint"),
    ],
)
def test_a_checkpoint_opens_by_one_of_its_files(case, file):
    assert_matches(open_checkpoint(case_path(f"orbax/{case}") / file), case)


@pytest.mark.parametrize("case", ["ocdbt", "ocdbt-zarr3", "zarr2", "zarr3", "aggregate", "codecs"])
def test_a_checkpoint_reads_where_folders_cannot_be_listed(case):
    with serve_folder(FIXTURES) as server:
        url = f"{server.url}/orbax/{case}/item"
        assert_matches(open_checkpoint(url, registry=Registry()), case)


def test_listing_a_database_reads_its_index_and_no_more():
    with serve_folder(FIXTURES) as server:
        open_checkpoint(f"{server.url}/orbax/ocdbt/item/_METADATA", registry=Registry())
        found = [request.path for request in server.requests if request.status < 300]
    # The two descriptions, the receipt, the manifest, the root node, and the data file's size.
    assert 0 < len(found) <= 6, found


def test_strings_and_json_items_are_metadata():
    assert open_checkpoint(case_path("orbax/ocdbt")).metadata["note"] == "text"
    assert open_checkpoint(case_path("orbax/manager")).metadata["config"] == {"lr": 10}


def test_an_aggregate_needs_no_description(copy):
    item = copy("aggregate")
    (item / "_METADATA").unlink()
    assert_matches(open_checkpoint(item), "aggregate")
    assert_matches(open_checkpoint(item / "checkpoint"), "aggregate")
    shutil.rmtree(item / "big")
    with pytest.raises(NotFound, match="'big' is missing"):
        open_checkpoint(item)


class TestManager:
    def step_opened(self, run):
        return open_checkpoint(run)["state.w"][0]

    def test_steps_that_were_not_committed_are_passed_over(self, copy):
        run = copy("manager")
        shutil.copytree(run / "9", run / "12.orbax-checkpoint-tmp-1")
        (run / "11").mkdir()
        assert self.step_opened(run) == 10
        (run / "10/commit_success.txt").unlink()
        assert self.step_opened(run) == 10  # Its metadata says that it was committed.
        edit(run / "10/_CHECKPOINT_METADATA", commit_timestamp_nsecs=None)
        assert self.step_opened(run) == 9
        assert "not finished" in open_checkpoint(run / "10").notes[0]
        (run / "10/_CHECKPOINT_METADATA").unlink()
        assert self.step_opened(run) == 9

    def test_old_steps_with_a_prefix_and_a_default_item_are_found(self, tmp_path):
        for step in (9, 10):
            item = case_path("orbax/manager") / f"{step}/state"
            shutil.copytree(item, tmp_path / f"checkpoint_{step}/default")
        assert open_checkpoint(tmp_path)["w"][0] == 10

    def test_an_item_within_an_item_is_listed(self, copy):
        run = copy("manager")
        shutil.copytree(run / "9/state", run / "10/random/key")
        assert list(open_checkpoint(run)) == ["random.key.w", "state.w"]

    def test_leaves_of_two_items_that_come_to_one_name_are_both_reachable(self, copy):
        run = copy("manager")
        shutil.copytree(run / "9/state", run / "10/a/b")
        shutil.copytree(run / "10/state", run / "10/a.b")
        checkpoint = open_checkpoint(run)
        assert [checkpoint[name][0] for name in ("a.b.w", "a.b.w#2")] == [9, 10]

    def test_a_missing_item_is_named(self, copy):
        run = copy("manager")
        shutil.rmtree(run / "10/state")
        with pytest.raises(NotFound, match="state"):
            open_checkpoint(run)

    def test_scan_finds_each_step_once(self):
        found = scan(case_path("orbax/manager")).checkpoints
        assert [each.uri.rsplit("/", 1)[1] for each in found] == ["9", "10"]

    def test_other_numbered_folders_are_not_steps(self, tmp_path):
        (tmp_path / "1/logs").mkdir(parents=True)
        with pytest.raises(UnknownFormat):
            open_checkpoint(tmp_path)


class TestChunks:
    def test_a_lost_chunk_is_never_read_as_zeros(self, copy):
        item = copy("zarr2")
        (item / "params.table/1.0").unlink()
        with pytest.raises(CorruptCheckpoint, match=r"lacks its chunk '1\.0'"):
            open_checkpoint(item)
        table = open_checkpoint(item, partial=True)["params.table"]
        assert table[0].shape == (6,)
        with pytest.raises(CorruptCheckpoint, match=r"chunk \[1, 0\] is missing"):
            table.read()

    def test_fill_values_are_noted_where_the_writer_left_chunks_out(self):
        assert "fill value" in open_checkpoint(case_path("orbax/codecs")).notes[0]
        assert not open_checkpoint(case_path("orbax/zarr3")).notes

    def test_a_chunk_that_a_shard_lacks_is_lost_if_all_were_stored(self, copy):
        item = copy("codecs")
        edit(item / "_METADATA", store_array_data_equal_to_fill_value=True)
        with pytest.raises(CorruptCheckpoint, match="is missing"):
            open_checkpoint(item, partial=True)["sharded"].read()

    def test_a_shards_index_is_held_to_its_checksum(self, copy):
        item = copy("zarr3")
        flip(item / "params.kernel/c/0/0", -6)
        with pytest.raises(CorruptCheckpoint, match="CRC-32C"):
            open_checkpoint(item)["params.kernel"][0]

    @pytest.mark.parametrize(
        ("changes", "error", "words"),
        [
            ({"compressor": {"id": "blosc"}}, UnsupportedFeature, "blosc"),
            ({"filters": [{"id": "delta"}]}, UnsupportedFeature, "delta"),
            ({"dtype": "|S4"}, UnsupportedFeature, "S4"),
            ({"compressor": None}, CorruptCheckpoint, "needs 20"),
            ({"shape": [4], "chunks": [4]}, CorruptCheckpoint, "over 16 bytes"),
            ({"chunks": [1 << 40]}, LimitExceeded, "expand"),
            ({"shape": [1 << 40], "chunks": [1 << 40]}, LimitExceeded, "expand"),
        ],
    )
    def test_one_unreadable_array_hides_no_other(self, changes, error, words, copy):
        item = copy("zarr2")
        edit(item / "moments.0/.zarray", **changes)
        checkpoint = open_checkpoint(item)
        assert checkpoint["step"].read() == 7
        with pytest.raises(error, match=words):
            checkpoint["moments.0"].read()

    def test_a_small_file_cannot_claim_millions_of_absent_chunks(self, copy):
        item = copy("zarr2")
        edit(item / "_METADATA", store_array_data_equal_to_fill_value=False)
        edit(item / "moments.0/.zarray", shape=[9_000_000], chunks=[1], fill_value=0)
        with pytest.raises(LimitExceeded, match="its chunks"):
            open_checkpoint(item)["moments.0"].read()

    def test_arrays_cannot_each_claim_just_under_that(self, copy):
        item = copy("zarr2")
        edit(item / "_METADATA", store_array_data_equal_to_fill_value=False)
        edit(item / "moments.0/.zarray", shape=[50_000], chunks=[1], fill_value=0)
        shutil.copytree(item / "moments.0", item / "another")
        checkpoint = open_checkpoint(item)
        assert checkpoint["moments.0"][-1] == 0
        with pytest.raises(LimitExceeded, match="its chunks"):
            checkpoint["another"][-1]
        assert checkpoint["step"].read() == 7

    def test_an_array_counts_against_that_once_however_often_it_is_read(self, copy):
        item = copy("zarr2")
        edit(item / "_METADATA", store_array_data_equal_to_fill_value=False)
        edit(item / "moments.0/.zarray", shape=[2], chunks=[40 << 20], fill_value=0)
        (item / "moments.0/0").unlink()
        checkpoint = open_checkpoint(item)
        for _ in range(3):
            assert checkpoint.read_all("moments.0")["moments.0"].tolist() == [0, 0]

    def test_a_key_may_end_in_a_slash(self, copy):
        item = copy("zarr2")
        tree = (item / "_METADATA").read_text()
        assert '"key": "step"' in tree
        (item / "_METADATA").write_text(tree.replace('"key": "step"', '"key": "step/"'))
        assert open_checkpoint(item)["step"].read() == 7

    def test_verify_refuses_a_bomb(self, copy):
        item = copy("zarr2")
        edit(item / "moments.0/.zarray", shape=[100 << 20], chunks=[100 << 20])
        with zstandard.open(item / "moments.0/0", "wb") as file:
            for _ in range(400):
                file.write(bytes(1 << 20))
        with pytest.raises(LimitExceeded, match="expand"):
            verify(item)

    def test_a_large_chunk_streams_in_one_pass(self, copy):
        item = copy("zarr2")
        values = np.random.default_rng(0).integers(0, 99, (3000, 1000)).astype("float32")
        edit(item / "params.kernel/.zarray", shape=values.shape, chunks=values.shape)
        stored = (item / "params.kernel/0.0").write_bytes(zstandard.compress(values.tobytes(), 1))
        with serve_folder(item.parent) as server:
            kernel = open_checkpoint(f"{server.url}/copy", registry=Registry())["params.kernel"]
            parts = [kernel[index] for index in kernel.iter_chunks(1 << 20, ordered=False)]
            assert server.bytes_sent < 1.2 * stored
        assert max(part.nbytes for part in parts) <= 1 << 20
        assert np.array_equal(np.concatenate(parts), values)


class TestMalformedJson:
    @pytest.mark.parametrize(
        ("leaves", "words"),
        [
            ([], "tree_metadata holds the unexpected value"),
            ({"w": {"value_metadata": {}}}, "value_metadata lacks the key 'value_type'"),
            ({"w": {"value_metadata": {"value_type": "scalar"}}}, "w lacks the key 'key_metadata'"),
        ],
    )
    def test_a_tree_is_refused_with_the_key_at_fault(self, leaves, words, copy):
        item = copy("zarr2")
        edit(item / "_METADATA", tree_metadata=leaves)
        with pytest.raises(CorruptCheckpoint, match=f"_METADATA: {words}"):
            open_checkpoint(item)

    @pytest.mark.parametrize(
        ("file", "changes", "words"),
        [
            (".zarray", {"shape": [True]}, "shape holds the unexpected value True"),
            (".zarray", {"shape": [-1]}, "is not a shape"),
            (".zarray", {"chunks": [0]}, "cannot make up shape"),
            (".zarray", {"order": "K"}, "order holds the unexpected value 'K'"),
            (".zarray", {"compressor": {}}, "compressor lacks the key 'id'"),
            (".zarray", {"dtype": "<f5"}, "<f5"),
            (".zarray", {"fill_value": "many"}, "many is no float32 fill value"),
            (".zarray", {"dtype": "<c8", "fill_value": 1}, "is not a pair"),
            ("zarr.json", {"chunk_grid": "regular"}, "lacks the key 'chunk_shape'"),
            ("zarr.json", {"codecs": []}, "no codec that lays it out"),
            ("zarr.json", {"codecs": ["transpose", "bytes"]}, "transpose lacks the key 'order'"),
            ("zarr.json", {"codecs": [codec("bytes", endian="mixed")]}, "endian holds"),
            ("zarr.json", {"codecs": ["sharding_indexed"]}, "lacks the key 'chunk_shape'"),
        ],
    )
    def test_an_array_is_refused_and_hides_no_other(self, file, changes, words, copy):
        item = copy("zarr2" if file == ".zarray" else "zarr3")
        edit(item / "moments.0" / file, **changes)
        assert open_checkpoint(item, partial=True)["step"].read() == 7
        with pytest.raises(CorruptCheckpoint, match=f"moments.0.*{words}"):
            open_checkpoint(item)["moments.0"].read()


class TestOcdbt:
    def values_file(self, item):
        urls = [url for url in open_checkpoint(item).files if "process_0" in url]
        return item / urls[0].split("/copy/")[1]

    def sealed(self, magic, body):
        data = bytes.fromhex(magic) + (len(body) + 18).to_bytes(8, "little") + b"\0\0" + body
        return data + crc("CRC-32C", data).to_bytes(4, "little")

    def write(self, folder, root, path=b"node", height=0):
        files = bytes([1, len(path), 0]) + path
        version = bytes([1, 1, height, 0, 0, len(root) + 18])
        manifest = self.sealed("0cdb3a2a", bytes(21) + files + version)
        (folder / "manifest.ocdbt").write_bytes(manifest)
        (folder / "node").write_bytes(self.sealed("0cdb20de", root))
        return folder

    def test_the_manifest_and_the_nodes_are_held_to_their_checksums(self, copy):
        item = copy("ocdbt")
        [root] = (item / "d").iterdir()
        for path in (item / "manifest.ocdbt", root):
            flip(path, 40)
            with pytest.raises(CorruptCheckpoint, match="CRC-32C"):
                open_checkpoint(item)
            flip(path, 40)

    def test_verify_covers_the_index_of_each_process(self, copy):
        item = copy("ocdbt")
        assert verify(item).ok
        flip(item / "ocdbt.process_0/manifest.ocdbt", 40)
        assert "CRC-32C" in str(verify(item).problems)

    def test_a_data_file_that_is_cut_or_missing_is_a_problem(self, copy):
        item = copy("ocdbt")
        path = self.values_file(item)
        path.write_bytes(path.read_bytes()[:500])
        with pytest.raises(CorruptCheckpoint, match="only 500 bytes"):
            open_checkpoint(item)
        path.unlink()
        with pytest.raises(NotFound, match=path.name):
            open_checkpoint(item)
        assert open_checkpoint(item, partial=True)["step"].read() == 7

    def test_databases_that_were_never_joined_are_read(self, copy):
        item = copy("ocdbt")
        (item / "manifest.ocdbt").unlink()
        assert_matches(open_checkpoint(item), "ocdbt")

    def test_a_data_file_cannot_lie_outside_the_folder(self, tmp_path):
        with pytest.raises(AccessDenied):
            open_checkpoint(self.write(tmp_path, bytes(3), b"../node"))

    def test_a_node_cannot_be_its_own_child(self, tmp_path):
        root = bytes([1, 1, 4, 0, *b"node", 1, 0, 0, 0, 0, 14 + 18])
        with pytest.raises(CorruptCheckpoint, match="more than one parent"):
            open_checkpoint(self.write(tmp_path, root, height=1))

    @pytest.mark.parametrize(
        ("root", "words"),
        [
            (b"", "runs past its end"),
            (b"\0\x80", "number that does not end"),
            (b"\1\0\0", "height 1, not 0"),
            (bytes([0, 0, 1, 1, *b"k", 1, 1, 5, 0]), "refers to file 5"),
        ],
    )
    def test_a_malformed_node_is_explained(self, root, words, tmp_path):
        with pytest.raises(CorruptCheckpoint, match=words):
            open_checkpoint(self.write(tmp_path, root))

    def test_a_small_node_cannot_claim_many_keys(self, tmp_path):
        with pytest.raises(LimitExceeded):
            open_checkpoint(self.write(tmp_path, b"\0\0\xff\xff\xff\x7f"))


@pytest.mark.full
@pytest.mark.parametrize("seed", range(8))
def test_random_trees_read_back_as_orbax_reads_them(seed, tmp_path):
    import jax
    import orbax.checkpoint as ocp

    rng = np.random.default_rng(seed)
    tree = random_tree(rng, DTYPES, smallest=1) | {"zeros": np.zeros((6, 4), "float32")}
    tree["on_device"] = jax.numpy.asarray(random_array(rng, "float32", (12, 8)))
    cut_up = jax.tree.map(lambda _: ocp.SaveArgs(chunk_byte_size=96 if seed & 4 else None), tree)
    handler = ocp.PyTreeCheckpointHandler(use_ocdbt=bool(seed & 1), use_zarr3=bool(seed & 2))
    saver = ocp.Checkpointer(handler)
    saver.save(tmp_path / "item", args=ocp.args.PyTreeSave(tree, save_args=cut_up))
    assert_holds(open_checkpoint(tmp_path / "item"), flatten(saver.restore(tmp_path / "item"), "."))
    assert verify(tmp_path / "item").ok


@pytest.mark.full
@pytest.mark.parametrize("use_ocdbt", [False, True])
def test_an_array_saved_by_itself_is_called_tensor(use_ocdbt, tmp_path):
    import orbax.checkpoint as ocp

    saver = ocp.Checkpointer(ocp.PyTreeCheckpointHandler(use_ocdbt=use_ocdbt))
    saver.save(tmp_path / "item", np.arange(3))
    assert_holds(open_checkpoint(tmp_path / "item"), {"tensor": np.arange(3)})


def random_layout(rng, shape):
    def sides(most):
        return rng.integers(1, most + 1, len(shape))

    def some(*codecs):
        return [each for each in codecs if rng.random() < 0.5]

    compressor = str(rng.choice(["zstd", "gzip"]))
    if rng.random() < 0.3:
        return {
            "chunks": (sides(5) + 1).tolist(),
            "order": str(rng.choice(["C", "F"])) if len(shape) > 1 else "C",
            "compressor": {"id": compressor} if rng.random() < 0.7 else None,
            "dimension_separator": str(rng.choice([".", "/"])),
        }
    outer, inner = (rng.permutation(len(shape)) for _ in range(2))
    codecs = [
        codec("transpose", order=inner.tolist()),
        codec("bytes", endian=str(rng.choice(["little", "big"]))),
        *some(codec("crc32c"), codec(compressor, level=1), codec("crc32c")),
    ]
    chunk = sides(3) + 1
    if rng.random() < 0.6:
        sharding = codec(
            "sharding_indexed",
            chunk_shape=chunk[outer].tolist(),
            codecs=codecs,
            index_codecs=[codec("bytes", endian="little"), *some(codec("crc32c"))],
            index_location=str(rng.choice(["start", "end"])),
        )
        codecs, chunk = [codec("transpose", order=outer.tolist()), sharding], chunk * sides(3)
    keys = codec(str(rng.choice(["default", "v2"])), separator=str(rng.choice([".", "/"])))
    return {"chunk_grid": grid(*chunk.tolist()), "codecs": codecs, "chunk_key_encoding": keys}


@pytest.mark.full
@pytest.mark.parametrize(
    "ocdbt",
    [
        None,
        {"max_decoded_node_bytes": 400, "max_inline_value_bytes": 30},
        {"max_decoded_node_bytes": 150, "max_inline_value_bytes": 0, "compression": None},
        {"manifest_kind": "numbered", "version_tree_arity_log2": 1},
    ],
)
@pytest.mark.parametrize("store_all", [False, True])
def test_random_layouts_read_back_as_tensorstore_reads_them(ocdbt, store_all, tmp_path):
    rng = np.random.default_rng(list(f"{ocdbt}{store_all}".encode()))
    arrays = {}
    for dtype in DTYPES:
        values = random_array(rng, dtype, random_shape(rng, 1))
        layout = random_layout(rng, values.shape)
        layout["fill_value"] = {"b": True, "c": [1.0, "NaN"]}.get(values.dtype.kind, 3)
        region = ... if store_all else tuple(slice(size // 2 + 1) for size in values.shape)
        name = f"layer.{dtype}"
        options = {"ocdbt": ocdbt, "region": region, "store_all": store_all}
        arrays[name] = write_array(tmp_path, name, values, layout, **options)
    assert_holds(open_checkpoint(tmp_path), arrays)
    assert verify(tmp_path).ok
    # From afar, the chunks in a file share requests. Numbered manifests would need a listing.
    if ocdbt is not None and "manifest_kind" not in ocdbt:
        with serve_folder(tmp_path.parent) as server:
            assert_holds(open_checkpoint(f"{server.url}/{tmp_path.name}"), arrays)
            assert verify(f"{server.url}/{tmp_path.name}").ok
