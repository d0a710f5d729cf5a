"""TensorFlow Lite. The fixtures' values are checked with every other format's."""

import json
import shutil
import struct
import zipfile

import numpy as np
import pytest

from ckptlens.checkpoint import (
    CorruptCheckpoint,
    LimitExceeded,
    UnsupportedFeature,
    open_checkpoint,
    verify,
)
from support.formats import FIXTURES, case_path
from support.http_server import serve_folder

pytestmark = pytest.mark.usefixtures("no_safety_net")


def flatbuffer(root):
    """Lay out tables (dicts by field), lists of tables, and vectors (arrays or bytes).

    One list or table that appears several times is stored once, so that bombs can be made.
    """
    out, placed = bytearray(b"\0\0\0\0TFL3"), {}

    def point(at, value):
        if id(value) not in placed or placed[id(value)] < at:
            placed[id(value)] = put(value)
        struct.pack_into("<I", out, at, placed[id(value)] - at)

    def put(value):
        start, children = len(out), []
        if isinstance(value, dict):
            slots = [4 + 8 * n if n in value else 0 for n in range(11)]
            out.extend(struct.pack("<13H", 26, 92, *slots))
            start = len(out)
            out.extend(struct.pack("<i", 26) + bytes(88))
            for field, item in value.items():
                if isinstance(item, int):
                    struct.pack_into("<Q", out, start + slots[field], item)
                else:
                    children.append((start + slots[field], item))
        elif isinstance(value, list):
            out.extend(struct.pack("<I", len(value)) + bytes(4 * len(value)))
            children = [(start + 4 + 4 * n, item) for n, item in enumerate(value)]
        else:
            out.extend(struct.pack("<I", len(value)) + bytes(value))
        for at, child in children:
            point(at, child)
        return start

    point(0, root)
    return bytes(out)


def tensor(name, shape, buffer, code=9, **more):
    fields = {"quantization": 4, "sparsity": 6, "external": 10}
    own = {0: np.array(shape, "<i4"), 1: code, 2: buffer, 3: name.encode()}
    return own | {fields[key]: value for key, value in more.items()}


@pytest.fixture
def model(tmp_path):
    def write(subgraphs, buffers, operators=()):
        graphs = [{0: tensors, 3: list(operators)} for tensors in subgraphs]
        root = {0: 3, 2: graphs, 4: [{}, *({0: data} for data in buffers)]}
        (tmp_path / "m.tflite").write_bytes(flatbuffer(root))
        return tmp_path / "m.tflite"

    return write


@pytest.mark.parametrize("case", ["int8", "int4"])
def test_scales_and_zero_points_are_the_converters_and_the_model_view_applies_them(case):
    path = case_path(f"tflite/{case}")
    stored, viewed = open_checkpoint(path), open_checkpoint(path, view="model")
    recorded = json.loads((FIXTURES / "tflite" / case / "scales.json").read_text())
    assert recorded
    for name, (scales, zero_points, axis) in recorded.items():
        if len(scales) == 1:
            assert stored.metadata[f"{name}.q_scale"] == scales[0]
            assert stored.metadata[f"{name}.q_zero_point"] == zero_points[0]
        else:
            assert list(stored.metadata[f"{name}.q_per_channel_scales"]) == scales
            assert stored.metadata[f"{name}.q_per_channel_axis"] == axis
        codes = np.moveaxis(stored[name].read().astype(np.float32), axis, -1)
        wanted = np.moveaxis((codes - np.float32(zero_points)) * np.float32(scales), -1, axis)
        np.testing.assert_array_equal(viewed[name].read(), wanted, strict=True)


def test_a_zero_point_is_subtracted(model):
    quantization = {2: np.array([0.5], "<f4"), 3: np.array([128], "<i8")}
    path = model([[tensor("w", [3], 1, code=3, quantization=quantization)]], [b"\0\x80\xff"])
    assert open_checkpoint(path, view="model")["w"].read().tolist() == [-64, 0, 63.5]


