"""The two jobs that cover a whole file: listing its datasets, and reading its attributes."""

from math import prod
from typing import Any

import numpy as np
from h5py import h5a, h5d, h5s, h5t

from .elements import buffer_for, describe
from .refusal import Refusal
from .walk import Walk, text


def list_datasets(root: Any, max_depth: int, max_count: int) -> tuple[object, bytes]:
    """Return the datasets, their element types, the damaged objects and the external links.

    A dataset is its name, its shape, the number of its element type and its storage.
    """
    datasets: list[object] = []
    elements: list[dict[str, Any]] = []
    numbers: dict[tuple[bytes, str | None], int] = {}

    def visit(name: str, node: Any) -> None:
        if not isinstance(node, h5d.DatasetID):
            return
        if len(datasets) >= max_count:
            raise Refusal("variables", f"there are more than {max_count:,} datasets")
        datatype = node.get_type()
        key = datatype.encode(), _label(node, datatype)
        if key not in numbers:
            elements.append(describe(datatype) | {"label": key[1]})
            numbers[key] = len(elements) - 1
        number, shape = numbers[key], node.shape
        datasets.append((name, shape or (), number, _storage(node, shape, elements[number])))

    walk = Walk(visit, max_depth, skip_damage=True)
    walk.run(root)
    return (datasets, elements, walk.problems, walk.external_links), b""


def read_attributes(root: Any, max_depth: int) -> tuple[object, bytes]:
    """Return the root's attributes by name, then those of each other object under its path."""
    found = _attributes(root)

    def visit(name: str, node: Any) -> None:
        if attributes := _attributes(node):
            found.setdefault(f"/{name}", attributes)

    Walk(visit, max_depth, skip_damage=False).run(root)
    return found, b""


def _storage(dataset: Any, shape: tuple[int, ...] | None, element: dict[str, Any]) -> int | str:
    """Return the address of values that lie in one run, or else a word for how they are kept."""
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
    """Return the `dtype` attribute of an opaque dataset, which is how Keras stores bfloat16."""
    if not isinstance(datatype, h5t.TypeOpaqueID) or not h5a.exists(dataset, b"dtype"):
        return None
    label = _value(h5a.open(dataset, b"dtype"))
    return label if isinstance(label, str) else None


def _attributes(node: Any) -> dict[str, Any]:
    names: list[bytes] = []
    h5a.iterate(node, names.append)
    return {text(name): _value(h5a.open(node, name)) for name in names}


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
        return text(value)
    if isinstance(value, complex | np.complexfloating):
        return [float(value.real), float(value.imag)]
    if isinstance(value, np.floating):
        return float(value)
    return value if value is None or isinstance(value, int | float | str) else str(value)
