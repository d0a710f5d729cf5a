import hashlib
import shutil

import numpy as np
import pytest

from ckptlens.checkpoint import (
    AccessDenied,
    CorruptCheckpoint,
    LimitExceeded,
    NotFound,
    UnknownFormat,
    UnsupportedFeature,
    open_checkpoint,
    verify,
)
from ckptlens.checkpoint._formats.onnx import FORMAT
from ckptlens.checkpoint._formats.target import Target
from ckptlens.fs import Blob, Registry
from support.formats import FIXTURES, assert_reads_as, case_path
from support.http_server import serve_folder
from support.random_trees import assert_holds, random_array, random_shape

pytestmark = pytest.mark.usefixtures("no_safety_net")

FLOAT, INT64 = 1, 7


def varint(number):
    number %= 1 << 64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, *parts):
    if parts and isinstance(parts[0], int):
        return varint(number << 3) + varint(parts[0])
    body = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
    return varint(number << 3 | 2) + varint(len(body)) + body


def tensor(name, code, dims, *more):
    return b"".join([*(field(1, size) for size in dims), field(2, code), field(8, name), *more])


def external(**entries):
    pairs = (field(13, field(1, key), field(2, str(value))) for key, value in entries.items())
    return b"".join(pairs) + field(14, 1)


def write(folder, *tensors, graph=b""):
    body = field(7, graph, *(field(5, each) for each in tensors))
    (folder / "model.onnx").write_bytes(field(1, 9) + body + field(8, field(2, 21)))
    return folder / "model.onnx"


def test_the_model_describes_itself_in_the_metadata():
    metadata = open_checkpoint(case_path("onnx/raw")).metadata
    assert metadata["producer_name"] == "fixtures"
    assert metadata["metadata_props"] == {"task": "test"}
    assert metadata["opset_import"]["ai.onnx"] > 20


@pytest.mark.parametrize("name", [".", "model.onnx.data"])
def test_a_model_opens_by_its_folder_or_its_data_file(name):
    assert list(open_checkpoint(FIXTURES / "onnx/external" / name)) == ["a", "b", "c"]


def test_a_model_is_known_without_its_usual_name(tmp_path):
    assert open_checkpoint(shutil.copy(case_path("onnx/raw"), tmp_path / "x.pb")).format == "onnx"


@pytest.mark.parametrize(
    "content",
    [
        field(1, 1) + field(2, field(1, field(4, "serve"))),  # A SavedModel.
        field(1, field(1, "<unk>"), field(3, 2)) * 9,  # A SentencePiece model.
        tensor("input", FLOAT, [3], field(9, bytes(12))),  # A tensor by itself.
    ],
)
def test_other_protobuf_files_are_not_taken(content, tmp_path):
    (tmp_path / "other.pb").write_bytes(content)
    assert not FORMAT.sniff(Target(Registry().locate(tmp_path / "other.pb")))


def test_random_files_are_not_taken_even_after_a_likely_start(tmp_path):
    rng = np.random.default_rng(0)
    for _ in range(300):
        (tmp_path / "noise").write_bytes(field(1, 8) + rng.bytes(5000))
        with pytest.raises(UnknownFormat):
            open_checkpoint(tmp_path / "noise")


def test_a_model_cut_anywhere_before_the_end_of_its_graph_is_corrupt(tmp_path):
    data = case_path("onnx/subgraphs-sparse").read_bytes()
    for length in range(2, data.rindex(b"rows")):
        (tmp_path / "model.onnx").write_bytes(data[:length])
        with pytest.raises(CorruptCheckpoint, match="stopped early"):
            open_checkpoint(tmp_path / "model.onnx")


def test_what_precedes_a_cut_can_be_read(tmp_path):
    path = write(tmp_path, *(tensor(x, FLOAT, [50], field(9, bytes(200))) for x in "ab"))
    path.write_bytes(path.read_bytes()[:-100])
    assert_holds(open_checkpoint(path, partial=True), {"a": np.zeros(50, "float32")})


def test_listing_steps_over_the_values(tmp_path):
    write(
        tmp_path, *(tensor(f"w{n}", FLOAT, [1 << 19], field(9, bytes(2 << 20))) for n in range(8))
    )
    with serve_folder(tmp_path) as server:
        url = f"{server.url}/model.onnx"
        assert len(open_checkpoint(url, registry=Registry(), format="onnx")) == 8
        assert server.request_count <= 9
        assert server.bytes_sent < 1 << 20


