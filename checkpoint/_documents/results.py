"""What all results share. Each JSON document has the fields of its class, and no others."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from math import isfinite
from typing import Annotated, Any, Self, TypeAlias

from .._model.metadata import to_json
from .._support.notes import abridged, caveats_among, is_complete
from .table import Entry, Table


class _SpelledIfNotFinite:
    """An annotation that tells a schema generator how `to_json` writes a float."""

    def __get_pydantic_json_schema__(self, *_: object) -> dict[str, Any]:
        spelled = {"type": "string", "enum": ["NaN", "Infinity", "-Infinity"]}
        return {"anyOf": [{"type": "number"}, spelled]}


Real: TypeAlias = Annotated[float, _SpelledIfNotFinite()]


class _Record:
    __slots__: tuple[str, ...] = ()

    def to_json(self) -> dict[str, Any]:
        """Return the document that `--json` prints and the service sends, as strict JSON data."""
        return {name: _plain(getattr(self, name)) for name in self.__slots__}

    def _lazy_json(self) -> dict[str, Any]:
        """Return the document with its lists not yet made, for `json_pieces` to encode."""
        return {name: _lazy(getattr(self, name)) for name in self.__slots__}


class Result(_Record):
    """What an operation returns. `complete` is false if any of its notes limits what it covers."""

    __slots__ = ()
    notes: tuple[str, ...]
    complete: bool
    caveats: tuple[str, ...]
    """Those of the notes that do. They are always taken from `notes`."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "caveats", tuple(caveats_among(self.notes)))

    def to_pandas(self, table: str | None = None) -> Any:
        """Return the main list of records as a data frame, or the field that `table` names."""
        from .frames import result_frame

        return result_frame(self, table)

    def _repr_html_(self) -> str:
        from .frames import result_html

        return result_html(self)

    def _with_notes(self, more: Iterable[str]) -> Self:
        notes = abridged([*self.notes, *more])
        return replace(self, notes=tuple(notes), complete=is_complete(notes))  # type: ignore[type-var]


class RecordTable(Table[Entry], Sequence[Entry]):
    """A table that is a sequence of records, which it makes when they are asked for."""

    def __iter__(self) -> Iterator[Entry]:
        return chain.from_iterable(map(self._kind, *x.values()) for x in self.column_pages())

    def __getitem__(self, index: Any) -> Any:
        rows = range(len(self))[index]
        if isinstance(rows, range):
            return tuple(map(self.__getitem__, rows))
        return next(map(self._kind, *self._columns(slice(rows, rows + 1)).values()))

    def _json_value(self, value: Any) -> Any:
        return _plain(value)


def _lazy(value: Any) -> Any:
    if isinstance(value, Table):
        return value
    return map(_plain, value) if isinstance(value, tuple) else _plain(value)


def _plain(value: Any) -> Any:
    if value is None or (type(value) is float and isfinite(value)):  # Most are, and this is quick.
        return value
    if isinstance(value, tuple | RecordTable):
        return list(map(_plain, value))
    return value.to_json() if isinstance(value, _Record) else to_json(value)


@dataclass(frozen=True, slots=True)
class Skipped(_Record):
    """A variable that was passed over, though nothing is known to be wrong with it."""

    name: str
    reason: str
