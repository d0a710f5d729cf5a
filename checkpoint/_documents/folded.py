"""The document of `ls --fold`."""

from typing import Any

from .._model.listing import Listing
from .._model.metadata import to_json
from .._views.folding import folded


def folded_document(variables: Listing, notes: list[str]) -> dict[str, Any]:
    """`total` counts the variables, and an entry's `nbytes` is that of all that it stands for."""
    entries = [
        {
            "name": to_json(name),
            "count": count,
            "shape": spec.shape,
            "dtype": to_json(spec.dtype.name),
            "nbytes": count * spec.nbytes,
        }
        for (name, spec, *_), count in zip(*folded(variables), strict=True)
    ]
    return {"total": len(variables), "variables": entries, "notes": to_json(notes)}
