"""Lists arrays and tensors that are in memory, so that they can be compared like stored ones.

No framework is imported. Values are copied a region at a time, so a model on an accelerator is
never on the host whole.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ....fs import InvalidArgument, limits
from ..._engine.dtypes import DType
from ..._engine.source import Array, Region, Source, as_slices, unreadable
from ..._model.listing import Listing
from ..._model.rows import Row, TensorSpec
from ..._model.variable import Variable, VariableOrigin
from ..._support.errors import UnsupportedFeature
from ..._support.names import some_names
from ..._support.notes import Caveat

MAPPING = "<mapping>"
"""What results and errors have in place of a path."""


class InMemory(Source):
    """An array or a tensor of any framework that slices as NumPy does."""

    def __init__(self, values: Any, dtype: DType) -> None:
        super().__init__(tuple(map(int, values.shape)), dtype)
        self._values = values

    def read_into(self, region: Region, out: Array) -> None:
        part = self._values[as_slices(region)]
        if hasattr(part, "detach"):  # PyTorch's, so its module is loaded.
            part = part.detach().cpu()
            if out.dtype.type.__module__ != "numpy":  # It gives NumPy no bfloat16 or float8.
                bits = getattr(sys.modules["torch"], f"int{8 * out.itemsize}")
                part = part.view(bits).numpy().view(out.dtype)
            else:
                part = part.numpy(force=True)
        out[...] = np.asarray(part)


def listing_of(mapping: Mapping[Any, Any]) -> Listing:
    """List the arrays of a mapping. The keys of nested containers are joined with dots."""
    rows: dict[str, Row] = {}
    others = []
    for name, value in _leaves(mapping, "", 0):
        if name in rows:
            raise InvalidArgument(f"{MAPPING}: more than one array is named {name!r}.")
        if hasattr(value, "shape") and hasattr(value, "dtype"):
            rows[name] = _row(name, value)
        else:
            others.append(name)
    notes = [Caveat(f"{MAPPING}: not arrays, and so not compared: {some_names(others)}.")]
    nbytes = sum(max(row.spec.nbytes, row.spec.size) for row in rows.values())
    origin = VariableOrigin(MAPPING, nbytes)
    return Listing.of(rows.values(), origin=origin, notes=notes if others else [])


def _leaves(container: Any, prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    limits.check("nesting", depth, f"{MAPPING}: its depth")
    for key, value in container.items() if isinstance(container, Mapping) else enumerate(container):
        is_series = isinstance(value, list | tuple) and not all(map(np.isscalar, value))
        if is_series or isinstance(value, Mapping):
            yield from _leaves(value, f"{prefix}{key}.", depth + 1)
        else:
            yield f"{prefix}{key}", value


def _row(name: str, value: Any) -> Row:
    if isinstance(value, Variable):
        return Row(name, TensorSpec(value.shape, value.dtype, value.nbytes), value._resolve)
    type_name = str(getattr(value.dtype, "name", value.dtype)).rpartition(".")[2]
    try:
        dtype = DType.named(type_name)
    except UnsupportedFeature:
        dtype = DType.opaque(type_name)
    spec = TensorSpec(tuple(map(int, value.shape)), dtype)
    if obstacle := _obstacle(value, dtype):
        return Row(name, spec, unreadable(UnsupportedFeature(f"{MAPPING}: {name!r} {obstacle}.")))
    return Row(name, spec, InMemory(value, dtype))


def _obstacle(value: Any, dtype: DType) -> str | None:
    if not dtype._is_numeric:
        return f"has the dtype {dtype}, which is not numeric"
    if getattr(value, "is_meta", False):
        return "is on the meta device, so it has no values"
    if getattr(value, "is_quantized", False):
        return "is quantised. Pass its dequantize()"
    if hasattr(value, "full_tensor"):  # Slicing it would wait for the other ranks.
        return "is distributed. Pass its full_tensor()"
    if "sparse" in str(getattr(value, "layout", "")):
        return "is sparse. Pass its to_dense()"
    return None
