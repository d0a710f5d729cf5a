"""A stand-in for `tf.DType`, for code that compares dtypes or asks about them."""

from typing import Any

from .._engine.dtypes import DType as StoredType
from .._formats.tensorflow.messages import TYPE_NAMES, dtype_of

_NUMBERS = {name: number for number, name in TYPE_NAMES.items()}
_ENUM_NAMES = {"float16": "half", "float32": "float", "float64": "double"}


class DType:
    """A dtype that equals its name, its NumPy type, its enum value, and TensorFlow's own dtype."""

    def __init__(self, stored: StoredType) -> None:
        if stored.name not in _NUMBERS and stored.kind != "other":
            # A type that TensorFlow lacks, such as q4_k, goes by the type that it is read as.
            read_as = _NUMBERS.get(stored.numpy.name)
            stored = dtype_of(read_as) if read_as else stored
        self._stored = stored
        self.name = stored.name
        self.as_datatype_enum = _NUMBERS.get(self.name, 0)
        self.size = stored.block_bytes
        self.is_quantized = self.name.startswith(("qint", "quint"))
        self.is_bool = stored.kind == "bool"
        self.is_complex = stored.kind == "complex"
        self.is_floating = stored.kind == "float"
        self.is_integer = stored.kind in ("int", "uint") and not self.is_quantized

    @property
    def base_dtype(self) -> "DType":
        return self

    @property
    def as_numpy_dtype(self) -> Any:
        import numpy as np

        dtype = self._stored.numpy
        if self.is_quantized:
            return np.dtype([(self.name, dtype)])
        return object if dtype.kind == "O" else dtype.type

    @property
    def _enum_name(self) -> str:
        return f"DT_{_ENUM_NAMES.get(self.name, self.name).upper()}"

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str):
            return other in (self.name, _ENUM_NAMES.get(self.name))
        if isinstance(other, int):
            return other == self.as_datatype_enum
        if hasattr(other, "as_datatype_enum"):
            return getattr(other, "name", None) == self.name
        if other is float:  # To TensorFlow it is float32.
            return self.name == "float32"
        import numpy as np

        if not isinstance(other, type | np.dtype) or self._stored.kind == "other":
            return False
        if other is int or other is bytes or other is str:
            return False
        dtype: np.dtype[Any] = np.dtype(other)
        if self.name == "string":
            return dtype.kind in "SU" or other in (object, np.object_, np.dtype(object))
        return bool(dtype == self.as_numpy_dtype)

    def __hash__(self) -> int:
        return self.as_datatype_enum  # As TensorFlow's, so that its own look-ups take ours.

    def __repr__(self) -> str:
        return f"tf.{self.name}"

    def __str__(self) -> str:
        return f"<dtype: {self.name!r}>"
