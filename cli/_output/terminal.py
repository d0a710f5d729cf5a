"""Prints lines and JSON. All text is escaped, so no name from a file can drive a terminal."""

import json
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, TextIO

from ...fs._internal import printable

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


def is_fancy(stream: TextIO) -> bool:
    """Tell whether `stream` is a terminal that can show colour and redraw a line."""
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def has_colour(stream: TextIO) -> bool:
    return is_fancy(stream) and not os.environ.get("NO_COLOR")


def can_print(characters: str) -> bool:
    """Tell whether the output's encoding has these characters, such as those that draw bars."""
    try:
        characters.encode(sys.stdout.encoding or "ascii")
    except UnicodeError:
        return False
    return True


def paint(text: str, style: Style) -> str:
    return f"\x1b[{_CODES[style]}m{text}\x1b[0m" if style and text else text


def styled(cell: Cell) -> tuple[str, Style]:
    return (cell, "") if isinstance(cell, str) else cell


def _line(cells: Iterable[Cell], stream: TextIO) -> str:
    colour = has_colour(stream)
    return "".join(paint(printable(x), style if colour else "") for x, style in map(styled, cells))


def say(*cells: Cell) -> None:
    """Print one line, made of plain and styled pieces."""
    print(_line(cells, sys.stdout))


def complain(message: str, label: str = "error") -> None:
    """Print one line on standard error."""
    style: Style = "red" if label == "error" else "yellow"
    print(_line([(f"{label}:", style), " ", message], sys.stderr), file=sys.stderr)


def print_json(document: Mapping[str, object]) -> None:
    """Print a document on one line, or indented on a terminal."""
    from ...checkpoint._documents.json_pieces import json_pieces  # `fs cat` has no need of it.

    if sys.stdout.isatty():
        print(json.dumps(json.loads("".join(json_pieces(document))), indent=2))
    else:
        sys.stdout.writelines(json_pieces(document))
        print()


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_shape(shape: Sequence[int]) -> str:
    return str(list(shape))
