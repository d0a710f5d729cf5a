"""The pickle reader agrees with Python's, runs nothing, and is bounded whatever it is given."""

import pickle
import pickletools
import struct
import tracemalloc
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ckptlens.checkpoint import (
    CkptlensError,
    CorruptCheckpoint,
    LimitExceeded,
    UnsupportedFeature,
    open_checkpoint,
)
from ckptlens.checkpoint._encodings.pickle import unpickler
from ckptlens.checkpoint._encodings.pickle.budget import Budget
from ckptlens.checkpoint._encodings.pickle.latin1 import Latin1Blob
from ckptlens.checkpoint._encodings.pickle.objects import Dict, Instance
from ckptlens.checkpoint._encodings.pickle.unpickler import Unpickler
from ckptlens.fs._backends.blob import BytesBlob
from support.pytorch import literal, mapping, tensor, text, write_archive

pytestmark = pytest.mark.usefixtures("no_safety_net")

PROTOCOLS = range(6)
scalars = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text("a\\\n\0é\u20ac\U0001f600")
)
trees = st.recursive(
    scalars | st.integers(250, 300).map("x".__mul__),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(scalars, inner),
    max_leaves=20,
)


def load(data):
    return Unpickler(BytesBlob(data, "p"), Budget("p", len(data)), {}).load()


def native(value):
    if type(value) is Dict:
        return {native(key): native(item) for key, item in value.pairs()}
    return type(value)(map(native, value)) if type(value) in (list, tuple) else value


@given(trees, st.sampled_from(PROTOCOLS), st.booleans())
def test_plain_data_is_read_as_python_reads_it(value, protocol, optimised):
    data = pickle.dumps([value, value], protocol)
    assert repr(native(load(pickletools.optimize(data) if optimised else data))) == repr(
        [value] * 2
    )


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_opcodes_that_straddle_two_reads_are_whole(protocol):
    value = [(str(n) * (n % 70), n * 997, n / 3, -(n**7)) for n in range(3000)]
    assert load(pickle.dumps(value, protocol)) == value


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_tuple_may_contain_itself(protocol):
    cycle = ([],)
    cycle[0].append(cycle)
    loaded = load(pickle.dumps(cycle, protocol))
    assert loaded[0][0] is loaded


def test_python_2_strings_and_classic_instances_are_read():
    assert load(b"(S'caf\\xc3\\xa9\\n'\nU\x02hiT\x01\x00\x00\x00!t.") == ("café\n", "hi", "!")
    for data in (b"(K\x01iold\nThing\n.", b"(cold\nThing\nK\x01o."):
        loaded = load(data)
        assert (type(loaded), loaded.kind, loaded.args) == (Instance, "old.Thing", (1,))


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_pickle_cut_anywhere_is_refused(protocol):
    data = pickle.dumps({"é": [1, 300, 70_000, 2**70, 0.5, b"xy", {1}], "f": len}, protocol)
    for length in range(len(data)):
        with pytest.raises(CkptlensError):
            load(data[:length])


@pytest.mark.parametrize("before", [b"", b"N", b"NN", b"(", b"](", b"}(N", b"cm\nf\n)R)"])
def test_any_opcode_on_any_stack_gives_a_value_or_our_error(before):
    refused = 0
    for code in range(256):
        for argument in (b"", b"\0" * 8, b"0\n0\n"):
            try:
                load(before + bytes([code]) + argument + b"." * 20)
            except CkptlensError:
                refused += 1
    assert 500 < refused < 768


@pytest.mark.parametrize("bug", [AttributeError, IndexError, TypeError, ValueError, struct.error])
def test_a_bug_in_the_reader_is_not_blamed_on_the_pickle(monkeypatch, bug):
    def broken(*arguments):
        raise bug

    monkeypatch.setattr(unpickler, "_append", broken)
    with pytest.raises(bug):
        load(pickle.dumps([[1, 2], "and more after it"]))


def test_bytes_stored_as_text_are_read_from_any_offset():
    data = bytes(range(256)) * 9000
    blob = Latin1Blob(BytesBlob(b"!" + data.decode("latin-1").encode(), "p"))
    assert blob.read(1) == data
    for offset in (0, 128, 699_000, 699_130, 1_398_000, len(data) - 300):
        assert blob.read(1 + offset, 300) == data[offset : offset + 300]


def test_a_pickle_that_would_create_a_file_lists_its_tensors_and_creates_nothing(tmp_path):
    marker = tmp_path / "created"

    class Payload:
        def __reduce__(self):
            return exec, (f"open({str(marker)!r}, 'w').close()",)

    opcodes = mapping(hook=literal(Payload()), weight=tensor())
    with open_checkpoint(write_archive(tmp_path / "model.pt", opcodes)) as checkpoint:
        assert checkpoint["weight"].read().tolist() == [0, 1, 2, 3]
        assert "builtins.exec" in checkpoint.metadata["pickle_globals"]
    assert not marker.exists()

    pickle.loads(pickle.dumps(Payload()))
    assert marker.exists(), "the payload works"


def test_the_file_cannot_overwrite_the_list_of_its_globals(tmp_path):
    path = write_archive(tmp_path / "m.pt", mapping(pickle_globals=literal([]), w=tensor()))
    assert "torch.FloatStorage" in open_checkpoint(path).metadata["pickle_globals"]


def doubled(opcodes, times):
    return opcodes + b"2\x86" * times


