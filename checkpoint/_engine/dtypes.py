"""Describes the types of elements. Only `DType.numpy` imports NumPy."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from .._support.errors import UnsupportedFeature

if TYPE_CHECKING:
    import numpy as np

Kind = Literal["bool", "int", "uint", "float", "complex", "string", "other"]


class DType:
    """How a variable's elements are stored, and what they are read as. It equals its name.

    Elements are stored in blocks: one element each for ordinary types, two to a byte for packed
    4-bit ones, 32 or 256 for GGUF's quantised ones.
    """

    __slots__ = ("_read_as", "_resolved", "block_bytes", "block_elements", "kind", "name")

    def __init__(
        self,
        name: str,
        kind: Kind,
        block_bytes: int,
        *,
        block_elements: int = 1,
        read_as: object = None,
    ) -> None:
        """`read_as` is anything `numpy.dtype` takes, or an ml_dtypes name. Default: `name`."""
        self.name = name
        self.kind = kind
        """The kind of the values that reading gives: `float` for `q4_k`, `int` for `qint8`."""
        self.block_bytes = block_bytes
        self.block_elements = block_elements
        self._read_as: Any = name if read_as is None else read_as
        self._resolved: np.dtype[Any] | None = None

    @staticmethod
    def named(name: str) -> DType:
        """Return the type of that name: NumPy's, ml_dtypes', `string`, or `qint8` and kin."""
        try:
            return _BY_NAME[name]
        except KeyError:
            raise UnsupportedFeature(f"There is no dtype called {name!r}.") from None

    @staticmethod
    def opaque(name: str, itemsize: int = 0) -> DType:
        """Return a type that can be listed but has no array form, such as `variant`."""
        return DType(name, "other", itemsize, read_as="object")

    def packed(self, block_elements: int, block_bytes: int) -> DType:
        """Return this type with its values stored several to a block."""
        return DType(
            self.name, self.kind, block_bytes, block_elements=block_elements, read_as=self._read_as
        )

    def stored_bytes(self, elements: int) -> int:
        """Return the size of that many elements. The last block may be partly used."""
        return -(-elements * self.block_bytes // self.block_elements)

    @property
    def _is_numeric(self) -> bool:
        return self.kind not in ("string", "other")

    @property
    def numpy(self) -> np.dtype[Any]:
        """The dtype of the arrays that reading gives."""
        if self._resolved is None:
            import numpy as np

            spec = self._read_as
            if isinstance(spec, str) and spec in _ML_DTYPES:
                import ml_dtypes

                spec = getattr(ml_dtypes, spec)
            self._resolved = np.dtype(spec).newbyteorder("=")
        return self._resolved

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"DType({self.name!r})"

    def __eq__(self, other: object) -> bool:
        return self.name == (other.name if isinstance(other, DType) else other)

    def __hash__(self) -> int:
        return hash(self.name)


_SMALL_FLOATS = (
    "float4_e2m1fn float6_e2m3fn float6_e3m2fn float8_e3m4 float8_e4m3 float8_e4m3b11fnuz "
    "float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu"
)
_ML_DTYPES = {
    dtype.name: dtype
    for dtype in (
        DType("bfloat16", "float", 2),
        *(DType(name, "float", 1) for name in _SMALL_FLOATS.split()),
        *(DType(f"int{bits}", "int", 1) for bits in (2, 4)),
        *(DType(f"uint{bits}", "uint", 1) for bits in (2, 4)),
    )
}
_BY_NAME = _ML_DTYPES | {
    dtype.name: dtype
    for dtype in (
        DType("bool", "bool", 1),
        DType("string", "string", 0, read_as="object"),
        *(DType(f"int{8 * size}", "int", size) for size in (1, 2, 4, 8)),
        *(DType(f"uint{8 * size}", "uint", size) for size in (1, 2, 4, 8)),
        *(DType(f"float{8 * size}", "float", size) for size in (2, 4, 8)),
        *(DType(f"complex{8 * size}", "complex", size) for size in (8, 16)),
        *(DType(f"qint{8 * size}", "int", size, read_as=f"i{size}") for size in (1, 2, 4)),
        *(DType(f"quint{8 * size}", "uint", size, read_as=f"u{size}") for size in (1, 2)),
    )
}
