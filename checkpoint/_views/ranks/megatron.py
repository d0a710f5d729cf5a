"""Gives each layer of a Megatron torch_dist save its own variables.

Megatron stacks the layers: `decoder.layers.X[i]` is the model's `decoder.layers.i.X`.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache, partial
from math import prod

from ....fs import limits
from ..._engine.source import Source
from ..._model.listing import Listing
from ..._model.rows import Row, TensorSpec
from ..._support.errors import CorruptCheckpoint, UnsupportedFeature
from ..context import Context

_STACKED = r"(?s)(?!optimizer\.)((?:.+\.)?(?:en|de)coder\.layers\.)(?!\d+\.)(.+)"


def unstacked(listing: Listing, context: Context) -> Listing:
    candidates = (name for name in listing.names if "coder.layers." in name)
    stacks = {name: match for name in candidates if (match := re.fullmatch(_STACKED, name))}
    backends = context.read_json("metadata.json") if stacks else None
    if not isinstance(backends, dict) or backends.get("sharded_backend") != "torch_dist":
        return listing
    firsts: dict[str, Row] = {}
    count = len(listing)
    for name, match in stacks.items():
        row = listing.row(name)
        if ".experts.experts." in name:
            raise UnsupportedFeature(
                f"{context.url}: {name!r} stacks Megatron's experts, whose names in the model are "
                "not recorded. The stored view has them whole."
            )
        first = firsts.setdefault(match[1], row)
        if not row.spec.shape or row.spec.shape[0] != first.spec.shape[0]:
            raise CorruptCheckpoint(
                f"{context.url}: {name!r} has shape {list(row.spec.shape)} and {first.name!r} "
                f"{list(first.spec.shape)}, so they are not stacks of the same layers."
            )
        count += row.spec.shape[0] - 1
    limits.check("variables", count, f"{context.url}: the number of variables")
    limits.check_expansion(count << 10, listing.origin.stored_bytes, f"{context.url}: its layers")
    rows = (
        each
        for row in listing
        for each in (_layers(row, *stacks[row.name].groups()) if row.name in stacks else [row])
    )
    return listing.with_rows(rows).with_step("unstacked Megatron's layers")


def _layers(stack: Row, before: str, after: str) -> Iterator[Row]:
    count, *shape = stack.spec.shape
    spec, source = TensorSpec(shape, stack.spec.dtype), cache(stack.source)
    for number in range(count):
        yield Row(f"{before}{number}.{after}", spec, partial(_layer, source, number))


def _layer(stack: Callable[[], Source], number: int) -> Source:
    from ..._engine.reshaped import Reshaped

    shape = stack().shape[1:]
    return Reshaped(stack(), shape, number * prod(shape))
