"""safetensors: a JSON table of contents, then the tensors end to end.

    0        8          8+n
    +--------+----------+---------------------------------+
    | n (LE) | JSON     | little-endian, row-major values |
    +--------+----------+---------------------------------+
    {"name": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]}, "__metadata__": {...}}

Offsets count from the end of the JSON and must tile the data without gap or overlap. Bytes after
the last tensor harm no value, so they are left for `verify` to report.
"""

from functools import partial
from math import prod
from typing import Any

from ...fs import Blob, CkptlensError, limits
from .._collector import collector_paused
from .._dtypes import DType
from .._encodings.json_text import parse_json
from .._engine.source import Source
from .._errors import CUT_SHORT, CorruptCheckpoint, UnsupportedFeature
from .._format import Check, Contents, Format
from .._target import Target
from .._variable import Variable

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

_USUAL_NAMES = (
    "model.safetensors",
    "diffusion_pytorch_model.safetensors",
    "adapter_model.safetensors",
)


class Safetensors(Format):
    name = "safetensors"
    suffixes = (".safetensors", ".sft")

    def sniff(self, file: Target) -> bool:
        head = file.head
        opening = b"".join(head[8:72].split())[:2]
        return head[5:8] == bytes(3) and opening in (b'{"', b"{}", b"{")

    def find(self, folder: Target) -> Target | None:
        return folder._first_file(
            name + end for name in _USUAL_NAMES for end in ("", ".index.json")
        )

    def open(self, target: Target) -> Contents:
        blob = target.blob
        text = _read_header(blob)
        with collector_paused():
            return self._contents(blob, _parse_header(text, blob.url), 8 + len(text))

    def _contents(self, blob: Blob, header: dict[str, Any], start: int) -> Contents:
        metadata = header.pop("__metadata__", None)
        limits.check("variables", len(header), f"{blob.url}: the number of variables")
        variables, spans = _variables(header, blob, start)
        end = start + _tiled_length(spans, blob.url)

        problems: list[CkptlensError] = []
        if end > blob.size:
            first_cut = next(span for span in spans if start + span[1] > blob.size)
            problems.append(
                CorruptCheckpoint(
                    f"{blob.url}: {first_cut[2]!r} ends at byte {start + first_cut[1]:,}, "
                    f"but the file has only {blob.size:,} of {end:,} bytes. {CUT_SHORT}"
                )
            )
        return Contents(
            variables,
            {blob.url: blob.size},
            metadata if isinstance(metadata, dict) else None,
            problems,
            checks=[Check(blob.url, partial(_check_no_excess, blob, end))],
        )


def _read_header(blob: Blob) -> bytes:
    length = int.from_bytes(blob.read(0, 8), "little")
    if 8 + length > blob.size:
        raise CorruptCheckpoint(
            f"{blob.url}: the safetensors header ends at byte {8 + length:,}, "
            f"but the file has only {blob.size:,} bytes. {CUT_SHORT}"
        )
    limits.check("header_bytes", length, f"{blob.url}: the size of the header")
    return blob.read(8, length)


def _parse_header(text: bytes, url: str) -> dict[str, Any]:
    what = f"{url} (header)"
    header = parse_json(text, what, check_keys=False)
    if not isinstance(header, dict):
        raise CorruptCheckpoint(f"{url}: the safetensors header is not a JSON object.")
    # Counting keys rules out repeats without the slow parse, unless escapes could disguise one.
    tensors = len(header) - ("__metadata__" in header)
    keys = (b'"dtype"', b'"shape"', b'"data_offsets"')
    if b"\\u00" in text or any(text.count(key) != tensors for key in keys):
        parse_json(text, what)
    return header


def _variables(
    header: dict[str, Any], blob: Blob, start: int
) -> tuple[list[Variable], list[tuple[int, int, str]]]:
    variables, spans = [], []
    max_rank = limits.rank
    for name, entry in header.items():
        try:
            code, shape, (begin, end) = entry["dtype"], entry["shape"], entry["data_offsets"]
            if not (type(begin) is type(end) is int and begin <= end and type(shape) is list):
                raise ValueError
            if len(shape) > max_rank:
                limits.check("rank", len(shape), f"{blob.url}: the rank of {name!r}")
            dtype = DTYPES.get(code) or DType.opaque(code.lower())
            elements = prod(shape) if type(sum(shape)) is int else -1
        except (AttributeError, KeyError, TypeError, ValueError):
            raise CorruptCheckpoint(
                f"{blob.url}: the entry for {name!r} needs a dtype, a shape and two data_offsets, "
                f"but it is {str(entry)[:100]}."
            ) from None
        nbytes = end - begin
        if elements * dtype.block_bytes != nbytes * dtype.block_elements and code in DTYPES:
            raise CorruptCheckpoint(
                f"{blob.url}: {name!r} is {dtype} {shape}, "
                f"which does not fit the {nbytes:,} bytes that it is given."
            )
        shape = tuple(shape)
        source = partial(_source, blob, start + begin, shape, dtype, name)
        variables.append(Variable(name, shape, dtype, source, nbytes))
        spans.append((begin, end, name))
    return variables, spans


def _tiled_length(spans: list[tuple[int, int, str]], url: str) -> int:
    """Sorts `spans`, and returns where the last one ends."""
    spans.sort()
    position = 0
    for begin, end, name in spans:
        if begin != position:
            raise CorruptCheckpoint(
                f"{url}: {name!r} starts at offset {begin:,}, but the tensor before it ends at "
                f"{position:,}. safetensors allows no gap or overlap."
            )
        position = end
    return position


def _source(blob: Blob, offset: int, shape: tuple[int, ...], dtype: DType, name: str) -> Source:
    from .._engine.packed import Packed, low_bits_first
    from .._engine.strided import Strided

    if dtype.kind == "other" or dtype.block_elements > 2:
        raise UnsupportedFeature(
            f"{blob.url}: {name!r} has the dtype {dtype}, whose layout ckptlens does not know."
        )
    if dtype.block_elements == 2:
        return Packed(blob, offset, shape, dtype, low_bits_first(dtype))
    return Strided(blob, offset, shape, dtype)


def _check_no_excess(blob: Blob, end: int) -> bool:
    if blob.size > end:
        raise CorruptCheckpoint(
            f"{blob.url}: {blob.size - end:,} bytes follow the last tensor. "
            "The values can be read, but the safetensors library refuses such a file."
        )
    return False


FORMAT = Safetensors()
