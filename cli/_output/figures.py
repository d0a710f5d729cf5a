"""Spells the numbers that the operations report, and their statistics as columns of a table."""

from collections.abc import Sequence
from math import isnan

from ...checkpoint import Skipped
from ...checkpoint._documents.table import Columns
from .tables import Column
from .terminal import can_print, complain

STATS_HEADINGS = ("MIN", "MAX", "MEAN", "STD", "L2", "ZEROS", "NAN", "INF")

_MAX_SKIPPED = 5


def figure(value: float | None) -> str:
    """Spell four digits of a float, and all of an integer."""
    if value is None or isnan(value):
        return "-"
    return str(value) if isinstance(value, int) else f"{value:.4g}"


def share(part: int, whole: int) -> str:
    """Spell a percentage, which reads 0% or 100% only if it is."""
    if part in (0, whole):
        return "100%" if part else "0%"
    ratio = part / whole
    return "<0.1%" if ratio < 0.001 else ">99.9%" if ratio > 0.999 else f"{ratio:.1%}"


def arrow() -> str:
    return "→" if can_print("→") else "->"


def stats_columns(fields: Columns) -> list[Column]:
    """Return the columns of `STATS_HEADINGS`, given those of the fields of `VariableStats`."""
    zeros = [*map(share, fields["zeros"], fields["size"])]
    return [
        *(Column(_figures(fields[name])) for name in ("min", "max", "mean", "std", "l2")),
        Column(zeros, ("yellow" if x == "100%" else "dim" if x == "0%" else "" for x in zeros)),
        *(_non_finite_column(fields[name]) for name in ("nan", "inf")),
    ]


def _figures(values: Sequence[float]) -> list[str]:
    if set(map(type, values)) == {float}:  # One call for the column is twice as fast.
        return ("%.4g " * len(values) % tuple(values)).replace("nan", "-").split()
    return [*map(figure, values)]


def _non_finite_column(counts: Sequence[int]) -> Column:
    texts = [f"{count:,}" if count else "0" for count in counts]
    return Column(texts, ("red" if count else "dim" for count in counts))


def mention_skipped(skipped: Sequence[Skipped]) -> None:
    for each in skipped[:_MAX_SKIPPED]:
        complain(f"skipped {each.name!r}. {each.reason}", "note")
    if len(skipped) > _MAX_SKIPPED:
        complain(f"skipped {len(skipped) - _MAX_SKIPPED:,} more, which --json lists.", "note")