def test_numbers_may_come_one_by_one_or_in_several_runs(tmp_path):
    floats = b"".join(b"\x25" + np.float32(x).tobytes() for x in (1.5, -2))
    runs = field(7, -1) + field(7, varint(300), varint(5))
    packed_dims = field(1, varint(1), varint(3)) + tensor("i", INT64, [], runs)
    checkpoint = open_checkpoint(write(tmp_path, tensor("f", FLOAT, [2], floats), packed_dims))
    assert checkpoint["f"].read().tolist() == [1.5, -2]
    assert checkpoint["i"].read().tolist() == [[-1, 300, 5]]


def test_values_in_one_run_of_bytes_are_plain_rows(tmp_path):
    data = np.float32([1, 2]).tobytes()
    (tmp_path / "data").write_bytes(bytes(4) + data)
    stored = [field(9, data), field(4, data), external(location="data", offset=4)]
    stored.append(field(4, data[:4]) + field(4, data[4:]))
    tensors = (tensor(f"w{n}", FLOAT, [2], each) for n, each in enumerate(stored))
    checkpoint = open_checkpoint(write(tmp_path, *tensors))
    assert [isinstance(x, Blob) for x in checkpoint._listing.places] == [True, True, True, False]
    assert [values.tolist() for values in checkpoint.read_all().values()] == [[1, 2]] * 4


@pytest.mark.parametrize("bad", [b"\x10" + b"\xff" * 11, field(1, b"\x80")])
def test_a_number_that_does_not_end_is_refused(bad, tmp_path):
    with pytest.raises(CorruptCheckpoint, match="does not end"):
        open_checkpoint(write(tmp_path, tensor("w", FLOAT, [], bad)))


def test_a_long_run_of_varints_is_sliced_across_its_pages(tmp_path):
    rng = np.random.default_rng(0)
    values = random_array(rng, "int64", (300, 400)) >> rng.integers(0, 64, (300, 400))
    run = field(7, b"".join(map(varint, values.ravel().tolist())))
    checkpoint = open_checkpoint(write(tmp_path, tensor("w", INT64, values.shape, run)))
    assert_reads_as(checkpoint["w"], values, slices=10)


@pytest.mark.parametrize(
    ("bad", "error", "words"),
    [
        (tensor("bad", FLOAT, [3], field(9, bytes(8))), CorruptCheckpoint, "8 bytes of values"),
        (tensor("bad", INT64, [3], field(7, b"\1\2")), CorruptCheckpoint, "needs 24"),
        (tensor("bad", INT64, [1], field(7, b"\x80")), CorruptCheckpoint, "does not end"),
        (tensor("bad", FLOAT, [1 << 40]), CorruptCheckpoint, "0 bytes of values"),
        (tensor("bad", 99, [3]), UnsupportedFeature, "data type 99"),
        (tensor("bad", FLOAT, [1], field(3, field(1, 0))), UnsupportedFeature, "segments"),
    ],
)
def test_one_unreadable_tensor_hides_no_other(bad, error, words, tmp_path):
    checkpoint = open_checkpoint(write(tmp_path, bad, tensor("good", INT64, [], field(7, 4))))
    assert checkpoint["good"].read() == 4
    with pytest.raises(error, match=words):
        checkpoint["bad"].read()


@pytest.mark.parametrize(("places", "words"), [((1, 6), "outside"), ((2, 2), "more than once")])
def test_bad_sparse_indices_are_refused(places, words, tmp_path):
    indices = tensor("", INT64, [2], field(7, *map(varint, places)))
    values = tensor("s", FLOAT, [2], field(9, bytes(8)))
    sparse = field(15, field(1, values), field(2, indices), field(3, 2), field(3, 3))
    with pytest.raises(CorruptCheckpoint, match=words):
        open_checkpoint(write(tmp_path, graph=sparse))["s"].read()


@pytest.mark.parametrize(("shape", "stored"), [([2**62, 4], [0]), ([4], [0, -1])])
def test_a_sparse_shape_that_no_array_can_have_is_refused(shape, stored, tmp_path):
    parts = field(1, tensor("s", FLOAT, stored)) + field(2, tensor("", INT64, [0]))
    sparse = field(15, parts, *(field(3, size) for size in shape))
    with pytest.raises(CorruptCheckpoint, match="shape"):
        open_checkpoint(write(tmp_path, graph=sparse))["s"][0]


