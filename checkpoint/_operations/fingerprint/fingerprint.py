"""The fingerprint operation, whose digests depend on the variables and not on how they are kept."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from ....fs import AlreadyExists, CkptlensError, InvalidArgument, Location, Registry
from ....fs._internal import IoProfile, Job, Progress, require_writable
from ..._documents.results import Skipped
from ..._documents.trust import FingerprintResult, VariableDigest
from ..._model.listing import Listing
from ..._opening.checkpoint import Checkpoint
from ..._opening.request import Uri, ViewName, located
from ..inputs import Examination, Globs, as_list
from .digests import ALGORITHM, digest_of_whole, uncovered_scales
from .lock import Lock, write_lock
from .plain import is_plain, plain_digests

if TYPE_CHECKING:
    from distributed import Client


def fingerprint(
    source: Uri | Checkpoint,
    *,
    out: Uri | None = None,
    force: bool = False,
    include: Globs = None,
    exclude: Globs = None,
    registry: Registry | None = None,
    workers: int | None = None,
    client: Client | None = None,
    progress: Progress | None = None,
    strict: bool = False,
    view: ViewName | None = None,
    base: Uri | None = None,
) -> FingerprintResult:
    """Compute a digest of each variable's dtype, shape and values, and one of the whole.

    They are the same in any format, sharding and byte order. `out` saves them as a lock file, for
    `verify(against=)`, and `force` lets it replace one.
    """
    include, exclude = as_list(include), as_list(exclude)
    destination = None if out is None else located(out, registry)
    with Examination(registry, strict=strict, view=view, base=base) as examination:
        checkpoint = examination.open(source)
        listing = examination.select(checkpoint, include, exclude)
        if destination is not None:
            _check_destination(destination, checkpoint, force)
        io = checkpoint._opening.io
        with Job(io, workers, progress):
            digests = _digests(listing, io, client)
    variables = tuple(
        VariableDigest(name, spec.shape, spec.dtype.name, x if isinstance(x, str) else None)
        for (name, x), spec in zip(digests.items(), listing.specs, strict=True)
    )
    skipped = tuple(Skipped(name, str(x)) for name, x in digests.items() if not isinstance(x, str))
    if len(skipped) == len(variables):  # Any two such checkpoints would pass for each other.
        why = f" {skipped[0].name!r}: {skipped[0].reason}" if skipped else ""
        raise InvalidArgument(f"{checkpoint.uri}: holds no values to hash.{why}")
    examination.skip(skipped)
    examination.notes += uncovered_scales(listing)
    digest = digest_of_whole(variables)
    result = FingerprintResult(checkpoint.uri, ALGORITHM, digest, variables, skipped)
    result = examination.concluded(result)
    if destination is not None:
        view = checkpoint._opening.request.viewing.view
        lock = Lock(destination.url, digest, view, include, exclude, variables)
        write_lock(lock, destination, force)
    return result


def _digests(
    listing: Listing, io: IoProfile, client: Client | None
) -> Mapping[str, str | CkptlensError]:
    if client is None and is_plain(listing):
        return plain_digests(listing)
    from ..execution.executor import Executor
    from .values import digests_of

    return digests_of(Executor(io, client), listing)


def _check_destination(destination: Location, checkpoint: Checkpoint, force: bool) -> None:
    """Refuse before the reading, which may take hours."""
    require_writable(destination)
    if destination._stat_before_writing() is None:
        return
    files = [x.location for x in checkpoint._opening.files(checkpoint.files)]
    if any(map(destination.is_same_file, [checkpoint._location, *files])):
        raise InvalidArgument(f"{destination.url}: is a part of the checkpoint being hashed.")
    if not force:
        raise AlreadyExists(f"{destination.url}: exists already. --force replaces it.")
