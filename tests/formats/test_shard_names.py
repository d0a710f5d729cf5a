import pytest

from ckptlens.checkpoint._support.shard_names import shard_name, without_shard_number


@pytest.mark.parametrize(
    ("name", "number", "total", "single", "is_a_part"),
    [
        ("model-00002-of-00005.safetensors", 2, 5, "model.safetensors", True),
        ("model.fp16-0-of-2.bin", 0, 2, "model.fp16.bin", True),
        ("epoch-1-of-3-model-2-of-163.bin", 2, 163, "epoch-1-of-3-model.bin", True),
        ("model-00001-of-00001.safetensors", 1, 1, "model.safetensors", False),
        ("fold-2-of-5.pt", 2, 5, "fold.pt", False),
        ("model-7-of-5.pt", 7, 5, "model.pt", False),
        ("ckpt.data-00000-of-00002", 0, 2, "ckpt.data", False),
    ],
)
def test_a_numbered_name_is_parsed(name, number, total, single, is_a_part):
    shard = shard_name(name)
    assert (shard.number, shard.total, shard.is_one_of_several) == (number, total, is_a_part)
    assert (without_shard_number(name), shard.sibling(number)) == (single, name)


@pytest.mark.parametrize("name", ["best-of-3.pt", "model.bin", f"m-1-of-{'9' * 5000}.bin"])
def test_other_names_are_left_alone(name):
    assert (shard_name(name), without_shard_number(name)) == (None, name)
