"""Printing. Text passes through `printable` here, so no name from a file can drive a terminal."""

import json
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Literal, TextIO

from ..fs._internal import printable

Style = Literal["", "bold", "dim", "red", "green", "yellow", "blue", "magenta", "cyan"]
Cell = str | tuple[str, Style]

_CODES = {
    "bold": 1,
    "dim": 2,
    "red": 31,
    "green": 32,
    "yellow": 33,
    "blue": 34,
    "magenta": 35,
    "cyan": 36,
}
_JSON_BATCH = 1000
_MAX_PADDED_WIDTH = 120  # One enormous name must not stretch every row.


def is_fancy(stream: TextIO) -> bool:
    """Whether `stream` is a terminal that can show colour and redraw a line."""
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def _has_colour(stream: TextIO) -> bool:
    return is_fancy(stream) and not os.environ.get("NO_COLOR")


def can_print(characters: str) -> bool:
    """Whether the output's encoding has these, such as the ones that draw lines and bars."""
    try:
        characters.encode(sys.stdout.encoding or "ascii")
    except UnicodeError:
        return False
    return True


def _paint(text: str, style: Style) -> str:
    return f"\x1b[{_CODES[style]}m{text}\x1b[0m" if style and text else text


def _safe(cell: Cell) -> tuple[str, Style]:
    return (printable(cell), "") if isinstance(cell, str) else (printable(cell[0]), cell[1])


def _line(cells: Iterable[Cell], stream: TextIO) -> str:
    colour = _has_colour(stream)
    return "".join(_paint(text, style) if colour else text for text, style in map(_safe, cells))


def say(*cells: Cell) -> None:
    """Print one line, made of plain and styled pieces."""
    print(_line(cells, sys.stdout))


def complain(message: str, label: str = "error") -> None:
    """Print one line on standard error."""
    style: Style = "red" if label == "error" else "yellow"
    print(_line([(f"{label}:", style), " ", message], sys.stderr), file=sys.stderr)


def print_json(document: Mapping[str, object]) -> None:
    """A value may be an iterator, for a list that is too long to hold twice."""
    if sys.stdout.isatty():
        print(json.dumps(document, allow_nan=False, indent=2, default=list))
        return
    encode, write = json.JSONEncoder(allow_nan=False).encode, sys.stdout.write
    write("{")
    for position, (key, value) in enumerate(document.items()):
        write(f"{', ' if position else ''}{encode(key)}: ")
        if not isinstance(value, Iterator):
            write(encode(value))
            continue
        write(encode(list(islice(value, _JSON_BATCH)))[:-1])
        while batch := list(islice(value, _JSON_BATCH)):
            write(f", {encode(batch)[1:-1]}")
        write("]")
    write("}\n")


def _display_width(text: str) -> int:
    if text.isascii():
        return len(text)
    from unicodedata import combining, east_asian_width

    return sum(0 if combining(c) else 2 if east_asian_width(c) in "WF" else 1 for c in text)


def print_table(
    headings: Sequence[str] | None, rows: Iterable[Sequence[Cell]], alignment: str, indent: str = ""
) -> None:
    """Aligned columns. `alignment` has a `<` or a `>` for each.

    rich's tables take longer to import than a listing takes, and minutes for a million rows.
    """
    table = [[_safe((heading, "bold")) for heading in headings]] if headings else []
    table += [list(map(_safe, row)) for row in rows]
    widths = [
        min(max(_display_width(text) for text, _ in column), _MAX_PADDED_WIDTH)
        for column in zip(*table, strict=True)
    ]
    colour = _has_colour(sys.stdout)
    for row in table:
        cells = []
        for (text, style), width, side in zip(row, widths, alignment, strict=True):
            padding = " " * (width - _display_width(text))
            shown = _paint(text, style) if colour else text
            cells.append(shown + padding if side == "<" else padding + shown)
        sys.stdout.write(f"{indent}{'  '.join(cells).rstrip()}\n")


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_shape(shape: Sequence[int]) -> str:
    return str(list(shape))
