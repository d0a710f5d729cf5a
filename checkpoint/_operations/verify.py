"""The verify operation, which checks that a checkpoint is whole."""

from __future__ import annotations

from contextlib import ExitStack
from functools import partial
from math import prod
from typing import TYPE_CHECKING, NamedTuple

from ...fs import CkptlensError, InvalidArgument, LimitExceeded, Location, NotFound, Registry
from ...fs._internal import Job, Progress, holding, parallel_map
from .._documents.results import Problem, Skipped, VerifyResult
from .._engine.chunking import CHUNK_BYTES
from .._formats.target import Target
from .._model.listing import Check
from .._model.variable import Variable
from .._opening.checkpoint import Checkpoint
from .._opening.detect import detect
from .._support.errors import (
    CorruptCheckpoint,
    CutShort,
    NoSingleCheckpoint,
    UnknownFormat,
    UnsupportedFeature,
    parsing,
)
from .execution.chunks import DAMAGE
from .execution.executor import Executor
from .finite import can_be_non_finite, non_finite
from .inputs import Globs, Uri, as_list, located, opened, selected

if TYPE_CHECKING:
    from distributed import Client

_CHECKS_AT_ONCE = 8


class CutShortMessage(str):
    """The message for a variable that lies past the end of its file. The CLI shows only a few."""


class _Finding(NamedTuple):
    checksummed: bool | None
    """None if the bytes are damaged, or could not be examined."""
    problem: Problem | None = None
    skipped: Skipped | None = None


def verify(
    source: Uri | Checkpoint,
    *,
    finite: bool = False,
    include: Globs = None,
    exclude: Globs = None,
    registry: Registry | None = None,
    workers: int | None = None,
    client: Client | None = None,
    progress: Progress | None = None,
) -> VerifyResult:
    """Check the structure, the sizes and every stored checksum, and with `finite` the values too.

    Damage is reported, even if it keeps the checkpoint from opening. A path at which there is
    nothing, or storage that fails, raises: that says nothing about any checkpoint.
    """
    include, exclude = as_list(include), as_list(exclude)
    location = source._location if isinstance(source, Checkpoint) else located(source, registry)
    with ExitStack() as cleanup:
        try:
            source = source if isinstance(source, Checkpoint) else location
            checkpoint = cleanup.enter_context(opened(source, registry, partial=True))
        except (CorruptCheckpoint, UnknownFormat, NotFound) as error:
            if not _is_damage(error, location):
                raise
            return VerifyResult(location.url, False, (Problem(error.code, str(error)),))

        try:
            listing = selected(checkpoint, include, exclude)
        except (InvalidArgument, LimitExceeded):
            if not checkpoint.problems:
                raise
            # The damage can explain both a missing name and an absurd size.
            listing = checkpoint._listing.take([])
        cleanup.enter_context(Job(location._io, workers, progress))
        findings = Executor(location._io, client).map(partial(_examine, finite=finite), listing)
        checks = [Check("metadata", lambda: checkpoint.metadata is None)]
        checks += listing.checks
        others = parallel_map(partial(_run_check, checkpoint.uri), checks, _CHECKS_AT_ONCE)

    problems = [Problem(error.code, str(error)) for error in checkpoint.problems]
    problems += [each.problem for each in (*findings, *others) if each.problem]
    return VerifyResult(
        checkpoint.uri,
        not problems,
        tuple(dict.fromkeys(problems)),
        checkpoint.format,
        files=len(checkpoint.files),
        variables=len(listing),
        checksum_good=sum(each.checksummed is True for each in findings),
        no_checksum=sum(each.checksummed is False for each in findings),
        other_checksums=sum(each.checksummed is True for each in others),
        skipped=tuple(each.skipped for each in (*findings, *others) if each.skipped),
        notes=tuple(checkpoint.notes),
    )


def _is_damage(error: CkptlensError, location: Location) -> bool:
    """Tell a damaged checkpoint from a path that leads to no single checkpoint."""
    if isinstance(error, NotFound):
        target = Target(location)
        try:
            with parsing(target.url):
                detect(target)  # If this finds the checkpoint, what is missing is a part of it.
        except NotFound:
            return False
    return not isinstance(error, NoSingleCheckpoint)


def _examine(variable: Variable, finite: bool) -> _Finding:
    name = variable.name
    try:
        # Reading first lets a checksum be computed on the way.
        counts = non_finite(variable) if finite and can_be_non_finite(variable.dtype) else None
        with holding(_verifying_bytes(variable)):
            checksummed = variable._verify()
    except UnsupportedFeature as error:
        return _Finding(None, skipped=Skipped(name, str(error)))
    except DAMAGE as error:
        message = str(error) if repr(name) in str(error) else f"{name!r}: {error}"
        kind = CutShortMessage if isinstance(error, CutShort) else str
        return _Finding(None, Problem(error.code, kind(message), name))
    if counts is None or not any(counts):
        return _Finding(checksummed)
    message = (
        f"{variable._what} has {counts.nan:,} NaN and {counts.inf:,} Inf "
        f"among {variable.size:,} values."
    )
    return _Finding(checksummed, Problem("non_finite", message, name))


def _verifying_bytes(variable: Variable) -> int:
    """Estimate the memory that verifying takes: a few chunks, and at least one stored piece."""
    piece = prod(variable._resolve().grain) * variable.dtype.numpy.itemsize
    return min(variable.nbytes, CHUNK_BYTES) + piece


def _run_check(url: str, check: Check) -> _Finding:
    try:
        with parsing(url, check.what):
            return _Finding(check.run())
    except UnsupportedFeature as error:
        return _Finding(None, skipped=Skipped(check.what, str(error)))
    except DAMAGE as error:
        return _Finding(None, Problem(error.code, str(error)))
