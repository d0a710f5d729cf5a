"""Undoes what llama.cpp's converter did to each tensor's name, layout and values."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from ....fs import limits
from ..._engine.dtypes import DType
from ..._engine.layout import Seams
from ..._engine.reshaped import Reshaped
from ..._engine.source import Source
from ..._engine.wrappers import Converted, Transposed
from ..._model.listing import Listing
from ..._model.rows import Row, TensorSpec
from ..._support.errors import CorruptCheckpoint
from ..._support.names import some_names
from .architectures import ARCHITECTURES

_NAME = re.compile(r"(?:blk\.(\d+)\.)?(\w+)\.(weight|bias)")
_FROM_THE_CONFIG = ("rope_freqs.weight", "rope_factors_long.weight", "rope_factors_short.weight")
_FLOAT32 = DType.named("float32")


def restored(listing: Listing, url: str) -> Listing:
    metadata = listing.load_metadata()
    name = str(metadata.get("general.architecture", ""))
    if name not in ARCHITECTURES:
        return _kept(listing, f"we do not know the architecture {name[:80]!r}")
    heads = metadata.get(f"{name}.attention.head_count")
    kv_heads = metadata.get(f"{name}.attention.head_count_kv", heads)
    counts: dict[str, Any] = {"attn_q": heads, "attn_k": kv_heads}
    if not ARCHITECTURES[name].interleaves_heads:
        counts = {}
    elif not all(type(count) is int and count > 0 for count in counts.values()):
        return _kept(listing, f"the order of rows depends on {name}.attention.head_count")

    restorer = _Restorer(name, counts, url)
    rows = [new for row in listing for new in restorer.rows_of(row)]
    if len(restorer.unknown) == len(listing):
        return _kept(listing, f"they are not those of a {name} model")
    listing = listing.with_rows(rows).replace(steps=[*listing.steps, *restorer.steps])
    if restorer.unknown:
        note = f"These keep GGUF's names and layout: {some_names(restorer.unknown)}."
        return listing.replace(notes=[*listing.notes, note])
    return listing


def _kept(listing: Listing, why: str) -> Listing:
    return listing.replace(notes=[*listing.notes, f"The tensors keep GGUF's names, as {why}."])


class _Restorer:
    def __init__(self, name: str, head_counts: dict[str, int], url: str) -> None:
        self.steps = {f"gave the tensors the names of the source model, a {name}": None}
        self.unknown: list[str] = []
        self._architecture = ARCHITECTURES[name]
        self._head_counts = head_counts
        self._url = url
        self._experts = 0

    def rows_of(self, row: Row) -> Iterator[Row]:
        known, match = self._architecture, _NAME.fullmatch(row.name)
        layer, module, leaf = match.groups() if match else (None, "", "")
        own = (known.outer if layer is None else known.layer).get(module)
        if row.name in _FROM_THE_CONFIG:
            self.steps[f"left out {row.name!r}, which the converter computes"] = None
        elif own is None or row.spec.dtype.kind != "float":
            self.unknown.append(row.name)
            yield row
        else:
            name = f"{own}.{leaf}" if layer is None else f"{known.layers}.{layer}.{own}.{leaf}"
            if "{}" in name:
                yield from self._unstacked(row, name)
            else:
                yield self._as_it_was(row, module, layer is not None)._replace(name=name)

    def _as_it_was(self, row: Row, module: str, is_in_layer: bool) -> Row:
        known, shape, dtype = self._architecture, row.spec.shape, row.spec.dtype
        if heads := self._head_counts.get(module):
            if not shape or shape[0] % (2 * heads):
                raise CorruptCheckpoint(
                    f"{self._url}: {row.name!r} has shape {list(shape)}, which cannot be cut into "
                    f"the {heads:,} heads that the metadata gives."
                )
            self.steps["put the rows of queries and keys back in order"] = None
            return Row(row.name, row.spec, partial(_Uninterleaved, row, heads))
        if known.adds_one_to_norms and module.endswith("norm"):
            self.steps["took from the norms the 1 that the converter adds"] = None
            return Row(row.name, TensorSpec(shape, _FLOAT32), partial(_less_one, row))
        if known.transposes_layers and is_in_layer and len(shape) == 2:
            self.steps["transposed the layers' weights back"] = None
            return Row(row.name, TensorSpec(shape[::-1], dtype), partial(_transposed, row))
        if module == "ffn_gate_inp_shexp" and len(shape) == 1:
            return Row(row.name, TensorSpec((1, *shape), dtype), partial(_run, row, (1, *shape), 0))
        return row

    def _unstacked(self, row: Row, pattern: str) -> Iterator[Row]:
        if len(row.spec.shape) != 3:
            raise CorruptCheckpoint(
                f"{self._url}: {row.name!r} has shape {list(row.spec.shape)}, which is no stack "
                "of experts."
            )
        count, spec = row.spec.shape[0], TensorSpec(row.spec.shape[1:], row.spec.dtype)
        self._experts += count
        limits.check("variables", self._experts, f"{self._url}: the number of experts' weights")
        self.steps["unstacked the experts"] = None
        for number in range(count):
            place = partial(_run, row, spec.shape, number * spec.size)
            yield Row(pattern.format(number), spec, place)


class _Uninterleaved(Reshaped):
    """Each head's even rows and then its odd ones. Half of a head costs as much as all of it."""

    def __init__(self, row: Row, heads: int) -> None:
        rows, *rest = row.spec.shape
        self._head = rows // heads
        pairs = Reshaped(row.source(), (heads, self._head // 2, 2, *rest))
        super().__init__(Transposed(pairs, (0, 2, 1, *range(3, len(pairs.shape)))), row.spec.shape)

    @property
    def grain(self) -> tuple[int, ...]:
        return max(self._head, 1), *self.shape[1:]

    @property
    def _seams(self) -> Seams:
        head = self.grain[0]
        return range(head, self.shape[0], head), *super()._seams[1:]


def _less_one(row: Row) -> Source:
    return Converted(row.source(), _FLOAT32, lambda values: values.astype("float32") - 1)


def _transposed(row: Row) -> Source:
    return Transposed(row.source(), (1, 0))


def _run(row: Row, shape: tuple[int, ...], start: int) -> Source:
    return Reshaped(row.source(), shape, start)
