"""The inputs name only harmless functions, and nothing here loads them."""

import bz2
import gzip
import io
import json
import os
import pickle
import pickletools
import random
import tarfile
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from fastapi.testclient import TestClient

from ckptlens.checkpoint import InvalidArgument, NotFound, audit, verify
from support import cli
from support.http_server import serve_folder
from support.pytorch import literal, mapping, tensor, text, write_archive
from support.service import app_for, documented, get

FIXTURES = Path(__file__).parents[1] / "fixtures"
GETPID = f"{os.getpid.__module__}.getpid"
CALL = f"c{os.getpid.__module__}\ngetpid\n)R".encode()
LOADER = b"ctorch.storage\n_load_from_bytes\n"


class Calls:
    def __reduce__(self):
        return os.getpid, ()


BAD, PLAIN = pickle.dumps(Calls()), pickle.dumps({"a": [1, 2]})


def zipped(members, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def tarred(*members):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, data in members:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def stream(opcodes):
    parts = literal(0x1950A86A20F9469CFC6C), literal(1001), b"}", opcodes, b"]"
    return b"".join(b"\x80\x02" + part + b"." for part in parts)


def loading(data):
    return LOADER + literal(data) + b"\x85R"


def h5(userblock=0, **attributes):
    with h5py.File(buffer := io.BytesIO(), "w", userblock_size=userblock) as file:
        file.attrs.update(attributes)
        file["w"] = np.ones(2)
    return buffer.getvalue()


@pytest.fixture
def audited(tmp_path):
    def run(data, name="model.bin", **options):
        (tmp_path / name).write_bytes(data)
        return audit(tmp_path, **options)

    return run


def names(result):
    return [finding.name for finding in result.findings]


HIDING_PLACES = {
    **{f"protocol {n}": pickle.dumps(Calls(), n) for n in range(6)},
    "thrown away": b"\x80\x02" + CALL + b"0}.",
    "INST": f"(i{os.getpid.__module__}\ngetpid\n.".encode(),
    "appended": PLAIN + PLAIN + BAD,
    "legacy stream": stream(CALL),
    "after a stream": stream(b"}") + BAD,
    "torch zip": zipped({"a/data.pkl": BAD}),
    "the Finder's folder": zipped({"__MACOSX/data.pkl": BAD}),
    "a name that is shadowed": zipped({"a/data.pkl": BAD, "a/./data.pkl": PLAIN}),
    "second zip": zipped({"a/data.pkl": PLAIN}) + zipped({"a/data.pkl": BAD}),
    "after a zip": zipped({"a/data.pkl": PLAIN}) + BAD,
    "zip after a pickle": PLAIN + zipped({"a/data.pkl": BAD}),
    "zip in a tar.gz": gzip.compress(tarred(("m.pt", zipped({"a/data.pkl": BAD})))),
    "replaced in a tar": tarred(("a", BAD), ("a", PLAIN)),
    "npy": npy(np.array([Calls()], object)),
    "second npy": npy(np.ones(2)) + npy(np.array([Calls()], object)),
    "npz": zipped({"x.npy": npy(np.array([Calls()], object))}, zipfile.ZIP_DEFLATED),
    "loaded bytes": b"\x80\x02" + loading(stream(CALL)) + b".",
    "long loaded bytes": b"\x80\x02" + loading(stream(text("x" * 9000) + CALL)) + b".",
    "carried bytes": pickle.dumps({"extra": pickle.dumps({"deeper": BAD}, 2)}),
}


@pytest.mark.parametrize("place", HIDING_PLACES)
@pytest.mark.parametrize("name", ["model.bin", "notes.txt"])
def test_a_call_is_found_wherever_it_is_and_whatever_the_name(audited, place, name):
    result = audited(HIDING_PLACES[place], name)
    assert (result.ok, names(result), result.unparsed) == (False, [GETPID], ())


@pytest.mark.parametrize("data", [b"\x80\x02" + CALL + b"\xff", BAD + h5(512)[len(BAD) :]])
def test_a_call_counts_though_the_pickle_breaks_or_the_file_is_hdf5_too(audited, data):
    result = audited(data)
    assert (names(result), len(result.unparsed)) == ([GETPID], 1)


@pytest.mark.parametrize(
    "opcodes",
    [
        LOADER + b"c_codecs\nencode\n" + text("x") + text("utf-16") + b"\x86R\x85R",
        LOADER + b"q\x00" + literal(PLAIN) + b"\x85Rh\x00",
        LOADER + b"2" + literal(PLAIN) + b"\x85R",
        b"ctorch._tensor\n_rebuild_from_type_v2\n(" + LOADER + b"NNNtR",
    ],
)
def test_the_nested_loader_is_allowed_only_on_bytes_that_were_audited(audited, opcodes):
    assert audited(b"\x80\x02" + loading(stream(b"}")) + b".").ok
    assert names(audited(b"\x80\x02" + opcodes + b".")) == ["torch.storage._load_from_bytes"]


UNPARSED = {
    "empty": b"",
    "cut off": PLAIN[:-3],
    "junk after": PLAIN + b"\xff\xfe",
    "unknown": b"\xff" * 100,
    "7z": b"7z\xbc\xaf\x27\x1c" + bytes(30),
    "LFS pointer": b"version https://git-lfs.github.com/spec/v1\n",
    "cut-off zip": zipped({"a/data.pkl": PLAIN})[:-30],
    "junk as data.pkl": zipped({"a/data.pkl": b"\xff"}),
    "cut-off gzip": gzip.compress(PLAIN)[:-9],
    "loaded junk": b"\x80\x02" + loading(b"\xff") + b".",
    "refused, and HDF5 too": b"Nr\0\0\0\1" + h5(512)[6:],
}


@pytest.mark.parametrize("case", UNPARSED)
def test_what_cannot_be_parsed_is_never_clean(audited, tmp_path, case):
    result = audited(UNPARSED[case])
    assert (result.ok, result.complete, result.findings) == (False, False, ())
    done = cli.call("audit", tmp_path)
    assert (done.returncode, "UNKNOWN" in done.stdout) == (2, True)


def test_a_gap_in_the_memo_disguises_no_name(audited):
    names = text("collections"), text("os"), text("OrderedDict")  # The second overwrites the first.
    result = audited(b"\x80\x04%bq\x01%b\x94h\x01%b\x93." % names)
    assert (result.ok, [each.name for each in result.findings]) == (False, ["os.OrderedDict"])


def test_damage_never_hides_a_call_or_raises(audited):
    chance = random.Random(0)
    for data in HIDING_PLACES["protocol 4"], HIDING_PLACES["legacy stream"]:
        for _ in range(100):
            spoilt = bytearray(data)
            spoilt[chance.randrange(len(data))] = chance.randrange(256)
            if audited(spoilt).ok:
                assert not any("GLOBAL" in op.name for op, *_ in pickletools.genops(bytes(spoilt)))


@pytest.mark.parametrize(
    "folder", ["pytorch-dcp", "numpy", "hdf5", "orbax", "onnx", "openvino", "archive", "flax"]
)
def test_what_the_frameworks_write_is_clean(folder):
    result = audit(FIXTURES / folder)
    assert (result.findings, result.unparsed) == ((), ())


def test_of_pytorchs_files_only_code_and_whole_modules_are_findings():
    result = audit(FIXTURES / "pytorch")
    cases = {Path(x.file).relative_to(FIXTURES / "pytorch").parts[0] for x in result.findings}
    assert ({"torchscript", "whole-module"}, ()) == (cases, result.unparsed)
    assert [x.kind for x in audit(FIXTURES / "pytorch/torchscript").findings] == ["torchscript"]


def test_text_and_values_that_start_like_pickles_are_not_blamed(audited):
    assert audited(pickle.dumps(np.frombuffer(b"\x80\x02\xff\xff", np.uint8))).ok
    assert audited(b"cat\ndog\nfish\n", "vocab.txt").ok


@pytest.mark.parametrize("keys", range(1, 16))
def test_msgpack_is_not_taken_for_a_pickle_though_its_first_byte_is_an_opcode(audited, keys):
    array = b"\x93\x91\x01\xa7float32\xc4\x04" + bytes(4)
    entries = (b"\xa4key%x\xc7%c\x01%b" % (n, len(array), array) for n in range(keys))
    assert audited(bytes([0x80 + keys]) + b"".join(entries), "state.msgpack").ok


def test_verify_notes_a_call_in_any_shard(tmp_path):
    write_archive(tmp_path / "a.bin", mapping(a=tensor()))
    write_archive(tmp_path / "b.bin", mapping(b=tensor(), x=CALL))
    index = {"weight_map": {"a": "a.bin", "b": "b.bin"}}
    (tmp_path / "pytorch_model.bin.index.json").write_text(json.dumps(index))
    for view in "stored", "model":
        assert GETPID in " ".join(verify(tmp_path, view=view).notes)


@pytest.mark.parametrize(
    ("layer", "found"),
    [
        ({"module": "keras.layers", "class_name": "Dense"}, []),
        ({"module": "builtins", "class_name": "function", "config": "mse"}, []),
        ({"class_name": "Lambda", "config": {"name": "twice"}}, ["a Lambda layer, 'twice'"]),
        ({"module": "os", "class_name": "function", "config": "getpid"}, ["os.getpid"]),
        ({"module": "builtins", "class_name": "function", "config": "len"}, ["builtins.len"]),
        ({"module": "keras.utils", "class_name": "Progbar"}, ["keras.utils.Progbar"]),
    ],
)
def test_keras_configs(audited, layer, found):
    config = json.dumps({"class_name": "Sequential", "config": {"layers": [layer]}})
    for data in h5(model_config=config), zipped({"config.json": config, "model.weights.h5": h5()}):
        result = audited(data, "model.keras")
        assert (names(result), result.unparsed) == (found, ())


@pytest.mark.full
@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
def test_a_lambda_that_keras_saved(tmp_path, name):
    import keras

    layers = [keras.Input((2,)), keras.layers.Dense(2, "relu"), keras.layers.BatchNormalization()]
    for more in [], [keras.layers.Lambda(lambda x: 2 * x, name="twice")]:
        model = keras.Sequential(layers + more)
        model.compile("adam", keras.losses.mean_squared_error, metrics=[keras.metrics.AUC()])
        model.save(tmp_path / name)
        result = audit(tmp_path / name)
        assert (result.ok, "a Lambda layer, 'twice'" in names(result)) == (not more, bool(more))


def test_remote_code_is_a_caveat(audited):
    result = audited(b'\xef\xbb\xbf{"auto_map": {"AutoModel": "my.Model"}}', "config.json")
    assert (result.ok, result.complete, len(result.remote_code)) == (True, False, 1)
    assert "trust_remote_code" in result.notes[0]


@pytest.mark.parametrize(
    ("name", "config", "library"),
    [
        ("modules.json", '[{"path": "", "type": "%s.Transformer"}]', "sentence_transformers"),
        ("model_index.json", '{"_class_name": "P", "unet": ["%s", "UNet"]}', "diffusers"),
    ],
)
def test_a_module_from_outside_the_library_is_remote_code(audited, name, config, library):
    assert audited((config % library).encode(), name).complete
    assert audited((config % "custom").encode(), name).remote_code


def test_bzip2_starts_as_an_opcode_does_and_is_no_broken_pickle(audited):
    assert audited(bz2.compress(b"\x80\x02}."), "model.joblib").ok
    assert names(audited(bz2.compress(BAD), "model.joblib")) == [GETPID]


def test_keras_optimizers_for_pytorch_are_its_own(audited):
    adam = {"module": "keras.src.backend.torch.optimizers.torch_adam", "class_name": "Adam"}
    assert audited(json.dumps(adam).encode(), "config.json").ok


def test_pytorchs_version_is_a_string(audited):
    assert audited(b"\x80\x02ctorch.torch_version\nTorchVersion\nU\x012\x85\x81.").ok


def test_more_names_can_be_allowed(audited):
    assert audited(BAD, allow=GETPID).allowed == (GETPID,)
    assert not audited(BAD, allow="getpid").ok


def test_an_index_parts_and_a_path_into_an_archive_lead_to_their_files(tmp_path):
    (tmp_path / "a.bin").write_bytes(BAD)
    (tmp_path / "m.bin.index.json").write_text('{"weight_map": {"w": "a.bin"}}')
    (tmp_path / "m.zip").write_bytes(zipped({"sub/a.bin": BAD}))
    (tmp_path / "cut").mkdir()
    for number, part in enumerate((BAD[:9], BAD[9:]), 1):
        (tmp_path / f"cut/a.pt.part{number}of2").write_bytes(part)
    for path in "m.bin.index.json", "m.zip/sub/a.bin", "m.zip/sub", "cut":
        assert names(audit(tmp_path / path)) == [GETPID], path


def test_nothing_to_audit_is_an_error(tmp_path):
    with pytest.raises(InvalidArgument, match="no model"):
        audit(tmp_path)
    with pytest.raises(NotFound):
        audit(tmp_path / "absent.pt")


def test_a_remote_audit_fetches_under_a_hundredth_of_the_file(tmp_path):
    storages = {str(n): np.zeros(1 << 17, np.float32) for n in range(128)}
    tensors = {key: tensor(key, 1 << 17) for key in storages}
    path = write_archive(tmp_path / "model.pt", mapping(**tensors, last=CALL), storages)
    with serve_folder(tmp_path) as server:
        assert names(audit(f"{server.url}/model.pt")) == [GETPID]
    assert server.bytes_sent < path.stat().st_size / 100
    assert server.request_count <= 4


def test_verify_points_to_audit_and_the_service_answers(tmp_path):
    path = write_archive(tmp_path / "model.pt", mapping(w=tensor(), x=CALL))
    result = verify(path, strict=True)
    assert (result.ok, GETPID in result.notes[0], "audit" in result.notes[0]) == (True,) * 3
    assert cli.call("audit", path).returncode == 1
    client = TestClient(app_for({"m": tmp_path}))
    assert documented(get(client, "audit", uri="m://"))["findings"][0]["name"] == GETPID
    assert get(client, "audit", uri="m://", allow=GETPID).json()["ok"]
    assert get(client, "audit", uri=str(path)).is_client_error


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_keras_json_is_found_under_any_name(audited, encoding):
    model = {"class_name": "Sequential", "config": {"layers": [{"class_name": "Lambda"}]}}
    text = json.dumps(model, indent=2).encode(encoding)
    assert names(audited(text, "architecture.json")) == ["a Lambda layer"]
