"""The results of `fingerprint` and `audit`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from .results import Result, Skipped, _Record


@dataclass(frozen=True, slots=True)
class VariableDigest(_Record):
    """The digest of one variable's dtype, shape and values. It is null if they cannot be read."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    digest: str | None


@dataclass(frozen=True, slots=True)
class FingerprintResult(Result):
    """The digest of each variable, and `digest` over all of those and their names."""

    uri: str
    algorithm: str
    digest: str
    variables: tuple[VariableDigest, ...]
    skipped: tuple[Skipped, ...]
    notes: tuple[str, ...] = ()
    complete: bool = True
    caveats: tuple[str, ...] = field(default=(), kw_only=True, repr=False)


@dataclass(frozen=True, slots=True)
class AuditFinding(_Record):
    """Something beyond the allow-list that loading `file` would import, call or run."""

    file: str
    kind: Literal["pickle", "keras", "torchscript"]
    name: str


@dataclass(frozen=True, slots=True)
class AuditedFile(_Record):
    """A file that was looked at. `kind` is null if it is no model, archive or config."""

    uri: str
    kind: str | None
    pickles: int


@dataclass(frozen=True, slots=True)
class AuditResult(Result):
    """What loading would call. `ok` holds if there are no `findings` and nothing is `unparsed`.

    `allowed` has the classes and functions that the pickles name and the allow-list permits.
    `remote_code` has the configs that ask for code which a loader runs only when told to.
    """

    uri: str
    ok: bool
    findings: tuple[AuditFinding, ...]
    unparsed: tuple[Skipped, ...]
    allowed: tuple[str, ...]
    remote_code: tuple[str, ...]
    files: tuple[AuditedFile, ...]
    notes: tuple[str, ...] = ()
    complete: bool = True
    caveats: tuple[str, ...] = field(default=(), kw_only=True, repr=False)
