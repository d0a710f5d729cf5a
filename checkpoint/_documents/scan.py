"""The result of `scan`."""

from __future__ import annotations

from dataclasses import dataclass, field

from .results import Real, Result, Skipped, _Record
from .stats import VariableStats
from .verify import Problem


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
