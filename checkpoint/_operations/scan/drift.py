"""Follows the weights of a run from step to step."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from heapq import nlargest
from statistics import median
from typing import NamedTuple

from ....fs import limits
from ....fs._internal import progress_step
from ..._documents.results import Skipped
from ..._documents.scan import Drift, VariableDrift
from ..._engine.packed import Mislabelled
from ..._engine.source import Array
from ..._model.listing import Listing
from ..._model.rows import TensorSpec
from ..._model.variable import Variable
from ..._support.errors import UnsupportedFeature
from ..._support.names import some_names
from ..._support.notes import Caveat
from ..diff.in_memory import InMemory
from ..diff.pairs import map_side_by_side
from ..execution.chunks import UNREADABLE
from ..execution.executor import Executor
from ..finite import non_finite
from ..numeric.movement import Movement, movement, together
from .jumps import STATISTICS, Pace
from .training_state import without_training_state

_TOP = 5
_NEAR_ZERO = 0.5


class Moved(NamedTuple):
    """What comparing a step with the one before has found."""

    drift: Drift | None = None
    moves: Mapping[str, Movement] = {}
    skipped: tuple[Skipped, ...] = ()
    notes: tuple[str, ...] = ()


class _Step(NamedTuple):
    number: int
    weights: Listing


def weights_of(listing: Listing, chosen: Listing) -> Listing:
    """Return the chosen rows that training moves: no counters, and no state of an optimizer."""
    model = without_training_state(listing)
    return chosen.where(x.name in model and _is_float(x.spec) for x in chosen)


def _is_float(spec: TensorSpec) -> bool:
    return spec.dtype.kind in ("float", "complex") and spec.size > 0


class Trail:
    """One file's series of steps, of which the latest stays open."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._pace = Pace()
        self._last: _Step | None = None
        self._open = ExitStack()
        self._is_spoilt = False

    @property
    def last_step(self) -> int | None:
        return self._last.number if self._last else None

    def held(self, listing: Listing, weights: Listing, is_first: Callable[[str], bool]) -> Listing:
        """Return `listing` with as many weights in memory as fit, some of them before others.

        What is held is read once, and the rest again for the next step.
        """
        room = limits.drift_bytes // 2 if self._executor.client is None else 0
        names = []
        for row in sorted(weights, key=lambda row: not is_first(row.name)):
            if (nbytes := row.spec.size * row.spec.dtype.numpy.itemsize) <= room:
                names.append(row.name)
                room -= nbytes
        if not names:
            return listing
        arrays = dict(zip(names, self._executor.map(_values, weights.named(names)), strict=True))
        places = [
            x.place if (values := arrays.get(x.name)) is None else InMemory(values, x.spec.dtype)
            for x in listing
        ]
        return listing.replace(places=places)

    def compare(self, weights: Listing, step: int) -> Moved:
        """Measure the movement since the step that was last kept."""
        if self._last is None:
            return Moved()
        before = self._last.weights
        shapes = {row.name: row.spec.shape for row in before}
        after = weights.where(shapes.get(row.name) == row.spec.shape for row in weights)
        notes: list[str] = []
        if others := [x for x in dict.fromkeys([*before.names, *weights.names]) if x not in after]:
            notes.append(
                Caveat(
                    f"No drift for {some_names(others)}: new, gone or reshaped since step "
                    f"{self._last.number}."
                )
            )
        with progress_step(weights.totals().nbytes, 2 * after.totals().nbytes):
            found = self._executor.map(_moved, before.named(after.names), after)
        skipped = tuple(each for each in found if isinstance(each, Skipped))
        moves = {k: x for k, x in zip(after.names, found, strict=True) if isinstance(x, Movement)}
        if not moves:
            return Moved(None, moves, skipped, tuple(notes))
        if not self._is_spoilt and any(each.spoilt for each in moves.values()):
            self._is_spoilt = True
            notes.append("NaN or Inf has appeared, so no jump counts from here on.")
        leapt = [] if self._is_spoilt else self._pace.leapers(moves, self._last.number, step)
        top = _moved_most(moves, shapes, set(leapt))
        whole = together(moves.values()).relative_l2
        return Moved(Drift(before.origin.url, whole, top, (*leapt,)), moves, skipped, (*notes,))

    def keep(self, weights: Listing, step: int, opened: ExitStack) -> None:
        """Make this the step to compare the next with, and take over closing it."""
        self._open.close()
        self._last, self._open = _Step(step, weights), opened.pop_all()

    def close(self) -> None:
        self._open.close()
        self._last = None


def _moved_most(
    moves: Mapping[str, Movement], shapes: Mapping[str, tuple[int, ...]], leapt: set[str]
) -> tuple[VariableDrift, ...]:
    """Rank by relative L2. Running statistics and vectors near zero swing anyway, so come last."""
    matrices = {name: x.rms_size for name, x in moves.items() if len(shapes[name]) > 1}
    floor = _NEAR_ZERO * median(matrices.values()) if matrices else 0

    def rank(name: str) -> tuple[float, ...]:
        move = moves[name]
        if move.spoilt:
            return True, move.spoilt / move.elements
        is_telling = (name in matrices or move.rms_size > floor) and not STATISTICS.search(name)
        return False, name in leapt, is_telling, move.relative_l2

    moved = (name for name, x in moves.items() if x.distance or x.spoilt)
    return tuple(VariableDrift(x, moves[x].relative_l2) for x in nlargest(_TOP, moved, key=rank))


def _values(variable: Variable) -> Array | None:
    try:
        return variable.read()
    except UnsupportedFeature:
        return None  # Whatever reads it next reports that.


def _moved(before: Variable, after: Variable) -> Movement | Skipped:
    if isinstance(after.dtype, Mislabelled):
        return Skipped(after.name, f"It {Mislabelled.REASON}")
    try:
        return together(map_side_by_side(movement, before, after, tuple(range(after.ndim))))
    except UNREADABLE as error:
        with suppress(UnsupportedFeature):
            non_finite(after)  # Raises if the damage is this step's, and not the earlier one's.
        return Skipped(after.name, str(error))
