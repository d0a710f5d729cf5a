"""Matches names against globs, suggests near ones, and makes repeated ones unique."""

import re
from collections.abc import Callable, Container, Iterable, Sequence
from itertools import compress

_MAX_NAMED = 8
_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)


def near_names(wanted: str, names: Iterable[str], count: int = 3) -> list[str]:
    """Return the names that someone who typed `wanted` most likely meant."""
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
    """Return a sentence to add to an error, or nothing."""
    return f" Did you mean {some_names(near)}?" if near else ""


def some_names(names: Sequence[str], most: int = _MAX_NAMED) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more


def matcher(patterns: str | Iterable[str]) -> Callable[[str], bool]:
    """Build a test of whether a name equals or matches any glob. `*` crosses `/` and `.`."""
    import fnmatch

    literal = {patterns} if isinstance(patterns, str) else set(patterns)
    glob = re.compile("|".join(map(fnmatch.translate, literal)) or "(?!)")
    return lambda name: name in literal or glob.match(name) is not None


def forms_of(names: Iterable[str]) -> list[bytes]:
    """Return each name with zeros for its digits. A million names mostly have few such forms."""
    return [name.encode("utf-8", "surrogatepass").translate(_ZEROS) for name in names]


def filter_by_form(test: Callable[[str], object], names: Sequence[str]) -> list[str]:
    """Return the names that pass a test which treats all digits alike, asking once a form."""
    forms = forms_of(names)
    passing = {form for form, name in dict(zip(forms, names, strict=True)).items() if test(name)}
    return [*compress(names, map(passing.__contains__, forms))]


def unique_name(name: str, taken: Container[str]) -> str:
    """Return the first free one of `name`, `name#2`, `name#3` and so on."""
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


def series_of(path: str) -> str:
    """Return what a file's paths share over the steps, such as `checkpoint-#/model.pt`."""
    return re.sub(r"[0-9]+", "#", path)
