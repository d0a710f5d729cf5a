"""A list with an entry for each row of a listing, kept as columns since objects would not fit."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from json import JSONEncoder
from typing import Any, Generic, TypeVar

from .._model.listing import Listing
from .._model.metadata import to_json
from .._model.rows import TensorSpec

Entry = TypeVar("Entry")
Columns = dict[str, Sequence[Any]]

PAGE_ROWS = 1000
_ROWS_WORTH_AN_IMPORT = 5000
_ESCAPED_IN_JSON = bytes(range(32)) + b'"\\\x7f'


class Table(Generic[Entry]):
    """A list of entries that is turned into columns or JSON a page at a time.

    The fields of `kind` are the row's name, then those that `shared(spec)` gives, and then those
    for which `own(page)` gives a column each.
    """

    def __init__(
        self,
        kind: type[Entry],
        listing: Listing,
        shared: Callable[[TensorSpec], Sequence[Any]],
        own: Callable[[slice], Sequence[Sequence[Any]]] = lambda page: (),
    ) -> None:
        self._kind = kind
        self._fields = list(kind.__annotations__)
        self._names, self._specs = listing.names, listing.specs
        self._shared = shared
        self._own = own

    def __len__(self) -> int:
        return len(self._names)

    def column_pages(self) -> Iterator[Columns]:
        """Yield the entries a page at a time, as a column for each field."""
        return map(self._columns, pages(len(self)))

    def json_pages(self, encoder: JSONEncoder) -> Iterator[str]:
        """Yield the JSON of the entries a page at a time, without the list's brackets."""
        return (self._json(page, encoder) for page in pages(len(self)))

    def _columns(self, page: slice) -> Columns:
        specs = self._specs[page]
        shared = {spec: self._shared(spec) for spec in set(specs)}
        spread = zip(*map(shared.__getitem__, specs), strict=True)
        return dict(zip(self._fields, [self._names[page], *spread, *self._own(page)], strict=True))

    def _json(self, page: slice, encoder: JSONEncoder) -> str:
        """Join columns of text, so that no Python code runs for each row."""
        comma, colon = encoder.item_separator, encoder.key_separator
        names, specs, own = self._names[page], self._specs[page], self._own(page)
        name_field, *fields = self._fields
        shared_fields, own_fields = (
            fields[: len(fields) - len(own)],
            fields[len(fields) - len(own) :],
        )
        if not _need_no_escapes(names):
            names = [encoder.encode(self._json_value(name))[1:-1] for name in names]
        shared = {}
        for spec in set(specs):
            values = dict(zip(shared_fields, self._shared(spec), strict=True))
            shared[spec] = f'"{comma}{encoder.encode(values)[1:-1]}'

        # A column of values follows each of these. The first also closes the entry before it.
        start = f'{{"{name_field}"{colon}"'
        labels = ["}" + comma + start, "", *(f'{comma}"{field}"{colon}' for field in own_fields)]
        columns = [names, map(shared.__getitem__, specs), *(self._texts(x, encoder) for x in own)]
        pieces = [piece for label in labels for piece in (label, "")] * len(names)
        for at, column in enumerate(columns):
            pieces[2 * at + 1 :: 2 * len(labels)] = column
        pieces[0] = start
        pieces.append("}")
        return "".join(pieces)

    def _texts(self, column: Sequence[Any], encoder: JSONEncoder) -> list[str]:
        """Return the JSON of each value of a column."""
        if not set(map(type, column)) <= {int, float, type(None)}:
            return [encoder.encode(self._json_value(value)) for value in column]
        if len(self) < _ROWS_WORTH_AN_IMPORT:
            return encoder.encode([*map(to_json, column)])[1:-1].split(encoder.item_separator)
        import pydantic_core  # It writes floats just as exactly, and seven times as fast.

        return pydantic_core.to_json(column, inf_nan_mode="strings").decode()[1:-1].split(",")

    def _json_value(self, value: Any) -> Any:
        """Return a field's value as strict JSON data."""
        return value


def pages(length: int) -> Iterator[slice]:
    """Yield the slices that cut `length` rows into pages."""
    return (slice(start, start + PAGE_ROWS) for start in range(0, length, PAGE_ROWS))


def _need_no_escapes(texts: Sequence[str]) -> bool:
    text = "".join(texts)
    return text.isascii() and len(text.encode().translate(None, _ESCAPED_IN_JSON)) == len(text)
