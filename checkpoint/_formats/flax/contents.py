"""From a Flax tree to variables and metadata. Orbax's old aggregate file is such a tree too."""

import struct
from collections.abc import Iterator
from functools import partial
from math import prod
from typing import Any

from ....fs import Blob, CkptlensError, limits
from ....fs._internal import BytesBlob
from ..._engine.dtypes import DType
from ..._engine.source import Source
from ..._model.listing import Check
from ..._model.variable import Variable
from ..._support.errors import CUT_SHORT, CorruptCheckpoint, UnknownFormat, UnsupportedFeature
from ..._support.names import unique_name
from ..base import Contents
from .tree import ForeignExtension, StoredArray, read_tree

_CHUNKED = "__msgpack_chunked_array__"
_NAME_COST = 32  # Bytes for each character, which is copied at each level and then sorted.
_NUMBERS: dict[type, tuple[str, str]] = {
    bool: ("bool", "?"),
    int: ("int64", "<q"),
    float: ("float64", "<d"),
}
_TIMES = {
    name: DType(name, "other", 8)
    for unit in ("Y", "M", "W", "D", "h", "m", "s", "ms", "us", "ns")
    for name in (f"datetime64[{unit}]", f"timedelta64[{unit}]")
}


def read_contents(blob: Blob, separator: str, *, numbers_are_variables: bool = False) -> Contents:
    tree, end = read_tree(blob)
    problems: list[CkptlensError] = []
    if end is None:
        problems.append(
            CorruptCheckpoint(
                f"{blob.url}: the msgpack tree goes on past the file's {blob.size:,} bytes. "
                f"{CUT_SHORT}"
            )
        )
    variables: dict[str, Variable] = {}
    others: dict[str, Any] = {}
    name_bytes, checked_bytes = 0, 1 << 20
    for path, leaf in _leaves(tree, None, separator):
        name_bytes += len(path or "")
        if name_bytes > checked_bytes:  # A long key is repeated in the name of every leaf below it.
            limits.check("header_bytes", name_bytes, f"{blob.url}: the size of its names")
            limits.check_expansion(_NAME_COST * name_bytes, blob.size, f"{blob.url}: its names")
            checked_bytes += 1 << 20
        name = "tensor" if path is None else path
        if isinstance(leaf, StoredArray) and (numbers_are_variables or not leaf.is_scalar):
            name = unique_name(name, variables)
            variables[name] = _variable(blob, name, leaf.shape, [leaf])
        elif numbers_are_variables and type(leaf) in _NUMBERS:
            name = unique_name(name, variables)
            variables[name] = _number(blob.url, name, leaf)
        elif isinstance(leaf, dict) and leaf:
            name = unique_name(name, variables)
            if chunks := _in_order(leaf.get("chunks")):
                variables[name] = _variable(blob, name, _in_order(leaf.get("shape")), chunks)
            elif end is not None:
                raise CorruptCheckpoint(f"{blob.url}: the chunked array {name!r} has no chunks.")
        elif path is not None:
            others[unique_name(name, others)] = leaf

    if problems and not variables:
        raise problems[0]
    if not variables and any(isinstance(x, bytes | ForeignExtension) for x in others.values()):
        raise UnknownFormat(f"{blob.url}: is msgpack, but its binary data is not Flax arrays.")
    return Contents(
        list(variables.values()),
        {blob.url: blob.size},
        lambda: {name: _plain(blob, name, leaf) for name, leaf in others.items()},
        problems,
        checks=[Check(blob.url, partial(_check_no_excess, blob, end or blob.size))],
    )


def _leaves(node: Any, path: str | None, separator: str) -> Iterator[tuple[str | None, Any]]:
    """Empty containers, lists of plain values and chunked arrays count as leaves."""
    items: Any
    if type(node) is dict and node and _CHUNKED not in node:
        items = node.items()
    elif type(node) is list and any(isinstance(item, dict | list | tuple) for item in node):
        items = enumerate(node)
    else:
        yield path, node
        return
    for key, child in items:
        key = key.decode(errors="backslashreplace") if isinstance(key, bytes) else str(key)
        yield from _leaves(child, key if path is None else path + separator + key, separator)


def _in_order(numbered: Any) -> list[Any]:
    return [numbered[str(number)] for number in range(len(numbered or ()))]


def _dtype(name: str) -> DType | None:
    try:
        return DType.named(name) if name != "string" else None
    except UnsupportedFeature:
        return _TIMES.get(name)


def _variable(blob: Blob, name: str, shape: Any, chunks: list[StoredArray]) -> Variable:
    dtype = _dtype(chunks[0].dtype) or DType.opaque(chunks[0].dtype)
    source = partial(_source, blob, name, shape, chunks)
    return Variable(name, shape, dtype, source, sum(chunk.length for chunk in chunks))


def _number(url: str, name: str, value: float) -> Variable:
    dtype, layout = (
        ("uint64", "<Q") if type(value) is int and value >> 63 > 0 else _NUMBERS[type(value)]
    )
    data = BytesBlob(struct.pack(layout, value), url)
    return _variable(data, name, (), [StoredArray((), dtype, 0, data.size, is_scalar=True)])


def _source(blob: Blob, name: str, shape: tuple[int, ...], chunks: list[StoredArray]) -> Source:
    from ..._encodings.joined import JoinedBlob
    from ..._engine.strided import Strided

    dtype = _dtype(chunks[0].dtype)
    if dtype is None:
        raise UnsupportedFeature(
            f"{blob.url}: {name!r} has the dtype {chunks[0].dtype!r}, whose layout is not known."
        )
    data = JoinedBlob([blob.window(chunk.offset, chunk.length) for chunk in chunks])
    if data.size != dtype.stored_bytes(prod(shape)) or any(x.dtype != dtype for x in chunks):
        raise CorruptCheckpoint(
            f"{blob.url}: {name!r} is {dtype} {list(shape)}, "
            f"which does not fit the {data.size:,} bytes that it has."
        )
    return Strided(data, 0, shape, dtype)


def _plain(blob: Blob, name: str, leaf: Any) -> Any:
    if isinstance(leaf, ForeignExtension):
        return f"<msgpack extension {leaf.code}, {leaf.length:,} bytes>"
    if not isinstance(leaf, StoredArray):
        return leaf
    dtype = _dtype(leaf.dtype)
    if dtype is None or dtype.kind == "other" or leaf.shape:
        return f"<{leaf.dtype} scalar>"
    return _source(blob, name, (), [leaf]).read(()).item()


def _check_no_excess(blob: Blob, end: int) -> bool:
    if end < blob.size:
        raise CorruptCheckpoint(
            f"{blob.url}: {blob.size - end:,} bytes follow the msgpack tree. "
            "Flax refuses such a file."
        )
    return False
