import json
import shutil

import numpy as np
import pytest

from ckptlens.checkpoint import (
    AccessDenied,
    CorruptCheckpoint,
    LimitExceeded,
    NotFound,
    UnsupportedFeature,
    open_checkpoint,
)
from ckptlens.fs import Registry
from support.builders import safetensors_bytes, transformer_shapes, write_safetensors
from support.formats import FIXTURES, assert_reads_as
from support.http_server import serve_folder

INDEX = "model.safetensors.index.json"


def entry(begin, end, shape=None, dtype="U8"):
    return {"dtype": dtype, "shape": shape or [end - begin], "data_offsets": [begin, end]}


def opened(tmp_path, header, data=b"", **options):
    path = tmp_path / "model.safetensors"
    path.write_bytes(safetensors_bytes(header, data))
    return open_checkpoint(path, **options)


@pytest.fixture
def sharded(tmp_path):
    return shutil.copytree(FIXTURES / "safetensors/sharded", tmp_path / "model")


def edit_index(folder, **changes):
    index = json.loads((folder / INDEX).read_text())
    index["weight_map"] |= changes
    (folder / INDEX).write_text(json.dumps(index))


def test_null_metadata_and_trailing_bytes_are_tolerated(tmp_path):
    checkpoint = opened(tmp_path, {"__metadata__": None, "a": entry(0, 2)}, b"\1\2 and more")
    assert checkpoint.metadata == {}
    assert checkpoint["a"].read().tolist() == [1, 2]


def test_a_header_whose_length_starts_with_a_brace_is_no_index(tmp_path):
    header = json.dumps({"weight_map": entry(0, 1)}).encode().ljust(ord("{"))
    assert list(opened(tmp_path, header, b"\0")) == ["weight_map"]


def test_four_bit_floats_fill_a_byte_from_its_low_end(tmp_path):
    variable = opened(tmp_path, {"a": entry(0, 2, [2, 2], "F4")}, b"\x21\xf4")["a"]
    assert (variable.nbytes, variable.read().tolist()) == (2, [[0.5, 1.0], [2.0, -6.0]])


def test_an_unknown_dtype_is_listed_and_hides_no_other_variable(tmp_path):
    checkpoint = opened(tmp_path, {"a": entry(0, 1, dtype="F3"), "b": entry(1, 2)}, b"\1\2")
    assert checkpoint["b"][0] == 2
    with pytest.raises(UnsupportedFeature, match="f3"):
        checkpoint["a"].read()


TWICE = b'{"a": %s, "a": %s}' % tuple(
    json.dumps(entry(0, 4, dtype=dtype)).encode() for dtype in ("U8", "I8")
)


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ({"a": entry(0, 2), "b": entry(1, 4)}, "no gap or overlap"),
        ({"a": entry(1, 4)}, "no gap or overlap"),
        ({"a": entry(0, 4, [3])}, "does not fit"),
        ({"a": entry(0, 4, [-2, -2])}, "dimension of -2"),
        ({"a": entry(0, 4, [4.0])}, "does not fit"),
        ({"a": entry(0, 4, ["4"])}, "needs a dtype"),
        ({"a": [1]}, "needs a dtype"),
        ({"a": entry(0, 1 << 42)}, "stopped early"),
        (TWICE, "more than once"),
        (b'{"a": ', "not valid JSON"),
    ],
)
def test_a_header_at_odds_with_itself_or_the_file_is_refused(tmp_path, header, cause):
    with pytest.raises(CorruptCheckpoint, match=f"model.safetensors.*{cause}"):
        opened(tmp_path, header, bytes(4))


def test_a_deeply_nested_header_meets_the_nesting_limit(tmp_path):
    with pytest.raises(LimitExceeded, match="nesting"):
        opened(tmp_path, b'{"a":' + b"[" * 200_000)


def test_a_partial_open_reads_what_a_cut_off_file_still_has(tmp_path):
    checkpoint = opened(tmp_path, {"a": entry(0, 2), "b": entry(2, 9)}, b"\1\2\3", partial=True)
    assert checkpoint["a"].read().tolist() == [1, 2]
    assert "'b' ends at byte" in str(*checkpoint.problems)
    with pytest.raises(CorruptCheckpoint):
        checkpoint["b"].read()


