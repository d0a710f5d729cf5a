"""Steps through a graph's nodes, over their values, and lists the constants."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from ....fs import Blob, CkptlensError, OutOfRange, limits
from ..._encodings.cursor import Cursor
from ..._encodings.protobuf import DELIMITED, NUMBER, VARINT, Schema, walk
from ..._engine.source import Source, unreadable
from ..._model.listing import Listing
from ..._model.rows import Row, TensorSpec
from ..._support.errors import CorruptCheckpoint, CutShort
from ..._support.names import some_names, unique_name
from ..._support.notes import Caveat
from ..tensorflow.messages import dtype_of, name_of, shape_of

_NODE, _LIBRARY, _VERSIONS, _LAST_FIELD = 1, 2, 4, 5
_SIGNATURE, _FUNCTION_NODE = 1, 3
_NAME, _OP, _ATTRIBUTE = 1, 2, 5
_KEY, _VALUE, _TENSOR = 1, 2, 8
_DTYPE, _SHAPE, _CONTENT, _STRINGS = 1, 2, 4, 8
_CONSTANT_OPS = ("Const", "HostConst")
_VARIABLE_OPS = ("Variable", "VariableV2", "VarHandleOp")
_PRODUCER = Schema({1: NUMBER})
_MAX_TEXT = 1 << 20

Span = tuple[int, int]
"""An offset and a length."""


def read_listing(blob: Blob) -> Listing:
    graph = _Graph(blob)
    try:
        graph.read()
    except OutOfRange:
        error = CutShort(f"{blob.url}: the graph goes on past the file's {blob.size:,} bytes.")
        if not graph.rows:
            raise error from None
        graph.problems.append(error)
    notes = []
    if graph.variables:
        message = f"the graph is not frozen. The values of {some_names(graph.variables)} are"
        notes.append(Caveat(f"{blob.url}: {message} not in it, but in a checkpoint."))
    return Listing.of(
        graph.rows.values(),
        files={blob.url: blob.size},
        metadata=graph.metadata,
        problems=graph.problems,
        notes=notes,
    )


class _Graph:
    def __init__(self, blob: Blob) -> None:
        self._blob = blob
        self._cursor = Cursor(blob)
        self.rows: dict[str, Row] = {}
        self.variables: list[str] = []
        self.problems: list[CkptlensError] = []
        self.metadata: dict[str, Any] = {}

    def read(self) -> None:
        # The length is not the file's, so that a cut shows as one and not as a field too long.
        for number, wire_type, offset, length in walk(self._cursor, 1 << 64):
            if number > _LAST_FIELD or (wire_type != DELIMITED and (number, wire_type) != (3, 0)):
                raise CorruptCheckpoint(
                    f"{self._blob.url}: the field at byte {offset:,} is no part of a graph."
                )
            end = self._cursor.position + (length if wire_type == DELIMITED else 0)
            if number == _NODE:
                self._node(length, "")
            elif number == _LIBRARY:
                for size in self._each(1, length):
                    self._function(size)
            elif number == _VERSIONS:
                [self.metadata["producer"]] = _PRODUCER.decode(self._bytes(length), self._blob.url)
            if end == self._blob.size:
                return

    def _messages(self, length: int) -> Iterator[tuple[int, int]]:
        fields = walk(self._cursor, length)
        return ((number, size) for number, wire_type, _, size in fields if wire_type == DELIMITED)

    def _each(self, wanted: int, length: int) -> Iterator[int]:
        return (size for number, size in self._messages(length) if number == wanted)

    def _bytes(self, length: int) -> bytes:
        if length > _MAX_TEXT:
            raise CorruptCheckpoint(f"{self._blob.url}: a name or a shape has {length:,} bytes.")
        return self._cursor.read(length)

    def _function(self, length: int) -> None:
        prefix = ""
        for number, size in self._messages(length):
            if number == _SIGNATURE:
                for name_size in self._each(_NAME, size):
                    prefix = f"{name_of(self._bytes(name_size))[:1024]}/"
            elif number == _FUNCTION_NODE:
                self._node(size, prefix)

    def _node(self, length: int, prefix: str) -> None:
        name, op, tensor = prefix, "", None
        for number, size in self._messages(length):
            if number == _NAME:
                name = prefix + name_of(self._bytes(size))
            elif number == _OP:
                op = name_of(self._bytes(size))
            elif number == _ATTRIBUTE and op in ("", *_CONSTANT_OPS):
                tensor = self._value(size) or tensor
        if op in _VARIABLE_OPS:
            self.variables.append(name)
        elif op in _CONSTANT_OPS:
            if tensor is None:
                raise CorruptCheckpoint(f"{self._blob.url}: the constant {name!r} has no value.")
            if name in self.rows and not prefix:
                raise CorruptCheckpoint(f"{self._blob.url}: more than one node is named {name!r}.")
            limits.check("variables", len(self.rows) + 1, f"{self._blob.url}: the number of nodes")
            self._add(unique_name(name, self.rows), *tensor)

    def _value(self, length: int) -> tuple[TensorSpec, Span, Span] | None:
        """Read an attribute, and return its tensor if it is the one called `value`."""
        key, tensor = b"", None
        for number, size in self._messages(length):
            if number == _KEY:
                key = self._bytes(size)
            elif number == _VALUE:
                for tensor_size in self._each(_TENSOR, size):
                    tensor = self._tensor(tensor_size)
        return tensor if key == b"value" else None

    def _tensor(self, length: int) -> tuple[TensorSpec, Span, Span]:
        """Return the spec, and the places of the message and of its `tensor_content`."""
        message, content = (self._cursor.position, length), (0, 0)
        code = text_bytes = 0
        shape: tuple[int, ...] = ()
        for number, wire_type, offset, value in walk(self._cursor, length):
            if (number, wire_type) == (_DTYPE, VARINT):
                code = value
            elif (number, wire_type) == (_SHAPE, DELIMITED):
                shape = shape_of(self._bytes(value), self._blob.url)
            elif (number, wire_type) == (_CONTENT, DELIMITED):
                content = offset, value
            elif (number, wire_type) == (_STRINGS, DELIMITED):
                text_bytes += value
        dtype = dtype_of(code)
        nbytes = None if dtype._is_numeric else text_bytes + content[1]
        return TensorSpec(shape, dtype, nbytes), message, content

    def _add(self, name: str, spec: TensorSpec, message: Span, content: Span) -> None:
        what = f"{self._blob.url}: {name!r}"
        if not (content[1] and spec.dtype._is_numeric):
            row = Row(name, spec, partial(_source, self._blob, spec, message, content, what))
        elif content[1] == spec.nbytes:
            row = Row(name, spec, self._blob, content[0])
        else:
            error = CorruptCheckpoint(
                f"{what} has {content[1]:,} bytes, but {spec.dtype} of shape {list(spec.shape)} "
                f"needs {spec.nbytes:,}."
            )
            self.problems.append(error)
            row = Row(name, spec, unreadable(error))
        self.rows[name] = row


def _source(blob: Blob, spec: TensorSpec, message: Span, content: Span, what: str) -> Source:
    from .values import typed_source

    return typed_source(blob.window(*message), blob.window(*content), spec, what)
