"""Finds the dtype that a pickle names as `torch.float32` or as `torch.FloatStorage`."""

from typing import Any

from ..._encodings.pickle.objects import Global
from ..._engine.dtypes import DType
from ..._support.errors import Malformed

_SHARED = (
    "bool bfloat16 float16 float32 float64 complex64 complex128 int8 int16 int32 int64 uint8 "
    "uint16 uint32 uint64 qint8 qint32 quint8 float8_e4m3fn float8_e4m3fnuz float8_e5m2 "
    "float8_e5m2fnuz float8_e8m0fnu"
)
# PyTorch counts each of these bytes as one element, whatever it holds.
_RAW_BYTES = ("bits8", "bits1x8", "bits2x4", "bits4x2", "float4_e2m1fn_x2")
_DTYPES = {
    dtype.name: dtype
    for dtype in (
        *map(DType.named, _SHARED.split()),
        *(DType(name, "uint", 1, read_as="u1") for name in _RAW_BYTES),
        DType("bits16", "uint", 2, read_as="u2"),
        DType("complex32", "complex", 4, read_as="complex64"),
        DType("quint4x2", "uint", 1, block_elements=2, read_as="u1"),
        DType("quint2x4", "uint", 1, block_elements=4, read_as="u1"),
    )
}
_STORAGE_PREFIXES = {
    "Bool": "bool",
    "BFloat16": "bfloat16",
    "Half": "float16",
    "Float": "float32",
    "Double": "float64",
    "ComplexHalf": "complex32",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
    "Byte": "uint8",
    "Char": "int8",
    "Short": "int16",
    "Int": "int32",
    "Long": "int64",
    "QInt8": "qint8",
    "QInt32": "qint32",
    "QUInt8": "quint8",
    "QUInt4x2": "quint4x2",
    "QUInt2x4": "quint2x4",
    "Untyped": "uint8",
    "_Untyped": "uint8",
}
_BY_CLASS = {f"{prefix}Storage": _DTYPES[name] for prefix, name in _STORAGE_PREFIXES.items()}

OLD_TENSOR_CLASSES = frozenset(
    f"{module}.{prefix}Tensor" for module in ("torch", "torch.cuda") for prefix in _STORAGE_PREFIXES
)


def dtype_of(named: Any) -> DType:
    """Return the type that a dtype or a storage class stands for. An unknown one is opaque."""
    if type(named) is not Global:
        raise Malformed("a dtype is not given by name")
    name = named.name.rpartition(".")[2]
    return _BY_CLASS.get(name) or _DTYPES.get(name) or DType.opaque(name)