def test_a_folder_opens_all_shards_and_a_shard_only_itself(sharded):
    whole = open_checkpoint(sharded)
    assert (whole.format, len(whole), list(whole)[3:5]) == (
        "safetensors",
        24,
        ["1.weight", "2.bias"],
    )
    assert sum(len(open_checkpoint(shard)) for shard in whole.files[1:]) == 24


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_index_saved_on_windows_is_read(sharded, encoding):
    (sharded / INDEX).write_text((sharded / INDEX).read_text(), encoding, newline="\r\n")
    assert len(open_checkpoint(sharded / INDEX)) == 24


def test_a_missing_shard_is_named(sharded):
    shard = sorted(sharded.glob("*.safetensors"))[1]
    shard.unlink()
    with pytest.raises(NotFound, match=shard.name):
        open_checkpoint(sharded)
    assert 0 < len(open_checkpoint(sharded, partial=True)) < 24


def test_a_variable_that_the_index_promises_must_be_there(sharded):
    edit_index(sharded, extra=next(sharded.glob("*.safetensors")).name)
    with pytest.raises(CorruptCheckpoint, match="puts 'extra' in"):
        open_checkpoint(sharded)


@pytest.mark.parametrize("name", ["../other.safetensors", "/etc/passwd", "file:///etc/passwd"])
def test_an_index_cannot_name_a_file_outside_its_folder(sharded, name):
    write_safetensors(sharded.parent / "other.safetensors", {"extra": (1,)})
    edit_index(sharded, extra=name)
    with pytest.raises(AccessDenied):
        open_checkpoint(sharded)


def test_an_index_cannot_name_itself(sharded):
    edit_index(sharded, extra=INDEX)
    with pytest.raises(CorruptCheckpoint, match="itself an index"):
        open_checkpoint(sharded)


def test_a_model_folder_opens_over_plain_http(sharded):
    with serve_folder(sharded.parent) as server:
        assert len(open_checkpoint(f"{server.url}/model", registry=Registry())) == 24


def test_a_model_lists_in_one_request_and_a_row_costs_little(tmp_path):
    write_safetensors(tmp_path / "model.safetensors", transformer_shapes())
    with serve_folder(tmp_path) as server:
        checkpoint = open_checkpoint(f"{server.url}/model.safetensors", registry=Registry())
        assert (len(checkpoint), server.request_count) == (291, 1)
        variable = checkpoint["lm_head.weight"]
        assert (variable.nbytes, variable[20_000].nbytes) == (65_536_000, 2048)
        assert server.bytes_sent < 256_000


@pytest.mark.full
@pytest.mark.parametrize("seed", range(10))
def test_random_checkpoints_from_the_library_read_back(tmp_path, seed):
    import torch
    from huggingface_hub import save_torch_state_dict

    rng = np.random.default_rng(seed)
    names = ["int8", "uint16", "int64", "float16", "bfloat16", "float32", "float8_e4m3fn"]
    tensors = {}
    for number in range(20):
        dtype = getattr(torch, rng.choice(names))
        shape = rng.integers(1, 12, rng.integers(5)).tolist()
        noise = bytearray(rng.bytes(int(np.prod(shape)) * dtype.itemsize))
        tensors[f"t{number}"] = torch.frombuffer(noise, dtype=dtype).reshape(shape)
    save_torch_state_dict(dict(tensors), tmp_path, max_shard_size=int(rng.integers(100, 50_000)))
    checkpoint = open_checkpoint(tmp_path)
    assert list(checkpoint) == list(tensors)
    for name, tensor in tensors.items():
        assert f"torch.{checkpoint[name].dtype}" == str(tensor.dtype)
        stored = tensor.reshape(-1).view(torch.uint8).numpy()
        reference = stored.view(checkpoint[name].dtype.numpy).reshape(tensor.shape)
        assert_reads_as(checkpoint[name], reference)


@pytest.mark.full
def test_a_row_of_gpt2_from_the_hub_is_what_the_library_reads():
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    with safe_open(hf_hub_download("openai-community/gpt2", "model.safetensors"), "numpy") as file:
        names, row = file.keys(), file.get_slice("wte.weight")[50256]
    checkpoint = open_checkpoint("hf://openai-community/gpt2/model.safetensors")
    assert set(checkpoint) == set(names)
    assert checkpoint["wte.weight"][50256].tobytes() == row.tobytes()
