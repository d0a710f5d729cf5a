"""Describes what is to be opened, and in which view."""

from __future__ import annotations

import os
from typing import Literal, NamedTuple, TypeAlias, get_args

from ...fs import InvalidArgument, Location, Registry, default_registry

Uri: TypeAlias = str | os.PathLike[str] | Location
ViewName: TypeAlias = Literal["stored", "model"]


class Viewing(NamedTuple):
    """Which view to take, and the base to apply an adapter to."""

    view: ViewName = "stored"
    base: Location | None = None
    base_url: str | None = None
    """The name that the base was asked for by, since two mounts can lead to one location."""
    needs_adapter: bool = True
    """Whether a base is an error for what is no adapter. If not, it is then passed over."""
    is_implied: bool = False
    """Whether nobody asked for this base, so that it is passed over if it is an adapter too."""


class OpenRequest(NamedTuple):
    """Everything that decides what opening gives. Equal requests can share an open checkpoint."""

    location: Location
    url: str
    """The name that was asked for, since two mounts can lead to one location."""
    format: str | None = None
    partial: bool = False
    viewing: Viewing = Viewing()


def viewings_to_compare(viewing: Viewing, first: Location) -> tuple[Viewing, Viewing]:
    """Return how to open each side of a diff. A base is for whichever is an adapter."""
    if viewing.base is not None:
        return (viewing._replace(needs_adapter=False),) * 2
    if viewing.view == "model":
        return viewing, Viewing("model", first, first.url, needs_adapter=False, is_implied=True)
    return viewing, viewing


def located(uri: Uri, registry: Registry | None) -> Location:
    return uri if isinstance(uri, Location) else (registry or default_registry()).locate(uri)


def viewing_of(view: ViewName | None, base: Uri | None, registry: Registry | None) -> Viewing:
    """Check the arguments `view` and `base`. A base means the model view."""
    if view is not None and view not in get_args(ViewName):
        raise InvalidArgument(f"There is no view called {view!r}. The views are stored and model.")
    if base is None:
        return Viewing(view or "stored")
    location = located(base, registry)
    return Viewing("model", location, location.url)
