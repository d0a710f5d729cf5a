"""Frozen graphs. The fixtures' values are checked with every other format's."""

import struct

import pytest

from ckptlens.checkpoint import CorruptCheckpoint, LimitExceeded, open_checkpoint, verify
from support.formats import case_path
from support.http_server import serve_folder

pytestmark = pytest.mark.usefixtures("no_safety_net")


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def node(name, op, attributes=b""):
    return field(1, field(1, name.encode()) + field(2, op.encode()) + attributes)


def constant(name, shape, values, dtype=1):
    dimensions = b"".join(field(2, field(1, size)) for size in shape)
    tensor = field(1, dtype) + field(2, dimensions) + values
    return node(name, "Const", field(5, field(1, b"value") + field(2, field(8, tensor))))


@pytest.fixture
def graph(tmp_path):
    def write(*nodes):
        (tmp_path / "graph.pb").write_bytes(b"".join(nodes))
        return tmp_path / "graph.pb"

    return write


def test_numbers_that_are_not_packed_are_read(graph):
    floats = b"".join(b"\x2d" + struct.pack("<f", x) for x in (1, 2))
    path = graph(constant("f", [3], floats), constant("i", [2], field(7, 300), dtype=3))
    values = open_checkpoint(path).read_all()
    assert (values["f"].tolist(), values["i"].tolist()) == ([1, 2, 2], [300, 300])


def test_a_graph_that_is_not_frozen_has_a_caveat(graph):
    result = verify(graph(node("kernel", "VariableV2"), constant("c", [], b"")))
    assert (result.ok, result.complete) == (True, False)
    assert "not frozen" in result.notes[0]
    assert "'kernel'" in result.notes[0]


@pytest.mark.parametrize("values", [field(4, bytes(12)), field(5, bytes(12)), field(5, bytes(3))])
def test_values_that_do_not_fit_the_shape_are_damage(graph, values):
    with pytest.raises(CorruptCheckpoint, match=r"shape \[2\]"):
        open_checkpoint(graph(constant("c", [2], values)))["c"].read()


def test_one_value_cannot_be_repeated_without_limit(graph):
    opened = open_checkpoint(graph(constant("c", [1 << 20, 1 << 20], field(5, bytes(4)))))
    with pytest.raises(LimitExceeded, match="expand"):
        opened["c"].read()


def test_a_cut_graph_is_an_error_unless_partial(graph):
    path = graph(case_path("graphdef/dtypes").read_bytes()[:-5])
    with pytest.raises(CorruptCheckpoint, match="stopped early"):
        open_checkpoint(path)
    assert open_checkpoint(path, partial=True)["zeros"].read().tolist() == [[0, 0]] * 3


def test_a_remote_listing_steps_over_the_weights(graph, tmp_path):
    graph(*(constant(f"w{n}", [1 << 19], field(4, b"ab" * (1 << 20))) for n in range(10)))
    with serve_folder(tmp_path) as server:
        assert len(open_checkpoint(f"{server.url}/graph.pb")) == 10
        assert server.request_count <= 11
        assert server.bytes_sent < 1 << 20
