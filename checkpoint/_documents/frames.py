"""Shows any result in a notebook. Its tables are the fields that hold sequences of records."""

from collections.abc import Iterable, Sequence
from dataclasses import fields, is_dataclass
from itertools import islice
from typing import Any, get_args, get_origin, get_type_hints

from ...fs import InvalidArgument
from .._support.names import some_names
from .._support.notebook import MAX_ROWS, data_frame, html_table

_NOTES = ("notes", "caveats")


def result_frame(result: Any, table: str | None) -> Any:
    tables = _tables(result)
    if table is not None and table not in tables:
        raise InvalidArgument(f"There is no table {table!r}, only {some_names(list(tables))}.")
    if not tables:
        return data_frame(_columns(type(result), [result]), result.notes)
    table = table or next(iter(tables))
    return data_frame(_columns(tables[table], getattr(result, table) or ()), result.notes)


def result_html(result: Any) -> str:
    tables = _tables(result)
    values = {x.name: getattr(result, x.name) for x in fields(result) if x.name not in _NOTES}
    facts = {
        name: len(value) if name in tables else value
        for name, value in values.items()
        if value is not None and value != ()
    }
    first = next(iter(tables), "")
    records = values.get(first) or ()
    columns = _columns(tables[first], islice(records, MAX_ROWS)) if records else {}
    shown = {name: x for name, x in columns.items() if any(v is not None and v != () for v in x)}
    rows = zip(*shown.values(), strict=True)
    return html_table(type(result).__name__, facts, list(shown), rows, len(records), result.notes)


def _tables(result: Any) -> dict[str, Any]:
    """Return the class of each table's records, with the main table first."""
    tables = {}
    for name, hint in get_type_hints(type(result)).items():
        for option in hint, *get_args(hint):
            if get_origin(option) in (tuple, Sequence) and is_dataclass(get_args(option)[0]):
                tables[name] = get_args(option)[0]
    return dict(sorted(tables.items(), key=lambda x: x[0] not in ("variables", "checkpoints")))


def _columns(kind: Any, records: Iterable[Any]) -> dict[str, Sequence[Any]]:
    """Return a column for each field. A record within a record gives `outer.inner`."""
    records = list(records)
    columns: dict[str, Sequence[Any]] = {}
    for field in fields(kind):
        values = [getattr(record, field.name, None) for record in records]
        if inner := next((type(x) for x in values if x is not None and is_dataclass(x)), None):
            columns |= {f"{field.name}.{key}": x for key, x in _columns(inner, values).items()}
        else:
            columns[field.name] = values
    return columns
