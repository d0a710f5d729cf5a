"""Reads a sound header that is spelled as the library spells it, without a dict for each tensor.

    {"__metadata__":{...},"a":{"dtype":"F32","shape":[2,3],"data_offsets":[0,24]},"b":{...}}
                           |  |        |----- layout ----|                 |  |     |
                          name                                          begin end  name

Cutting the text at everything that is not a name leaves four columns, which are checked a column
at a time. That takes a third of the time and memory of parsing it as JSON. Nothing is refused
here: whatever is unusual or wrong in any way is left to header.py.
"""

import json
import re
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import accumulate
from math import prod
from operator import itemgetter
from typing import Any, NamedTuple

from ....fs import Blob, limits
from ..._engine.dtypes import DType
from ..._engine.source import Source
from ..._model.variable import Variable
from .tensors import DTYPES, Listing, is_readable, source_at

# A space may follow each comma and colon, as Python's json writes them.
_BETWEEN_NAMES = re.compile(
    r'": ?\{"dtype": ?"([A-Z0-9_]++", ?"shape": ?\[[0-9, ]*+)\], ?'
    r'"data_offsets": ?\[([0-9]++), ?([0-9]++)\]\}(?:, ?"|\Z)'
)
_BEFORE_A_NAME = re.compile(rb'\}, ?"')
_METADATA = b'{"__metadata__":'
_PIECE_BYTES = 256 << 10


class _Irregular(ValueError):
    pass


class _Layout(NamedTuple):
    """What the tensors of one dtype and shape have in common."""

    shape: tuple[int, ...]
    dtype: DType
    nbytes: int
    source_at: Callable[[int], Source]


def _Tensor(name: str, layout: _Layout, offset: int) -> Variable:
    return Variable(name, layout.shape, layout.dtype, partial(layout.source_at, offset))


def list_regular(text: bytes, blob: Blob) -> Listing | None:
    """What `header.list_any` would give, or None."""
    try:
        return _list(text, blob)
    except ValueError:
        return None


def _list(text: bytes, blob: Blob) -> Listing:
    metadata, first_name = _leading_metadata(text)
    start, position = 8 + len(text), 0
    layout_of = cache(partial(_layout, blob, start, limits.rank))
    variables: list[Variable] = []
    seen = {"__metadata__"}
    for piece in _pieces(text, first_name):
        *cells, rest = _BETWEEN_NAMES.split(piece)
        names, begins, ends = cells[::4], cells[2::4], cells[3::4]
        seen.update(names)
        if rest or not names or len(seen) != 1 + len(variables) + len(names):
            raise _Irregular
        if len(variables) + len(names) > limits.variables:
            raise _Irregular
        _require_unescaped("".join(names))
        layouts = list(map(layout_of, cells[1::4]))
        offsets = list(accumulate(map(itemgetter(2), layouts), initial=position))
        spelled = list(map(repr, offsets))
        if begins != spelled[:-1] or ends != spelled[1:]:
            raise _Irregular
        position = offsets[-1]
        variables += map(_Tensor, names, layouts, offsets)
    if start + position > blob.size:
        raise _Irregular
    return Listing(variables, metadata, start + position)


def _leading_metadata(text: bytes) -> tuple[Any, int]:
    """The metadata, if any, and where the first name starts."""
    if not text.startswith(_METADATA):
        if not text.startswith(b'{"'):
            raise _Irregular
        return None, 2
    # If this is not where the metadata ends, what comes before it is not valid JSON.
    if (after := _BEFORE_A_NAME.search(text)) is None:
        raise _Irregular
    return json.loads(text[len(_METADATA) : after.start() + 1].decode()), after.end()


def _pieces(text: bytes, start: int) -> Iterator[str]:
    """Runs of whole entries, each from the first letter of a name. They keep the columns short."""
    end = text.rfind(b"]}}") + 2
    if end < start or text[end + 1 :].strip(b" "):
        raise _Irregular
    while cut := _BEFORE_A_NAME.search(text, start + _PIECE_BYTES, end):
        yield text[start : cut.end()].decode()
        start = cut.end()
    yield text[start:end].decode()


def _require_unescaped(names: str) -> None:
    if '"' in names or "\\" in names or not names.isprintable():
        raise _Irregular


def _layout(blob: Blob, start: int, max_rank: int, text: str) -> _Layout:
    dtype = DTYPES.get(text.partition('"')[0])
    shape = tuple(json.loads(f"{text[text.index('[') :]}]"))
    if dtype is None or not is_readable(dtype) or len(shape) > max_rank:
        raise _Irregular
    nbytes, spare = divmod(prod(shape) * dtype.block_bytes, dtype.block_elements)
    if spare:
        raise _Irregular
    return _Layout(shape, dtype, nbytes, partial(source_at, blob, start, shape, dtype))
