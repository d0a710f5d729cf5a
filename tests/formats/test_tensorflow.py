"""V2 bundles and V1 tables: traffic, damage, and what the recorded cases do not reach."""

import shutil
import struct
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from ckptlens.checkpoint import (
    CorruptCheckpoint,
    FileChanged,
    LimitExceeded,
    NotFound,
    UnsupportedFeature,
    open_checkpoint,
)
from ckptlens.checkpoint._encodings.varints import VarintBlob
from ckptlens.checkpoint._formats.tensorflow.messages import slice_key
from ckptlens.fs import Registry
from ckptlens.fs._backends.blob import BytesBlob
from support import tensorflow as build
from support.formats import FIXTURES, assert_reads_as
from support.http_server import serve_folder, without_headers
from support.tensorflow import cut, entry, flip, write_bundle, write_v1

pytestmark = pytest.mark.usefixtures("no_safety_net")

CASES = FIXTURES / "tensorflow"
ROWS = np.arange(60, dtype="f4").reshape(6, 10)
WORDS = np.array([b"one", b"", b"three"], object)


def layers(count):
    return {f"layer_{number}/kernel": ROWS + number for number in range(count)}


def shard(prefix, number=0, count=1):
    return Path(f"{prefix}.data-{number:05}-of-{count:05}")


def run_checks(checkpoint):
    return [check.run() for check in checkpoint._listing.checks]


@pytest.mark.parametrize(("variables", "shards"), [(291, 1), (291, 64), (9000, 3)])
def test_a_bundle_lists_over_http_in_four_requests(variables, shards, tmp_path):
    write_bundle(tmp_path / "model", layers(variables), shards=shards)
    with serve_folder(tmp_path) as server:
        checkpoint = open_checkpoint(f"{server.url}/model", registry=Registry())
        assert server.request_count <= 4
        assert len(checkpoint) == variables
        stored = sum(path.stat().st_size for path in tmp_path.iterdir())
        assert (len(checkpoint.files), checkpoint._listing.origin.stored_bytes) == (
            shards + 1,
            stored,
        )


def test_a_row_costs_a_small_part_of_its_tensor(tmp_path):
    table = np.random.default_rng(0).random((4000, 512), "f4")
    write_bundle(tmp_path / "v2", {"table": table})
    write_v1(tmp_path / "v1", {"table": table})
    for name in "v2", "v1":
        with serve_folder(tmp_path) as server:
            checkpoint = open_checkpoint(f"{server.url}/{name}", registry=Registry())
            assert server.request_count <= 4
            assert server.bytes_sent < 256_000
            server.reset()
            assert np.array_equal(checkpoint["table"][2500], table[2500])
            assert server.bytes_sent < 256_000


@pytest.mark.parametrize("number", [0, 1, 2])
def test_a_missing_shard_is_named_and_leaves_the_others_readable(number, tmp_path):
    prefix = write_bundle(tmp_path / "model", layers(3), shards=3)
    shard(prefix, number, 3).unlink()
    with pytest.raises(NotFound, match=shard(prefix, number, 3).name):
        open_checkpoint(prefix)
    checkpoint = open_checkpoint(prefix, partial=True)
    assert checkpoint[f"layer_{(number + 1) % 3}/kernel"][0, 0] == (number + 1) % 3
    with pytest.raises(NotFound, match="is missing"):
        checkpoint[f"layer_{number}/kernel"].read()


def test_one_byte_cut_from_any_shard_shows_at_open_whichever_tensor_is_last(tmp_path):
    arrays = layers(400)
    arrays = {name: arrays[name] for name in np.random.default_rng(0).permutation(list(arrays))}
    prefix = write_bundle(tmp_path / "model", arrays, shards=130)
    for number in 0, 32, 129:
        whole = shard(prefix, number, 130).read_bytes()
        cut(shard(prefix, number, 130), -1)
        with pytest.raises(CorruptCheckpoint, match=f"{len(whole):,}, .* only {len(whole) - 1:,}"):
            open_checkpoint(prefix)
        shard(prefix, number, 130).write_bytes(whole)


def test_over_http_the_last_shard_is_checked_at_open_and_the_rest_later(tmp_path):
    prefix = write_bundle(tmp_path / "model", layers(3), shards=3)
    shard(prefix, 0, 3).unlink()
    cut(shard(prefix, 1, 3), 9)
    with serve_folder(tmp_path) as server:
        checkpoint = open_checkpoint(f"{server.url}/model", registry=Registry())
        for number, error in enumerate([NotFound, CorruptCheckpoint]):
            with pytest.raises(error, match=shard(prefix, number, 3).name):
                checkpoint[f"layer_{number}/kernel"][0]
            with pytest.raises(error, match=shard(prefix, number, 3).name):
                checkpoint._listing.checks[1 + number].run()
        shard(prefix, 2, 3).unlink()
        with pytest.raises(NotFound, match="00002-of-00003"):
            open_checkpoint(f"{server.url}/model", registry=Registry())


