"""PyTorch's quirks, refusals and costs. test_pytorch_judged.py compares with PyTorch itself."""

import argparse
import collections
import enum
import json
import pickle
import shutil
import zipfile

import ml_dtypes
import numpy as np
import pytest

from ckptlens.checkpoint import (
    CorruptCheckpoint,
    LimitExceeded,
    UnknownFormat,
    UnsupportedFeature,
    open_checkpoint,
)
from ckptlens.checkpoint._encodings.pickle import latin1
from ckptlens.checkpoint._model.rows import Quantization, Traits
from ckptlens.fs import Registry
from support.formats import FIXTURES, assert_reads_as, case_path
from support.http_server import serve_folder
from support.pytorch import FOUR_FLOATS, literal, mapping, rezipped, tensor, text, write_archive

pytestmark = pytest.mark.usefixtures("no_safety_net")

Pair = collections.namedtuple("Pair", "first second")


class Split(enum.Enum):
    TRAIN = "train"

    def __reduce_ex__(self, protocol):
        return Split, (self.value,)  # As every Python but the first few releases of 3.11 does.


class Slotted:
    __slots__ = ("weight",)


class AttributeDict(dict):
    def __init__(self, **entries):
        super().__init__(entries)
        vars(self).update(entries)


class TwoParts:
    def __getstate__(self):
        return {"w": np.ones(1), 7: np.ones(2)}, {"w": np.ones(3)}


def fixture(name):
    return case_path(f"pytorch/{name}")


def saved(folder, value, protocol=2):
    """An archive whose tensors are NumPy arrays, which needs no PyTorch to write."""
    with zipfile.ZipFile(folder / "model.pt", "w") as archive:
        archive.writestr("model/data.pkl", pickle.dumps(value, protocol))
    return folder / "model.pt"


def edited(source, folder, old, new):
    data = source.read_bytes()
    assert old in data
    (folder / "model.pt").write_bytes(data.replace(old, new, 1))
    return folder / "model.pt"


def verified(checkpoint):
    checks = [check.run() for check in checkpoint._listing.checks]
    assert len(checkpoint)
    return [variable._verify() for variable in checkpoint.values()] + checks


def traits_in(path):
    return {row.name: row.spec.traits for row in open_checkpoint(path)._listing}


def tied_names(path):
    groups = collections.defaultdict(list)
    for name, traits in traits_in(path).items():
        groups[traits.tie].append(name)
    groups.pop(None, None)
    return sorted(groups.values())


def call(name, *args):
    module, _, function = name.rpartition(".")
    return f"c{module}\n{function}\n(".encode() + b"".join(args) + b"tR"


def quantized(*parameters):
    return call("torch._utils._rebuild_qtensor", view_of("QInt32Storage"), literal(parameters))


def view_of(storage="FloatStorage"):
    """The first four arguments of the calls that rebuild a dense tensor."""
    return tensor(storage=storage).split(b"(", 1)[1].removesuffix(b"\x89NtR")


def dtensor(local):
    attributes = mapping(_local_tensor=local, _spec=b"N")
    return call("torch._utils._rebuild_wrapper_subclass", b"NN", literal((8,))) + attributes + b"b"


@pytest.mark.parametrize(
    ("case", "layout"),
    [
        ("views", "zip"),
        ("stream", "legacy stream"),
        ("tar", "legacy tar"),
        ("torchscript", "TorchScript"),
        ("plain-pickle", "plain pickle"),
    ],
)
def test_every_layout_is_one_format_and_says_which_it_is(case, layout):
    checkpoint = open_checkpoint(fixture(case))
    assert (checkpoint.format, checkpoint.metadata["pytorch_layout"]) == ("pytorch", layout)


def test_plain_leaves_are_flat_metadata():
    wanted = {
        "epoch": 3,
        "best": 0.25,
        "optimizer_states.0.param_groups.0.betas": [0.9, 0.999],
        "args.lr": 0.1,
        "args.out": "runs/a",
        "device": "cuda:1",
    }
    metadata = open_checkpoint(fixture("training")).metadata
    assert {name: metadata[name] for name in wanted} == wanted
    assert "argparse.Namespace" in metadata["pickle_globals"]
    assert not any("_metadata" in name for name in metadata)


