"""The result of `convert`."""

from __future__ import annotations

from dataclasses import dataclass, field

from .results import Result, _Record


@dataclass(frozen=True, slots=True)
class ConvertedVariable(_Record):
    """One written variable. `overflowed` counts finite values too large for its new dtype."""

    name: str
    source_name: str
    shape: tuple[int, ...]
    dtype: str
    source_dtype: str
    nbytes: int
    file: str
    overflowed: int = 0


@dataclass(frozen=True, slots=True)
class ConvertResult(Result):
    """The output that was written, or in a dry run would be. `uri` opens it."""

    source: str
    uri: str
    format: str
    dry_run: bool
    files: tuple[str, ...]
    nbytes: int
    variables: tuple[ConvertedVariable, ...]
    notes: tuple[str, ...]
    complete: bool = True
    caveats: tuple[str, ...] = field(default=(), kw_only=True, repr=False)