@pytest.mark.parametrize("fault", [None, without_headers("ETag", "Last-Modified")])
def test_a_bundle_saved_again_since_its_listing_gives_no_mixed_values(fault, tmp_path):
    write_bundle(tmp_path / "model", layers(3), shards=3)
    with serve_folder(tmp_path, fault=fault) as server:
        checkpoint = open_checkpoint(f"{server.url}/model", registry=Registry())
        assert checkpoint["layer_0/kernel"][0, 1] == 1
        write_bundle(tmp_path / "model", {"a": -ROWS, "b": -ROWS, "c": -ROWS} | layers(3), shards=3)
        with pytest.raises(FileChanged):
            checkpoint["layer_1/kernel"][0]


@pytest.mark.parametrize("values", [ROWS[:1], WORDS], ids=["numbers", "strings"])
def test_every_flipped_byte_of_a_tensor_is_caught(values, tmp_path):
    prefix = write_bundle(tmp_path / "model", {"w": values})
    for offset in range(shard(prefix).stat().st_size):
        flip(shard(prefix), offset)
        with pytest.raises(CorruptCheckpoint, match=r"'w'.*damaged"):
            open_checkpoint(prefix)["w"].read()
        flip(shard(prefix), offset)


@pytest.mark.parametrize("snappy", [False, True])
def test_every_flipped_byte_of_an_index_block_is_caught(snappy, tmp_path):
    prefix = write_bundle(tmp_path / "model", layers(2), per_block=2, snappy=lambda _: snappy)
    index = Path(f"{prefix}.index")
    for offset in range(index.stat().st_size - 48):
        flip(index, offset)
        with pytest.raises(CorruptCheckpoint, match="checksum"):
            open_checkpoint(index)
        flip(index, offset)


def test_a_variant_is_listed_and_verified_but_not_read(tmp_path):
    prefix = shutil.copytree(CASES / "iterator", tmp_path / "run") / "ckpt"
    [state] = open_checkpoint(prefix).select("iterator/*")
    assert state._verify()
    with pytest.raises(UnsupportedFeature, match="variant"):
        state.read()
    flip(shard(prefix), shard(prefix).read_bytes().index(b"tensorflow::Iterator"))
    with pytest.raises(CorruptCheckpoint, match="checksum"):
        open_checkpoint(prefix)[state.name]._verify()


def test_a_type_from_the_future_is_listed_and_hides_nothing(tmp_path):
    prefix = write_bundle(tmp_path / "model", {"w": ROWS}, extra={b"new": entry(77, [2], size=8)})
    checkpoint = open_checkpoint(prefix)
    assert_reads_as(checkpoint["w"], ROWS)
    with pytest.raises(UnsupportedFeature, match="type77"):
        checkpoint["new"].read()


def test_an_entry_may_reorder_repeat_and_add_fields(tmp_path):
    field = build.field
    crc = b"\x35" + struct.pack("<I", build.masked_crc(ROWS[1].tobytes()))
    unknown = field(300, b"later") + build.varint(9 << 3 | 1) + bytes(8)
    value = crc + field(4, 999) + field(5, 40) + unknown + field(2, build.shape_message([10]))
    extra = {b"x": value + field(1, 1) + field(4, 40)}
    checkpoint = open_checkpoint(write_bundle(tmp_path / "model", {"w": ROWS}, extra=extra))
    assert_reads_as(checkpoint["x"], ROWS[1])


def test_strings_that_share_bytes_are_refused(tmp_path):
    extra = {b"x": entry("string", [3], offset=1, size=9)}
    with pytest.raises(CorruptCheckpoint, match="two entries claim byte 1"):
        open_checkpoint(write_bundle(tmp_path / "model", {"w": WORDS}, extra=extra))


def test_a_slice_of_another_rank_is_refused(tmp_path):
    extra = {b"w": entry("float32", [6, 10], slices=[((0, 6),)])}
    with pytest.raises(CorruptCheckpoint, match="'w' has rank 2, but a slice of 1"):
        open_checkpoint(write_bundle(tmp_path / "model", {}, extra=extra))["w"].read()


