"""Metadata values: plain data, or long lists that stay in the file until they are asked for."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from math import isfinite
from typing import Any

from .._support.errors import parsing

_MAX_EXACT_BITS = 4096  # Python refuses to print integers much longer than this.
_MAX_JSON_DEPTH = 64


class Elided(str):
    """A text such as `<5,000 bytes>`, which stands for a value that is not kept."""


class LazyList(Sequence[Any]):
    """A list in the metadata, such as a vocabulary, that is read when an item is first used."""

    def __init__(self, length: int, of: str, load: Callable[[], Sequence[Any]], url: str) -> None:
        """Describe a list without loading it. `of` says what the items are, in the plural."""
        self._length = length
        self._of = of
        self._load = load
        self._url = url
        self._items: Sequence[Any] | None = None

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        return self._loaded()[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._loaded())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | LazyList) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"<{self._length:,} {self._of}>"

    def _loaded(self) -> Sequence[Any]:
        if self._items is None:
            with parsing(self._url):
                self._items = self._load()
        return self._items


def json_number(value: float) -> float | str:
    """Spell NaN and infinity as strings, since JSON lacks them and `null` would hide which."""
    if isfinite(value):
        return value
    return "NaN" if value != value else "Infinity" if value > 0 else "-Infinity"


def to_json(value: Any, *, expand: bool = False, _depth: int = 0) -> Any:
    """Turn a value into strict JSON data. A `LazyList` is only described, unless `expand`."""
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        return value if value.bit_length() <= _MAX_EXACT_BITS else hex(value)
    if isinstance(value, float):
        return json_number(value)
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="backslashreplace")
    if isinstance(value, complex):
        return [json_number(value.real), json_number(value.imag)]
    if isinstance(value, LazyList) and not expand:
        return repr(value)
    if _depth >= _MAX_JSON_DEPTH:
        return "<nested too deeply to show>"
    if isinstance(value, Mapping):
        return {
            str(to_json(key)): to_json(item, expand=expand, _depth=_depth + 1)
            for key, item in value.items()
        }
    if getattr(value, "ndim", 0):  # An array, as a field of a record can be.
        value = value.tolist() if value.size else []
    if isinstance(value, Sequence | set | frozenset):
        return [to_json(item, expand=expand, _depth=_depth + 1) for item in value]
    return to_json(str(value))