def test_subgraphs_that_share_a_weight_list_it_once_and_others_are_told_apart(model):
    graphs = [
        [tensor("w", [1], 1), tensor("x", [9], 0)],
        [tensor("w", [1], 1)],
        [tensor("w", [1], 2)],
    ]
    values = open_checkpoint(model(graphs, [b"\1", b"\2"])).read_all()
    assert {name: array.tolist() for name, array in values.items()} == {"w": [1], "w#2": [2]}


@pytest.mark.parametrize(
    ("fields", "said"),
    [({"sparsity": {}}, "sparse"), ({"external": 7}, "another file"), ({"code": 99}, "type_99")],
)
def test_what_cannot_be_read_is_listed_and_refused_by_name(model, fields, said):
    opened = open_checkpoint(model([[tensor("w", [4], 1, **fields)]], [b"1234"]))
    with pytest.raises(UnsupportedFeature, match=said):
        opened["w"].read()


def test_integers_that_are_scaled_by_block_never_pass_for_weights(model):
    path = model([[tensor("w", [1, 2], 1, quantization={4: 2})]], [b"\1\2"])
    assert open_checkpoint(path)["w"].read().tolist() == [[1, 2]]
    with pytest.raises(UnsupportedFeature, match="in blocks"):
        open_checkpoint(path, view="model")["w"].read()


def test_a_buffer_of_the_wrong_size_is_damage(model):
    with pytest.raises(CorruptCheckpoint, match=r"has 3 bytes, but int8 of shape \[4\] needs 4"):
        open_checkpoint(model([[tensor("w", [4], 1)]], [b"123"]))


def test_weights_inside_a_custom_operator_are_a_caveat(model):
    result = verify(model([[]], [], operators=[{5: bytes(100_000)}]))
    assert (result.ok, result.complete) == (True, False)
    assert "custom operators hold 100,000 bytes" in result.notes[0]


def test_associated_files_are_no_caveat(tmp_path):
    path = shutil.copy(case_path("tflite/int8"), tmp_path)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("labels.txt", "cat\n" * 200)
    result = verify(path)
    assert (result.format, result.ok, result.complete) == ("tflite", True, True)


def test_a_cut_among_outside_buffers_leaves_the_rest_readable(tmp_path):
    data = case_path("tflite/outside").read_bytes()
    (tmp_path / "m").write_bytes(data[:-3000])
    with pytest.raises(CorruptCheckpoint, match="stopped early"):
        open_checkpoint(tmp_path / "m")
    assert len(open_checkpoint(tmp_path / "m", partial=True)) == 6


def test_tables_that_are_shared_without_end_are_refused(model, tmp_path):
    graph = {0: [tensor("w" * 1000, [1], 1)] * 3000}
    (tmp_path / "m").write_bytes(flatbuffer({0: 3, 2: [graph] * 3000, 4: [{}, {0: b"1"}]}))
    with pytest.raises(CorruptCheckpoint, match="too often"):
        open_checkpoint(tmp_path / "m")
    with pytest.raises(LimitExceeded, match="rank"):
        open_checkpoint(model([[tensor("w", [1] * 40, 1)]], [b"1"]))


def test_a_remote_listing_leaves_the_weights_and_their_scales(model, tmp_path):
    def scales():
        return {2: np.ones(8192, "<f4"), 3: np.zeros(8192, "<i8")}

    tensors = [tensor(f"w{n}", [8192, 256], n + 1, quantization=scales()) for n in range(20)]
    size = model([tensors], [b"ab" * (1 << 20) for _ in tensors]).stat().st_size
    with serve_folder(tmp_path) as server:
        assert len(open_checkpoint(f"{server.url}/m.tflite")) == 20
        assert server.bytes_sent < size / 20
        assert server.request_count <= 3 * 20 + 5
