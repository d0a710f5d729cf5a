"""Reads any header as JSON, and says what is wrong with it."""

from functools import partial
from math import prod
from typing import Any

from ....fs import Blob, limits
from ..._encodings.json_text import parse_json
from ..._engine.dtypes import DType
from ..._engine.source import Source
from ..._model.variable import Variable
from ..._support.errors import CUT_SHORT, CorruptCheckpoint, UnsupportedFeature
from .tensors import DTYPES, Listing, is_readable, source_at


def list_any(text: bytes, blob: Blob) -> Listing:
    header, start = _parse_header(text, blob.url), 8 + len(text)
    metadata = header.pop("__metadata__", None)
    limits.check("variables", len(header), f"{blob.url}: the number of variables")
    variables, spans = _variables(header, blob, start)
    end = start + _tiled_length(spans, blob.url)
    if end <= blob.size:
        return Listing(variables, metadata, end)
    first_cut = next(span for span in spans if start + span[1] > blob.size)
    problem = CorruptCheckpoint(
        f"{blob.url}: {first_cut[2]!r} ends at byte {start + first_cut[1]:,}, "
        f"but the file has only {blob.size:,} of {end:,} bytes. {CUT_SHORT}"
    )
    return Listing(variables, metadata, end, (problem,))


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
        source = partial(source_at, blob, start, shape, dtype, begin)
        if not is_readable(dtype):
            source = partial(_refuse, blob.url, name, dtype)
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


def _refuse(url: str, name: str, dtype: DType) -> Source:
    raise UnsupportedFeature(
        f"{url}: {name!r} has the dtype {dtype}, whose layout ckptlens does not know."
    )
