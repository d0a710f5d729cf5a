"""Finds the components of a nested tensor, which are views of one buffer.

    _rebuild_nested_tensor(buffer, sizes, strides, offsets)     a row of each table for a component
    _rebuild_njt({values, offsets, lengths, _ragged_idx})       jagged: runs along one axis

The tables are tensors themselves, so they are the only values that a listing reads.
"""

import struct
from itertools import pairwise
from typing import Any

from ..._encodings.pickle.objects import Record, fields_of, is_record, items_of, unpack
from ..._support.errors import Malformed, UnsupportedFeature
from .arrays import inline_blob
from .dtypes import dtype_of
from .embedded import load_embedded
from .store import Storage, Store, natural, naturals

_STRIDED = "torch._utils._rebuild_nested_tensor"

_PLAIN = ("torch._utils._rebuild_tensor_v2", "torch._utils._rebuild_tensor_v3")
_CODES = {"int64": "q", "int32": "i"}


def components(record: Record, store: Store) -> list[Record]:
    """Return a plain tensor for each item of `unbind()`."""
    if record.kind == _STRIDED:
        buffer, *tables = (_plain(part, store) for part in unpack(record.args, 4))
        start, _, _ = _layout(buffer, store)
        sizes, strides, offsets = (_numbers(table, store) for table in tables)
        rank = len(sizes) // max(len(offsets), 1)
        if offsets and not len(sizes) == len(strides) == rank * len(offsets):
            raise Malformed("a nested tensor's tables differ in length")
        rows = (slice(at * rank, (at + 1) * rank) for at in range(len(offsets)))
        return [
            _view(buffer, start + offset, sizes[row], strides[row])
            for offset, row in zip(offsets, rows, strict=True)
        ]

    fields = fields_of(unpack(record.args, 1)[0], store.budget)
    values, axis = _plain(fields.get("values"), store), natural(fields.get("_ragged_idx", 1)) - 1
    start, shape, steps = _layout(values, store)
    offsets = _numbers(_plain(fields.get("offsets"), store), store)
    lengths = tuple(end - begin for begin, end in pairwise(offsets))
    if fields.get("lengths") is not None:
        lengths = _numbers(_plain(fields["lengths"], store), store)
    runs = list(zip(offsets, lengths, strict=False))
    if not 0 <= axis < len(shape) or any(at < 0 or at + n > shape[axis] for at, n in runs):
        raise Malformed("a jagged tensor's offsets do not fit its values")
    return [
        _view(values, start + at * steps[axis], (*shape[:axis], count, *shape[axis + 1 :]), steps)
        for at, count in runs
    ]


def _plain(tensor: Any, store: Store) -> Record:
    """Return the call that rebuilds a dense tensor, without any attributes that were set on it."""
    if is_record(tensor, "torch._tensor._rebuild_from_type_v2"):
        maker, _, args = unpack(tensor.args, 3)
        tensor = Record(maker, tuple(items_of(args)))
    if not isinstance(tensor, Record) or tensor.kind not in _PLAIN:
        raise UnsupportedFeature(f"{store.blob.url}: one of those is not a plain tensor.")
    return tensor


def _view(buffer: Record, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> Record:
    return Record(buffer.maker, (buffer.args[0], offset, shape, strides, *buffer.args[4:]))


def _layout(tensor: Record, store: Store) -> tuple[int, tuple[int, ...], tuple[int, ...]]:
    """Return a plain tensor's offset, shape and strides."""
    _, offset, shape, strides = unpack(tensor.args, 4)
    shape, strides = naturals(shape, store.blob.url), naturals(strides, store.blob.url)
    if len(shape) != len(strides):
        raise Malformed("a tensor's shape and strides differ in length")
    return natural(offset), shape, strides


def _numbers(table: Record, store: Store) -> tuple[int, ...]:
    """Read a tensor of integers, flat, without NumPy."""
    offset, shape, strides = _layout(table, store)
    places = [offset]
    for count, step in zip(shape, strides, strict=True):
        store.budget.spend(len(places) * count)
        places = [place + at * step for place in places for at in range(count)]
    if not places:
        return ()
    storage = table.args[0]
    if is_record(storage, "torch.storage._load_from_bytes"):
        storage = load_embedded(inline_blob(unpack(storage.args, 1)[0], store.blob.url), store)
    if type(storage) is not Storage or storage.window:
        raise Malformed("a nested tensor's table has no storage")
    dtype = dtype_of(unpack(table.args, 7)[6]) if table.kind == _PLAIN[1] else storage.dtype
    if dtype.name not in _CODES:
        raise Malformed("a nested tensor's table is not of integers")
    size, span = dtype.block_bytes, places[-1] + 1 - offset
    store.budget.spend(span)
    data = storage.store.open(storage).read(offset * size, span * size)
    order = ">" if storage.store.is_big_endian() else "<"
    numbers = struct.unpack(f"{order}{span}{_CODES[dtype.name]}", data)
    return tuple(numbers[place - offset] for place in places)
