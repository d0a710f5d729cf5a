"""A long list of records that is kept as columns, since an object for each would not fit."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, repeat
from math import isfinite
from typing import Any, Generic, TypeVar

Record = TypeVar("Record")

_PAGE_ROWS = 2000


class Table(Generic[Record]):
    """Makes its records, or their JSON, a page at a time."""

    def __init__(
        self, kind: type[Record], length: int, columns: Callable[[slice], Sequence[Sequence[Any]]]
    ) -> None:
        """`columns(page)` gives a column for each field of `kind`."""
        self._kind = kind
        self._length = length
        self._columns = columns

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Record]:
        return chain.from_iterable(map(self._kind, *columns) for columns in self._pages())

    def documents(self, plain: Callable[[Any], Any]) -> Iterator[dict[str, Any]]:
        """Yield each record as a dict, passing the values that are not yet JSON through `plain`."""
        fields = repeat(self._kind.__slots__)  # type: ignore[attr-defined]
        for columns in self._pages():
            ready = [column if _is_json(column) else map(plain, column) for column in columns]
            yield from map(dict, map(zip, fields, zip(*ready, strict=True)))

    def _pages(self) -> Iterator[Sequence[Sequence[Any]]]:
        for start in range(0, self._length, _PAGE_ROWS):
            yield self._columns(slice(start, start + _PAGE_ROWS))


def _is_json(column: Sequence[Any]) -> bool:
    """Tell, without a Python call for each value, that a column can be encoded as it is."""
    kinds = set(map(type, column))
    if kinds == {str}:
        return "".join(column).isascii()
    if kinds == {tuple}:
        return _is_json([*chain.from_iterable(column)])
    if kinds <= {int}:
        return max(map(abs, column), default=0) < 2**64
    return kinds == {type(None)} or (kinds == {float} and isfinite(sum(column)))