def test_names_that_are_not_text_or_look_like_slice_keys_are_reachable(tmp_path):
    prefix = write_bundle(tmp_path / "model", {b"\xff": ROWS, b"\0odd": ROWS + 1, "w": ROWS})
    checkpoint = open_checkpoint(prefix)
    assert checkpoint["\\xff"][0, 0] + 1 == checkpoint["\0odd"][0, 0] == 1


def sliced(prefix, name, whole, starts, listed=None):
    """`whole` in bands of three rows. `listed` are the bands that the variable's entry claims."""
    rest = tuple((0, size) for size in whole.shape[1:])
    pieces = {slice_key(name, ((at, 3), *rest)): whole[at : at + 3] for at in starts}
    slices = [((at, 3), *rest) for at in listed or starts]
    extra = {name: entry(whole.dtype.name, whole.shape, slices=slices)}
    return open_checkpoint(write_bundle(prefix, pieces, extra=extra))


def test_partitioned_strings_are_joined_and_sized(tmp_path):
    whole = np.concatenate([WORDS, WORDS[::-1]])
    [variable] = sliced(tmp_path / "model", b"a\0\xff", whole, [0, 3]).values()
    assert_reads_as(variable, whole)
    assert variable.nbytes == shard(tmp_path / "model").stat().st_size


@pytest.mark.parametrize(
    ("starts", "listed", "message"),
    [([0], None, "hold 30 elements"), ([0, 2], None, "overlap"), ([0], [0, 3], "no entry for")],
)
def test_slices_that_do_not_make_up_the_variable_are_refused(starts, listed, message, tmp_path):
    with pytest.raises(CorruptCheckpoint, match=message):
        sliced(tmp_path / "model", b"w", ROWS, starts, listed)["w"][0]


@pytest.mark.parametrize(
    ("extra", "error", "message"),
    [
        ({b"x": entry("float32", [6, 10], size=239)}, CorruptCheckpoint, "does not fit the 239"),
        ({b"x": entry("string", [10**12], size=9)}, CorruptCheckpoint, "does not fit the 9"),
        ({b"x": entry("int8", [10**12], size=10**12)}, CorruptCheckpoint, "stopped early"),
        ({b"x": entry("int8", [-1, 0])}, CorruptCheckpoint, "dimension of -1"),
        ({b"x": entry("int8", [1] * 40, size=1)}, LimitExceeded, "rank"),
        ({b"x": entry("float32", [6, 10], 5, size=240)}, CorruptCheckpoint, "in data shard 5"),
        ({b"": build.header(2**30)}, LimitExceeded, "shards"),
        ({b"": build.header(min_consumer=2)}, UnsupportedFeature, "bundle version 2"),
        ({b"": b"\x08\x01"}, CorruptCheckpoint, "bundle header"),
        ({b"x": b"\x08\x01\x20\x80"}, CorruptCheckpoint, "number that does not end"),
        ({b"x": b"\x08\x01\x12\x09"}, CorruptCheckpoint, "field 2 runs past the end"),
        ({b"x": b"\x08\x01\x22\x00"}, CorruptCheckpoint, "field 4 has the wrong wire type"),
        ({b"x": b"\x0f\x01"}, CorruptCheckpoint, "no known wire type"),
    ],
)
def test_an_index_that_makes_no_sense_is_refused(extra, error, message, tmp_path):
    with pytest.raises(error, match=message):
        open_checkpoint(write_bundle(tmp_path / "model", {"w": ROWS}, extra=extra))


def hostile_tables():
    start = build.block([(b"", build.header())])
    empty = entry("int8", [0])
    growing = b"".join(
        build.varint(50_000 + at) + b"\x01" + build.varint(len(empty)) + b"a" + empty
        for at in range(20_000)
    )
    long_keys = build.block([(b"a" * 50_000, empty)])[:-8] + growing + struct.pack("<II", 0, 1)
    for message, block, compression in [
        ("snappy cannot fit", build.varint(2**32 - 1) + b"\0a", 1),
        ("not valid snappy", b"\x10\x01\xff\xff", 1),
        ("unknown compression", start, 2),
        ("out of order", build.block([(b"a", empty)] * 2), 0),
        ("keys repeat too much", long_keys, 0),
        ("smaller than its restart points", struct.pack("<I", 9), 0),
        ("does not fit its block", b"\0\x01\x7fa" + struct.pack("<II", 0, 1), 0),
        ("number that does not end", b"\xff" * 11 + struct.pack("<II", 0, 1), 0),
    ]:
        table = build.table_of_blocks([(b"", start, 0), (b"z", block, compression)])
        yield pytest.param(table, message, id=message)
    repeats = build.table_of_blocks([(b"", start, 0)], lambda found: [*found, (b"z", found[0][1])])
    yield pytest.param(repeats, "runs past byte", id="overlapping blocks")


