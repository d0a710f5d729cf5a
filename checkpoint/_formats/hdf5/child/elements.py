"""Works out what an HDF5 datatype is read as, and whether its stored bytes already are that."""

from typing import Any

import numpy as np
from h5py import check_string_dtype, h5t

_HEAP_REFERENCE_BYTES = 16
_NUMBER_KINDS = {"b": "bool", "i": "int", "u": "uint", "f": "float", "c": "complex"}
_CLASS_NAMES = {h5t.COMPOUND: "compound", h5t.REFERENCE: "reference", h5t.VLEN: "ragged"}


def innermost(datatype: Any) -> tuple[Any, tuple[int, ...]]:
    """Return the element type of an array type, and the axes that it adds to a dataset's shape."""
    axes: tuple[int, ...] = ()
    while datatype.get_class() == h5t.ARRAY:
        axes += datatype.get_array_dims()
        datatype = datatype.get_super()
    return datatype, axes


def describe(datatype: Any) -> dict[str, Any]:
    """Return the fields of the parent's `Element`."""
    datatype, axes = innermost(datatype)
    size = datatype.get_size()
    element = {
        "name": _CLASS_NAMES.get(datatype.get_class(), "unknown"),
        "kind": "other",
        "stored_bytes": size,
        "axes": axes,
        "spec": None,
        "verbatim": False,
        "big_endian": False,
    }
    try:
        dtype = datatype.dtype
    except (TypeError, ValueError):
        return element  # NumPy has nothing like it.
    if check_string_dtype(dtype):
        element.update(name="string", kind="string")
        if dtype.hasobject:
            return element | {"spec": "O", "stored_bytes": _HEAP_REFERENCE_BYTES}
    elif dtype.hasobject:
        return element
    else:
        element.update(name=dtype.name, kind=_NUMBER_KINDS.get(dtype.kind, "other"))
    is_opaque = datatype.get_class() == h5t.OPAQUE
    if is_opaque and (dtype.shape or dtype.itemsize != size):
        return element  # h5py takes the dtype from the type's tag, whether or not it fits.
    # h5py rounds an odd layout up to a type that can hold it, so a dtype alone proves nothing.
    # Records go through HDF5 as well, since each field has a byte order of its own.
    verbatim = is_opaque or (not dtype.names and datatype == h5t.py_create(dtype, logical=True))
    return element | {
        "spec": _spec(dtype.newbyteorder("=")),
        "verbatim": verbatim and dtype.itemsize == size,
        "big_endian": dtype.str.startswith(">"),
    }


def _spec(dtype: np.dtype[Any]) -> Any:
    """Describe `dtype` as JSON."""
    if dtype.subdtype:
        return [_spec(dtype.base), dtype.shape]
    if dtype.names and dtype.fields:
        fields = [dtype.fields[name] for name in dtype.names]
        return {
            "names": dtype.names,
            "formats": [_spec(field[0]) for field in fields],
            "offsets": [field[1] for field in fields],
            "itemsize": dtype.itemsize,
        }
    return dtype.str


def buffer_for(datatype: Any, shape: tuple[int, ...]) -> tuple[Any, Any]:
    """Return zeros to read into, and the type that tells HDF5 what they are."""
    dtype = datatype.dtype
    opaque = innermost(datatype)[0].get_class() == h5t.OPAQUE  # Converts only to its own tag.
    return np.zeros(shape, dtype), datatype if opaque else h5t.py_create(dtype)
