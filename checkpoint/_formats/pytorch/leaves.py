"""Keeps the leaves of a pickle that are not tensors as flat metadata of bounded size."""

from typing import Any

from ..._encodings.pickle.budget import Budget
from ..._encodings.pickle.objects import Global, Record, Span, is_record
from ..._model.metadata import Elided, LazyList
from ..._support.errors import Malformed
from ..._support.names import unique_name
from . import arrays

NOT_PLAIN: Any = object()

_KEPT_AS_THEY_ARE = frozenset((type(None), bool, int, float, str, LazyList))
_MAX_BITS = 4096
_MAX_WHOLE_LIST = 256
_MAX_BYTES = 256
_MAX_TEXT = 1 << 20
_MAX_KEY_DEPTH = 4
MIN_ROOM, _MAX_ROOM = 4 << 20, 64 << 20
_ENTRY_BYTES = 64


class Leaves:
    """A table of plain values that grows only as far as the pickle's size justifies."""

    def __init__(self, budget: Budget) -> None:
        self.values: dict[str, Any] = {}
        self.size = budget.kept_bytes
        self._room = min(MIN_ROOM + 8 * budget.justified_bytes, _MAX_ROOM)
        self._budget = budget

    @property
    def is_full(self) -> bool:
        return self.size >= self._room

    def keep(self, name: str, value: Any) -> None:
        """Add a value that `plain` gave, if there is room for it."""
        if self.is_full:
            return
        items = value if type(value) is list else [value]
        self.size += _ENTRY_BYTES + len(name) + sum(map(_size, items))
        if not self.is_full:
            if len(items) > _MAX_WHOLE_LIST:
                value = LazyList(len(items), "values", items.copy, self._budget.url)
            self.values[unique_name(name, self.values)] = value

    def plain(self, value: Any) -> Any:
        """Return `value` as a scalar or a list of scalars, or else `NOT_PLAIN`."""
        if type(value) is not list and type(value) is not tuple:
            return self._scalar(value)
        self._budget.spend(len(value) // 4)
        items = []
        for item in value:
            if (scalar := item if type(item) is float else self._scalar(item)) is NOT_PLAIN:
                return NOT_PLAIN
            items.append(scalar)
        return items

    def key(self, key: Any, _depth: int = 0) -> str | None:
        """Return a dict's key as Python would print it, or None if it is an object or a tensor."""
        self._budget.spend(1)
        if isinstance(key, Record) and len(key.args) == 1 and self._scalar(key) is NOT_PLAIN:
            key = key.args[0]  # A member of an enum goes by its value.
        if type(key) is tuple and _depth < _MAX_KEY_DEPTH:
            parts = [self.key(part, _depth + 1) or "?" for part in key]
            return f"({', '.join(parts)}{',' if len(parts) == 1 else ''})"
        if (scalar := self._scalar(key)) is NOT_PLAIN:
            return None
        if type(scalar) is bytes and not _depth:
            scalar = scalar.decode("utf-8", "surrogateescape")
        text = repr(scalar) if _depth else str(scalar)
        self._budget.spend(len(text) // 16)
        return text

    def _scalar(self, value: Any) -> Any:
        kind = type(value)
        if kind is int and value.bit_length() > _MAX_BITS:
            return f"<an integer of {value.bit_length():,} bits>"
        if kind in _KEPT_AS_THEY_ARE:
            return value
        if kind is Global:
            return value.name
        if kind is Span and value.is_text and value.blob.size <= _MAX_TEXT:
            self._budget.spend(value.blob.size // 16)
            return value.blob.read().decode("utf-8", "surrogatepass")
        if kind is bytes or kind is Span:
            return _shown(value)
        return self._built(value) if isinstance(value, Record) else NOT_PLAIN

    def _built(self, record: Record) -> Any:
        kind, args = record.kind, record.args
        self._budget.spend(1)
        try:
            if kind in arrays.SCALAR_MAKERS:
                self._budget.spend(4)
                return arrays.scalar(record)
            if is_record(record, *arrays.BYTES_MAKERS):
                return _shown(arrays.inline_bytes(record))
        except (Malformed, UnicodeError):
            return NOT_PLAIN
        if len(args) > _MAX_WHOLE_LIST:
            return NOT_PLAIN
        self._budget.spend(len(args) // 4)
        types = set(map(type, args))
        if kind == "builtins.complex" and len(args) == 2 and types == {float}:
            return complex(*args)
        if kind == "torch.device" and len(args) <= 2 and types <= {str, int}:
            return ":".join(str(self._scalar(part))[:_MAX_BYTES] for part in args)
        if kind.startswith("pathlib.") and types == {str}:
            self._budget.spend(sum(map(len, args)) // 16)
            return "/".join(args).replace("//", "/", 1) if args[0] == "/" else "/".join(args)
        return NOT_PLAIN


def _shown(data: bytes | Span) -> bytes | str:
    size = len(data) if isinstance(data, bytes) else data.blob.size
    return data if isinstance(data, bytes) and size <= _MAX_BYTES else Elided(f"<{size:,} bytes>")


def _size(value: Any) -> int:
    if type(value) is str or type(value) is bytes:
        return len(value) + 4
    return value.bit_length() // 3 + 4 if type(value) is int else 8
