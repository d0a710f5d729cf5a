"""The dtypes of safetensors, and where one tensor's values come from."""

from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from ....fs import Blob, CkptlensError
from ..._engine.dtypes import DType
from ..._engine.source import Source
from ..._model.variable import Variable

if TYPE_CHECKING:
    from ..._engine.strided import Strided

DTYPES = {
    "BOOL": DType.named("bool"),
    "BF16": DType.named("bfloat16"),
    "C64": DType.named("complex64"),
    "F8_E4M3": DType.named("float8_e4m3fn"),
    "F8_E4M3FNUZ": DType.named("float8_e4m3fnuz"),
    "F8_E5M2": DType.named("float8_e5m2"),
    "F8_E5M2FNUZ": DType.named("float8_e5m2fnuz"),
    "F8_E8M0": DType.named("float8_e8m0fnu"),
    "F4": DType.named("float4_e2m1fn").packed(2, 1),
    "F6_E2M3": DType.named("float6_e2m3fn").packed(4, 3),
    "F6_E3M2": DType.named("float6_e3m2fn").packed(4, 3),
    **{f"F{bits}": DType.named(f"float{bits}") for bits in (16, 32, 64)},
    **{f"I{bits}": DType.named(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"U{bits}": DType.named(f"uint{bits}") for bits in (8, 16, 32, 64)},
}


class Listing(NamedTuple):
    """What a header says."""

    variables: list[Variable]
    metadata: Any
    end: int
    """Where in the file the last tensor ends."""
    problems: tuple[CkptlensError, ...] = ()


def is_readable(dtype: DType) -> bool:
    return dtype.kind != "other" and dtype.block_elements <= 2


def source_at(blob: Blob, start: int, shape: tuple[int, ...], dtype: DType, offset: int) -> Source:
    """`offset` counts from `start`, the end of the header."""
    if dtype.block_elements == 1:
        return _strided()(blob, start + offset, shape, dtype)
    from ..._engine.packed import Packed, low_bits_first

    return Packed(blob, start + offset, shape, dtype, low_bits_first(dtype))


@cache
def _strided() -> "type[Strided]":
    """Listing has no need of it, and an import statement would take longer than building one."""
    from ..._engine.strided import Strided

    return Strided
