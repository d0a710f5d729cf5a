"""Turns an operation's arguments into open checkpoints and selected rows, and keeps their notes."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from contextlib import ExitStack
from typing import TypeAlias, TypeVar

from ...fs import InvalidArgument, Location, Registry
from .._documents.results import Result, Skipped
from .._model.listing import Listing
from .._opening.checkpoint import Checkpoint
from .._opening.provenance import open_listing
from .._opening.request import OpenRequest, Uri, Viewing, ViewName, located, viewing_of
from .._support.errors import Incomplete
from .._support.names import near_names, some_names
from .._support.notes import Caveat, about, abridged, is_complete, unmatched_patterns

Globs: TypeAlias = str | Iterable[str] | None
Outcome = TypeVar("Outcome", bound=Result)


class Examination(ExitStack):
    """What one operation has open, and the notes on it. A result gets them from `concluded`."""

    def __init__(
        self,
        registry: Registry | None = None,
        *,
        strict: bool = False,
        view: ViewName | None = None,
        base: Uri | None = None,
    ) -> None:
        super().__init__()
        self.notes: list[str] = []
        self.viewing = None if view is None and base is None else viewing_of(view, base, registry)
        """None leaves an open checkpoint in its view, and opens a path in the stored one."""
        self._registry = registry
        self._strict = strict

    def open(
        self,
        source: Uri | Checkpoint,
        *,
        partial: bool = False,
        one_of_several: bool = False,
        viewing: Viewing | None = None,
    ) -> Checkpoint:
        """Open `source` until the examination ends. One that the caller opened stays open."""
        if isinstance(source, Checkpoint):
            request = source._opening.request
        else:
            location = located(source, self._registry)
            request = OpenRequest(location, location.url, partial=partial)
        viewing = viewing or self.viewing or request.viewing
        if viewing.view == "model" and (viewing.base is None or viewing.is_implied):
            # An adapter that the caller has opened on a base keeps that base.
            has_base = isinstance(source, Checkpoint) and source._opening.base
            viewing = request.viewing if has_base else viewing
        wanted = request._replace(viewing=viewing)
        if not isinstance(source, Checkpoint) or wanted != request:
            source = self.enter_context(Checkpoint(*open_listing(wanted)))
        notes = source._notes_and_problems
        self.notes += [about(source.uri, note) for note in notes] if one_of_several else notes
        return source

    def select(self, checkpoint: Checkpoint, include: Globs, exclude: Globs) -> Listing:
        """Return the rows that the globs select.

        Selecting nothing is an error, so that a mistyped pattern cannot pass for a clean result.
        """
        include, exclude = as_list(include), as_list(exclude)
        listing = checkpoint._listing.select(include, exclude)
        if not listing and (include or exclude):
            raise nothing_selected(checkpoint.uri, checkpoint, include, exclude)
        listing.check_expansion()
        self.notes += unmatched_patterns(checkpoint._listing.names, include, exclude)
        return listing

    def skip(self, skipped: Sequence[Skipped]) -> None:
        if skipped:
            names = some_names(list(dict.fromkeys(each.name for each in skipped)))
            self.notes.append(Caveat(f"Skipped, and so not examined: {names}."))

    def refuse_caveats(self) -> None:
        """Raise now if the examination is strict and has a caveat, as before a write."""
        if self._strict and not is_complete(self.notes):
            raise Incomplete(abridged(self.notes))

    def concluded(self, result: Outcome) -> Outcome:
        """Return `result` with the notes, or raise it inside `Incomplete` if that is strict."""
        result = result._with_notes(self.notes)
        if self._strict and not result.complete:
            raise Incomplete(result.notes, result)
        return result


def identity_of(location: Location) -> Hashable:
    """Return what `Location.is_same_file` compares, for when there are many to compare."""
    return location._root.backend.identity(location._path, location.url)


def as_list(texts: Globs) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts or ())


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
