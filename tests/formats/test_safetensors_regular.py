"""Headers and indexes are read quickly when they are regular, and always as their JSON says."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ckptlens.checkpoint import CorruptCheckpoint, open_checkpoint
from ckptlens.checkpoint._formats.safetensors import header, regular
from ckptlens.checkpoint._formats.safetensors.tensors import DTYPES
from ckptlens.checkpoint._formats.shard_index.index import Index
from ckptlens.checkpoint._model.variable import Variable
from ckptlens.fs import BlockCache, Registry
from ckptlens.fs._backends.blob import BytesBlob
from support.builders import write_safetensors
from support.formats import FIXTURES
from support.http_server import serve_folder

INDEX = "model.safetensors.index.json"
PIECES_OF_JSON = ['"', "\\", "{", "}", "]}", '},"', ",", ":", "0", "1", "-", " ", "\n", "é"]
plain_names = st.text("ab.01é", max_size=4)
awkward_names = st.lists(st.sampled_from([*PIECES_OF_JSON, "__metadata__"]), max_size=3).map(
    "".join
)
edits = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 2), st.sampled_from(["", *PIECES_OF_JSON])),
    max_size=2,
)


def edited(text, edits):
    for where, removed, inserted in edits:
        at = int(where * len(text))
        text = text[:at] + inserted + text[at + removed :]
    return text.encode()


@st.composite
def headers(draw, names):
    entries, end = {}, 0
    if draw(st.booleans()):
        entries["__metadata__"] = draw(st.dictionaries(names, names, max_size=2))
    for name in draw(
        st.lists(names.filter(lambda x: x != "__metadata__"), min_size=1, unique=True)
    ):
        code = draw(st.sampled_from(["F32", "BF16", "U8"]))
        shape = draw(st.lists(st.integers(0, 3), max_size=2))
        begin, end = end, end + Variable(name, shape, DTYPES[code], None).nbytes
        entries[name] = {"dtype": code, "shape": shape, "data_offsets": [begin, end]}
    separators = draw(st.sampled_from([(",", ":"), (", ", ": ")]))
    return json.dumps(entries, separators=separators, ensure_ascii=False) + " " * (end % 8)


def both_listings(text):
    values = bytes(number % 251 for number in range(4096))
    blob = BytesBlob(len(text).to_bytes(8, "little") + text + values, "model.safetensors")

    def facts(listing):
        rows = [
            (v.name, v.shape, v.dtype, v.nbytes, v._resolve().read(tuple(map(range, v.shape))))
            for v in listing.variables
            if v.size
        ]
        names = [variable.name for variable in listing.variables]
        return names, [(*row[:4], row[4].tobytes()) for row in rows], listing[1:]

    quick = regular.list_regular(text, blob)
    return quick and (facts(quick), facts(header.list_any(text, blob)))


@given(headers(plain_names), st.sampled_from([1, 100, 1 << 20]))
def test_a_regular_header_is_listed_as_its_json_is(monkeypatch, text, piece_bytes):
    monkeypatch.setattr(regular, "_PIECE_BYTES", piece_bytes)
    quick, thorough = both_listings(text.encode())
    assert quick == thorough


@settings(max_examples=400)
@given(headers(plain_names | awkward_names), edits, st.sampled_from([1, 1 << 20]))
def test_no_edit_makes_the_two_listings_differ(monkeypatch, text, edits, piece_bytes):
    monkeypatch.setattr(regular, "_PIECE_BYTES", piece_bytes)
    quick, thorough = both_listings(edited(text, edits)) or (None, None)
    assert quick == thorough


def test_no_change_of_one_character_makes_them_differ():
    text = (
        '{"__metadata__":{"k":"v"},"a":{"dtype":"U8","shape":[2,5],"data_offsets":[0,10]},'
        '"b":{"dtype":"F4","shape":[2],"data_offsets":[10,11]}} '
    )
    accepted = 0
    for at in range(len(text)):
        for inserted in "", "a", *PIECES_OF_JSON:
            for removed in 0, 1:
                if listings := both_listings(
                    (text[:at] + inserted + text[at + removed :]).encode()
                ):
                    assert listings[0] == listings[1]
                    accepted += 1
    assert accepted > len(text)


def test_what_the_libraries_write_for_plain_names_is_regular(monkeypatch):
    monkeypatch.delattr(header, "list_any")
    monkeypatch.delattr(Index, "weight_map")
    assert len(open_checkpoint(FIXTURES / "safetensors/sharded").files) == 4


@settings(max_examples=400)
@given(
    st.dictionaries(plain_names | awkward_names, st.sampled_from(["x", "y"]), min_size=1),
    st.sampled_from([{}, {"total_size": 8}, {"weight_map": {"a": "z"}}]),
    st.sampled_from([None, 2]),
    edits,
)
def test_an_index_promises_what_its_json_says(weight_map, metadata, indent, edits):
    document = {"metadata": metadata, "weight_map": weight_map}
    text = edited(json.dumps(document, indent=indent, ensure_ascii=False), edits)
    try:
        index = Index(BytesBlob(text, INDEX))
    except CorruptCheckpoint:
        assert edits
        return
    parsed = json.loads(text, strict=False)
    assert (set(index.files), index.metadata) == (
        set(parsed["weight_map"].values()),
        parsed.get("metadata"),
    )
    for file in index.files:
        names = [name for name, where in parsed["weight_map"].items() if where == file]
        held = names
        if not edits and b"\\" not in text and "weight_map" not in metadata:
            assert index.promises_exactly(file, held[::-1])
        assert not index.promises_exactly(file, held[1:])


@pytest.mark.parametrize("second_file", ["x", "y"])
def test_an_index_that_repeats_a_name_is_refused(tmp_path, second_file):
    for file in "x", "y":
        write_safetensors(tmp_path / file, {"a": (1,)})
    (tmp_path / INDEX).write_text(f'{{"weight_map": {{"a": "x", "a": "{second_file}"}}}}')
    with pytest.raises(CorruptCheckpoint, match="'a'"):
        open_checkpoint(tmp_path / INDEX)


def test_a_control_character_in_a_file_name_is_bad_json():
    with pytest.raises(CorruptCheckpoint, match="not valid JSON"):
        Index(BytesBlob(b'{"weight_map": {"a": "x\0"}}', INDEX))


def test_a_run_may_be_longer_than_one_match(tmp_path, monkeypatch):
    names = [f"w{number}" for number in range(2500)]
    write_safetensors(tmp_path / "x", dict.fromkeys(names, (1,)))
    (tmp_path / INDEX).write_text(json.dumps({"weight_map": dict.fromkeys(names, "x")}))
    monkeypatch.delattr(Index, "weight_map")
    assert list(open_checkpoint(tmp_path / INDEX)) == names


@pytest.mark.parametrize(("cache_bytes", "requests_each"), [("256MiB", 1), ("1MiB", 2)])
def test_an_index_tells_how_much_of_each_shard_to_ask_for(tmp_path, cache_bytes, requests_each):
    weight_map = {}
    for shard in range(3):
        file = f"model-{shard + 1:05}-of-00003.safetensors"
        names = [f"model.layers.{shard}.mlp.experts.{number}.weight" for number in range(1500)]
        write_safetensors(tmp_path / file, dict.fromkeys(names, (64, 64)))
        weight_map |= dict.fromkeys(names, file)
    (tmp_path / INDEX).write_text(json.dumps({"weight_map": weight_map}, indent=2))
    header_bytes = int.from_bytes((tmp_path / file).read_bytes()[:8], "little")
    registry = Registry(cache=BlockCache(cache_bytes))
    with serve_folder(tmp_path) as server:
        assert len(open_checkpoint(f"{server.url}/{INDEX}", registry=registry)) == 4500
    last = [request for request in server.requests if request.path.endswith(file)]
    assert len(last) == requests_each
    assert (
        64 << 10 < header_bytes < sum(request.bytes_sent for request in last) < 1.3 * header_bytes
    )


def test_a_header_past_the_limit_on_variables_is_not_listed(tmp_path, monkeypatch):
    blob = Registry().open(write_safetensors(tmp_path / "x", dict.fromkeys("abc", (1,))))
    text = blob.read(8, int.from_bytes(blob.read(0, 8), "little"))
    for limit, is_listed in ("3", True), ("2", False):
        monkeypatch.setenv("CKPTLENS_LIMIT_VARIABLES", limit)
        assert (regular.list_regular(text, blob) is not None) == is_listed
