"""One row of a listing: a tensor's name, what it is like, and where its values are."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

from ...fs import Blob
from .._engine.dtypes import DType
from .._engine.source import LazySource, Source, resolve

if TYPE_CHECKING:
    from .share import Share

Place = Blob | LazySource
"""A blob, for a plain tensor: whole-byte elements, row-major and little-endian, at an offset."""


class Quantization(NamedTuple):
    """The numbers that turn stored integers into values: `(stored - zero_point) * scale`."""

    scale: float | Sequence[float]
    zero_point: float | Sequence[float]
    axis: int | None = None
    """The axis that the two run along, if they are sequences."""


class Traits(NamedTuple):
    """What a file says of a tensor besides its shape and dtype."""

    quantization: Quantization | None = None
    global_shape: tuple[int, ...] | None = None
    """The shape of the whole, if this is one rank's piece of a distributed tensor."""
    tie: Hashable = None
    """Equal for the rows that are one stored tensor under several names, and otherwise None."""
    share: Share | None = None
    """Where in the whole it lies, if it is one rank's piece of a distributed tensor."""
    state_dict_name: tuple[str, str | None] | None = None
    """The stored name and the one in `state_dict()`, if they differ. None if that has no such."""

    def metadata(self) -> dict[str, Any]:
        """Return the fields that a checkpoint's metadata shows as `NAME.field`."""
        fields: dict[str, Any] = {}
        if self.global_shape is not None:
            fields["global_shape"] = list(self.global_shape)
        if self.quantization is not None:
            scale, zero_point, axis = self.quantization
            if axis is None:
                return fields | {"q_scale": scale, "q_zero_point": zero_point}
            fields["q_per_channel_scales"] = scale
            fields["q_per_channel_zero_points"] = zero_point
            fields["q_per_channel_axis"] = axis
        return fields


NO_TRAITS = Traits()


class TensorSpec:
    """A shape, a dtype and traits. Rows that are alike may share one, so it is never changed.

    It hashes by identity, because crafted shapes could make hashing by value quadratic.
    """

    __slots__ = ("dtype", "nbytes", "shape", "traits")

    def __init__(
        self,
        shape: Sequence[int],
        dtype: DType,
        nbytes: int | None = None,
        traits: Traits = NO_TRAITS,
    ) -> None:
        self.shape = tuple(shape)
        self.dtype = dtype
        self.nbytes = dtype.stored_bytes(prod(shape)) if nbytes is None else nbytes
        """The size of the elements in their stored type, before any compression of the file."""
        self.traits = traits

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def parameters(self) -> int:
        """The number of numeric elements. Strings and opaque values are not parameters."""
        return self.size if self.dtype._is_numeric else 0


class Row(NamedTuple):
    name: str
    spec: TensorSpec
    place: Place
    offset: int = 0
    """Where in its blob a plain tensor starts."""

    def with_traits(self, traits: Traits) -> Row:
        spec = self.spec
        return self._replace(spec=TensorSpec(spec.shape, spec.dtype, spec.nbytes, traits))

    def source(self) -> Source:
        """Build the source of the values. Each call may build another."""
        return source_at(self.place, self.offset, self.spec.shape, self.spec.dtype)


def source_at(place: Place, offset: int, shape: tuple[int, ...], dtype: DType) -> Source:
    if not isinstance(place, Blob):
        return resolve(place)
    from .._engine.strided import Strided  # A listing has no need of it.

    return Strided(place, offset, shape, dtype)
