"""What the schemes share: finding a layer's tensors, checking them, and replacing them by one."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ....fs import CkptlensError
from ....fs._internal import parallel_map
from ..._engine.dtypes import DType
from ..._engine.source import Array, Source
from ..._model.listing import Listing
from ..._model.rows import NO_TRAITS, Row, TensorSpec
from ..._support.errors import CorruptCheckpoint, UnsupportedFeature
from ..context import Context

Settings = Mapping[str, Any]
"""What the config says of the quantisation."""

FLOAT32 = DType.named("float32")
_FLOATS = ("float16", "bfloat16", "float32", "float64")
_MAX_SMALL_BYTES = 64 << 10
_LAYERS_AT_ONCE = 4096


class Layer:
    """The stored tensors whose names start with `prefix`, and which make up one weight."""

    def __init__(self, listing: Listing, prefix: str, scheme: str) -> None:
        self.prefix = prefix
        self.module = prefix.removesuffix(".")
        self.used: dict[str, Row] = {}
        self.small: dict[str, Array] = {}
        """What `read_small` has read, by suffix."""
        self._listing = listing
        self._scheme = scheme

    def optional(self, suffix: str, *dtypes: str) -> Row | None:
        """Return a tensor if it is there, and count it as used. `dtypes` are names or kinds."""
        if self.prefix + suffix not in self._listing:
            return None
        row = self._listing.row(self.prefix + suffix)
        dtype = row.spec.dtype
        if dtypes and dtype.name not in dtypes and dtype.kind not in dtypes:
            raise self.unsupported(f"{row.name!r} as {dtype} in place of {' or '.join(dtypes)}")
        self.used[row.name] = row
        return row

    def required(self, suffix: str, *dtypes: str) -> Row:
        if row := self.optional(suffix, *dtypes):
            return row
        raise UnsupportedFeature(
            f"{self._listing.origin.url}: {self.module!r} is quantised with {self._scheme}, but "
            f"{self.prefix + suffix!r} is missing. If this is one shard, open the whole model."
        )

    def parts(self) -> list[Row]:
        """Return the tensors that were used, named by their suffixes."""
        cut = len(self.prefix)
        return [
            Row(sys.intern(x.name[cut:]), x.spec, x.place, x.offset) for x in self.used.values()
        ]

    def expect(self, row: Row, shape: Sequence[int], reason: str) -> None:
        """Refuse a tensor whose shape is not the one that `reason` calls for."""
        if row.spec.shape != tuple(shape):
            raise self.contradiction(
                f"{row.name!r} has shape {list(row.spec.shape)}, "
                f"but {reason} would make it {list(shape)}"
            )

    def matrix(self, row: Row) -> tuple[int, int]:
        shape = row.spec.shape
        if len(shape) != 2 or 0 in shape:
            raise self.unsupported(f"{row.name!r} of shape {list(shape)}")
        return shape[0], shape[1]

    def positive(self, value: object, what: str) -> int:
        if type(value) is not int or not 0 < value < 2**62:
            raise self.contradiction(f"the {what} of {self.module!r} is {value!r:.40}")
        return value

    def read_small(self, row: Row) -> Array:
        """Read a tensor that describes the layer, such as its shape."""
        if not row.spec.size or max(row.spec.nbytes, row.spec.size) > _MAX_SMALL_BYTES:
            raise self.contradiction(f"{row.name!r} has shape {list(row.spec.shape)}")
        if (suffix := row.name.removeprefix(self.prefix)) not in self.small:
            self.small[suffix] = self._listing[row.name].read()
        return self.small[suffix]

    def contradiction(self, what: str) -> CkptlensError:
        return CorruptCheckpoint(
            f"{self._listing.origin.url}: its {self._scheme} weights cannot be decoded: {what}."
        )

    def unsupported(self, what: str) -> CkptlensError:
        return unsupported(self._listing, f"{self._scheme} with {what}")

    def weight(
        self, shape: Sequence[int], dtype: DType, build: Callable[[], Source], name: str = "weight"
    ) -> Row:
        return Row(self.prefix + name, TensorSpec(shape, dtype), build)


def unsupported(listing: Listing, what: str) -> UnsupportedFeature:
    return UnsupportedFeature(
        f"{listing.origin.url}: the model view does not support {what}. "
        "The stored view shows the tensors as they are."
    )


def prefixes(listing: Listing, *suffixes: str) -> list[str]:
    """Return what comes before the suffixes, in the names whose last part is one of them."""
    names = (name for name in listing.ending_in(*suffixes) if name.rpartition(".")[2] in suffixes)
    return list(dict.fromkeys(name[: name.rfind(".") + 1] for name in names))


def replaced(
    listing: Listing,
    scheme: str,
    layer_prefixes: Iterable[str],
    decode: Callable[[Layer], Row],
    *,
    reads: bool = False,
) -> Listing:
    """Put `decode(layer)` in place of the tensors that it uses. It may `read_small` if `reads`."""
    if not (waiting := list(layer_prefixes)):
        return listing
    width = 1
    if reads:
        first = next(name for name in listing.names if name.startswith(waiting[0]))
        width = listing[first]._resolve()._storage_io.small_width
    weights, used, alike = list[Row](), set[str](), dict[str, Any]()
    for at in range(0, len(waiting), _LAYERS_AT_ONCE):
        layers = [Layer(listing, prefix, scheme) for prefix in waiting[at : at + _LAYERS_AT_ONCE]]
        decoded = parallel_map(decode, layers, width)
        parts = Listing.of((x for layer in layers for x in layer.parts()), origin=listing.origin)
        batch, start = _Batch(parts, scheme, decode), 0
        for layer, (name, spec, _, _) in zip(layers, decoded, strict=True):
            # Layers share what is alike. The keys are text, whose hashes cannot be crafted.
            if spec.traits is NO_TRAITS:
                spec = alike.setdefault(f"{spec.shape} {spec.dtype.name}", spec)
            read = [(key, x.dtype.num, x.shape, x.tobytes()) for key, x in layer.small.items()]
            small = alike.setdefault(str(read), layer.small)
            weights.append(Row(name, spec, DeferredWeight(batch, start, layer, small)))
            used.update(layer.used)
            start += len(layer.used)
    rows = [*(row for row in listing if row.name not in used), *weights]
    count = f"{len(weights):,} weight{'s' * (len(weights) > 1)}"
    return listing.with_rows(rows).with_step(f"dequantised {count} from {scheme}")


class _Batch(NamedTuple):
    parts: Listing
    """The stored tensors of some layers, one layer after another, named by their suffixes."""
    scheme: str
    decode: Callable[[Layer], Row]


class DeferredWeight:
    """The place of a dequantised weight, whose layer is decoded again when it is first read.

    What decoding builds takes a kilobyte a layer, and a large mixture of experts has 100,000.
    """

    __slots__ = ("_batch", "_length", "_prefix", "_small", "_start")

    def __init__(self, batch: _Batch, start: int, layer: Layer, small: dict[str, Array]) -> None:
        self._batch, self._start, self._length = batch, start, len(layer.used)
        self._prefix, self._small = layer.prefix, small

    def __call__(self) -> Source:
        parts, scheme, decode = self._batch
        own = parts.take(range(self._start, self._start + self._length)).prefixed(self._prefix)
        layer = Layer(own, self._prefix, scheme)
        layer.small.update(self._small)
        return decode(layer).source()


def model_dtype(context: Context, otherwise: object = None) -> DType:
    """Return the dtype that the config states, or else the one named `otherwise`, or float32."""
    configs = [context.config, context.config.get("text_config")]
    stated = [
        x.get(key) for x in configs if isinstance(x, dict) for key in ("dtype", "torch_dtype")
    ]
    names = (str(name).removeprefix("torch.") for name in (*stated, otherwise))
    return DType.named(next((name for name in names if name in _FLOATS), "float32"))


def count_of(size: int, each: int) -> int:
    """Return how many runs of `each` it takes to hold `size`."""
    return -(-size // each)


def read_groups(layer: Layer, row: Row, count: int, size: int) -> Array | None:
    """Read the group of each column, or return None if the groups are runs of `size` columns."""
    import numpy as np

    groups = row.source().read((range(row.spec.size),))
    if groups.min() < 0 or groups.max() >= count:
        raise layer.contradiction(
            f"{row.name!r} runs from {groups.min():,} to {groups.max():,}, "
            f"but there are {count:,} groups"
        )
    if np.array_equal(groups, np.arange(len(groups)) // size):
        return None
    return groups.astype(np.min_scalar_type(count))
