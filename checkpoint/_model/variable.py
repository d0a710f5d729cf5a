"""A variable: a name, a shape and a dtype, with values that are fetched when asked for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from ...fs import InvalidArgument, limits
from .._engine.chunking import CHUNK_BYTES, split_in_order
from .._engine.dtypes import DType
from .._engine.indexing import Index, select
from .._engine.source import Array, LazySource, Region, Source, as_slices, layout_of
from .._support.errors import CorruptCheckpoint, UnsupportedFeature, parsing
from .rows import Place, TensorSpec, source_at

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

_MAX_EMPTY_ELEMENTS = 2**59  # NumPy sizes an empty array by its other axes, in 63 bits of bytes.


class Reopener(Protocol):
    """A picklable object that finds a variable's source again in another process."""

    def source_of(self, name: str) -> Source: ...


class VariableOrigin(NamedTuple):
    """What a variable knows of its checkpoint."""

    url: str
    stored_bytes: int
    reopener: Reopener | None = None


NO_ORIGIN = VariableOrigin("checkpoint", 0)


class Variable:
    """One tensor of a checkpoint. Indexing it like a NumPy array fetches the rows that it touches.

    It can be pickled. The copy opens the same version of its checkpoint when it is first read.
    """

    __slots__ = ("_offset", "_origin", "_source", "dtype", "name", "nbytes", "shape")

    def __init__(
        self,
        name: str,
        shape: Sequence[int],
        dtype: DType,
        source: LazySource,
        nbytes: int | None = None,
    ) -> None:
        self.name = name
        self.shape = tuple(shape)
        self.dtype = dtype
        self.nbytes = dtype.stored_bytes(prod(shape)) if nbytes is None else nbytes
        """The size of its elements in their stored type, before any compression of the file."""
        self._source: Place = source
        self._offset = 0
        self._origin = NO_ORIGIN

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return prod(self.shape)

    def read(self, dtype: DTypeLike | None = None) -> Array:
        """Read all the values into a new array, cast to any `dtype` as by `astype`."""
        if dtype is None:
            return self._read(None, self.shape)
        import ml_dtypes  # noqa: F401  It teaches NumPy names such as bfloat16.
        import numpy as np

        try:
            wanted = np.dtype(dtype)
        except TypeError:
            raise InvalidArgument(f"{dtype!r} is not a dtype that NumPy knows.") from None
        if not self.dtype._is_numeric:
            raise InvalidArgument(f"{self._what} is {self.dtype}, so it cannot be cast.")
        values = self._read(None, self.shape)
        if values.dtype != wanted and not np.can_cast(values.dtype, wanted, "unsafe"):
            values = values.astype(np.float32)  # Not every small type can be cast to every other.
        return values.astype(wanted, copy=False)

    def __getitem__(self, index: Index) -> Any:
        selection = select(index, self.shape, self._what)
        values = self._read(selection.ranges, selection.shape)
        return values[()] if selection.is_scalar else values

    def iter_chunks(
        self, max_bytes: int = CHUNK_BYTES, *, ordered: bool = True
    ) -> Iterator[tuple[Any, ...]]:
        """Yield indexes that cover the variable once, each selecting about `max_bytes` of values.

        If `ordered`, the chunks joined end to end are the values in C order. Otherwise they follow
        the storage, which reads transposed and compressed variables faster. A chunk is larger
        where the file offers nothing smaller.
        """
        source = self._resolve()
        elements = self._elements_in(max_bytes, self.size)
        if ordered:
            boxes = split_in_order(self.shape, elements, source.grain)
        else:
            boxes = layout_of(source).split(elements)
        return map(as_slices, boxes)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        values = self.read()
        return values if dtype is None else values.astype(dtype, copy=False)

    def __dlpack__(self, **options: Any) -> object:
        from .dlpack import export

        return export(self.read(), self._what, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0  # The first CPU.

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError(f"{self.name!r} is a scalar, so it has no length.")
        return self.shape[0]

    def __bool__(self) -> bool:
        return True  # So that `if checkpoint.get(name)` holds for scalars and empty variables.

    def __repr__(self) -> str:
        return f"<Variable {self.name!r} {self.dtype} {list(self.shape)}>"

    def _repr_html_(self) -> str:
        from .._support.notebook import html_table

        facts = {"shape": self.shape, "dtype": self.dtype, "nbytes": self.nbytes}
        return html_table(self.name, facts, (), (), 0)

    def __reduce__(self) -> tuple[Any, ...]:
        reopener = self._origin.reopener
        source = self._source if reopener is None else partial(reopener.source_of, self.name)
        state = None, {"_origin": self._origin, "_offset": self._offset}
        return Variable, (self.name, self.shape, self.dtype, source, self.nbytes), state

    def _verify(self) -> bool:
        """Raise if the stored bytes are damaged. Return whether checksums cover all of them."""
        source = self._resolve()
        with parsing(self._origin.url, self.name):
            return source.verify()

    @property
    def _what(self) -> str:
        return f"{self._origin.url}: {self.name!r}"

    def _resolve(self) -> Source:
        with parsing(self._origin.url, self.name):
            source = self._source = source_at(self._source, self._offset, self.shape, self.dtype)
        if source.shape != self.shape or source.dtype.name != self.dtype.name:
            raise CorruptCheckpoint(
                f"{self._what} is listed as {self.dtype} {list(self.shape)}, "
                f"but stored as {source.dtype} {list(source.shape)}."
            )
        if 0 in self.shape and prod(filter(None, self.shape)) >= _MAX_EMPTY_ELEMENTS:
            raise UnsupportedFeature(
                f"{self._what} has no values, and a shape too large for NumPy: {list(self.shape)}."
            )
        return source

    def _check_expansion(self, elements: int) -> int:
        """Refuse to produce more than the files could hold. Returns an element's size in memory."""
        with parsing(self._origin.url, self.name):
            itemsize = max(self.dtype.numpy.itemsize, 1)
        limits.check_expansion(elements * itemsize, self._origin.stored_bytes, self._what)
        return itemsize

    def _elements_in(self, max_bytes: int, total_elements: int) -> int:
        return max(max_bytes // self._check_expansion(total_elements), 1)

    def _read(self, ranges: Sequence[range] | None, shape: Sequence[int]) -> Array:
        """Read the elements that `ranges` select, or all of them if it is None."""
        import numpy as np

        source = self._resolve()
        self._check_expansion(prod(shape))
        with parsing(self._origin.url, self.name):
            values = np.empty(shape, self.dtype.numpy)
            if values.size:
                source.read_into(*(_whole(values) if ranges is None else _forwards(ranges, values)))
        return values


def variable_of_row(
    name: str, spec: TensorSpec, place: Place, offset: int, origin: VariableOrigin
) -> Variable:
    """Make the variable for a row of a listing, as one object and with one call."""
    variable = object.__new__(Variable)
    variable.name = name
    variable.shape, variable.dtype, variable.nbytes = spec.shape, spec.dtype, spec.nbytes
    variable._source, variable._offset, variable._origin = place, offset, origin
    return variable


def _whole(values: Array) -> tuple[Region, Array]:
    return tuple(map(range, values.shape)), values


def _forwards(ranges: Sequence[range], values: Array) -> tuple[Region, Array]:
    """Turn backward steps, which sources never see, into forward ones and a flipped view."""
    out = values.reshape([len(axis) for axis in ranges])
    flips: Any = (*(slice(None, None, -1 if axis.step < 0 else 1) for axis in ranges), ...)
    return tuple(axis if axis.step > 0 else axis[::-1] for axis in ranges), out[flips]
