"""The result of `verify`."""

from __future__ import annotations

from dataclasses import dataclass, field

from .results import Result, Skipped, _Record


@dataclass(frozen=True, slots=True)
class Problem(_Record):
    """Something that is wrong. `code` is that of the matching error, or `non_finite`."""

    code: str
    message: str
    variable: str | None = None


@dataclass(frozen=True, slots=True)
class PublishedChecksum(_Record):
    """The test of a whole file against a checksum that `source`, such as a list, gives for it."""

    file: str
    source: str
    algorithm: str
    ok: bool


@dataclass(frozen=True, slots=True)
class OtherCheckpoint(_Record):
    """A checkpoint that was verified because it lies in the same folder."""

    uri: str
    ok: bool
    format: str | None
    variables: int
    checksum_good: int
    no_checksum: int


@dataclass(frozen=True, slots=True)
class LockComparison(_Record):
    """How the variables stand against a lock file. `digest` and `view` are the lock's own."""

    lock: str
    digest: str
    matching: int
    changed: tuple[str, ...]
    missing: tuple[str, ...]
    extra: tuple[str, ...]
    view: str = "stored"


@dataclass(frozen=True, slots=True)
class VerifyResult(Result):
    """The findings of verifying a checkpoint.

    `ok` holds if there are no problems. `format` is null if nothing could be opened.

    Of the `variables` that were examined, `checksum_good` passed a checksum that covers all their
    bytes, and `no_checksum` are whole as far as their structure shows. The rest are damaged or
    skipped. `other_checksums` counts the good ones that belong to no variable.

    `problems`, `skipped` and `masks` cover the `others` too, and the counts do not.
    """

    uri: str
    ok: bool
    problems: tuple[Problem, ...]
    format: str | None = None
    files: int = 0
    variables: int = 0
    checksum_good: int = 0
    no_checksum: int = 0
    other_checksums: int = 0
    skipped: tuple[Skipped, ...] = ()
    notes: tuple[str, ...] = ()
    complete: bool = True
    caveats: tuple[str, ...] = field(default=(), kw_only=True, repr=False)
    masks: tuple[str, ...] = ()
    published: tuple[PublishedChecksum, ...] = ()
    others: tuple[OtherCheckpoint, ...] = ()
    against: LockComparison | None = None
