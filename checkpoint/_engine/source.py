"""A source produces any region of one array. Formats build sources; they do not read."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from math import prod
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

from ...fs import Blob, CkptlensError, limits
from ...fs._internal import LOCAL_IO, IoProfile, parallel_each
from .._support.errors import CorruptCheckpoint
from .chunking import CHUNK_BYTES
from .dtypes import DType
from .layout import Layout, Seams

if TYPE_CHECKING:
    from numpy.typing import NDArray

Array: TypeAlias = "NDArray[Any]"
Region = tuple[range, ...]
"""What is wanted of each axis: never empty, within the shape, and with a positive step."""


def as_slices(region: Region) -> tuple[Any, ...]:
    """Turn a region into a NumPy index. The final `...` keeps a 0-d result an array."""
    return (*(slice(axis.start, axis.stop, axis.step) for axis in region), ...)


class Source(ABC):
    """Produces regions of one array, and says how it is laid out. Threads may share one."""

    def __init__(self, shape: Sequence[int], dtype: DType) -> None:
        self.shape = tuple(shape)
        self.dtype = dtype

    @abstractmethod
    def read_into(self, region: Region, out: Array) -> None:
        """Fill `out`, which has the region's shape and `dtype.numpy`, but any strides."""

    def read(self, region: Region) -> Array:
        import numpy as np

        out = np.empty([len(axis) for axis in region], self.dtype.numpy)
        self.read_into(region, out)
        return out

    @property
    def grain(self) -> tuple[int, ...]:
        """The shape of the smallest box that is cheap to read alone, such as a compressed chunk."""
        return (1,) * len(self.shape)

    @property
    def axis_order(self) -> tuple[int, ...]:
        """The axes from the slowest-changing in storage to the fastest."""
        return tuple(range(len(self.shape)))

    @property
    def in_turn(self) -> bool:
        """Whether the values come out of one stream, so that chunks are best read one by one."""
        return False

    @property
    def _seams(self) -> Seams:
        """Where along each axis the pieces start that are stored apart, such as shards."""
        return ((),) * len(self.shape)

    @property
    def _storage_io(self) -> IoProfile:
        """How the storage that it comes from likes to be read."""
        return LOCAL_IO

    def verify(self) -> bool:
        """Raise if the stored bytes are damaged. Return whether checksums cover all of them."""
        elements = CHUNK_BYTES // self.dtype.numpy.itemsize
        parallel_each(self.read, layout_of(self).split(elements), 1)
        return False

    def _stored_extent(self) -> tuple[Blob, int, int] | None:
        """Return the file, offset and length of the stored bytes, if they are one span."""
        return None


def layout_of(source: Source) -> Layout:
    return Layout(source.shape, source.grain, source._seams, source.axis_order, source.in_turn)


LazySource = Source | Callable[[], Source]
"""A source, or a function that is called for one at first read, which keeps listing cheap."""


def resolve(source: LazySource) -> Source:
    return source if isinstance(source, Source) else source()


def unreadable(error: CkptlensError) -> Callable[[], Source]:
    """Return a stand-in for the source of a variable that can be listed but not read."""

    def refuse() -> NoReturn:
        raise type(error)(*error.args)  # A fresh one, or tracebacks pile up on it.

    return refuse


class Decoded(Source):
    """Values that can only be produced whole, by `load`: a compressed chunk, a run of strings."""

    def __init__(
        self,
        shape: Sequence[int],
        dtype: DType,
        load: Callable[[], Array],
        what: str,
        *,
        checksummed: bool = False,
    ) -> None:
        """`what` names the file and the thing. `checksummed` says that `load` checks a checksum."""
        super().__init__(shape, dtype)
        self._load = load
        self._what = what
        self._checksummed = checksummed
        self._has_loaded = False

    @property
    def grain(self) -> tuple[int, ...]:
        return self.shape

    def read_into(self, region: Region, out: Array) -> None:
        out[...] = self._values()[as_slices(region)]

    def verify(self) -> bool:
        if not self._has_loaded:
            self._values()
        return self._checksummed

    def _values(self) -> Array:
        count = prod(self.shape)
        limits.check("decoded_bytes", count * self.dtype.numpy.itemsize, f"{self._what}: its size")
        values = self._load()
        if values.size != count:
            raise CorruptCheckpoint(
                f"{self._what} has {values.size:,} values, but shape {list(self.shape)} "
                f"needs {count:,}."
            )
        self._has_loaded = True
        return values.reshape(self.shape)
