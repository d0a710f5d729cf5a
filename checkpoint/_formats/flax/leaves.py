"""Lists the leaves of a Flax tree as rows and metadata. Orbax's old aggregate is such a tree."""

import struct
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any

from ....fs import Blob, limits
from ....fs._internal import BytesBlob
from ..._engine.dtypes import DType
from ..._engine.source import Source
from ..._model.listing import Check, Listing
from ..._model.rows import Row, TensorSpec
from ..._support.errors import (
    CorruptCheckpoint,
    CutShort,
    OtherKind,
    UnsupportedFeature,
)
from ..._support.names import unique_name
from ..._support.notes import unexplained_bytes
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


def read_listing(blob: Blob, separator: str, *, numbers_are_variables: bool = False) -> Listing:
    """List a Flax file, joining the keys that lead to each leaf with `separator`."""
    tree, end = read_tree(blob)
    rows: dict[str, Row] = {}
    others: dict[str, Any] = {}
    name_bytes, checked_bytes = 0, 1 << 20
    for path, leaf in _leaves(tree, None, separator):
        name_bytes += len(path or "")
        if name_bytes > checked_bytes:  # A long key is repeated in the name of every leaf below it.
            limits.check("header_bytes", name_bytes, f"{blob.url}: the size of its names")
            limits.check_expansion(_NAME_COST * name_bytes, blob.size, f"{blob.url}: its names")
            checked_bytes += 1 << 20
        name = unique_name("tensor" if path is None else path, rows)
        if isinstance(leaf, StoredArray) and (numbers_are_variables or not leaf.is_scalar):
            rows[name] = _array_row(blob, name, leaf)
        elif numbers_are_variables and type(leaf) in _NUMBERS:
            rows[name] = _number_row(blob.url, name, leaf)
        elif isinstance(leaf, dict) and leaf:
            what = f"{blob.url}: the chunked array {name!r}"
            if chunks := _numbered(leaf.get("chunks"), StoredArray, what):
                shape = _numbered(leaf.get("shape"), int, what)
                rows[name] = _joined_row(blob, name, shape, chunks)
            elif end is not None:
                raise CorruptCheckpoint(f"{what} has no chunks.")
        elif path is not None:
            others[unique_name(path, others)] = leaf

    cut = CutShort(f"{blob.url}: the msgpack tree goes on past the file's {blob.size:,} bytes.")
    if end is None and not rows:
        raise cut
    if not rows and any(isinstance(x, bytes | ForeignExtension) for x in others.values()):
        raise OtherKind(f"{blob.url}: is msgpack, but its binary data is not Flax arrays.")
    return Listing.of(
        rows.values(),
        files={blob.url: blob.size},
        metadata=lambda: {name: _metadata_value(blob, name, leaf) for name, leaf in others.items()},
        problems=[cut] if end is None else [],
        notes=unexplained_bytes(blob.url, blob.size - (end or blob.size), "follow the tree"),
        checks=[Check(blob.url, partial(_check_no_excess, blob, end or blob.size))],
    )


def _leaves(node: Any, path: str | None, separator: str) -> Iterator[tuple[str | None, Any]]:
    """Yield each leaf and its path. Empty maps, lists of plain values and chunked arrays count."""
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


def _numbered(stored: Any, kind: type, what: str) -> list[Any]:
    """Return the items of a list that Flax stored as the map `{"0": ..., "1": ...}`."""
    if isinstance(stored := stored or {}, dict):
        items = [stored.get(str(number)) for number in range(len(stored))]
        if all(type(item) is kind for item in items):
            return items
    raise CorruptCheckpoint(f"{what} does not have a numbered shape and numbered chunks.")


def _dtype(name: str) -> DType | None:
    """Return the dtype of that name, or None if the layout of its elements is not known."""
    try:
        return DType.named(name) if name != "string" else None
    except UnsupportedFeature:
        return _TIMES.get(name)


@lru_cache(maxsize=256)  # A model has many tensors and few shapes.
def _shared_spec(shape: tuple[int, ...], dtype_name: str) -> TensorSpec | None:
    dtype = _dtype(dtype_name)
    return None if dtype is None else TensorSpec(shape, dtype)


def _array_row(blob: Blob, name: str, array: StoredArray) -> Row:
    spec = _shared_spec(array.shape, array.dtype)
    if spec and spec.nbytes == array.length:
        return Row(name, spec, blob, array.offset)
    return _joined_row(blob, name, list(array.shape), [array])  # Reading it says what is wrong.


def _number_row(url: str, name: str, value: float) -> Row:
    dtype, layout = (
        ("uint64", "<Q") if type(value) is int and value >> 63 > 0 else _NUMBERS[type(value)]
    )
    return Row(name, TensorSpec((), DType.named(dtype)), BytesBlob(struct.pack(layout, value), url))


def _joined_row(blob: Blob, name: str, shape: list[int], chunks: list[StoredArray]) -> Row:
    """Return a row for chunks end to end. Whether they fit the shape is checked at first read."""
    dtype = _dtype(chunks[0].dtype)
    size = sum(chunk.length for chunk in chunks)
    spec = TensorSpec(shape, dtype or DType.opaque(chunks[0].dtype), size)

    def source() -> Source:
        from ....fs._internal import JoinedBlob

        if dtype is None:
            raise UnsupportedFeature(
                f"{blob.url}: {name!r} has the dtype {spec.dtype.name!r}, "
                "whose layout is not known."
            )
        data = JoinedBlob([blob.window(chunk.offset, chunk.length) for chunk in chunks])
        if size != dtype.stored_bytes(spec.size) or any(x.dtype != dtype for x in chunks):
            raise CorruptCheckpoint(
                f"{blob.url}: {name!r} is {dtype} {shape}, "
                f"which does not fit the {size:,} bytes that it has."
            )
        return Row(name, spec, data).source()

    return Row(name, spec, source)


def _metadata_value(blob: Blob, name: str, leaf: Any) -> Any:
    if isinstance(leaf, ForeignExtension):
        return f"<msgpack extension {leaf.code}, {leaf.length:,} bytes>"
    if not isinstance(leaf, StoredArray):
        return leaf
    row = _array_row(blob, name, leaf)
    if row.spec.dtype.kind == "other" or leaf.shape:
        return f"<{leaf.dtype} scalar>"
    return row.source().read(()).item()


def _check_no_excess(blob: Blob, end: int) -> bool:
    if end < blob.size:
        raise CorruptCheckpoint(
            f"{blob.url}: {blob.size - end:,} bytes follow the msgpack tree. "
            "Flax refuses such a file."
        )
    return False