def test_scales_and_zero_points_are_metadata():
    metadata = open_checkpoint(fixture("quantized")).metadata
    assert (metadata["whole.q_scale"], metadata["whole.q_zero_point"]) == (0.125, 3)
    assert metadata["rows.q_per_channel_scales"] == [0.5, 0.25]
    assert metadata["rows.q_per_channel_zero_points"] == [1, 2]


def test_scales_and_zero_points_are_traits():
    assert traits_in(fixture("quantized")) == {
        "rows": Traits(Quantization([0.5, 0.25], [1, 2], axis=0)),
        "whole": Traits(Quantization(0.125, 3)),
    }


def test_traits_are_metadata_in_the_order_of_the_file(tmp_path):
    opcodes = mapping(
        a=literal(1),
        b=dtensor(quantized(None, [0.5], [2], 0)),
        c=dtensor(mapping(inner=tensor())),
        d=quantized(None, 0.25, 1),
    )
    path = write_archive(tmp_path / "m.pt", opcodes)
    assert list(open_checkpoint(path).metadata.items())[2:] == [
        ("a", 1),
        ("b.global_shape", [8]),
        ("b.q_per_channel_scales", [0.5]),
        ("b.q_per_channel_zero_points", [2]),
        ("b.q_per_channel_axis", 0),
        ("c.global_shape", [8]),
        ("d.q_scale", 0.25),
        ("d.q_zero_point", 1),
    ]
    traits = traits_in(path)
    assert traits["b"][:2] == (Quantization([0.5], [2], 0), (8,))
    assert traits["c.inner"] == Traits()
    assert traits["d"][:2] == (Quantization(0.25, 1), None)


def test_only_the_same_view_of_the_same_storage_is_tied(tmp_path):
    square = {"shape": (2, 2), "strides": (2, 1)}
    opcodes = mapping(
        a=tensor(),
        b=tensor(),
        c=tensor(),
        square=tensor(**square),
        square_again=tensor(**square),
        transposed=tensor(shape=(2, 2), strides=(1, 2)),
        head=tensor(shape=(2,)),
        tail=tensor(shape=(2,), offset=2),
        integers=tensor(storage="IntStorage"),
        negated=tensor()[:-2] + literal({"neg": True}) + b"tR",
        copy=tensor("1"),
    )
    path = write_archive(tmp_path / "m.pt", opcodes, {"0": FOUR_FLOATS, "1": FOUR_FLOATS})
    assert tied_names(path) == [["a", "b", "c"], ["square", "square_again"]]


def test_one_array_under_two_names_is_tied(tmp_path):
    one = np.ones(2)
    assert tied_names(saved(tmp_path, {"a": one, "b": one, "copy": one.copy()})) == [["a", "b"]]


def test_ties_do_not_reach_across_shards(tmp_path):
    for name in "ab":
        write_archive(tmp_path / name, mapping(**{name: tensor(), 2 * name: tensor()}))
    index = {"weight_map": {name: name[0] for name in ("a", "aa", "b", "bb")}}
    (tmp_path / "pytorch_model.bin.index.json").write_text(json.dumps(index))
    assert tied_names(tmp_path) == [["a", "aa"], ["b", "bb"]]


