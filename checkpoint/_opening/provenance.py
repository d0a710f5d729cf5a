"""Opens a listing from a request, and records where it came from so that it can be reopened."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from functools import lru_cache
from typing import Any, NamedTuple

from ...fs import FileChanged, InvalidArgument, Location, NotFound, StorageError, default_registry
from ...fs._internal import ForkSafeLock, IoProfile, cached_property, slowest_io
from .._engine.source import Source
from .._formats.packed import release_copies
from .._formats.target import Target
from .._model.listing import Listing
from .._support.errors import parsing
from .._support.notes import abridged
from .listings import checked, model_listing, stored_listing
from .request import OpenRequest, Viewing
from .versions import Fingerprint, Versions

_ADAPTER_HINT = "This is an adapter. With --base, it shows the model that it makes."

_reopening = ForkSafeLock()  # Makes the threads of a process share one listing.


class Provenance(NamedTuple):
    """A request and the versions that it found, as plain data for Dask and `pickle` to send."""

    request: bytes
    """The pickled request, which is hashable and has its storage's options and credentials."""
    url: str
    fingerprint: Fingerprint

    def reopen(self) -> tuple[Listing, Opening]:
        """Open the checkpoint in this process, refusing any other version of it."""
        import pickle

        request = _with_locations(pickle.loads(self.request), default_registry()._restore)
        try:
            listing, opening = open_listing(request)
        except NotFound as error:
            raise StorageError(
                f"A worker cannot see the checkpoint. Workers read storage themselves. {error}"
            ) from None
        if not self.fingerprint.matches(opening.fingerprint):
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

    def __init__(
        self,
        request: OpenRequest,
        target: Target,
        files: Mapping[str, int],
        base: Opening | None,
        *,
        entry: Target,
        is_adapter: bool,
    ) -> None:
        self.request = request
        self.target = target
        self.entry = entry
        """The file or folder that the format read, which `target` led to."""
        self.base = base
        """The opening of the model that an adapter was applied to."""
        self.is_adapter = is_adapter
        """Whether the model view found an adapter."""
        self._versions = Versions(request.location, target, files)

    @property
    def io(self) -> IoProfile:
        own = self.request.location._io
        return slowest_io([own, self.base.io]) if self.base else own

    @cached_property
    def fingerprint(self) -> Fingerprint:
        own = self._versions.fingerprint
        return own.joined(self.base.fingerprint) if self.base else own

    def is_current(self) -> bool:
        """Ask storage whether carrying out the request again would give the same checkpoint."""
        return self._versions.are_current() and (self.base is None or self.base.is_current())

    def targets(self) -> Iterator[Target]:
        """Yield every path that was looked at, as it was seen."""
        yield from list(self.target._family.values())
        yield from self.base.targets() if self.base else ()

    def files(self, urls: Iterable[str]) -> list[Target]:
        """Return those of the files at `urls` that the format has named."""
        wanted = set(urls)
        return [each for each in self.targets() if each.url in wanted]

    def provenance(self) -> Provenance:
        import pickle

        request = pickle.dumps(_with_locations(self.request, Location._spec))
        return Provenance(request, self.request.url, self.fingerprint)

    def source_of(self, name: str) -> Source:
        return self.provenance().source_of(name)

    def __reduce__(self) -> tuple[Any, ...]:
        return Provenance, tuple(self.provenance())


def open_listing(request: OpenRequest) -> tuple[Listing, Opening]:
    """Return the checked listing, in natural order, and the record of how it was opened."""
    target = Target(request.location._pinned())
    try:
        listing, entry = stored_listing(request, target)
    except BaseException:
        release_copies(target)
        raise
    config, base = None, None
    try:
        if request.viewing.view == "model":
            with parsing(entry.url):
                listing, config = model_listing(listing, entry)
                listing, base = _with_base(request, listing, config)
                listing = checked(listing, target)
        elif entry.name.startswith("adapter_model.") and request.viewing.needs_adapter:
            # Not in a scan, which would repeat it for every step.
            listing = listing.replace(notes=[*listing.notes, _ADAPTER_HINT])
        opening = Opening(
            request, target, listing.files, base, entry=entry, is_adapter=config is not None
        )
    except BaseException:
        listing.close()
        raise
    origin = listing.origin._replace(reopener=opening)
    return listing.replace(origin=origin, notes=abridged(listing.notes)), opening


def _with_base(
    request: OpenRequest, adapter: Listing, config: Mapping[str, Any] | None
) -> tuple[Listing, Opening | None]:
    """Apply an adapter to the base that was asked for. Closing the result closes both."""
    from .._views.lora import unapplied

    _, location, url, needs_adapter, is_implied = request.viewing
    if location is None or not (config or needs_adapter):
        return adapter if config is None else unapplied(adapter, config), None
    if config is None:
        raise InvalidArgument(f"{request.url}: is not an adapter, so it takes no base.")
    from .._views.lora.merging import merged

    wanted = OpenRequest(location, str(url), partial=request.partial, viewing=Viewing("model"))
    base, opening = open_listing(wanted)
    with ExitStack() as unused:
        unused.callback(base.close)
        if opening.is_adapter and is_implied:
            return unapplied(adapter, config), None
        if opening.is_adapter:
            raise InvalidArgument(f"{url}: is an adapter, so it cannot be a base.")
        listing = merged(adapter, config, base)
        unused.pop_all()
    return listing, opening


def opening_of(listing: Listing) -> Opening:
    """Return the opening that an open checkpoint's listing, or any part of it, came from."""
    assert isinstance(listing.origin.reopener, Opening)
    return listing.origin.reopener


def _with_locations(request: OpenRequest, change: Any) -> OpenRequest:
    """Turn a request's locations into plain data, or back."""
    base = request.viewing.base
    viewing = request.viewing._replace(base=None if base is None else change(base))
    return request._replace(location=change(request.location), viewing=viewing)


@lru_cache(maxsize=8)
def _reopen_cached(provenance: Provenance, job: bytes) -> Listing:
    return provenance.reopen()[0]
