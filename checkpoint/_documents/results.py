"""The results of the operations. Each JSON document has the fields of its class, and no others."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from math import isfinite
from typing import Annotated, Any, Literal, Self, TypeAlias

from .._model.metadata import to_json
from .._support.notes import abridged, caveats_among, is_complete
from .table import Entry, Table

Verdict: TypeAlias = Literal[
    "equal", "close", "differs", "added", "removed", "reshaped", "moved", "unreadable"
]


class _SpelledIfNotFinite:
    """An annotation that tells a schema generator how `to_json` writes a float."""

    def __get_pydantic_json_schema__(self, *_: object) -> dict[str, Any]:
        spelled = {"type": "string", "enum": ["NaN", "Infinity", "-Infinity"]}
        return {"anyOf": [{"type": "number"}, spelled]}


Real: TypeAlias = Annotated[float, _SpelledIfNotFinite()]


class _Record:
    __slots__: tuple[str, ...] = ()

    def to_json(self) -> dict[str, Any]:
        """Return the document that `--json` prints and the service sends, as strict JSON data."""
        return {name: _plain(getattr(self, name)) for name in self.__slots__}

    def _lazy_json(self) -> dict[str, Any]:
        """Return the document with its lists not yet made, for `json_pieces` to encode."""
        return {name: _lazy(getattr(self, name)) for name in self.__slots__}


class Result(_Record):
    """What an operation returns. `complete` is false if any of its notes limits what it covers."""

    __slots__ = ()
    notes: tuple[str, ...]
    complete: bool
    caveats: tuple[str, ...]
    """Those of the notes that do. They are always taken from `notes`."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "caveats", tuple(caveats_among(self.notes)))

    def to_pandas(self, table: str | None = None) -> Any:
        """Return the main list of records as a data frame, or the field that `table` names."""
        from .frames import result_frame

        return result_frame(self, table)

    def _repr_html_(self) -> str:
        from .frames import result_html

        return result_html(self)

    def _with_notes(self, more: Iterable[str]) -> Self:
        notes = abridged([*self.notes, *more])
        return replace(self, notes=tuple(notes), complete=is_complete(notes))  # type: ignore[type-var]


class RecordTable(Table[Entry], Sequence[Entry]):
    """A table that is a sequence of records, which it makes when they are asked for."""

    def __iter__(self) -> Iterator[Entry]:
        return chain.from_iterable(map(self._kind, *x.values()) for x in self.column_pages())

    def __getitem__(self, index: Any) -> Any:
        rows = range(len(self))[index]
        if isinstance(rows, range):
            return tuple(map(self.__getitem__, rows))
        return next(map(self._kind, *self._columns(slice(rows, rows + 1)).values()))

    def _json_value(self, value: Any) -> Any:
        return _plain(value)


def _lazy(value: Any) -> Any:
    if isinstance(value, Table):
        return value
    return map(_plain, value) if isinstance(value, tuple) else _plain(value)


def _plain(value: Any) -> Any:
    if value is None or (type(value) is float and isfinite(value)):  # Most are, and this is quick.
        return value
    if isinstance(value, tuple | RecordTable):
        return list(map(_plain, value))
    return value.to_json() if isinstance(value, _Record) else to_json(value)


@dataclass(frozen=True, slots=True)
class Skipped(_Record):
    """A variable that was passed over, though nothing is known to be wrong with it."""

    name: str
    reason: str


@dataclass(frozen=True, slots=True)
class Histogram(_Record):
    """Counts of finite values. A bin holds its lower edge, and the last one its upper edge too."""

    edges: tuple[int | Real, ...]
    counts: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class VariableStats(_Record):
    """The statistics of one variable.

    min, max, mean, std (population) and l2 are over the finite values. With no finite value they
    are NaN, but an empty variable's l2 is 0. Booleans count as 0 and 1, and complex numbers by
    their magnitude. The min and max of integers are exact.
    """

    name: str
    shape: tuple[int, ...]
    dtype: str
    size: int
    min: int | Real
    max: int | Real
    mean: Real
    std: Real
    l2: Real
    nan: int
    inf: int
    zeros: int
    histogram: Histogram | None


@dataclass(frozen=True, slots=True)
class StatsResult(Result):
    """Statistics of each numeric variable, in natural order after any that were named.

    `non_finite` names the variables that are blamed for NaN or Inf, and `masks` those that look
    like masks. Both are null unless that was asked for. With a `slice`, everything is of that part
    of each variable, its shape included.
    """

    uri: str
    variables: Sequence[VariableStats]
    skipped: tuple[Skipped, ...]
    notes: tuple[str, ...] = ()
    complete: bool = True
    caveats: tuple[str, ...] = field(default=(), kw_only=True, repr=False)
    non_finite: tuple[str, ...] | None = None
    masks: tuple[str, ...] | None = None
    slice: str | None = None


