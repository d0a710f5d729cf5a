"""The JSON documents that the command line prints and the service returns."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, Literal

from ..fs import InvalidArgument
from ._checkpoint import Checkpoint
from ._engine.source import Array
from ._metadata import json_number, to_json
from ._names import near_names, suggestion
from ._variable import Variable

Document = dict[str, Any]
SortKey = Literal["name", "-name", "size", "-size", "nbytes", "-nbytes", "dtype", "-dtype"]

# `size` puts the largest first, as `ls -S` does; `nbytes` is the plain field.
_SORT_KEYS: dict[str, Callable[[Variable], Any] | None] = {
    "name": None,
    "size": lambda variable: -variable.nbytes,
    "nbytes": lambda variable: variable.nbytes,
    "dtype": lambda variable: variable.dtype.name,
}


def sorted_variables(variables: list[Variable], sort: str) -> list[Variable]:
    """`variables`, which are in natural order, by a `SortKey`. A leading `-` reverses it."""
    if sort.removeprefix("-") not in _SORT_KEYS:
        raise InvalidArgument(f"Cannot sort by {sort!r}. The keys are {', '.join(_SORT_KEYS)}.")
    key, backwards = _SORT_KEYS[sort.removeprefix("-")], sort.startswith("-")
    if key is None:
        return variables[::-1] if backwards else variables
    return sorted(variables, key=key, reverse=backwards)


def count_parameters(variables: Iterable[Variable]) -> int:
    """Numeric elements. Strings and opaque values are not parameters."""
    return sum(v.size for v in variables if v.dtype.kind not in ("string", "other"))


def checkpoint_document(checkpoint: Checkpoint) -> Document:
    by_dtype: dict[str, list[Variable]] = {}
    for variable in checkpoint._variables.values():
        by_dtype.setdefault(variable.dtype.name, []).append(variable)
    dtypes: list[Document] = [
        {
            "dtype": to_json(name),
            "variables": len(variables),
            "parameters": count_parameters(variables),
            "nbytes": sum(variable.nbytes for variable in variables),
        }
        for name, variables in by_dtype.items()
    ]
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


def variables_document(
    page: Iterable[Variable], total: int, next_url: str | None = None
) -> Document:
    return {"total": total, "next": next_url, "variables": list(map(variable_document, page))}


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
