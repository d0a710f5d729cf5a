"""The JSON documents that the command line prints and the service returns."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any

from ...fs import InvalidArgument
from .._engine.source import Array
from .._model.listing import Listing
from .._model.metadata import json_number, to_json
from .._model.variable import Variable
from .._opening.checkpoint import Checkpoint
from .._support.names import near_names, suggestion

Document = dict[str, Any]


def checkpoint_document(checkpoint: Checkpoint) -> Document:
    by_dtype: dict[str, Counter[str]] = defaultdict(Counter)
    for spec, count in checkpoint._listing.spec_counts().items():
        totals = by_dtype[spec.dtype.name]
        totals["variables"] += count
        totals["parameters"] += count * spec.parameters
        totals["nbytes"] += count * spec.nbytes
    dtypes: list[Document] = [{"dtype": to_json(name), **x} for name, x in by_dtype.items()]
    return {
        "uri": to_json(checkpoint.uri),
        "format": checkpoint.format,
        "files": to_json(checkpoint.files),
        "variables": len(checkpoint),
        "parameters": sum(entry["parameters"] for entry in dtypes),
        "nbytes": sum(entry["nbytes"] for entry in dtypes),
        "dtypes": sorted(dtypes, key=lambda entry: (-entry["nbytes"], entry["dtype"])),
        "notes": to_json([*checkpoint.notes, *map(str, checkpoint.problems)]),
        "metadata": to_json(checkpoint.metadata),
    }


def metadata_document(checkpoint: Checkpoint, key: str) -> Document:
    """One entry of the metadata in full, with the long lists that the summary only describes."""
    if key not in checkpoint.metadata:
        hint = suggestion(near_names(key, map(str, checkpoint.metadata)))
        raise InvalidArgument(f"{checkpoint.uri}: the metadata has no key {key!r}.{hint}")
    return {"key": key, "value": to_json(checkpoint.metadata[key], expand=True)}


def variable_document(variable: Variable) -> Document:
    return {
        "name": variable.name,
        "shape": variable.shape,
        "dtype": variable.dtype.name,
        "nbytes": variable.nbytes,
    }


def variables_document(page: Listing, total: int, next_url: str | None = None) -> Document:
    """Describe a page of variables. They are an iterator, since there can be millions."""
    entries = (
        {"name": name, "shape": spec.shape, "dtype": spec.dtype.name, "nbytes": spec.nbytes}
        for name, spec in zip(page.names, page.specs, strict=True)
    )
    return {"total": total, "next": next_url, "variables": entries}


def tensor_document(variable: Variable, values: Array) -> Document:
    """`shape` is that of `values`. Complex numbers are [real, imaginary] pairs."""
    return {
        "name": variable.name,
        "shape": values.shape,
        "dtype": variable.dtype.name,
        "values": _json_values(values, variable.dtype.kind),
    }


def _json_values(values: Array, kind: str) -> Any:
    import numpy as np

    if kind == "complex":
        values = np.stack([values.real, values.imag], axis=-1)
    elif kind in ("string", "other"):
        return to_json(values.tolist())
    elif kind != "float":
        return values.tolist()
    with np.errstate(invalid="ignore"):  # Widening a signalling NaN warns.
        wide = values.astype(np.float64)
    finite = np.isfinite(wide)
    if finite.all():
        return wide.tolist()
    spelled = wide.astype(object)
    spelled[~finite] = [json_number(value) for value in wide[~finite].tolist()]
    return spelled.tolist()
