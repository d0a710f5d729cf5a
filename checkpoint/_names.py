"""Ordering, matching and suggesting names."""

import re
from collections.abc import Callable, Container, Iterable, Sequence

_DIGITS = re.compile(r"([0-9][0-9]*)")  # Unlike [0-9]+, this lets `re` skip ahead to a digit.
_MAX_NAMED = 8


def natural_sorted(names: Iterable[str]) -> list[str]:
    """`names` with their numbers in numeric order: `layer2` before `layer10`."""
    unsorted = list(names)
    # One pass over the joined text is several times quicker than one per name.
    keys = _sort_key("\0".join(unsorted)).split("\0")
    if len(keys) != len(unsorted):  # A name holds the separator.
        keys = [_sort_key(name) for name in unsorted]
    return [unsorted[position] for position in sorted(range(len(keys)), key=keys.__getitem__)]


def _sort_key(text: str) -> str:
    parts = _DIGITS.split(text)
    numbers = parts[1::2]
    spelled = {number: _length_first(number) for number in set(numbers)}
    parts[1::2] = map(spelled.__getitem__, numbers)
    return "".join(parts)


def _length_first(number: str) -> str:
    digits = number.lstrip("0")
    return f"0{chr(min(len(digits), 200) + 1)}{digits}"


def near_names(wanted: str, names: Iterable[str], count: int = 3) -> list[str]:
    """The names that someone who typed `wanted` most likely meant."""
    import difflib
    import heapq

    folded = wanted.lower()[:200]
    triples = {folded[start : start + 3] for start in range(max(len(folded) - 2, 1))}
    sample = sorted(triples)[:: len(triples) // 12 + 1]

    def rough_distance(name: str) -> tuple[int, int]:
        return -sum(map(name.lower().__contains__, sample)), abs(len(name) - len(wanted))

    def likeness(name: str) -> float:
        lower = name.lower()[:200]
        return difflib.SequenceMatcher(None, folded, lower).ratio() + 0.6 * (folded in lower)

    # difflib is too slow for a million names, so it only ranks a shortlist.
    shortlist = heapq.nsmallest(200, names, key=rough_distance)
    return [name for name in heapq.nlargest(count, shortlist, likeness) if likeness(name) >= 0.6]


def suggestion(near: Sequence[str]) -> str:
    """A sentence to add to an error, or nothing."""
    return f" Did you mean {some_names(near)}?" if near else ""


def some_names(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MAX_NAMED:,} more" if len(names) > _MAX_NAMED else ""
    return ", ".join(map(repr, names[:_MAX_NAMED])) + more


def matcher(patterns: str | Iterable[str]) -> Callable[[str], bool]:
    """Whether a name equals one of the glob `patterns` or matches it. `*` crosses `/` and `.`."""
    import fnmatch

    literal = {patterns} if isinstance(patterns, str) else set(patterns)
    glob = re.compile("|".join(map(fnmatch.translate, literal)) or "(?!)")
    return lambda name: name in literal or glob.match(name) is not None


def unique_name(name: str, taken: Container[str]) -> str:
    """`name`, or `name#2`, `name#3` and so on, so that two leaves with one name stay reachable."""
    if name not in taken:
        return name
    # Doubling, then halving, keeps a file that repeats one name from taking quadratic time.
    used, free = 1, 2
    while f"{name}#{free}" in taken:
        used, free = free, 2 * free
    while free - used > 1:
        middle = (used + free) // 2
        used, free = (middle, free) if f"{name}#{middle}" in taken else (used, middle)
    return f"{name}#{free}"
