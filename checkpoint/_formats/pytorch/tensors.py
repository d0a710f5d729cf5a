"""Recognises the calls with which a pickle would rebuild a tensor, and makes a row for each."""

from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

from ....fs import limits
from ..._encodings.pickle.objects import (
    Global,
    Record,
    Span,
    attributes_of,
    fields_of,
    is_record,
    items_of,
    unpack,
)
from ..._engine.dtypes import DType
from ..._engine.source import Source, unreadable
from ..._model.metadata import LazyList
from ..._model.rows import NO_TRAITS, Quantization, Row, TensorSpec, Traits
from ..._model.variable import VariableOrigin, variable_of_row
from ..._support.errors import Malformed, UnsupportedFeature
from . import arrays
from .dtypes import OLD_TENSOR_CLASSES, dtype_of
from .store import Storage, Store, natural, naturals
from .stream import StreamStore
from .view import View

if TYPE_CHECKING:
    from ..._model.share import Share

_UTILS = "torch._utils._rebuild_"
_META_NOTE = "Some tensors were on the meta device. They have a shape and a dtype, but no values."
_SPARSE_PARTS = {f"torch.sparse_{x}": 3 for x in ("csr", "csc", "bsr", "bsc")}
_SPARSE_PARTS["torch.sparse_coo"] = 2


