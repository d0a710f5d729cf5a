"""Opens a listing from a request, and records where it came from so that it can be reopened."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from ...fs import FileChanged, Location, NotFound, StorageError, default_registry
from ...fs._internal import ForkSafeLock
from .._engine.source import Source
from .._formats.base import list_with
from .._formats.target import Target
from .._model.listing import Listing
from .._model.variable import VariableOrigin
from .._support.errors import parsing
from .._support.notes import abridged
from .detect import detect
from .parts import part_notes
from .validation import validated
from .versions import Fingerprint, Versions

_reopening = ForkSafeLock()  # Makes the threads of a process share one listing.


class OpenRequest(NamedTuple):
    """Everything that decides what opening gives. Equal requests can share an open checkpoint."""

    location: Location
    url: str
    """The name that was asked for, since two mounts can lead to one location."""
    format: str | None = None
    partial: bool = False


class Provenance(NamedTuple):
    """A request and the versions that it found, as plain data for Dask and `pickle` to send."""

    location: bytes
    """The pickled location, which is hashable and has the storage's options and credentials."""
    url: str
    format: str | None
    partial: bool
    fingerprint: Fingerprint

    def reopen(self) -> tuple[Listing, Opening]:
        """Open the checkpoint in this process, refusing any other version of it."""
        import pickle

        location = default_registry()._restore(pickle.loads(self.location))
        try:
            listing, opening = open_listing(
                OpenRequest(location, self.url, self.format, self.partial)
            )
        except NotFound as error:
            raise StorageError(
                f"A worker cannot see the checkpoint. Workers read storage themselves. {error}"
            ) from None
        if not self.fingerprint.matches(opening.versions.fingerprint):
            listing.close()
            raise FileChanged(
                f"{self.url}: a worker sees another version of it. The files may have changed, "
                "or each machine may have its own copy."
            )
        return listing, opening

    def shared_listing(self, job: bytes = b"") -> Listing:
        """Reopen the listing once for each `job`, since it remembers the checksums that passed."""
        with _reopening:
            return _reopen_cached(self, job)

    def source_of(self, name: str) -> Source:
        return self.shared_listing()[name]._resolve()

    def __repr__(self) -> str:
        return f"<Provenance {self.url!r}, {self.fingerprint.signature}>"


class Opening:
    """A request that has been carried out, and the versions of the files that it found.

    It is pickled as its `Provenance`.
    """

    def __init__(self, request: OpenRequest, target: Target, files: Mapping[str, int]) -> None:
        self.request = request
        self.target = target
        self.versions = Versions(request.location, target, files)

    def files(self, urls: Iterable[str]) -> list[Target]:
        """Return those of the files at `urls` that the format has named, as it saw them."""
        wanted = set(urls)
        return [each for each in list(self.target._family.values()) if each.url in wanted]

    def provenance(self) -> Provenance:
        import pickle

        location, url, format, partial = self.request
        spec = pickle.dumps(location._spec())
        return Provenance(spec, url, format, partial, self.versions.fingerprint)

    def source_of(self, name: str) -> Source:
        return self.provenance().source_of(name)

    def __reduce__(self) -> tuple[Any, ...]:
        return Provenance, tuple(self.provenance())


def open_listing(request: OpenRequest) -> tuple[Listing, Opening]:
    """Detect the format, read its listing, check it, and put it in natural order."""
    target = Target(request.location._pinned())
    with parsing(target.url):
        reader, entry = detect(target, request.format)
    with parsing(entry.url):
        listing = list_with(reader, entry)
        try:
            if listing.problems and not request.partial:
                raise listing.problems[0]
            opening = Opening(request, target, listing.files)
            origin = VariableOrigin(target.url, sum(listing.files.values()), opening)
            notes = abridged([*listing.notes, *_surroundings(target, entry, listing)])
            return validated(listing.replace(origin=origin, notes=notes)), opening
        except BaseException:
            listing.close()
            raise


def _surroundings(target: Target, entry: Target, listing: Listing) -> list[str]:
    """Return the notes on what the path that was given holds, or belongs to, besides `listing`."""
    notes = part_notes(entry, listing)
    if target._is_folder and entry is not target:
        from .neighbours import other_weights_notes

        notes += other_weights_notes(target, entry, listing)
    return notes


def opening_of(listing: Listing) -> Opening:
    """Return the opening that an open checkpoint's listing, or any part of it, came from."""
    assert isinstance(listing.origin.reopener, Opening)
    return listing.origin.reopener


@lru_cache(maxsize=8)
def _reopen_cached(provenance: Provenance, job: bytes) -> Listing:
    return provenance.reopen()[0]