@pytest.mark.parametrize(("table", "message"), list(hostile_tables()))
def test_a_hostile_table_is_refused(table, message, tmp_path):
    (tmp_path / "model.index").write_bytes(table)
    with pytest.raises((CorruptCheckpoint, LimitExceeded, UnsupportedFeature), match=message):
        open_checkpoint(tmp_path / "model")


@pytest.mark.parametrize("snappy", [False, True])
def test_v1_varints_read_in_slices_across_spans(snappy, tmp_path):
    rng = np.random.default_rng(0)
    arrays = {
        "wide": rng.integers(-(2**63), 2**63, (150, 100)) >> rng.integers(0, 64, (150, 100)),
        "narrow": rng.integers(-200, 200, (90, 200), "i4"),
        "half": rng.normal(size=(300, 200)).astype("f2"),
    }
    checkpoint = open_checkpoint(write_v1(tmp_path / "model", arrays, snappy=lambda _: snappy))
    for name, array in arrays.items():
        assert_reads_as(checkpoint[name], array, slices=8)
        assert checkpoint[name]._verify()


@pytest.mark.parametrize("packed", [b"\x01\x80", b"\x80" * 10 + b"\x01", b"\x80" * 70_000], ids=len)
def test_a_varint_that_does_not_end_is_refused(packed):
    with pytest.raises(CorruptCheckpoint, match="'w' has a number that does not end"):
        VarintBlob(BytesBlob(packed, "model"), 4, "model: 'w'")


def test_a_large_v1_variable_streams_in_bounded_memory(tmp_path):
    path = write_v1(tmp_path / "model", {"w": np.ones((4000, 2000), "f4")})
    tracemalloc.start()
    try:
        variable = open_checkpoint(path)["w"]
        total = sum(float(variable[chunk].sum()) for chunk in variable.iter_chunks(1 << 20))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert total == variable.size
    assert peak < variable.nbytes / 4


