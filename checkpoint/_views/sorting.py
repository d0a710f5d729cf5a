"""Puts the rows of a listing in the order that a user asked for."""

from collections.abc import Callable
from typing import Any, Literal

from ...fs import InvalidArgument
from .._model.listing import Listing
from .._model.rows import TensorSpec

SortKey = Literal["name", "-name", "size", "-size", "nbytes", "-nbytes", "dtype", "-dtype"]

# `size` puts the largest first, as `ls -S` does; `nbytes` is the plain field.
_KEYS: dict[str, Callable[[TensorSpec], Any] | None] = {
    "name": None,
    "size": lambda spec: -spec.nbytes,
    "nbytes": lambda spec: spec.nbytes,
    "dtype": lambda spec: spec.dtype.name,
}


def sorted_by(listing: Listing, sort: str) -> Listing:
    """Sort a listing that is in natural order by a `SortKey`. A leading `-` reverses it."""
    if sort.removeprefix("-") not in _KEYS:
        raise InvalidArgument(f"Cannot sort by {sort!r}. The keys are {', '.join(_KEYS)}.")
    key, backwards = _KEYS[sort.removeprefix("-")], sort.startswith("-")
    rows = range(len(listing))
    if key is None:
        return listing.take(rows[::-1]) if backwards else listing
    return listing.take(sorted(rows, key=[*map(key, listing.specs)].__getitem__, reverse=backwards))