class Tensors:
    """Collects the rows for one store's tensors."""

    def __init__(self, store: Store) -> None:
        self.rows: dict[str, Row] = {}
        self._store = store
        self._url = store.blob.url
        self._spend = store.budget.spend
        self._max_hops = limits.nesting
        self._traits = NO_TRAITS  # What the wrappers of the current value have said of it.
        self._specs: dict[tuple[str, str], TensorSpec] = {}
        self._first_views: dict[str, View] = {}  # By the key of the storage.
        self._first_names: dict[Hashable, str] = {}
        self._shards: dict[int, Share] = {}  # By the id of a record that is about to be visited.
        self._inline_storages: dict[Span | Record, Storage] = {}

    def unwrap(self, name: str, value: Any) -> tuple[Any, Traits]:
        """Take `value` out of its wrappers. If it is a tensor, add and return a row for it."""
        self._traits, record = NO_TRAITS, None
        if self._shards and id(value) in self._shards:
            self._traits = Traits(share=self._shards.pop(id(value)))
        for _ in range(self._max_hops):
            if type(value) is Storage:
                nbytes = value.window[1] if value.window else value.nbytes
                count = nbytes // (value.dtype.block_bytes or 1)
                value = self._view(name, (value, 0, (count,), (1,)))
            if type(value) is Row:
                self._add(value, record)
            if not isinstance(value, Record) or not (rebuild := _REBUILDERS.get(value.kind)):
                return value, self._traits
            self._spend(4)
            record, value = value, rebuild(self, name, value)
        raise limits.exceeded("nesting", f"{self._url}: {name!r} is wrapped too deeply")

    def _add(self, row: Row, record: Record | None) -> None:
        self.rows[row.name] = row if self._traits is NO_TRAITS else row.with_traits(self._traits)
        identity: Hashable = record
        if type(view := row.place) is View:
            if (earlier := self._first_views.setdefault(view.storage.key, view)) is view:
                return  # Most storages have one view, and identities take time to compute.
            self._first_names.setdefault(earlier.identity(), earlier.name)
            identity = view.identity()
        if (first := self._first_names.setdefault(identity, row.name)) != row.name:
            for tied in self.rows[first], self.rows[row.name]:
                traits = tied.spec.traits._replace(tie=(self._url, first))
                self.rows[tied.name] = tied.with_traits(traits)

    def _view(self, name: str, args: Any, dtype: DType | None = None, flags: Any = None) -> Row:
        storage, offset, shape, strides = unpack(args, 4)
        if type(storage) is not Storage:
            if not is_record(storage, "torch.storage._load_from_bytes"):
                raise Malformed("a tensor has no storage")
            storage = self._inline_storage(name, storage)
        dtype = dtype or storage.dtype
        shape, strides = naturals(shape, self._url), naturals(strides, self._url)
        if flags:
            flags = tuple(flag for flag, on in fields_of(flags, self._store.budget).items() if on)
        alike = dtype.name, str(shape)  # Crafted numbers could make their hashes collide.
        spec = self._specs.get(alike) or self._specs.setdefault(alike, TensorSpec(shape, dtype))
        view = View(name, storage, dtype, natural(offset), shape, strides, flags or ())
        return Row(name, spec, view)  # type: ignore[arg-type]  # mypy misses a tuple's __call__.

    def _inline_storage(self, name: str, record: Record) -> Storage:
        data = arrays.inline_bytes(*unpack(record.args, 1))
        key = data if isinstance(data, Span) else record
        if key not in self._inline_storages:
            self._spend(256)
            storage = StreamStore(arrays.inline_blob(data, self._url), self._store.budget).load()
            if type(storage) is not Storage:
                raise Malformed("a pickled storage holds something else")
            self._inline_storages[key] = storage
        return self._inline_storages[key]

    def _version_1(self, name: str, record: Record) -> Row | None:
        args = items_of(record.args or record.state or ())
        if not args or args[0] is None:  # An empty tensor had no storage.
            return None
        return self._view(name, args)

    def _version_2(self, name: str, record: Record) -> Row:
        args = record.args
        return self._view(name, args, None, args[6] if len(args) > 6 else None)

    def _version_3(self, name: str, record: Record) -> Row:
        dtype, flags = unpack(record.args, 7, 1)[6:]
        return self._view(name, record.args, dtype_of(dtype), flags)

    def _quantized(self, name: str, record: Record) -> Row:
        _, scale, zero_point, axis = unpack(unpack(record.args, 5)[4], 3, 1)
        if axis is None:
            quantization = Quantization(*self._numbers(name, [scale, zero_point]))
        elif type(axis) is int:
            scales, zero_points = self._numbers(name, scale), self._numbers(name, zero_point)
            quantization = Quantization(scales, zero_points, axis)
        else:
            raise Malformed("a quantized tensor's axis is not an integer")
        self._traits = self._traits._replace(quantization=quantization)
        return self._view(name, record.args)

    def _numbers(self, name: str, value: Any) -> Sequence[Any]:
        """Return the scales or zero points in a list, or in a tensor that is read on first use."""
        if type(value) is list:
            self._spend(len(value) // 4)
            if not set(map(type, value)) <= {int, float}:
                raise Malformed("a scale or zero point is not a number")
            return value
        part = self._part(name, value)
        read = variable_of_row(*part, VariableOrigin(self._url, self._store.blob.size)).read
        return LazyList(part.spec.size, "numbers", lambda: read().ravel().tolist(), self._url)

    def _part(self, name: str, value: Any) -> Row:
        """Describe a plain tensor that is a part of another."""
        part = _REBUILDERS[value.kind](self, name, value) if is_record(value, *_PLAIN) else None
        if type(part) is not Row:
            raise Malformed("a sparse or quantized tensor has a part that is not a plain tensor")
        self._spend(8)
        return part

    def _sparse(self, name: str, record: Record) -> Any:
        layout, data = items_of(record.args, 2)
        if isinstance(layout, Record):
            [layout] = unpack(layout.args, 1)
        else:
            layout = layout.name if type(layout) is Global else None
        if type(layout) is not str:
            raise Malformed("a sparse layout has no name")
        if layout not in _SPARSE_PARTS:
            return data  # Its parts are all that can be shown.
        *tensors, size = unpack(data, _SPARSE_PARTS[layout] + 1)
        parts = [self._part(name, tensor) for tensor in tensors]
        shape, blob = naturals(size, self._url), self._store.blob

        def source() -> Source:
            from .sparse import sparse_source

            return sparse_source(layout[-3:], shape, parts, f"{blob.url}: {name!r}", blob.size)

        nbytes = sum(part.spec.nbytes for part in parts)
        return Row(name, TensorSpec(shape, parts[-1].spec.dtype, nbytes), source)

    def _meta(self, name: str, record: Record) -> Row:
        if _META_NOTE not in self._store.notes:
            self._store.notes.append(_META_NOTE)
        dtype, shape = unpack(record.args, 2)
        spec = TensorSpec(naturals(shape, self._url), dtype_of(dtype), 0)
        error = UnsupportedFeature(f"{self._url}: {name!r} is a meta tensor, which has no values.")
        return Row(name, spec, unreadable(error))

    def _subclass(self, name: str, record: Record) -> Record:
        maker, _, args, state = items_of(record.args, 4)
        inner = Record(maker, args if type(args) is tuple else ())
        inner.state = state if inner.kind == f"{_UTILS}wrapper_subclass" else None
        return inner

    def _wrapper(self, name: str, record: Record) -> Any:
        """Unwrap a subclass that has no values of its own, only tensors among its attributes."""
        from .distributed import dtensor_share, sharded_tensor_shares

        budget, outer = self._store.budget, self._traits.share
        attributes = attributes_of(record, budget) or {}
        if "_local_tensor" in attributes and "_spec" in attributes:
            global_shape = naturals(unpack(record.args, 3)[2], self._url)
            share = dtensor_share(name, global_shape, attributes["_spec"], budget)
            if outer:
                share = outer._replace(unsupported="a DTensor inside another distributed tensor")
            self._traits = self._traits._replace(global_shape=global_shape, share=share)
            return attributes["_local_tensor"]
        if type(record.state) is tuple and not outer:
            self._shards |= sharded_tensor_shares(name, record, budget)
        return record.state or self._meta(name, Record(None, record.args[1:3]))

    def _held(self, name: str, record: Record) -> Any:
        # The oldest variables and parameters have their tensor first in their state.
        return unpack(record.state if type(record.state) is tuple else record.args, 1)[0]

    def _array(self, name: str, record: Record) -> Any:
        return arrays.array(name, record, self._store)


_PLAIN = tuple(f"{_UTILS}tensor{version}" for version in ("", "_v2", "_v3"))
_HOLDERS = (
    *(f"{_UTILS}{name}" for name in ("parameter", "parameter_v2", "parameter_with_state")),
    *(f"{_UTILS}device_tensor_from_{source}" for source in ("numpy", "cpu_tensor")),
    f"{_UTILS}xla_tensor",
    "torch.nn.parameter.Parameter",
    "torch.autograd.variable.Variable",
    "torch.jit._pickle.restore_type_tag",
)
_REBUILDERS: dict[str, Callable[[Tensors, str, Record], Any]] = {
    f"{_UTILS}tensor": Tensors._version_1,
    f"{_UTILS}tensor_v2": Tensors._version_2,
    f"{_UTILS}tensor_v3": Tensors._version_3,
    f"{_UTILS}qtensor": Tensors._quantized,
    f"{_UTILS}sparse_tensor": Tensors._sparse,
    f"{_UTILS}sparse_csr_tensor": Tensors._sparse,
    f"{_UTILS}meta_tensor_no_storage": Tensors._meta,
    f"{_UTILS}wrapper_subclass": Tensors._wrapper,
    "torch._tensor._rebuild_from_type": Tensors._subclass,
    "torch._tensor._rebuild_from_type_v2": Tensors._subclass,
    "torch.tensor._rebuild_from_type": Tensors._subclass,
    "torch.storage._load_from_bytes": Tensors._inline_storage,
    "numpy.ma.core._mareconstruct": lambda _, name, record: arrays.masked_parts(record),
    **dict.fromkeys(OLD_TENSOR_CLASSES, Tensors._version_1),
    **dict.fromkeys(_HOLDERS, Tensors._held),
    **dict.fromkeys(arrays.ARRAY_MAKERS, Tensors._array),
}
