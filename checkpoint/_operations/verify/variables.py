"""Tests one open checkpoint's variables, and the checks that belong to none of them."""

from __future__ import annotations

from functools import partial
from math import prod
from typing import NamedTuple

from ....fs._internal import holding, parallel_map
from ..._documents.results import Skipped
from ..._documents.verify import Problem
from ..._engine.chunking import CHUNK_BYTES
from ..._engine.gridded import verifying_on_the_way
from ..._model.listing import Check, Listing
from ..._model.variable import Variable
from ..._opening.checkpoint import Checkpoint
from ..._support.errors import CutShort, UnsupportedFeature, parsing
from ..execution.chunks import DAMAGE
from ..execution.executor import Executor
from ..finite import NonFinite, can_be_non_finite, non_finite

_CHECKS_AT_ONCE = 8


class CutShortMessage(str):
    """The message for a variable that lies past the end of its file. The CLI shows only a few."""


class Finding(NamedTuple):
    checksummed: bool | None
    """None if the bytes are damaged, or could not be examined."""
    problem: Problem | None = None
    skipped: Skipped | None = None
    is_mask: bool = False
    file: str | None = None
    """The URL of the one file that holds the variable, if there is one and it has no checksum."""


def examine_variables(executor: Executor, listing: Listing, finite: bool) -> list[Finding]:
    return executor.map(partial(_examine, finite=finite), listing)


def run_checks(checkpoint: Checkpoint) -> list[tuple[Check, Finding]]:
    checks = [Check("metadata", lambda: checkpoint.metadata is None), *checkpoint._listing.checks]
    findings = parallel_map(partial(_run_check, checkpoint.uri), checks, _CHECKS_AT_ONCE)
    return list(zip(checks, findings, strict=True))


def _examine(variable: Variable, finite: bool) -> Finding:
    name, counts = variable.name, NonFinite()
    wants_counts = finite and can_be_non_finite(variable.dtype)
    try:
        if wants_counts and variable.dtype._is_numeric:
            with verifying_on_the_way():  # First, so that checksums are computed in the same pass.
                counts = non_finite(variable)
        with holding(_verifying_bytes(variable)):
            checksummed = variable._verify()
        if wants_counts and not variable.dtype._is_numeric:
            non_finite(variable)  # Last, since it raises, and damage matters more.
    except UnsupportedFeature as error:
        return Finding(None, skipped=Skipped(name, str(error)))
    except DAMAGE as error:
        message = str(error) if repr(name) in str(error) else f"{name!r}: {error}"
        kind = CutShortMessage if isinstance(error, CutShort) else str
        return Finding(None, Problem(error.code, kind(message), name))
    extent = None if checksummed else variable._resolve()._stored_extent()
    found = Finding(checksummed, file=extent[0].url if extent else None)
    if not any(counts):
        return found
    is_mask = counts.is_like_a_mask(variable.size)
    message = (
        f"{variable._what} has {counts.nan:,} NaN and {counts.inf:,} Inf "
        f"among {variable.size:,} values.{' It looks like a mask.' * is_mask}"
    )
    return found._replace(problem=Problem("non_finite", message, name), is_mask=is_mask)


def _verifying_bytes(variable: Variable) -> int:
    """Estimate the memory that verifying takes: a few chunks, and at least one stored piece."""
    piece = prod(variable._resolve().grain) * variable.dtype.numpy.itemsize
    return min(variable.nbytes, CHUNK_BYTES) + piece


def _run_check(url: str, check: Check) -> Finding:
    try:
        with parsing(url, check.what):
            return Finding(check.run())
    except UnsupportedFeature as error:
        return Finding(None, skipped=Skipped(check.what, str(error)))
    except DAMAGE as error:
        return Finding(None, Problem(error.code, str(error)))
