"""Changes variables' names, by a user's rules or for a view."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from ...fs import InvalidArgument
from .._model.listing import Listing
from .._support.names import some_names

Rule: TypeAlias = tuple[str | re.Pattern[str], str]
Rules: TypeAlias = Mapping[Any, str] | Iterable[Rule | str] | str | None
"""Each replaces every `old` with `new`. A string `old` is plain text; a compiled one is a regex."""


def parse_rules(rules: Rules) -> list[Rule]:
    if isinstance(rules, str):
        rules = [rules]
    parsed = [
        split_rule(rule) if isinstance(rule, str) else rule
        for rule in (rules.items() if isinstance(rules, Mapping) else rules or ())
    ]
    if any(old == "" for old, _ in parsed):
        raise InvalidArgument("A rename rule needs some text to replace.")
    return parsed


def prefix_rules(prefixes: Iterable[str]) -> list[Rule]:
    return [(re.compile(f"^{re.escape(prefix)}"), "") for prefix in prefixes]


def split_rule(text: str) -> tuple[str, str]:
    old, equals, new = text.rpartition("=")
    if not equals:
        raise InvalidArgument(f"{text!r} is not a rename rule. Write it as OLD=NEW.")
    return old, new


def renamed(names: Iterable[str], rules: list[Rule], url: str) -> tuple[dict[str, str], list[str]]:
    """Return the old name of each new one, and a note on each rule that did nothing."""
    before = after = list(names)
    notes = []
    for old, new in rules:
        changed = _applied(old, new, after)
        if changed == after:
            text = old if isinstance(old, str) else old.pattern
            notes.append(f"The rule that replaces {text!r} with {new!r} changed no name.")
        after = changed
    origins: dict[str, str] = {}
    for name, new in zip(before, after, strict=True):
        if origins.setdefault(new, name) != name:
            raise InvalidArgument(
                f"{url}: renaming would give both {origins[new]!r} and {name!r} the name {new!r}."
            )
    return origins, notes


def with_names(listing: Listing, names: Sequence[str], step: str) -> Listing:
    """Give the rows these names and record `step`. If two would share one, only say so."""
    if list(names) == list(listing.names):
        return listing
    origins: dict[str, str] = {}
    for old, new in zip(listing.names, names, strict=True):
        if origins.setdefault(new, old) != old:
            note = f"The names were kept, as both {origins[new]!r} and {old!r} would be {new!r}."
            return listing.replace(notes=[*listing.notes, note])
    return listing.replace(names=names).with_step(step)


def left_out(listing: Listing, kinds: Sequence[str | None]) -> Listing:
    """Drop each row that has a kind of training state, and record a step that names the kinds."""
    if not (count := sum(map(bool, kinds))) or count == len(listing):
        return listing
    tensors = f"{count:,} tensor{'' if count == 1 else 's'}"
    step = f"left out {tensors} of training state: {some_names(sorted({*filter(None, kinds)}))}"
    return listing.where(not kind for kind in kinds).with_step(step)


def _applied(old: str | re.Pattern[str], new: str, names: list[str]) -> list[str]:
    if isinstance(old, str):
        return [name.replace(old, new) for name in names]
    try:
        return [old.sub(new, name) for name in names]
    except (re.error, IndexError) as error:
        raise InvalidArgument(f"{new!r} cannot replace {old.pattern!r}: {error}.") from None
