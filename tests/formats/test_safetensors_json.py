"""Headers are parsed a piece at a time, and headers and indexes list what their JSON says."""

import json
from collections import Counter
from math import prod

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ckptlens.checkpoint import CorruptCheckpoint, LimitExceeded, open_checkpoint
from ckptlens.checkpoint._encodings import json_text
from ckptlens.checkpoint._formats.safetensors.dtypes import DTYPES
from ckptlens.checkpoint._formats.safetensors.header import read_listing
from ckptlens.checkpoint._formats.shard_index.index import Index
from ckptlens.fs import BlockCache, Registry
from ckptlens.fs._internal import BytesBlob
from support.builders import safetensors_bytes, write_safetensors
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
        begin, end = end, end + DTYPES[code].stored_bytes(prod(shape))
        entries[name] = {"dtype": code, "shape": shape, "data_offsets": [begin, end]}
    style = draw(
        st.sampled_from([{"separators": (",", ":")}, {}, {"indent": 1, "sort_keys": True}])
    )
    return json.dumps(entries, ensure_ascii=draw(st.booleans()), **style) + " " * (end % 8)


def no_repeats(pairs):
    if len(dict(pairs)) < len(pairs):
        raise ValueError("a repeated key")
    return dict(pairs)


def as_python_reads_it(text):
    """The rows and metadata of a sound header, else None."""
    try:
        header = json.loads(text, object_pairs_hook=no_repeats)
        metadata, rows, position = header.pop("__metadata__", None), [], 0
        for name, entry in header.items():
            code, shape, (begin, end) = entry["dtype"], entry["shape"], entry["data_offsets"]
            assert type(shape) is list
            assert all(type(number) is int for number in (begin, end, *shape))
            assert begin <= end
            if dtype := DTYPES.get(code):
                assert prod(shape) * dtype.block_bytes == (end - begin) * dtype.block_elements
            rows.append((begin, end, name, tuple(shape), dtype.name if dtype else code.lower()))
        for begin, end, *_ in sorted(rows):
            assert begin == position
            position = end
    except (AssertionError, AttributeError, KeyError, TypeError, ValueError):
        return None
    return rows, metadata if isinstance(metadata, dict) else {}


def as_we_read_it(text):
    start = 8 + len(text)
    try:
        listing = read_listing(BytesBlob(safetensors_bytes(text, bytes(4096)), "model"))
        listing.check_names_differ("model:")
    except CorruptCheckpoint:
        return None
    rows = [
        (offset - start, offset - start + spec.nbytes, name, spec.shape, spec.dtype.name)
        for name, spec, _, offset in listing
    ]
    return rows, listing.load_metadata()


@pytest.fixture(params=[1, 100, 1 << 20])
def any_piece_size(request, monkeypatch):
    monkeypatch.setattr(json_text, "_PIECE_BYTES", request.param)
    monkeypatch.setattr(json_text, "_WINDOW_BYTES", 7 * request.param)


@given(headers(plain_names | awkward_names))
def test_a_header_is_listed_as_its_json_is(any_piece_size, text):
    found = as_we_read_it(text.encode())
    assert found is not None
    assert found == as_python_reads_it(text)


def test_no_edit_makes_the_listing_differ_from_the_json(any_piece_size):
    outcomes = Counter()

    @settings(max_examples=200)
    @given(headers(plain_names | awkward_names), edits)
    def check(text, edits):
        found = as_we_read_it(text := edited(text, edits))
        assert found == as_python_reads_it(text)
        outcomes["refused" if found is None else "listed"] += bool(edits)

    check()
    assert min(outcomes["refused"], outcomes["listed"]) >= 10


def test_no_change_of_one_character_makes_them_differ(any_piece_size):
    text = (
        '{"__metadata__":{"k":"v"},"a":{"dtype":"U8","shape":[2,5],"data_offsets":[0,10]},'
        '"b":{"dtype":"F4","shape":[2],"data_offsets":[10,11]}} '
    )
    accepted = 0
    for at in range(len(text)):
        for inserted in "", "a", *PIECES_OF_JSON:
            for removed in 0, 1:
                changed = (text[:at] + inserted + text[at + removed :]).encode()
                found = as_we_read_it(changed)
                assert found == as_python_reads_it(changed), changed
                accepted += found is not None
    assert accepted > len(text)


EMPTY = '{"dtype":"U8","shape":[0],"data_offsets":[0,0]}'


@pytest.mark.parametrize(
    "text",
    [
        f'{{"a":{EMPTY},"b":{EMPTY},"a":{EMPTY}}}',
        f'{{"a":{EMPTY},"\\u0061":{EMPTY}}}',
        f'{{"__metadata__":{{}},"a":{EMPTY},"__metadata__":{{}}}}',
        f'{{"__metadata__":{{}},"a":{{"dtype":"I8","dtype":"I8","dtype":"I8",{EMPTY[1:]}}}',
        f'{{"a":{{"dtype":"I8",{EMPTY[1:]}}}',
    ],
)
@pytest.mark.parametrize("entry", ["x", INDEX])
def test_a_repeated_key_is_refused_wherever_the_text_is_cut(any_piece_size, tmp_path, text, entry):
    (tmp_path / "x").write_bytes(safetensors_bytes(text.encode()))
    (tmp_path / INDEX).write_text('{"weight_map": {"a": "x"}}')
    with pytest.raises(CorruptCheckpoint, match="more than on"):
        open_checkpoint(tmp_path / entry)


def test_bad_json_is_placed_in_the_whole_header(any_piece_size):
    text = f'{{"a":{EMPTY},"b":{EMPTY},"c":?}}'
    with pytest.raises(CorruptCheckpoint, match=rf"char {text.index('?')}\)"):
        read_listing(BytesBlob(safetensors_bytes(text.encode()), "model"))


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
    parsed = json.loads(text)
    assert (set(index.files), index.metadata) == (
        set(parsed["weight_map"].values()),
        parsed.get("metadata"),
    )
    for file in index.files:
        names = [name for name, where in parsed["weight_map"].items() if where == file]
        assert index.promises_exactly(file, names[::-1])
        assert not index.promises_exactly(file, names[1:])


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
    path = write_safetensors(tmp_path / "x", dict.fromkeys("abc", (1,)))
    monkeypatch.setenv("CKPTLENS_LIMIT_VARIABLES", "3")
    assert len(read_listing(Registry().open(path))) == 3
    monkeypatch.setenv("CKPTLENS_LIMIT_VARIABLES", "2")
    with pytest.raises(LimitExceeded, match="number of variables"):
        read_listing(Registry().open(path))