@dataclass(frozen=True, slots=True)
class VariableDiff(_Record):
    """The comparison of one variable or pair. `name` is as in A, or as in B if it was added.

    `relative_l2` is the norm of B - A over the norm of A. `differing` counts the elements that
    are not exactly equal. `max_rel` is relative to B. A NaN or infinity that the other side lacks
    is infinitely far from it, and is left out of `cosine`. Whatever was not measured is null.
    """

    name: str
    verdict: Verdict
    name_b: str | None
    shape_a: tuple[int, ...] | None
    shape_b: tuple[int, ...] | None
    dtype_a: str | None
    dtype_b: str | None
    differing: int | None = None
    max_abs: Real | None = None
    max_rel: Real | None = None
    cosine: Real | None = None
    transposed: bool = False
    note: str | None = None
    relative_l2: Real | None = None


@dataclass(frozen=True, slots=True)
class GroupDiff(_Record):
    """The variables whose names start alike, such as a layer's, taken together.

    `changed` counts those that are not equal, close or moved. `relative_l2` covers the floats that
    were compared, or the integers if there are no floats.
    """

    name: str
    variables: int
    changed: int
    relative_l2: Real | None


@dataclass(frozen=True, slots=True)
class DiffResult(Result):
    """The comparison of two checkpoints. `same` holds if all is equal, close or moved.

    `metadata_differs` has the keys of the metadata that differ, which `same` leaves aside.
    `untouched` names the groups in which no chosen variable changed. `suggested_prefixes` are those
    without which most names would pair. `base_a` and `base_b` are what an adapter was applied to.
    """

    a: str
    b: str
    same: bool
    structure_only: bool
    variables: tuple[VariableDiff, ...]
    notes: tuple[str, ...]
    complete: bool = True
    caveats: tuple[str, ...] = field(default=(), kw_only=True, repr=False)
    metadata_differs: tuple[str, ...] = ()
    groups: tuple[GroupDiff, ...] = ()
    untouched: tuple[str, ...] = ()
    suggested_prefixes: tuple[str, ...] = ()
    base_a: str | None = None
    base_b: str | None = None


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


@dataclass(frozen=True, slots=True)
class VariableDrift(_Record):
    """How far one variable has moved since the step before, relative to its norm then."""

    name: str
    relative_l2: Real


@dataclass(frozen=True, slots=True)
class Drift(_Record):
    """How far a step's weights have moved since `previous`, relative to their norm then.

    It is NaN once they hold NaN or a new infinity. `top` has the variables that moved most, and
    `leapt` names those that moved far more than they used to, the furthest first.
    """

    previous: str
    relative_l2: Real
    top: tuple[VariableDrift, ...]
    leapt: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class OptimizerState(_Record):
    """A tensor of an optimizer, and the parameter that its file says it belongs to."""

    name: str
    parameter: str


@dataclass(frozen=True, slots=True)
class ScannedCheckpoint(_Record):
    """One checkpoint of a run. `step` comes from its path. `error` says why it is unreadable.

    `non_finite` names the variables that are blamed for NaN or Inf, and is null if no variable
    was checked. `stats` has the variables that were followed by name. `optimizer_state` gives the
    parameters of both. `drift` and `loss` are only for weights, and only if drift was asked for.
    `run` is the folder that holds the steps, below the scanned one. `series` is the first `uri` of
    these weights in their run, and is null for training state. Both are null without a step.
    """

    uri: str
    format: str | None
    step: int | None
    variables: int | None = None
    parameters: int | None = None
    nbytes: int | None = None
    error: Problem | None = None
    non_finite: tuple[str, ...] | None = None
    stats: tuple[VariableStats, ...] = ()
    skipped: tuple[Skipped, ...] = ()
    notes: tuple[str, ...] = ()
    complete: bool = True
    drift: Drift | None = None
    loss: Real | None = None
    optimizer_state: tuple[OptimizerState, ...] = ()
    run: str | None = None
    series: str | None = None


@dataclass(frozen=True, slots=True)
class FirstJump(_Record):
    """The first checkpoint in which variables leapt, before its run held any NaN or Inf."""

    uri: str
    step: int | None
    variables: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class FirstNonFinite(_Record):
    """The first checkpoint of a run that holds NaN or Inf, and the variables that do."""

    uri: str
    step: int | None
    variables: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class ScanResult(Result):
    """The checkpoints of a run, in step order.

    `masks` names the variables that were infinite from the start, and are not blamed.
    """

    uri: str
    checkpoints: tuple[ScannedCheckpoint, ...]
    first_non_finite: FirstNonFinite | None
    masks: tuple[str, ...]
    notes: tuple[str, ...] = ()
    complete: bool = True
    caveats: tuple[str, ...] = field(default=(), kw_only=True, repr=False)
    first_jump: FirstJump | None = None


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
