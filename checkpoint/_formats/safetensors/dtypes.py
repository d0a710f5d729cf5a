"""The dtypes of safetensors, by the codes that its headers use."""

from ..._engine.dtypes import DType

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
