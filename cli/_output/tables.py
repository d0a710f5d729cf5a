"""Prints cells in aligned columns.

rich's tables take longer to import than a listing takes, and minutes for a million rows.
"""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import repeat

from ...fs._internal import printable
from .terminal import Cell, has_colour, paint

Column = Sequence[Cell]
Pages = Callable[[], Iterable[Sequence[Column]]]
"""Gives a table's rows a page at a time, as columns. It is called to measure, then to print."""

_MAX_PADDED_WIDTH = 120  # One enormous name must not stretch every row.


def print_table(
    headings: Sequence[str] | None, rows: Iterable[Sequence[Cell]], alignment: str, indent: str = ""
) -> None:
    """Print rows in aligned columns. `alignment` has a `<` or a `>` for each column."""
    columns = list(zip(*rows, strict=True))
    lines = table_lines(headings, lambda: [columns] if columns else [], alignment)
    sys.stdout.writelines(f"{indent}{line}\n" for line in lines)


def table_lines(headings: Sequence[str] | None, pages: Pages, alignment: str) -> Iterator[str]:
    """Yield the lines of a table, holding only one page of its cells at a time."""

    def headed_pages() -> Iterator[Sequence[Column]]:
        if headings:
            yield [[(heading, "bold")] for heading in headings]
        yield from pages()

    widths = [0] * len(alignment)
    for page in headed_pages():
        widths = [max(pair) for pair in zip(widths, map(column_width, page), strict=True)]
    for page in headed_pages():
        rows = zip(*map(padded, page, widths, alignment), strict=True)
        yield from map(str.rstrip, map("  ".join, rows))


def column_width(column: Column) -> int:
    texts, is_ascii = _printable_texts(column)
    return min(max(map(len if is_ascii else _display_width, texts)), _MAX_PADDED_WIDTH)


def padded(column: Column, width: int, side: str) -> Iterator[str]:
    """Return the cells of a column as they are printed: safe, coloured and `width` wide."""
    justify = str.ljust if side == "<" else str.rjust
    texts, is_ascii = _printable_texts(column)
    colour = has_colour(sys.stdout)
    if is_ascii and not colour:
        return map(justify, texts, repeat(width))

    def pad(cell: Cell, text: str) -> str:
        shown = paint(text, cell[1]) if colour and isinstance(cell, tuple) else text
        return justify(shown, width + len(shown) - _display_width(text))

    return map(pad, column, texts)


def _printable_texts(column: Column) -> tuple[list[str], bool]:
    """Return the texts of a column with control characters escaped, and whether all is ASCII."""
    texts = [cell if isinstance(cell, str) else cell[0] for cell in column]
    whole = "".join(texts)
    return texts if whole.isprintable() else [*map(printable, texts)], whole.isascii()


def _display_width(text: str) -> int:
    if text.isascii():
        return len(text)
    from unicodedata import combining, east_asian_width

    return sum(0 if combining(c) else 2 if east_asian_width(c) in "WF" else 1 for c in text)
