"""Tables for a notebook: as HTML in which all text stays text, and as data frames."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from importlib import import_module
from itertools import islice
from typing import Any

from ...fs._internal import printable
from .errors import UnsupportedFeature

MAX_ROWS = 40
_MAX_CELL = 300


def optional(package: str, needed_by: str) -> Any:
    """Import a package that ckptlens does not depend on."""
    try:
        return import_module(package)
    except ModuleNotFoundError as error:
        if error.name != package:
            raise
        raise UnsupportedFeature(f"{needed_by} needs {package}: pip install {package}") from None


def data_frame(columns: Mapping[str, Sequence[Any]], notes: Iterable[str]) -> Any:
    frame = optional("pandas", "to_pandas()").DataFrame(columns)
    frame.attrs["notes"] = [*map(str, notes)]
    return frame


def html_table(
    title: str,
    facts: Mapping[str, object],
    headings: Sequence[str],
    rows: Iterable[Sequence[object]],
    total: int,
    notes: Iterable[str] = (),
) -> str:
    """Show a title, some facts, the first of `total` rows, and the notes."""
    lines = [", ".join(f"{_text(key)}: {_cell(value)}" for key, value in facts.items())]
    if total:
        table = [_row("th", headings), *(_row("td", row) for row in islice(rows, MAX_ROWS))]
        lines.append(f"<table>{''.join(table)}</table>")
    if total > MAX_ROWS:
        lines.append(f"and {total - MAX_ROWS:,} more rows, which to_pandas() has")
    lines += [f"note: {_text(note)}" for note in notes]
    body = "".join(f"<div>{line}</div>" for line in lines)
    # The classes keep Jupyter from reading `$` in a name as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore"><b>{_text(title)}</b>{body}</div>'


def _row(tag: str, cells: Sequence[object]) -> str:
    return "<tr>" + "".join(f"<{tag}>{_cell(cell)}</{tag}>" for cell in cells) + "</tr>"


def _cell(value: object) -> str:
    if type(value) is int or isinstance(value, float):
        return format(value, ".4g" if isinstance(value, float) else ",")
    text = "" if value is None else str(list(value) if isinstance(value, tuple) else value)
    return _text(text if len(text) <= _MAX_CELL else f"{text[:_MAX_CELL]}...")


def _text(text: str) -> str:
    return escape(printable(text))
