"""Walks a model's messages in the file, and notes where each tensor's values are."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from ....fs import Blob, limits
from ..._encodings.cursor import Cursor
from ..._encodings.protobuf import DELIMITED, VARINT, read_varints, signed, walk

FLOAT_DATA, INT32_DATA, STRING_DATA, INT64_DATA = 4, 5, 6, 7
RAW_DATA, DOUBLE_DATA, UINT64_DATA = 9, 10, 11
_VALUE_FIELDS = frozenset(
    (FLOAT_DATA, INT32_DATA, STRING_DATA, INT64_DATA, RAW_DATA, DOUBLE_DATA, UINT64_DATA)
)
FLOAT_FIELDS = {
    "float32": FLOAT_DATA,
    "complex64": FLOAT_DATA,
    "float64": DOUBLE_DATA,
    "complex128": DOUBLE_DATA,
}
"""The typed fields that hold their values as `raw_data` would, by dtype."""
_TEXT_FIELDS = {2: "producer_name", 3: "producer_version", 4: "domain", 6: "doc_string"}
_NUMBER_FIELDS = {1: "ir_version", 5: "model_version"}
_EXTERNAL = 1


class Span(NamedTuple):
    file: Blob
    offset: int
    length: int


class Stored(NamedTuple):
    """A summary of the occurrences of one field of a tensor."""

    offset: int
    """Where the value of the last occurrence starts."""
    length: int
    occurrences: int
    total_length: int


class Tensor:
    """A TensorProto that lies from `start` to `end`, with the places of its values."""

    __slots__ = ("code", "dims", "end", "external", "name", "segmented", "start", "stored")

    def __init__(self, start: int, end: int) -> None:
        self.start = start
        self.end = end
        self.name = ""
        self.code = 0
        self.dims: list[int] = []
        self.stored: dict[int, Stored] = {}
        self.external: dict[str, str] | None = None
        self.segmented = False


class Weight(NamedTuple):
    """An initializer or a constant, dense or sparse."""

    name: str
    dims: list[int]
    values: Tensor
    indices: Tensor | None
    """Where the values go, if the weight is sparse."""
    depth: int
    """How many graphs enclose its graph."""


class Model:
    """A model's tensors and metadata. What `read` has found is kept if the file ends too soon."""

    def __init__(self, blob: Blob) -> None:
        self.initializers: list[Weight] = []
        self.constants: list[Weight] = []
        self.metadata: dict[str, Any] = {}
        self.has_graph = False
        self._url = blob.url
        self._cursor = Cursor(blob)
        self._max_variables = limits.variables
        self._max_rank = limits.rank
        self._max_text = limits.header_bytes

    def read(self) -> None:
        metadata, cursor = self.metadata, self._cursor
        # With no stated end, a field that the file cuts short is still entered.
        for number, wire_type, offset, value in walk(cursor, 1 << 64):
            if wire_type == VARINT and number in _NUMBER_FIELDS:
                metadata[_NUMBER_FIELDS[number]] = signed(value)
            elif wire_type != DELIMITED:
                pass
            elif number in _TEXT_FIELDS:
                metadata[_TEXT_FIELDS[number]] = self._text(value)
            elif number == 7:
                self.has_graph = True
                self._graph(value, 0)
            elif number == 8:
                domain, version = self._pair(value)
                metadata.setdefault("opset_import", {})[domain or "ai.onnx"] = version
            elif number == 14:
                key, text = self._pair(value)
                metadata.setdefault("metadata_props", {})[key] = text
            elif number == 20:  # Training has two graphs of its own.
                for _, length in self._parts(value, 1, 2):
                    self._graph(length, 1)
            elif number == 25:  # A function has nodes.
                for _, length in self._parts(value, 7):
                    self._node(length, 1)
            if (cursor.position if wire_type == VARINT else offset + value) == cursor.blob.size:
                return

    def _parts(self, length: int, *numbers: int) -> Iterator[tuple[int, int]]:
        """Yield the number and length of each text or message field that is among `numbers`."""
        for number, wire_type, _, value in walk(self._cursor, length):
            if wire_type == DELIMITED and number in numbers:
                yield number, value

    def _bytes(self, length: int) -> bytes:
        if self._max_text < length <= self._cursor.remaining:
            limits.check("header_bytes", length, f"{self._url}: the length of a text")
        return self._cursor.read(length)

    def _text(self, length: int) -> str:
        return self._bytes(length).decode(errors="backslashreplace")

    def _pair(self, length: int) -> tuple[str, Any]:
        found: dict[int, Any] = {}
        for number, wire_type, _, value in walk(self._cursor, length):
            found[number] = self._text(value) if wire_type == DELIMITED else signed(value)
        return str(found.get(1, "")), found.get(2, "")

    def _add(self, weights: list[Weight], weight: Weight) -> None:
        weights.append(weight)
        if len(weights) > self._max_variables:
            limits.check("variables", len(weights), f"{self._url}: the number of tensors")

    def _graph(self, length: int, depth: int) -> None:
        if depth:
            limits.check("nesting", depth, f"{self._url}: the depth of its subgraphs")
        for number, size in self._parts(length, 1, 2, 5, 15):
            if number == 1:
                self._node(size, depth)
            elif number == 5:
                self._add(self.initializers, self._dense(size, depth))
            elif number == 15:
                self._add(self.initializers, self._sparse(size, depth))
            elif not depth:
                self.metadata["graph_name"] = self._text(size)

    def _node(self, length: int, depth: int) -> None:
        output, operator, held = "", b"", None
        for number, size in self._parts(length, 2, 4, 5):
            if number == 2:
                output = self._text(size)
            elif number == 4:
                operator = self._bytes(size)
            else:
                for kind, part in self._parts(size, 5, 6, 11, 22):
                    if kind == 5:
                        held = self._dense(part, depth)
                    elif kind == 22:
                        held = self._sparse(part, depth)
                    else:
                        self._graph(part, depth + 1)
        if held is not None and operator == b"Constant":
            self._add(self.constants, held._replace(name=output))

    def _dense(self, length: int, depth: int) -> Weight:
        tensor = self._tensor(length)
        return Weight(tensor.name, tensor.dims, tensor, None, depth)

    def _sparse(self, length: int, depth: int) -> Weight:
        parts = {1: Tensor(0, 0), 2: Tensor(0, 0)}
        dims: list[int] = []
        for number, wire_type, _, value in walk(self._cursor, length):
            if number in parts and wire_type == DELIMITED:
                parts[number] = self._tensor(value)
            elif number == 3:
                self._extend_dims(dims, wire_type, value)
        return Weight(parts[1].name, dims, parts[1], parts[2], depth)

    def _tensor(self, length: int) -> Tensor:
        cursor = self._cursor
        tensor = Tensor(cursor.position, cursor.position + length)
        external, is_external = {}, False
        for number, wire_type, offset, value in walk(cursor, length):
            if number in _VALUE_FIELDS:
                size = cursor.position - offset if wire_type == VARINT else value
                _, _, count, total = tensor.stored.get(number, (0, 0, 0, 0))
                tensor.stored[number] = Stored(offset, size, count + 1, total + size)
            elif number == 1:
                self._extend_dims(tensor.dims, wire_type, value)
            elif wire_type == VARINT:
                if number == 2:
                    tensor.code = value
                elif number == 14:
                    is_external = value == _EXTERNAL
            elif number == 8:
                tensor.name = self._text(value)
            elif number == 13:
                key, text = self._pair(value)
                external[key] = str(text)
            elif number == 3:
                tensor.segmented = True
        if is_external:
            tensor.external = external
        return tensor

    def _extend_dims(self, dims: list[int], wire_type: int, value: int) -> None:
        if wire_type == VARINT:
            dims.append(signed(value))
        else:
            packed, at = self._bytes(value), 0
            while at < len(packed) and len(dims) <= self._max_rank:
                [size], at = read_varints(packed, at, 1, f"{self._url}: the shape of a tensor")
                dims.append(signed(size))
        if len(dims) > self._max_rank:
            limits.check("rank", len(dims), f"{self._url}: the rank of a tensor")
