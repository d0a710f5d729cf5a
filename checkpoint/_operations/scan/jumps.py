"""Tells a leap from the way that training moves a variable. docs/recipes.md states the rule.

A variable is held to its own past, since no one threshold suits both an embedding and a bias.
Distances are absolute, as a bias that starts at zero moves by many times its size, and are root
mean squares, so that those of two variables can be compared.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from math import sqrt
from statistics import median
from typing import NamedTuple

from ..numeric.movement import Movement

_FACTOR = 5
_FACTOR_OVER_OTHERS = 50
_LEAST_SHARE = 0.02
_FEW_ELEMENTS = 16  # So few can all but stand still by chance.
# These follow the data, or are set by a rule, at a pace that has nothing to do with the optimizer.
STATISTICS = re.compile(
    r"(running|moving)_(mean|var)|(^|[./])batch_stats[./]|amax|_scale_inv$"
    r"|batch_normalization\w*/(vars/)?[23]$|\.(weight_u|_u|_v)$|activation_post_process\."
)


class _Record(NamedTuple):
    """The most that a variable has moved, scaled to one step in two ways."""

    straight: float = 0.0
    """For a longer interval: had it kept its direction."""
    wandering: float = 0.0
    """For a shorter one: had it been a random walk."""
    warming: float = 0.0
    """Of the last interval only: had the learning rate been growing since step 0."""

    def foreseen(self, start: int, stop: int) -> float:
        steps, warmth = stop - start, stop**2 - start**2
        return max(self.straight * steps, self.wandering * sqrt(steps), self.warming * warmth)

    def after(self, distance: float, start: int, stop: int) -> _Record:
        return _Record(
            max(self.straight, distance / (stop - start)),
            max(self.wandering, distance / sqrt(stop - start)),
            distance / (stop**2 - start**2),
        )


class Pace:
    """What the variables of one run have done so far."""

    def __init__(self) -> None:
        self._records: dict[str, _Record] = {}
        self._steps_of_past_epochs = 0
        self._interval = 1

    def leapers(self, moves: Mapping[str, Movement], start: int, stop: int) -> list[str]:
        """Take in the movement between two steps, and name what leapt, the furthest first."""
        start, stop = self._since_the_run_began(start, stop)
        moves = {k: x for k, x in moves.items() if not STATISTICS.search(k)}
        distances = {name: x.rms_distance for name, x in moves.items()}
        moves = {name: moves[name] for name in sorted(moves, key=lambda name: -distances[name])}
        sizes = {name: x.rms_size for name, x in moves.items()}
        records = {name: self._records.get(name, _Record()) for name in moves}
        self._records |= {
            name: x.after(distances[name], start, stop) for name, x in records.items()
        }
        foreseen = {name: record.foreseen(start, stop) for name, record in records.items()}
        if not (paces := [*filter(None, foreseen.values())]):
            return _leapers_without_a_past(moves, distances, sizes)
        # What has no gradient but rounding errors, like an attention key's bias, moves in fits.
        least, fastest = median(paces), max(paces)
        return [
            name
            for name, own in foreseen.items()
            if distances[name] > max(least, _LEAST_SHARE * sizes[name])
            if distances[name]
            > _FACTOR * (own if own and moves[name].elements >= _FEW_ELEMENTS else fastest)
        ]

    def _since_the_run_began(self, start: int, stop: int) -> tuple[int, int]:
        """Where steps are counted anew in each epoch, take the saves around its end as even."""
        self._interval = stop - start if stop > start else max(self._interval, stop)
        start += self._steps_of_past_epochs
        self._steps_of_past_epochs = start + self._interval - stop
        return start, start + self._interval


def _leapers_without_a_past(
    moves: Mapping[str, Movement], distances: dict[str, float], sizes: dict[str, float]
) -> list[str]:
    """Name what moved by several times the largest size, or by its own and far beyond the rest."""
    largest = max(sizes.values(), default=0.0)
    far = {
        k for k, x in moves.items() if x.elements >= _FEW_ELEMENTS and distances[k] > sizes[k] > 0
    }
    rest = max((x for name, x in distances.items() if name not in far), default=0.0)
    return [
        name
        for name in moves
        if distances[name] > _FACTOR * largest > 0
        or (name in far and distances[name] > _FACTOR_OVER_OTHERS * rest > 0)
    ]
