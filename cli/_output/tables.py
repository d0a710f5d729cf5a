"""Prints cells in aligned columns.

rich's tables take longer to import than a listing takes, and minutes for a million rows.
"""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import repeat
from typing import NamedTuple

from ...fs._internal import printable
from .terminal import Cell, Style, has_colour, paint, styled

_MAX_PADDED_WIDTH = 120  # One enormous name must not stretch every row.


class Column(NamedTuple):
    texts: Sequence[str]
    styles: Iterable[Style] = repeat("")
    """Read only for a terminal, so an iterator costs nothing elsewhere."""

    @classmethod
    def of(cls, cells: Iterable[Cell]) -> "Column":
        return cls(*zip(*map(styled, cells), strict=True))


Pages = Callable[[], Iterable[Sequence[Column]]]
"""Gives a table's rows a page at a time, as columns. It is called to measure, then to print."""


def print_table(
    headings: Sequence[str] | None, rows: Iterable[Sequence[Cell]], alignment: str, indent: str = ""
) -> None:
    """Print rows in aligned columns. `alignment` has a `<` or a `>` for each column."""
    columns = [*map(Column.of, zip(*rows, strict=True))]
    print_pages(headings, lambda: [columns] if columns else [], alignment, indent)


def print_pages(
    headings: Sequence[str] | None, pages: Pages, alignment: str, indent: str = ""
) -> None:
    """Print a table, holding only one page of its cells at a time."""
    sys.stdout.writelines(map(f"{indent}{{}}\n".format, table_lines(headings, pages, alignment)))


def table_lines(headings: Sequence[str] | None, pages: Pages, alignment: str) -> Iterator[str]:
    def headed_pages() -> Iterator[Sequence[Column]]:
        if headings:
            yield [Column([heading], ["bold"]) for heading in headings]
        yield from pages()

    widths = [0] * len(alignment)
    for page in headed_pages():
        widths = [max(most, width_of(x.texts)) for most, x in zip(widths, page, strict=True)]
    for page in headed_pages():
        rows = zip(*map(padded, page, widths, alignment), strict=True)
        yield from map(str.rstrip, map("  ".join, rows))


def width_of(texts: Sequence[str]) -> int:
    """Return the width of a column that holds these texts."""
    safe, is_ascii = _escaped(texts)
    return min(max(map(len if is_ascii else _display_width, safe)), _MAX_PADDED_WIDTH)


def padded(column: Column, width: int, side: str) -> Iterator[str]:
    """Return the cells of a column as they are printed: escaped, coloured and `width` wide."""
    justify = str.ljust if side == "<" else str.rjust
    texts, is_ascii = _escaped(column.texts)
    colour = has_colour(sys.stdout)
    if is_ascii and not colour:
        return map(justify, texts, repeat(width))

    def pad(text: str, style: Style) -> str:
        shown = paint(text, style) if colour else text
        return justify(shown, width + len(shown) - _display_width(text))

    return map(pad, texts, column.styles)


def _escaped(texts: Sequence[str]) -> tuple[Sequence[str], bool]:
    """Return `texts` with their control characters escaped, and whether they are all ASCII."""
    whole = "".join(texts)
    return texts if whole.isprintable() else [*map(printable, texts)], whole.isascii()


def _display_width(text: str) -> int:
    if text.isascii():
        return len(text)
    from unicodedata import combining, east_asian_width

    return sum(0 if combining(c) else 2 if east_asian_width(c) in "WF" else 1 for c in text)
