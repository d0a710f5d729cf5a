"""Exports arrays by DLPack, including the types that NumPy's own exporter refuses.

NumPy exports the same bytes as unsigned integers and so keeps charge of their lifetime. Only the
type code in the tensor that its capsule points to is then rewritten.
"""

import ctypes
from typing import Any

from .._engine.source import Array
from .._support.errors import UnsupportedFeature

# DLDataTypeCode in dlpack.h.
_TYPE_CODES = {
    "bfloat16": 4,
    "float8_e3m4": 7,
    "float8_e4m3": 8,
    "float8_e4m3b11fnuz": 9,
    "float8_e4m3fn": 10,
    "float8_e4m3fnuz": 11,
    "float8_e5m2": 12,
    "float8_e5m2fnuz": 13,
    "float8_e8m0fnu": 14,
}


class _Tensor(ctypes.Structure):
    """DLTensor, as far as its type code."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
    )


class _VersionedHeader(ctypes.Structure):
    """What precedes the tensor in a DLManagedTensorVersioned."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def export(values: Array, what: str, **options: Any) -> object:
    """Return a DLPack capsule of `values`. `options` are those of `__dlpack__`."""
    code = _TYPE_CODES.get(values.dtype.name)
    if code is None:
        if values.dtype.type.__module__ != "numpy" or values.dtype.kind not in "biufc":
            raise UnsupportedFeature(f"{what} is read as {values.dtype}, which DLPack cannot hold.")
        return values.__dlpack__(**options)
    capsule = values.view(f"u{values.itemsize}").__dlpack__(**options)
    name = _capsule_name(capsule)
    header = ctypes.sizeof(_VersionedHeader) if name == b"dltensor_versioned" else 0
    _Tensor.from_address(_capsule_pointer(capsule, name) + header).type_code = code
    return capsule