@pytest.mark.parametrize(
    ("opcodes", "error", "word"),
    [
        (b"Nr\xff\xff\xff\xff", CorruptCheckpoint, "memo index"),
        (b"Np-1\n", CorruptCheckpoint, "memo index"),
        (b"h\x07", CorruptCheckpoint, "has not stored"),
        (b"\x8e" + struct.pack("<Q", 1 << 60), CorruptCheckpoint, "are needed"),
        (b"L" + b"9" * 100_000 + b"\n", CorruptCheckpoint, "malformed"),
        (b"c" + b"m" * 5000 + b"\nname\n", CorruptCheckpoint, "plausible name"),
        (b"}(Nu", CorruptCheckpoint, "no value"),
        (b"K\x01K\x02a" + b"N" * 9, CorruptCheckpoint, "cannot take them"),
        (b"]Nb" + b"N" * 9, CorruptCheckpoint, "cannot take them"),
        (b"Ftwo\n", CorruptCheckpoint, "malformed near byte 7"),
        (b"\xff", CorruptCheckpoint, "not an opcode"),
        (b"\x80\x09", UnsupportedFeature, "protocol 9"),
        (b"\x97", UnsupportedFeature, "buffers"),
        (tensor(shape=(1 << 9000,)), CorruptCheckpoint, "63 bits"),
        (tensor(strides=(-1,)), CorruptCheckpoint, "63 bits"),
        (tensor(shape=(1,) * 99, strides=(1,) * 99), LimitExceeded, "rank"),
        (tensor() + b"\x85" * 100_000, LimitExceeded, "nesting"),
        (b"ctorch._utils\n_rebuild_parameter\n)Rq\x00h\x00\x85b", LimitExceeded, "nesting"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_pickle_is_refused(tmp_path, opcodes, error, word):
    with pytest.raises(error, match=word):
        open_checkpoint(write_archive(tmp_path / "m.pt", opcodes))


BOMBS = {
    "many objects": lambda: b"]" * 5_000_000,
    "many marks": lambda: b"(" * 5_000_000,
    "memo gaps": lambda: b"N" + b"".join(b"r" + struct.pack("<I", n << 15) for n in range(9000)),
    "a long line": lambda: b"V" + b"x" * 30_000_000 + b"\n",
    "shared tensors": lambda: doubled(tensor(), 60),
    "long names": lambda: (
        text("k" * 4000) + b"q\x000" + b"}h\x00" * 50 + doubled(tensor(), 30) + b"s" * 50
    ),
    "a wide shared key": lambda: b"}" + b"(" * 3 + b"N" + (b"2" * 999 + b"t") * 3 + tensor() + b"s",
    "shared arrays": lambda: doubled(literal(np.ones(2)), 60),
    "a shared list": lambda: b"((N" + b"2" * 9000 + tensor() + b"l" + b"2" * 9000 + b"l",
}


@pytest.mark.parametrize("bomb", BOMBS)
def test_a_small_file_cannot_ask_for_much_work_or_memory(tmp_path, monkeypatch, bomb):
    path = write_archive(tmp_path / "m.pt", BOMBS[bomb](), method=zipfile.ZIP_DEFLATED)
    monkeypatch.setenv("CKPTLENS_LIMIT_EXPANSION_BYTES", "8MiB")
    monkeypatch.setenv("CKPTLENS_LIMIT_EXPANSION_RATIO", "100")
    tracemalloc.start()
    try:
        with pytest.raises(LimitExceeded, match="CKPTLENS_LIMIT_EXPANSION_BYTES"):
            open_checkpoint(path)
        assert tracemalloc.get_traced_memory()[1] < 24 << 20
    finally:
        tracemalloc.stop()


def test_the_step_limit_is_adjustable(tmp_path, monkeypatch):
    path = write_archive(tmp_path / "m.pt", mapping(w=tensor(), log=literal([0] * 9000)))
    assert len(open_checkpoint(path).metadata["log"]) == 9000
    monkeypatch.setenv("CKPTLENS_LIMIT_PICKLE_STEPS", "5000")
    with pytest.raises(LimitExceeded, match="pickle_steps"):
        open_checkpoint(path)


COLLIDING = b"".join(literal(n * (2**61 - 1)) + b"N" for n in range(20_000))
HARMLESS = {
    "colliding keys": b"}(" + COLLIDING + b"u",
    "a deep key": b"})" + b"\x85" * 200_000 + b"Ns",
    "an exponential key": b"}" + doubled(b"N", 200) + b"Ns",
    "an exponential set": b"\x8f(" + doubled(b"N", 60) + b"\x90",
    "exponential plain data": doubled(b"N", 60),
    "a cycle": b"]q\x00h\x00a",
    "a huge integer": literal(1 << 800_000),
    "a much repeated string": b"(" + text("x" * 4000) + b"2" * 100_000 + b"l",
}


@pytest.mark.parametrize("oddity", HARMLESS)
def test_what_would_stall_or_crash_python_does_not_hide_the_tensors(tmp_path, oddity):
    path = write_archive(tmp_path / "m.pt", mapping(odd=HARMLESS[oddity], w=tensor()))
    checkpoint = open_checkpoint(path)
    assert list(checkpoint) == ["w"]
    assert len(repr(checkpoint.metadata)) < 5 << 20


def test_memoize_after_a_gap_overwrites_as_pythons_does():
    data = b"\x80\x04K\x07q\x01K\x08\x94h\x01."  # Put 7 at 1, memoize 8, and get 1.
    ours = Unpickler(BytesBlob(data, "p"), Budget("p", len(data)), {}).load()
    assert ours == pickle.loads(data) == 8
