"""Prints a result's notes, and works out the exit status that they lead to."""

import argparse
from collections.abc import Iterable

from ...checkpoint._support.notes import Loss, is_complete
from .terminal import complain

_FOUND, _NOT_DONE = 1, 2


def print_notes(notes: Iterable[str], *, in_json: bool = False) -> None:
    """Print notes on standard error. If they are `in_json` already, print only the warnings."""
    for note in notes:
        if isinstance(note, Loss):
            complain(note, "warning")
        elif not in_json:
            complain(note, "note")


def concluded(arguments: argparse.Namespace, notes: Iterable[str], *, found: bool) -> int:
    """Print the notes of a check, and return its exit status."""
    notes = list(notes)
    fails = arguments.strict and not is_complete(notes)
    print_notes(notes, in_json=arguments.json and not fails)
    if fails:
        complain("not everything was examined, and --strict was given.")
    return _FOUND if found else _NOT_DONE if fails else 0
