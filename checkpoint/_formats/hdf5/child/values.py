"""Finds a dataset's chunks for the engine, or reads values that only HDF5 can decode."""

from array import array
from typing import Any

import numpy as np
from h5py import h5d, h5o, h5s, h5z

from .elements import buffer_for
from .refusal import Refusal
from .walk import address_of

_MAX_VIRTUAL_DEPTH = 16


def describe_layout(root: Any, name: str) -> tuple[object, bytes]:
    """Return the fields of the parent's `Layout`, for a chunked dataset."""
    dataset = _open(root, name)
    creation = dataset.get_create_plist()
    filters = [creation.get_filter(number) for number in range(creation.get_nfilters())]
    pipeline = [(code, parameters) for code, _, parameters, _ in filters]
    return (creation.get_chunk(), pipeline, address_of(dataset), _can_list_chunks(dataset)), b""


def locate_chunks(root: Any, name: str, max_count: int) -> tuple[object, bytes]:
    """Return a row of uint64 for each stored chunk: address, size, filter mask, origin."""
    dataset = _open(root, name)
    rows = array("Q")
    max_length = max_count * (3 + dataset.rank)

    def add(chunk: Any) -> None:
        rows.extend((chunk.byte_offset, chunk.size, chunk.filter_mask, *chunk.chunk_offset))
        if len(rows) > max_length:
            raise Refusal("chunks", f"there are more than {max_count:,} chunks")

    dataset.chunk_iter(add)
    return None, rows.tobytes()


def _can_list_chunks(dataset: Any) -> bool:
    # HDF5 reports wrong origins from the index that it uses for one growing axis but the first.
    growing = [size == h5s.UNLIMITED for size in dataset.get_space().get_simple_extent_dims(True)]
    return hasattr(dataset, "chunk_iter") and (growing[0] or sum(growing) != 1)


def read_region(root: Any, name: str, region: list[list[int]]) -> tuple[object, bytes]:
    """Read the values at (start, count, step) of each axis, in native byte order.

    Strings come end to end, with their lengths as the result.
    """
    dataset = _open(root, name)
    _check_readable(root, dataset, set(), 0)
    space = dataset.get_space()
    outer, inner = region[: dataset.rank], region[dataset.rank :]
    counts = tuple(count for _, count, _ in outer)
    if outer:
        space.select_hyperslab(*zip(*outer, strict=True))
    values, memory_type = buffer_for(dataset.get_type(), counts)
    dataset.read(h5s.create_simple(counts) if outer else h5s.ALL, space, values, memory_type)
    if inner:
        values = values[..., *(slice(at, at + count * step, step) for at, count, step in inner)]
    if values.dtype.kind in "OS":
        strings = [string or b"" for string in values.ravel().tolist()]
        return list(map(len, strings)), b"".join(strings)
    native = values.dtype.newbyteorder("=")
    if values.dtype != native:
        values, stored = np.zeros(values.shape, native), values  # Zeros, for a record's padding.
        values[...] = stored
    return None, values.tobytes()


def _open(root: Any, name: str) -> Any:
    return h5d.open(root, name.encode(errors="surrogateescape"))


def _check_readable(root: Any, dataset: Any, checked: set[str], depth: int) -> None:
    """Refuse values that are out of reach, for which HDF5 would silently give a fill value."""
    if not isinstance(dataset, h5d.DatasetID):
        raise Refusal("damaged", "it is a virtual dataset over something that is no dataset")
    creation = dataset.get_create_plist()
    if creation.get_external_count() or dataset.fileno != root.fileno:
        raise _elsewhere()
    for number in range(creation.get_nfilters()):
        code, _, _, label = creation.get_filter(number)
        if not h5z.filter_avail(code):
            label = label.decode(errors="replace").partition(";")[0][:40]
            raise Refusal("unsupported", f"needs HDF5 filter {code} ({label!r}), which is a plugin")
    if creation.get_layout() != h5d.VIRTUAL:
        return
    if depth > _MAX_VIRTUAL_DEPTH:
        raise Refusal("damaged", "it is a virtual dataset that leads back to itself")
    for number in range(creation.get_virtual_count()):
        if creation.get_virtual_filename(number) != ".":
            raise _elsewhere()
        name = creation.get_virtual_dsetname(number)
        if "%b" in name:
            raise Refusal("unsupported", f"is a virtual dataset over the pattern {name!r}")
        if name not in checked:
            source = h5o.open(root, name.replace("%%", "%").encode(errors="surrogateescape"))
            _check_readable(root, source, checked, depth + 1)
            checked.add(name)


def _elsewhere() -> Refusal:
    return Refusal("unsupported", "takes its values from another file, which is never opened")