def test_subgraphs_nested_without_end_are_refused(tmp_path):
    graph = b""
    for _ in range(150):
        graph = field(1, field(5, field(6, graph)))
    with pytest.raises(LimitExceeded, match="nesting"):
        open_checkpoint(write(tmp_path, graph=graph))


def test_large_constants_beside_initializers_are_noted(tmp_path):
    value = field(5, field(5, tensor("", FLOAT, [1 << 18], field(9, bytes(1 << 20)))))
    node = field(1, field(2, "c"), field(4, "Constant"), value)
    checkpoint = open_checkpoint(write(tmp_path, tensor("w", FLOAT, [0]), graph=node))
    assert list(checkpoint) == ["w"]
    assert "1,048,576" in checkpoint.notes[0]


class TestExternalData:
    DATA = np.arange(6, dtype="float32").tobytes()

    def model(self, folder, **entries):
        (folder / "data").write_bytes(self.DATA)
        return write(folder, tensor("w", FLOAT, [2], external(**{"location": "data"} | entries)))

    def test_the_length_may_be_absent(self, tmp_path):
        assert open_checkpoint(self.model(tmp_path, offset=8))["w"].read().tolist() == [2, 3]

    def test_a_path_cannot_leave_the_folder(self, tmp_path):
        (tmp_path / "secret").write_bytes(self.DATA)
        (tmp_path / "model").mkdir()
        for location in ("../secret", tmp_path / "secret", f"file://{tmp_path}/secret"):
            path = self.model(tmp_path / "model", location=location)
            with pytest.raises(AccessDenied):
                open_checkpoint(path)
            with pytest.raises(AccessDenied):
                open_checkpoint(path, partial=True)["w"].read()

    @pytest.mark.parametrize(
        ("entries", "error", "words"),
        [
            ({"location": "gone"}, NotFound, "'gone' is missing"),
            ({"offset": 20}, CorruptCheckpoint, "ends at byte 28"),
            ({"offset": -4}, CorruptCheckpoint, "offset"),
        ],
    )
    def test_data_that_is_not_there_is_a_problem(self, entries, error, words, tmp_path):
        path = self.model(tmp_path, **entries)
        with pytest.raises(error, match=words):
            open_checkpoint(path)
        assert list(open_checkpoint(path, partial=True)) == ["w"]

    def test_verify_tests_the_checksum_of_the_file(self, tmp_path):
        path = self.model(tmp_path, checksum=hashlib.sha1(self.DATA).hexdigest())
        assert verify(path).ok
        (tmp_path / "data").write_bytes(self.DATA[::-1])
        assert "SHA-1" in str(verify(path).problems)

    def test_a_file_is_summed_once_whatever_its_tensors_say(self, tmp_path):
        (tmp_path / "data").write_bytes(self.DATA)
        sums = [hashlib.sha1(self.DATA).hexdigest(), "1", "2"]
        tensors = (tensor(x, FLOAT, [1], external(location="data", checksum=x)) for x in sums)
        [check] = open_checkpoint(write(tmp_path, *tensors))._listing.checks
        with pytest.raises(CorruptCheckpoint, match="SHA-1"):
            check.run()


@pytest.mark.full
@pytest.mark.parametrize("seed", range(9))
def test_random_models_read_back_as_onnx_reads_them(seed, tmp_path):
    import onnx

    rng = np.random.default_rng(seed)
    tensors = []
    for code in set(onnx.TensorProto.DataType.values()) - {0, onnx.TensorProto.STRING}:
        name = onnx.helper.tensor_dtype_to_np_dtype(code).name
        values = random_array(rng, name, random_shape(rng))
        if rng.random() < 0.4:
            with np.errstate(all="ignore"):
                tensors.append(onnx.helper.make_tensor(name, code, values.shape, values.ravel()))
        else:
            tensors.append(onnx.numpy_helper.from_array(values, name))
    model = onnx.helper.make_model(onnx.helper.make_graph([], "g", [], [], tensors))
    path = tmp_path / "model.onnx"
    options = {"all_tensors_to_one_file": seed % 3 == 1, "size_threshold": 50}
    onnx.save(model, path, save_as_external_data=seed % 3 > 0, **options)
    loaded = onnx.load(path).graph.initializer
    assert_holds(open_checkpoint(path), {x.name: onnx.numpy_helper.to_array(x) for x in loaded})
