"""Strips the prefixes that keep two checkpoints' names from pairing, and finds which those are."""

import re
import shlex
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import islice, product

from ..._model.listing import Listing
from ..._views.parameters import is_average
from ..._views.renaming import Rule, prefix_rules, renamed

_MAX_PARTS = 4
_MAX_CANDIDATES = 5


class PrefixHint(str):
    """A note that says which prefixes to strip."""

    prefixes: Sequence[str] = ()


def paired_names(
    a: Listing, b: Listing, prefixes: Sequence[str], rules: list[Rule]
) -> tuple[dict[str, str], dict[str, str], list[str]]:
    """Return each side's own names by the names that pair them, and notes.

    Prefixes come off both sides, or off one if that pairs more: a wrapper may be called `model.`
    like a part of the model that it wraps.
    """
    sides = [(prefixes, prefixes), (prefixes, ()), ((), prefixes)]
    off_a, off_b = sides[0]
    if prefixes:
        off_a, off_b = max(sides, key=lambda x: len(_bare(a.names, x[0]) & _bare(b.names, x[1])))
    bare, _ = renamed(a.names, prefix_rules(off_a), a.origin.url)
    second, _ = renamed(b.names, prefix_rules(off_b), b.origin.url)
    origins, notes = renamed(bare, rules, a.origin.url)
    first = {new: bare[old] for new, old in origins.items()}
    for prefix in prefixes:
        found = (name.partition(prefix) for side in (a, b) for name in side.names)
        if not any(x and (not before or before in prefixes) for before, x, _ in found):
            notes.append(f"No name starts with {prefix!r}.")
    return first, second, notes + ([] if prefixes or rules else _suggestion(first, second))


def _bare(names: Collection[str], prefixes: Sequence[str]) -> set[str]:
    for prefix in prefixes:
        names = [name.removeprefix(prefix) for name in names]
    return set(names)


def _suggestion(a: Collection[str], b: Collection[str]) -> list[str]:
    """Name the prefixes without which most names would pair, if most do not now."""
    half = min(len(a), len(b)) / 2
    if (paired := sum(name in b for name in a)) > half:
        return []
    first, second = ({x: _bare(side, [x]) for x in _usual_prefixes(side)} for side in (a, b))
    counts = {(x, y): len(first[x] & second[y]) for x, y in product(first, second)}
    best = max(counts, key=lambda x: (counts[x], not any(map(is_average, x)), -len("".join(x))))
    if counts[best] <= max(paired, half):
        return []
    flags = " ".join(f"--strip-prefix {shlex.quote(prefix)}" for prefix in best if prefix)
    hint = PrefixHint(f"The names differ by a prefix: {flags} pairs {counts[best]:,} of them.")
    hint.prefixes = [*filter(None, best)]
    return [hint]


def _usual_prefixes(names: Collection[str]) -> list[str]:
    counts = Counter(
        name[: cut.end()] for name in names for cut in islice(re.finditer("[./]", name), _MAX_PARTS)
    )
    return ["", *(prefix for prefix, _ in counts.most_common(_MAX_CANDIDATES))]
