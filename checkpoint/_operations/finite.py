"""Looks for NaN and Inf, and for nothing else."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from .._engine.dtypes import DType
from .._engine.packed import Mislabelled
from .._model.variable import Variable
from .._support.errors import UnsupportedFeature
from .._support.names import some_names
from .execution.chunks import map_chunks
from .numeric.summary import count_non_finite


class NonFinite(NamedTuple):
    nan: int = 0
    inf: int = 0
    negative_inf: int = 0

    def is_like_a_mask(self, size: int) -> bool:
        """Tell whether there is only -inf, or a lone infinite number such as the best loss."""
        return not self.nan and self.inf > 0 and (self.inf == self.negative_inf or size == 1)


def can_be_non_finite(dtype: DType) -> bool:
    """Tell whether NaN could be among such values. Opaque ones may be floats in disguise."""
    return dtype.kind in ("float", "complex", "other")


def check_searchable(variable: Variable) -> None:
    """Raise `UnsupportedFeature` if the values are not numbers, among which to look for NaN."""
    if isinstance(variable.dtype, Mislabelled):
        raise UnsupportedFeature(f"{variable._what} {Mislabelled.REASON}")
    if variable.size and not variable.dtype._is_numeric:
        raise UnsupportedFeature(
            f"{variable._what} has the dtype {variable.dtype}, so NaN and Inf cannot be looked for."
        )


def non_finite(variable: Variable) -> NonFinite:
    """Count the NaN and Inf, or raise `UnsupportedFeature` if the values are not numbers."""
    check_searchable(variable)
    parts = map_chunks(count_non_finite, variable) if variable.dtype._is_numeric else []
    return NonFinite(*map(sum, zip(*parts, strict=True)))


def mask_notes(masks: Sequence[str], allowed: bool) -> list[str]:
    if not masks:
        return []
    look = "looks like a mask" if len(masks) == 1 else "look like masks"
    outcome = "That is allowed." if allowed else "--allow-masks accepts that."
    return [f"{some_names(masks)} {look}: only -inf, or one infinite number. {outcome}"]