@pytest.mark.parametrize(
    ("opcodes", "cause"),
    [
        (call("torch._utils._rebuild_tensor_v2", b"N"), "has 1 items, and needs 4"),
        (call("torch._utils._rebuild_tensor_v2", b"NNNN"), "no storage"),
        (call("torch._utils._rebuild_tensor_v3", view_of(), b"NNN"), "not given by name"),
        (call("torch._utils._rebuild_parameter"), "has 0 items"),
        (call("torch._utils._rebuild_sparse_tensor", b"NN"), "layout has no name"),
        (call("collections.OrderedDict", literal([1])), "should be a tuple"),
        (call("collections.OrderedDict", literal([(1, 2, 3)])), "should have 2"),
        (call("numpy.core.multiarray._reconstruct"), "should be a tuple"),
        (literal(("storage", 1)) + b"Q", "needs 5"),
        (quantized(None, "half", 0), "not a number"),
        (quantized(None, [0.5], [0], "rows"), "axis"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_call_with_the_wrong_arguments_is_refused(tmp_path, opcodes, cause):
    with pytest.raises(CorruptCheckpoint, match=rf"m\.pt.*{cause}"):
        open_checkpoint(write_archive(tmp_path / "m.pt", opcodes))


def test_a_class_that_is_saved_with_its_source_is_a_key_like_any_object(tmp_path):
    key = literal(("module", "Net", "net.py", "class Net: ...")) + b"Q"
    assert list(open_checkpoint(write_archive(tmp_path / "m.pt", b"}%b%bs" % (key, tensor())))) == [
        "0"
    ]


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_tensors_are_found_in_any_container(tmp_path, protocol):
    one = np.ones(1)
    slotted = Slotted()
    slotted.weight = one
    looped = argparse.Namespace(weight=one)
    looped.owner = {"child": looped}
    shared = {"weight": one}
    value = {
        "pair": Pair(1, one),
        "queue": collections.deque([one], 5),
        "default": collections.defaultdict(list, a=[one]),
        "attributes": AttributeDict(a=one),
        "slotted": slotted,
        "looped": looped,
        "objects": np.array([None, one], object),
        "tied": [shared, shared],
        "keys": {1.5: one, None: one, (1, "a"): one, b"raw": one, Split.TRAIN: one},
        "leaves": [{2}, 1j, b"\xff", Split.TRAIN, np.str_("é"), np.bool_(True), "x" * 5000],
    }
    checkpoint = open_checkpoint(saved(tmp_path, value, protocol))
    assert set(checkpoint) == {
        *("pair.1", "queue.0", "default.a.0", "attributes.a", "slotted.weight", "looped.weight"),
        *("objects.1", "tied.0.weight", "tied.1.weight"),
        *("keys.1.5", "keys.None", "keys.(1, 'a')", "keys.raw", "keys.train"),
    }
    leaves = [checkpoint.metadata[f"leaves.{n}"] for n in range(7)]
    assert leaves == [[2], 1j, b"\xff", "train", "é", True, "x" * 5000]


def test_two_leaves_with_one_name_both_stay_reachable(tmp_path):
    value = {"a.b": np.array(1), "a": {"b": np.array(2)}, 0: np.array(3), "0": np.array(4)}
    assert open_checkpoint(saved(tmp_path, value)).read_all() == {
        "a.b": 1,
        "a.b#2": 2,
        "0": 3,
        "0#2": 4,
    }


@pytest.mark.parametrize("protocol", [0, 2, 3, 5])
def test_numpy_arrays_read_back_in_every_protocol(tmp_path, protocol):
    large = np.random.default_rng(0).random((30, 20, 10))
    arrays = {
        "large": large,
        "fortran": np.asfortranarray(large),
        "permuted": large.transpose(1, 2, 0),
        "big_endian": np.arange(200, 206, dtype=">u2"),
        "empty": np.ones((0, 2)),
        "bfloat16": np.arange(4).astype(ml_dtypes.bfloat16),
        "text": np.array(["a", "é!"]),
        "dates": np.array(["2020-01-02"], "datetime64[D]"),
    }
    checkpoint = open_checkpoint(saved(tmp_path, arrays, protocol))
    assert set(checkpoint) == set(arrays)
    for name, array in arrays.items():
        assert_reads_as(checkpoint[name], array)
    assert all(verified(checkpoint))


def test_a_flipped_bit_in_a_large_array_inside_the_pickle_is_caught(tmp_path):
    values = np.arange(300_000.0)
    path = saved(tmp_path, {"a": values}, 4)
    checkpoint = open_checkpoint(edited(path, tmp_path, values[200_000].tobytes(), bytes(8)))
    with pytest.raises(CorruptCheckpoint, match="CRC"):
        checkpoint["a"].read()


def test_hydra_settings_are_shown_without_their_machinery(tmp_path):
    node = (
        b"comegaconf.nodes\nFloatNode\n)\x81" + mapping(_parent=b"h\x00", _val=literal(0.5)) + b"b"
    )
    state = mapping(_metadata=literal("typing"), _content=mapping(lr=node))
    settings = b"comegaconf.dictconfig\nDictConfig\n)\x81q\x00" + state + b"b"
    metadata = open_checkpoint(write_archive(tmp_path / "m.pt", mapping(cfg=settings))).metadata
    assert {name: metadata[name] for name in metadata if "cfg" in name} == {"cfg.lr": 0.5}


def test_an_array_must_fit_its_bytes(tmp_path):
    opcodes = literal({"a": np.ones(7)}).replace(b"K\x07\x85", b"K\x06\x85")
    with pytest.raises(CorruptCheckpoint, match="56 bytes"):
        open_checkpoint(write_archive(tmp_path / "m.pt", opcodes))["a"].read()


def test_a_pickle_without_arrays_is_no_checkpoint(tmp_path):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps({"loss": np.float32(1)}))
    with pytest.raises(UnknownFormat, match="no tensor"):
        open_checkpoint(tmp_path / "a.pkl")


def test_a_file_with_tensors_never_lists_as_empty(tmp_path):
    parts = dict.fromkeys(("_parameters", "_buffers", "_modules"), b"}")
    module = b"cnet\nNet\n)\x81" + mapping(**parts, table=tensor()) + b"b"
    assert list(open_checkpoint(write_archive(tmp_path / "a.pt", module))) == ["table"]
    dropped = open_checkpoint(write_archive(tmp_path / "b.pt", tensor() + b"0N"))
    assert dropped["storages.0"].read().tolist() == [0, 1, 2, 3]
    assert "No key" in dropped.notes[0]


def test_the_spellings_of_early_versions_are_read(tmp_path):
    def reference(view):
        fields = text("storage") + b"ctorch\nFloatStorage\n" + text("0") + text("cuda:0")
        return b"(" + fields + literal(4) + literal(view) + b"tQ"

    state = b"(" + reference(None) + literal(1) + literal([3]) + literal([1]) + b"t"
    old_tensor = b"ctorch.cuda\nFloatTensor\n)R" + state + b"b"
    opcodes = mapping(
        tensor=old_tensor,
        parameter=b"ctorch.nn.parameter\nParameter\n)\x81(" + old_tensor + b"NN\x88\x89tb",
        part=reference(("view", 2, 2)),
        pairs=b"ccollections\nOrderedDict\n((U\x01w" + tensor() + b"ll\x85R",
    )
    values = open_checkpoint(write_archive(tmp_path / "m.pt", opcodes)).read_all()
    assert {name: array.tolist() for name, array in values.items()} == {
        "tensor": [1, 2, 3],
        "parameter": [1, 2, 3],
        "part": [2, 3],
        "pairs.w": [0, 1, 2, 3],
    }


def test_a_zero_3_model_file_says_where_its_values_are(tmp_path):
    for size, notes in ((0, 1), (2, 0)):
        value = {
            "module": {"w": np.ones(size)},
            "ds_version": "0.14",
            "param_shapes": [{"w": (2,)}],
        }
        checkpoint = open_checkpoint(saved(tmp_path, value))
        assert sum("optim_states" in note for note in checkpoint.notes) == notes


def test_a_folder_opens_by_the_usual_names(tmp_path):
    assert list(open_checkpoint(FIXTURES / "pytorch/sharded")) == ["w1", "w2"]
    shutil.copy(fixture("views"), tmp_path / "pytorch_model.bin")
    shutil.copy(fixture("training"), tmp_path / "optimizer.pt")
    assert "base" in open_checkpoint(tmp_path)


@pytest.mark.parametrize(
    ("bad", "words"),
    [(tensor("1", count=3), "declares 12 bytes.*holds 16"), (tensor("2"), "lacks the storage")],
    ids=["wrong size", "missing"],
)
def test_a_storage_that_is_not_as_declared_is_refused(tmp_path, bad, words):
    storages = {"0": FOUR_FLOATS, "1": FOUR_FLOATS}
    path = write_archive(tmp_path / "m.pt", mapping(good=tensor(), bad=bad), storages)
    with pytest.raises(CorruptCheckpoint, match=words):
        open_checkpoint(path)
    checkpoint = open_checkpoint(path, partial=True)
    assert checkpoint["good"].read().tolist() == [0, 1, 2, 3]
    with pytest.raises(CorruptCheckpoint, match=words):
        checkpoint["bad"].read()


@pytest.mark.parametrize(
    ("bad", "error", "words"),
    [
        (tensor(offset=1), CorruptCheckpoint, "byte 20 of a storage that has 16"),
        (tensor(strides=(1, 1)), CorruptCheckpoint, "strides"),
        (tensor(storage="FutureStorage"), UnsupportedFeature, "FutureStorage"),
        (
            call(
                "torch._utils._rebuild_tensor_v3",
                view_of(),
                b"NNctorch\nbool\n",
                literal({"neg": 1}),
            ),
            CorruptCheckpoint,
            "negated",
        ),
        (tensor(shape=(1 << 40,), strides=(0,)), LimitExceeded, "expand"),
    ],
    ids=["past the end", "strides", "unknown dtype", "negated booleans", "terabytes"],
)
def test_one_tensor_that_cannot_be_read_hides_no_other(tmp_path, bad, error, words):
    checkpoint = open_checkpoint(write_archive(tmp_path / "m.pt", mapping(good=tensor(), bad=bad)))
    assert checkpoint["good"].read().tolist() == [0, 1, 2, 3]
    with pytest.raises(error, match=words):
        checkpoint["bad"].read()


def test_a_stream_is_held_to_the_count_before_each_storage(tmp_path):
    count = (24).to_bytes(8, "little")
    checkpoint = open_checkpoint(edited(fixture("stream"), tmp_path, count, b"\x17" + count[1:]))
    with pytest.raises(CorruptCheckpoint, match=r"declares 96 bytes.*holds 92"):
        checkpoint["base"].read()


@pytest.mark.parametrize("case", ["views", "stream", "tar", "plain-pickle"])
def test_a_cut_file_says_so(tmp_path, case):
    data = fixture(case).read_bytes().rstrip(b"\0")
    (tmp_path / "model.pt").write_bytes(data[:-30])
    with pytest.raises(CorruptCheckpoint, match="stopped early"):
        open_checkpoint(tmp_path / "model.pt")


def test_a_flipped_bit_is_caught_wherever_it_is(tmp_path):
    source = fixture("views")
    values = open_checkpoint(source)["base"].read().tobytes()
    checkpoint = open_checkpoint(edited(source, tmp_path, values, values[:-1] + b"\0"))
    for use in (checkpoint["base"].read, checkpoint["part"]._verify):
        with pytest.raises(CorruptCheckpoint, match="CRC"):
            use()
    with pytest.raises(CorruptCheckpoint, match="CRC"):
        open_checkpoint(edited(source, tmp_path, b"wide", b"wade"))
    checkpoint = open_checkpoint(edited(source, tmp_path, b"3\nPK", b"2\nPK"))
    with pytest.raises(CorruptCheckpoint, match=r"version.*CRC"):
        verified(checkpoint)


def test_verify_covers_storages_that_no_variable_shows():
    checkpoint = open_checkpoint(fixture("whole-module"))
    storages = [check for check in checkpoint._listing.checks if "/data/" in check.what]
    assert len(storages) == 2, "the non-persistent buffer and the plain attribute"
    assert all(verified(checkpoint))


@pytest.mark.parametrize("case", ["no-crcs", "stream", "tar"])
def test_a_file_without_checksums_is_not_vouched_for(case):
    assert set(verified(open_checkpoint(fixture(case)))) == {False}


def test_an_unknown_byte_order_is_not_guessed(tmp_path):
    path = tmp_path / "m.pt"
    rezipped(fixture("views"), path, lambda name, data: b"middle" if name == "byteorder" else data)
    with pytest.raises(CorruptCheckpoint, match="middle"):
        open_checkpoint(path)["base"].read()


def test_other_archives_of_pytorch_are_named(tmp_path):
    with zipfile.ZipFile(tmp_path / "m.pt", "w") as archive:
        archive.writestr("m/version", "1")
        archive.writestr("m/model.json", "{}")
    with pytest.raises(UnsupportedFeature, match=r"before PyTorch 1\.2"):
        open_checkpoint(tmp_path / "m.pt")


def sparse(folder, layout, shape, *indices):
    parts = [
        tensor(
            f"i{n}", each.size, each.shape, [step // 8 for step in each.strides], 0, "LongStorage"
        )
        for n, each in enumerate(indices)
    ]
    named = b"ctorch.serialization\n_get_layout\n" + literal((f"torch.sparse_{layout}",)) + b"R"
    data = b"(" + b"".join(parts) + tensor() + literal(shape) + b"t"
    opcodes = b"ctorch._utils\n_rebuild_sparse_tensor\n" + named + data + b"\x86R"
    storages = {"0": FOUR_FLOATS} | {f"i{n}": each for n, each in enumerate(indices)}
    return open_checkpoint(write_archive(folder / "m.pt", opcodes, storages))["tensor"]


def test_a_huge_sparse_tensor_is_sliced_without_being_made_dense(tmp_path):
    at = 10**9 - 1
    variable = sparse(tmp_path, "coo", (10**9, 10**9), np.array([[0, at, 5, at], [0, at, 5, at]]))
    assert variable[-2:, -2:].tolist() == [[0, 0], [0, 4]]
    assert variable.nbytes == 80
    with pytest.raises(LimitExceeded):
        variable.read()


@pytest.mark.parametrize(
    ("layout", "indices", "words"),
    [
        ("coo", [[[0, 1, 1, 2], [0, 0, 1, 1]]], "index 2 on an axis of size 2"),
        ("coo", [[[0, 1, 1, -1], [0, 0, 1, 1]]], "index -1"),
        ("coo", [[[0, 1], [0, 0]]], "do not fit"),
        ("coo", [[0, 1, 1, 0]], "do not fit"),
        ("coo", [0], "do not fit"),
        ("bsr", [[0, 2, 4], [0, 1, 0, 1]], "do not fit"),
        ("csr", [[0, 5, 4], [0, 1, 0, 1]], "do not rise"),
        ("csr", [[0, 4], [0, 1, 0, 1]], "do not fit"),
    ],
)
def test_sparse_indices_are_checked(tmp_path, layout, indices, words):
    for use in ("read", "_verify"):
        with pytest.raises(CorruptCheckpoint, match=words):
            getattr(sparse(tmp_path, layout, (2, 2), *map(np.array, indices)), use)()


@pytest.mark.parametrize(
    ("tensors", "requests"), [(291, 2), (3000, 4), pytest.param(100_000, 4, marks=pytest.mark.full)]
)
def test_a_state_dict_lists_in_four_requests_at_most(tmp_path, tensors, requests):
    one = tensor("KEY")
    opcodes = {f"layers.{n}.w": one.replace(text("KEY"), text(str(n))) for n in range(tensors)}
    values = np.zeros(max(4, 400_000 // tensors), "f4")
    opcodes = mapping(**opcodes).replace(b"K\x04tQ", literal(len(values)) + b"tQ")
    write_archive(tmp_path / "m.pt", opcodes, dict.fromkeys(range(tensors), values))
    with serve_folder(tmp_path) as server:
        assert len(open_checkpoint(f"{server.url}/m.pt", registry=Registry())) == tensors
        assert server.request_count <= requests


@pytest.mark.parametrize("protocol", [2, 5])
def test_listing_skips_large_arrays_inside_the_pickle(tmp_path, protocol):
    arrays = {name: np.full((1000, 1000), n, "f4") for n, name in enumerate("abc")}
    saved(tmp_path, arrays, protocol)
    with serve_folder(tmp_path) as server:
        checkpoint = open_checkpoint(f"{server.url}/model.pt", registry=Registry())
        assert server.bytes_sent < 300_000
        assert_reads_as(checkpoint["c"], arrays["c"])


def test_arrays_under_one_key_in_two_parts_of_an_object_are_all_listed(tmp_path):
    both = AttributeDict(w=np.ones(4), same=np.ones(6))
    both.w = np.ones(5)
    checkpoint = open_checkpoint(saved(tmp_path, {"a": TwoParts(), "b": both}))
    sizes = {name: variable.size for name, variable in checkpoint.items()}
    assert sizes == {"a.0.w": 1, "a.0.7": 2, "a.1.w": 3, "b.w": 4, "b.w#2": 5, "b.same": 6}


@pytest.mark.parametrize("protocol", [2, 5])
def test_a_masked_array_is_its_data_and_its_mask(tmp_path, protocol):
    masked = np.ma.masked_less(np.arange(6.0).reshape(2, 3), 2).T
    checkpoint = open_checkpoint(saved(tmp_path, {"m": masked}, protocol))
    assert_reads_as(checkpoint["m.data"], masked.data)
    assert_reads_as(checkpoint["m.mask"], masked.mask)


def test_bytes_stored_as_text_are_gone_through_once_for_all_that_share_them(tmp_path, monkeypatch):
    passes, real = [], latin1.Latin1Blob
    monkeypatch.setattr(latin1, "Latin1Blob", lambda blob: passes.append(blob) or real(blob))
    values = open_checkpoint(saved(tmp_path, [np.arange(1000.0)] * 3))
    assert [variable[-1] for variable in values.values()] == [999] * 3
    assert len(passes) == 1


def test_a_small_file_cannot_have_megabytes_of_names(tmp_path):
    opcodes = mapping(**{"12ab" * 1000: b"(" + tensor() + b"2" * 5000 + b"l"})
    with pytest.raises(LimitExceeded):
        open_checkpoint(write_archive(tmp_path / "model.pt", opcodes))
