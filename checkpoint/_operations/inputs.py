"""Turns an operation's arguments into open checkpoints and selected rows."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

from ...fs import InvalidArgument, Location, Registry, default_registry
from .._model.listing import Listing
from .._opening.checkpoint import Checkpoint, open_checkpoint
from .._support.names import near_names

Uri: TypeAlias = str | os.PathLike[str] | Location
Globs: TypeAlias = str | Iterable[str] | None


@contextmanager
def opened(
    source: Uri | Checkpoint, registry: Registry | None, *, partial: bool = False
) -> Iterator[Checkpoint]:
    """Open `source` for the length of an operation. One that the caller opened stays open."""
    if isinstance(source, Checkpoint):
        yield source
    else:
        with open_checkpoint(source, registry=registry, partial=partial) as checkpoint:
            yield checkpoint


def located(uri: Uri, registry: Registry | None) -> Location:
    return uri if isinstance(uri, Location) else (registry or default_registry()).locate(uri)


def identity_of(location: Location) -> Hashable:
    """Return what `Location.is_same_file` compares, for when there are many to compare."""
    return location._root.backend.identity(location._path, location.url)


def as_list(texts: Globs) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts or ())


def selected(checkpoint: Checkpoint, include: Globs, exclude: Globs) -> Listing:
    """Return the rows that the globs select.

    Selecting nothing is an error, so that a mistyped pattern cannot pass for a clean result.
    """
    include, exclude = as_list(include), as_list(exclude)
    listing = checkpoint._listing.select(include, exclude)
    if not listing and (include or exclude):
        raise nothing_selected(checkpoint.uri, checkpoint, include, exclude)
    listing.check_expansion()
    return listing


def nothing_selected(
    what: str, names: Iterable[str], include: list[str], exclude: list[str]
) -> InvalidArgument:
    rules = [
        f"{verb} {', '.join(map(repr, globs))}"
        for verb, globs in (("including", include), ("excluding", exclude))
        if globs
    ]
    near = near_names(include[0].strip("*"), names) if include and not exclude else []
    hint = f" A pattern must match a whole name, such as {near[0]!r}." if near else ""
    return InvalidArgument(f"{what}: {' and '.join(rules)} selects no variable.{hint}")
