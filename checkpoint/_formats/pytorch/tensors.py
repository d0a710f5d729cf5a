"""Recognises the calls with which a pickle would rebuild a tensor, and describes the result."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ....fs import limits
from ..._encodings.pickled import Persistent, Record, Span, attributes_of, fields_of, is_record
from ..._engine.dtypes import DType
from ..._engine.source import Source, resolve, unreadable
from ..._model.metadata import LazyList
from ..._model.variable import Variable, VariableOrigin
from ..._support.errors import UnsupportedFeature
from . import arrays
from .dtypes import OLD_TENSOR_CLASSES, dtype_of
from .store import Storage, Store, natural, naturals

_UTILS = "torch._utils._rebuild_"
_DTENSOR_NOTE = (
    "It holds DTensors. Each is shown as the part that the saving rank had, which is the whole "
    "tensor only if it was replicated."
)
_META_NOTE = "Some tensors were on the meta device. They have a shape and a dtype, but no values."
_COMPRESSED = {f"torch.sparse_{name}": name for name in ("csr", "csc", "bsr", "bsc")}


class Tensors:
    """Turns one store's records into variables."""

    def __init__(self, store: Store, remark: Callable[[str, Any], None]) -> None:
        """`remark` is given the name and value of any metadata that belongs to a tensor."""
        self.covered: set[str] = set()
        """The storages whose checksums some variable's `verify` tests."""
        self._store = store
        self._url = store.blob.url
        self._spend = store.budget.spend
        self._remark = remark
        self._max_hops = limits.nesting
        self._inline: dict[int, tuple[Record, Storage]] = {}

    def interpret(self, name: str, value: Any) -> Any:
        """A variable called `name` if `value` is a tensor. If not, `value` out of its wrappers."""
        for _ in range(self._max_hops):
            if type(value) is Persistent:
                self._spend(1)
                value = self._store.resolve(value.id)
            elif isinstance(value, Record) and (rebuild := _REBUILDERS.get(value.kind)):
                self._spend(4)
                value = rebuild(self, name, value)
            elif type(value) is Storage:
                count = value.nbytes // (value.dtype.block_bytes or 1)
                return self._view(name, (value, 0, (count,), (1,)))
            else:
                return value
        raise limits.exceeded("nesting", f"{self._url}: {name!r} is wrapped too deeply")

    def _view(self, name: str, args: Any, dtype: DType | None = None, flags: Any = None) -> Any:
        storage = self._storage(args[0])
        dtype = dtype or storage.dtype
        shape, strides = naturals(args[2], self._url), naturals(args[3], self._url)
        if flags:
            flags = [flag for flag, on in fields_of(flags, self._store.budget).items() if on]
        if storage.start is None:
            self.covered.add(storage.key)
        view = (storage, dtype, natural(args[1]), shape, strides, flags or ())
        return Variable(name, shape, dtype, partial(_view_source, view, name))

    def _storage(self, value: Any) -> Storage:
        if type(value) is Persistent:
            value = self._store.resolve(value.id)
        elif is_record(value, "torch.storage._load_from_bytes"):
            value = self._inline_storage("", value)
        if type(value) is not Storage:
            raise ValueError("a tensor has no storage")
        return value

    def _inline_storage(self, name: str, record: Record) -> Any:
        from .stream import StreamStore

        data = arrays.inline_bytes(record.args[0])
        key = id(data if type(data) is Span else record)
        if key not in self._inline:
            self._spend(256)
            inner = StreamStore(arrays.inline_blob(data, self._url), self._store.budget)
            storage = inner.resolve(inner.root.id)
            if type(storage) is not Storage:
                raise ValueError("a pickled storage holds something else")
            self._inline[key] = record, storage  # Holding the record keeps the id from reuse.
        return self._inline[key][1]

    def _version_1(self, name: str, record: Record) -> Any:
        args = record.args or record.state
        if not args or args[0] is None:  # An empty tensor had no storage.
            return None
        return self._view(name, args)

    def _version_2(self, name: str, record: Record) -> Any:
        args = record.args
        return self._view(name, args, None, args[6] if len(args) > 6 else None)

    def _version_3(self, name: str, record: Record) -> Any:
        args = record.args
        return self._view(name, args, dtype_of(args[6]), args[7] if len(args) > 7 else None)

    def _quantized(self, name: str, record: Record) -> Any:
        _, scale, zero_point, *axis = record.args[4][:4]
        fields = {"q_scale": scale, "q_zero_point": zero_point}
        if axis:
            fields = {
                "q_per_channel_scales": self._as_list(name, scale),
                "q_per_channel_zero_points": self._as_list(name, zero_point),
                "q_per_channel_axis": axis[0],
            }
        for field, value in fields.items():
            self._remark(f"{name}.{field}", value)
        return self._view(name, record.args)

    def _as_list(self, name: str, value: Any) -> Any:
        if type(value) is list:
            return value
        part = self._part(name, value)
        part._origin = VariableOrigin(self._url, self._store.blob.size)
        return LazyList(part.size, "numbers", lambda: part.read().ravel().tolist(), self._url)

    def _part(self, name: str, value: Any) -> Variable:
        """A plain tensor that is a part of another."""
        covered, self.covered = self.covered, set()  # It is no variable, so it covers nothing.
        is_plain = is_record(value, *_PLAIN)
        part = _REBUILDERS[value.kind](self, name, value) if is_plain else None
        self.covered = covered
        if type(part) is not Variable:
            raise ValueError("a sparse or quantized tensor has a part that is not a plain tensor")
        self._spend(8)
        return part

    def _sparse(self, name: str, record: Record) -> Any:
        named, data = record.args
        layout = named.args[0] if isinstance(named, Record) else named.name
        if type(layout) is not str:
            raise ValueError("a sparse layout has no name")
        count = 2 if layout == "torch.sparse_coo" else 3
        if count == 3 and layout not in _COMPRESSED:
            return data  # Its parts are all that can be shown.
        parts = [self._part(name, part) for part in data[:count]]
        shape, what = naturals(data[count], self._url), f"{self._url}: {name!r}"
        nbytes, stored_bytes = sum(part.nbytes for part in parts), self._store.blob.size

        def source() -> Source:
            from .sparse import Compressed, Coordinates

            # Each entry takes work, even one that repeats another through a stride of 0.
            entries = max(part.size for part in parts) + parts[-2].shape[-1]
            limits.check_expansion(64 * entries, stored_bytes, what)
            *indices, values = (resolve(part._source) for part in parts)
            if count == 2:
                return Coordinates(shape, indices[0], values, what)
            kind = _COMPRESSED[layout]
            starts, others = indices
            return Compressed(
                shape,
                starts,
                others,
                values,
                what,
                by_column=kind[2] == "c",
                blocked=kind[0] == "b",
            )

        return Variable(name, shape, parts[-1].dtype, source, nbytes)

    def _meta(self, name: str, record: Record) -> Any:
        self._note(_META_NOTE)
        error = UnsupportedFeature(f"{self._url}: {name!r} is a meta tensor, which has no values.")
        shape = naturals(record.args[1], self._url)
        return Variable(name, shape, dtype_of(record.args[0]), unreadable(error), 0)

    def _subclass(self, name: str, record: Record) -> Any:
        maker, _, args, state = record.args
        inner = Record(maker, args if type(args) is tuple else ())
        inner.state = state if inner.kind == f"{_UTILS}wrapper_subclass" else None
        return inner

    def _wrapper(self, name: str, record: Record) -> Any:
        """It has no values of its own, only tensors among its attributes."""
        attributes = attributes_of(record, self._store.budget) or {}
        if "_local_tensor" in attributes and "_spec" in attributes:
            self._note(_DTENSOR_NOTE)
            self._remark(f"{name}.global_shape", list(naturals(record.args[2], self._url)))
            return attributes["_local_tensor"]
        if record.state:
            return record.state
        return self._meta(name, Record(None, record.args[1:3]))

    def _first(self, name: str, record: Record) -> Any:
        # The oldest variables and parameters have their tensor first in their state.
        return record.state[0] if type(record.state) is tuple else record.args[0]

    def _array(self, name: str, record: Record) -> Any:
        return arrays.array(name, record, self._store)

    def _note(self, note: str) -> None:
        if note not in self._store.notes:
            self._store.notes.append(note)


def _view_source(view: tuple[Any, ...], name: str) -> Source:
    from .sources import view_source

    storage, dtype, offset, shape, strides, flags = view
    what = f"{storage.store.blob.url}: {name!r}"
    return view_source(storage, dtype, offset, shape, strides, flags, what)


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
    **dict.fromkeys(_HOLDERS, Tensors._first),
    **dict.fromkeys(arrays.ARRAY_MAKERS, Tensors._array),
}
