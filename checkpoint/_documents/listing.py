"""The documents that describe a checkpoint, its variables and their values."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, TypedDict, TypeVar, cast

from ...fs import InvalidArgument
from .._engine.dtypes import Kind
from .._engine.source import Array
from .._model.listing import Listing
from .._model.metadata import json_number, to_json
from .._model.variable import Variable
from .._opening.checkpoint import Checkpoint
from .._support.errors import UnsupportedFeature
from .._support.names import near_names, suggestion
from .._support.notes import abridged, caveats_among, unmatched_patterns
from .table import Table

NextPage = Annotated[str | None, "The path and query of the next page, if any."]
Notes = Annotated[list[str], "What a person should know, such as that this is one shard of three."]


class DTypeTotals(TypedDict):
    dtype: str
    variables: int
    parameters: int
    nbytes: int


class ListingSummary(TypedDict):
    uri: str
    format: str
    files: list[str]
    variables: int
    parameters: int
    nbytes: int
    dtypes: list[DTypeTotals]
    view: str
    steps: Annotated[list[str], "What was done to the stored tensors to give these."]
    notes: Notes
    caveats: Annotated[list[str], "Those of the notes that limit what is shown."]
    metadata: Annotated[dict[str, Any], "Long lists are only described: see /metadata."]


class MetadataEntry(TypedDict):
    key: str
    value: Any
    notes: Notes


class VariableEntry(TypedDict):
    name: str
    shape: tuple[int, ...]
    dtype: str
    nbytes: int


class VariableSummary(VariableEntry):
    kind: Annotated[Kind, "What its values are read as: `float` for `q4_k`."]
    notes: Notes
    caveats: Annotated[list[str], "Those of the notes that limit what is shown."]


class VariablePage(TypedDict):
    total: Annotated[int, "How many variables match, on all pages."]
    next: NextPage
    variables: Table[VariableEntry]
    notes: Notes


class Tensor(TypedDict):
    name: str
    shape: Annotated[tuple[int, ...], "That of the slice."]
    dtype: str
    values: Annotated[
        Any,
        'Nested lists. Non-finite numbers are "NaN", "Infinity" and "-Infinity", '
        "and complex ones [real, imaginary].",
    ]
    notes: Notes


Noted = TypeVar("Noted", bound=Mapping[str, Any])


def with_notes(document: Noted, notes: Sequence[str]) -> Noted:
    """Return the document with more notes."""
    more = {"notes": notes, "caveats": caveats_among(notes)}
    longer = {key: [*document[key], *to_json(more[key])] for key in more.keys() & document.keys()}
    return cast(Noted, {**document, **longer})


def checkpoint_document(checkpoint: Checkpoint) -> ListingSummary:
    by_dtype: dict[str, DTypeTotals] = {}
    for spec, count in checkpoint._listing.spec_counts().items():
        blank = DTypeTotals(dtype=to_json(spec.dtype.name), variables=0, parameters=0, nbytes=0)
        totals = by_dtype.setdefault(spec.dtype.name, blank)
        totals["variables"] += count
        totals["parameters"] += count * spec.parameters
        totals["nbytes"] += count * spec.nbytes
    dtypes = sorted(by_dtype.values(), key=lambda entry: (-entry["nbytes"], entry["dtype"]))
    return ListingSummary(
        uri=to_json(checkpoint.uri),
        format=checkpoint.format,
        files=to_json(checkpoint.files),
        variables=len(checkpoint),
        parameters=sum(entry["parameters"] for entry in dtypes),
        nbytes=sum(entry["nbytes"] for entry in dtypes),
        dtypes=dtypes,
        view=checkpoint.view,
        steps=to_json(checkpoint.steps),
        notes=to_json(checkpoint._notes_and_problems),
        caveats=to_json(caveats_among(checkpoint._notes_and_problems)),
        metadata=to_json(checkpoint.metadata),
    )


def metadata_document(checkpoint: Checkpoint, key: str) -> MetadataEntry:
    """Return one entry of the metadata in full, with the lists that the summary only describes."""
    if key not in checkpoint.metadata:
        hint = suggestion(near_names(key, map(str, checkpoint.metadata)))
        raise InvalidArgument(f"{checkpoint.uri}: the metadata has no key {key!r}.{hint}")
    value = to_json(checkpoint.metadata[key], expand=True)
    return MetadataEntry(key=key, value=value, notes=to_json(checkpoint._notes_and_problems))


def variable_document(checkpoint: Checkpoint, name: str) -> VariableSummary:
    variable = checkpoint._listing[name]
    return VariableSummary(
        name=variable.name,
        shape=variable.shape,
        dtype=variable.dtype.name,
        nbytes=variable.nbytes,
        kind=variable.dtype.kind,
        notes=to_json(checkpoint._notes_and_problems),
        caveats=to_json(caveats_among(checkpoint._notes_and_problems)),
    )


def selection_notes(
    checkpoint: Checkpoint, include: Sequence[str], exclude: Sequence[str]
) -> list[str]:
    """Return the notes for a listing of the variables that these globs select."""
    unmatched = unmatched_patterns(checkpoint._listing.names, include, exclude)
    return abridged([*checkpoint._notes_and_problems, *unmatched])


def variables_document(
    page: Listing, total: int, notes: list[str], next_url: str | None = None
) -> VariablePage:
    entries = Table(VariableEntry, page, lambda spec: (spec.shape, spec.dtype.name, spec.nbytes))
    return VariablePage(total=total, next=next_url, variables=entries, notes=to_json(notes))


def tensor_document(checkpoint: Checkpoint, variable: Variable, values: Array) -> Tensor:
    if variable.dtype.kind == "other" and variable.dtype.name.startswith(("float", "complex")):
        raise UnsupportedFeature(
            f"{variable._what} is {variable.dtype}, whose bytes mean different numbers on "
            "different processors. They can be saved, but not shown as numbers."
        )
    return Tensor(
        name=variable.name,
        shape=values.shape,
        dtype=variable.dtype.name,
        values=_json_values(values, variable.dtype.kind),
        notes=to_json(checkpoint._notes_and_problems),
    )


def _json_values(values: Array, kind: str) -> Any:
    import numpy as np

    if kind == "complex":
        values = np.stack([values.real, values.imag], axis=-1)
    elif kind in ("string", "other"):
        return to_json(values.tolist())
    elif kind != "float":
        return values.tolist()
    with np.errstate(all="ignore"):  # Widening a signalling NaN warns.
        wide = values.astype(np.float64)
    finite = np.isfinite(wide)
    if finite.all() and values.itemsize <= wide.itemsize:
        return wide.tolist()
    spelled = wide.astype(object)
    spelled[~finite] = [json_number(value) for value in wide[~finite].tolist()]
    if values.itemsize > wide.itemsize:  # Past float64's range, it would pass for Inf or zero.
        lost = np.isfinite(values) & (values != 0) & (~finite | (wide == 0))
        spelled[lost] = [*map(str, np.asarray(values)[lost])]
    return spelled.tolist()
