"""Walks the groups, for the datasets and for the attributes."""

from collections.abc import Callable, Iterator
from math import prod
from typing import Any

import numpy as np
from h5py import h5a, h5d, h5g, h5l, h5o, h5s, h5t

from .elements import buffer_for, describe
from .refusal import Refusal, explain

_MAX_PROBLEMS = 100


def list_datasets(root: Any, max_depth: int, max_count: int) -> tuple[object, bytes]:
    """A row for each dataset: its name, shape, number in `elements`, and where its values are."""
    rows: list[object] = []
    elements: list[dict[str, Any]] = []
    numbers: dict[tuple[bytes, str | None], int] = {}
    problems: list[tuple[str, str]] = []
    external_links: list[str] = []

    def note_damage(name: str, error: Exception) -> None:
        kind, detail = explain(error)
        if kind != "damaged":
            raise error
        if len(problems) < _MAX_PROBLEMS:
            problems.append((name, detail))

    for name, dataset in _walk(root, max_depth, note_damage, external_links.append):
        if not isinstance(dataset, h5d.DatasetID):
            continue
        if len(rows) >= max_count:
            raise Refusal("variables", f"there are more than {max_count:,} datasets")
        try:
            datatype = dataset.get_type()
            key = datatype.encode(), _label(dataset, datatype)
            if key not in numbers:
                elements.append(describe(datatype) | {"label": key[1]})
                numbers[key] = len(elements) - 1
            shape = dataset.shape
            storage = _storage(dataset, shape, elements[numbers[key]])
            rows.append((name, shape or (), numbers[key], storage))
        except Exception as error:
            note_damage(name, error)
    return (rows, elements, problems, external_links), b""


def read_attributes(root: Any, max_depth: int) -> tuple[object, bytes]:
    """The root's attributes by name, then those of each other object under its full path."""

    def refuse(name: str, error: Exception) -> None:
        raise error

    found = _attributes(root)
    for name, node in _walk(root, max_depth, refuse, lambda name: None):
        if attributes := _attributes(node):
            found.setdefault(f"/{name}", attributes)
    return found, b""


def address_of(node: Any) -> int:
    """Where an object's header is. `h5o.get_info` would walk its whole index to size it."""
    low, high = h5g.get_objinfo(node).objno
    return int(low | high << 32)


def _walk(
    root: Any,
    max_depth: int,
    on_damage: Callable[[str, Exception], None],
    on_external_link: Callable[[str], None],
) -> Iterator[tuple[str, Any]]:
    """Each object once, under the name that `visititems` gives it, carrying on past damage."""
    seen = {address_of(root)}

    def links_of(group: Any, name: str) -> Iterator[tuple[bytes, int, int]]:
        links: list[tuple[bytes, int, int]] = []
        try:
            group.links.iterate(lambda key, info: links.append((key, info.type, info.u)), info=True)
        except Exception as error:
            on_damage(name or "/", error)
        return iter(sorted(links))

    stack = [(root, "", links_of(root, ""))]
    while stack:
        group, prefix, links = stack[-1]
        for key, kind, address in links:
            name = prefix + _text(key)
            if kind == h5l.TYPE_EXTERNAL:
                on_external_link(name)
            if kind != h5l.TYPE_HARD or address in seen:
                continue
            seen.add(address)
            try:
                if b"/" in key or key == b".":  # It would be followed as a path.
                    raise Refusal("damaged", "no link can have that name")
                node = h5o.open(group, key)
            except Exception as error:
                on_damage(name, error)
                continue
            yield name, node
            if isinstance(node, h5g.GroupID):
                if len(stack) > max_depth:
                    raise Refusal("nesting", f"groups are nested more than {max_depth:,} deep")
                stack.append((node, f"{name}/", links_of(node, name)))
                break
        else:
            stack.pop()


def _storage(dataset: Any, shape: tuple[int, ...] | None, element: dict[str, Any]) -> int | str:
    """The address of values that lie in one run, or else a word for how they are kept."""
    if shape is None:
        return "null"
    creation = dataset.get_create_plist()
    if creation.get_external_count():
        return "external"
    layout = creation.get_layout()
    if layout == h5d.CHUNKED:
        return "chunked"
    if layout != h5d.CONTIGUOUS or not element["verbatim"]:
        return "other"
    address: int | None = dataset.get_offset()
    needed = prod(shape) * prod(element["axes"]) * element["stored_bytes"]
    if address is None or not needed:
        return "other"
    if (stored := dataset.get_storage_size()) != needed:
        raise Refusal("damaged", f"shape {list(shape)} needs {needed:,} bytes, not {stored:,}")
    return address


def _label(dataset: Any, datatype: Any) -> str | None:
    """Keras stores bfloat16 as opaque bytes, and names it in an attribute."""
    if not isinstance(datatype, h5t.TypeOpaqueID) or not h5a.exists(dataset, b"dtype"):
        return None
    label = _value(h5a.open(dataset, b"dtype"))
    return label if isinstance(label, str) else None


def _attributes(node: Any) -> dict[str, Any]:
    names: list[bytes] = []
    h5a.iterate(node, names.append)
    return {_text(name): _value(h5a.open(node, name)) for name in names}


def _value(attribute: Any) -> Any:
    space = attribute.get_space()
    if space.get_simple_extent_type() == h5s.NULL:
        return None
    try:
        values, memory_type = buffer_for(attribute.get_type(), space.shape)
    except (TypeError, ValueError):
        return "<a value of a type that NumPy lacks>"
    attribute.read(values, memory_type)
    return _plain(values)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray) and not value.size:
        return []  # Shape (10**9, 0) takes no room in the file, but would as lists.
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, bytes):
        return _text(value)
    if isinstance(value, complex | np.complexfloating):
        return [float(value.real), float(value.imag)]
    if isinstance(value, np.floating):
        return float(value)
    return value if value is None or isinstance(value, int | float | str) else str(value)


def _text(raw: bytes) -> str:
    return raw.decode(errors="surrogateescape")