@pytest.mark.parametrize("dtype", ["f4", "i4"])
@pytest.mark.parametrize("size", [100, 200_000])
def test_a_flipped_v1_value_is_caught_by_reading_streaming_and_verifying(size, dtype, tmp_path):
    path = write_v1(tmp_path / "model", {"w": np.full(size, 2, dtype)}, per_block=1)
    flip(path, path.stat().st_size // 2)

    def stream(variable):
        return [variable[chunk] for chunk in variable.iter_chunks(100_000)]

    for job in np.asarray, stream, lambda variable: variable._verify():
        with pytest.raises(CorruptCheckpoint, match="checksum"):
            job(open_checkpoint(path)["w"])
    with pytest.raises(CorruptCheckpoint, match="checksum"):
        run_checks(open_checkpoint(path))


def test_a_cut_off_v1_file_still_lists_if_asked_to(tmp_path):
    path = write_v1(tmp_path / "model", {"w": ROWS})
    cut(path, 200)
    with pytest.raises(CorruptCheckpoint, match="stopped early"):
        open_checkpoint(path)
    variable = open_checkpoint(path, partial=True)["w"]
    assert variable.shape == ROWS.shape
    with pytest.raises(CorruptCheckpoint, match="stopped early"):
        variable.read()


def test_a_missing_v1_shard_is_named_and_its_slices_are_not_made_up(tmp_path):
    folder = shutil.copytree(CASES / "v1-sharded", tmp_path / "run")
    (folder / "model.ckpt-500-00000-of-00002").unlink()
    with pytest.raises(NotFound, match="00000-of-00002' is missing"):
        open_checkpoint(folder)
    checkpoint = open_checkpoint(folder, partial=True)
    assert checkpoint["dense/bias"].read().shape == (3,)
    with pytest.raises(CorruptCheckpoint, match="pieces hold 4 elements"):
        checkpoint["part"].read()


def test_v1_shards_that_disagree_are_refused(tmp_path):
    for number in 0, 1:
        write_v1(tmp_path / f"model-0000{number}-of-00002", {"w": ROWS[number:]})
    with pytest.raises(CorruptCheckpoint, match="different saves"):
        open_checkpoint(tmp_path / "model")


@pytest.mark.parametrize("dtype", ["f4", "i8"])
def test_v1_values_must_fill_their_shape(dtype, tmp_path):
    path = write_v1(tmp_path / "model", {"w": ROWS.astype(dtype)}, shapes={"w": (10**6, 10**6)})
    with pytest.raises(CorruptCheckpoint, match="has 60 values"):
        open_checkpoint(path)["w"].read()


def random_tensors(tf, rng, dtypes, shards):
    """Whole arrays by name, and for each shard its (name, slice specification, tensor)s."""
    arrays, parts = {}, [[] for _ in range(shards)]
    for number in range(40):
        dtype = tf.as_dtype(str(rng.choice(dtypes)))
        shape = rng.integers(1, 9, rng.integers(0, 4)).tolist()
        if number < 4:
            shape = [int(rng.integers(8200, 20_000)), 7]  # Keys of three bytes, and large blocks.
        count = int(np.prod(shape))
        if dtype == tf.string:
            array = np.array([rng.bytes(size) for size in rng.integers(0, 140, count)], object)
        elif dtype == tf.bool:
            array = rng.random(count) < 0.5
        else:
            array = np.frombuffer(rng.bytes(count * dtype.size), dtype.as_numpy_dtype)
        name = "/".join(rng.choice(["a", "layer", "é"], rng.integers(1, 4))) + f"_{number}"
        array = arrays[name] = array.reshape(shape)
        axis = int(rng.integers(len(shape))) if shape else None
        if axis is None or shape[axis] < shards or rng.random() < 0.4:
            parts[number % shards].append((name, "", tf.constant(array, dtype)))
            continue
        for part, rows in zip(parts, np.array_split(range(shape[axis]), shards), strict=True):
            extents = [f"{rows[0]},{len(rows)}" if at == axis else "-" for at in range(len(shape))]
            specification = f"{' '.join(map(str, shape))} {':'.join(extents)}"
            part.append((name, specification, tf.constant(array.take(rows, axis), dtype)))
    return arrays, [list(zip(*part, strict=True)) for part in parts]


@pytest.mark.full
@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("seed", range(6))
def test_random_checkpoints_from_tensorflow_read_back_bit_for_bit(version, seed, tmp_path):
    import tensorflow as tf

    dtypes = "bool string int8 int16 int32 int64 uint8 uint16 half float32 float64 complex64 "
    dtypes += "complex128" if version == 1 else "complex128 uint32 uint64 bfloat16 float8_e5m2"
    shards, prefix = seed % 3 + 1, str(tmp_path / "model")
    arrays, parts = random_tensors(tf, np.random.default_rng(seed), dtypes.split(), shards)
    names = [f"{prefix}-{number:05}-of-{shards:05}" for number in range(shards)]
    for name, (keys, slices, tensors) in zip(names, parts, strict=True):
        if version == 1:
            tf.raw_ops.SaveSlices(
                filename=name, tensor_names=keys, shapes_and_slices=slices, data=tensors
            )
        else:
            tf.raw_ops.SaveV2(
                prefix=name, tensor_names=keys, shape_and_slices=slices, tensors=tensors
            )
    if version == 2:
        tf.raw_ops.MergeV2Checkpoints(checkpoint_prefixes=names, destination_prefix=prefix)

    checkpoint = open_checkpoint(prefix)
    assert set(checkpoint) == set(arrays)
    for name, array in arrays.items():
        assert_reads_as(checkpoint[name], array)
        assert checkpoint[name]._verify()
    assert set(run_checks(checkpoint)) == {True}


@pytest.mark.full
@pytest.mark.parametrize("max_shard_size", [2000, 5000])  # Much less, and the policy hangs.
def test_a_nested_module_cut_by_max_shard_size_policy_reads_back(max_shard_size, tmp_path):
    import tensorflow as tf

    rng = np.random.default_rng(max_shard_size)
    tree = {
        f"block.{block}": [tf.Variable(rng.normal(size=rng.integers(1, 12, n))) for n in range(4)]
        for block in range(3)
    }
    policy = tf.train.experimental.MaxShardSizePolicy(max_shard_size=max_shard_size)
    options = tf.train.CheckpointOptions(experimental_sharding_callback=policy)
    prefix = tf.train.Checkpoint(tree=tree).write(str(tmp_path / "ckpt"), options)

    checkpoint, reader = open_checkpoint(prefix), tf.train.load_checkpoint(prefix)
    assert checkpoint.metadata["shards"] > 1
    assert set(checkpoint) == set(reader.get_variable_to_shape_map())
    for name, variable in checkpoint.items():
        assert_reads_as(variable, reader.get_tensor(name))
