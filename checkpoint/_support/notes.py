"""Notes are the sentences that come with a result. A plain string is a hint, and limits nothing."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from .names import matcher, near_names

_MAX_NOTES = 20


class Caveat(str):
    """A note that limits what was examined. A strict operation refuses to pass with one."""


class Loss(Caveat):
    """A caveat about data that is missing or spoilt, which the command line shows as a warning."""


class OtherWeights(Caveat):
    """A caveat that the folder holds another set of weights, which could be the model instead."""


class Unlisted(str):
    """A hint that the files at `urls` also hold training state, which the listing leaves out."""

    urls: Sequence[str] = ()


class Membership(NamedTuple):
    """Where a file stands among those that make up one model."""

    whole: str
    """The same for all of them."""
    number: int
    """Counted from 0."""
    total: int | None


class Part(Caveat):
    """A caveat that a file holds only a part of a model."""

    membership: Membership | None = None


def is_complete(notes: Iterable[str]) -> bool:
    return not any(isinstance(note, Caveat) for note in notes)


def caveats_among(notes: Iterable[str]) -> list[str]:
    return [note for note in notes if isinstance(note, Caveat)]


def about(url: str, note: str) -> str:
    """Return the note with the path that it is about, for a result that covers several."""
    # One about what encloses the path, such as its archive, is the same for all that is in there.
    is_named = note.startswith(url) or url.startswith(f"{note.partition(': ')[0]}/")
    return note if is_named else type(note)(f"{url}: {note}")


def abridged(notes: Iterable[str]) -> list[str]:
    """Drop repeats, and count those past a readable number. Hints are the first to go."""
    unique = list(dict.fromkeys(notes))
    if len(unique) <= _MAX_NOTES:
        return unique
    unique.sort(key=lambda note: not isinstance(note, Caveat))
    return [*unique[:_MAX_NOTES], f"There are {len(unique) - _MAX_NOTES:,} more notes."]


def unexplained_bytes(url: str, count: int, where: str) -> list[str]:
    """Return the caveat for `count` bytes of a file that its format does not account for, if any.

    `where` completes "N bytes", as "follow the last tensor" does.
    """
    if count <= 0:
        return []
    message = (
        f"{url}: {count:,} bytes {where}, and were not examined. "
        "If several objects were saved to this file, only one is shown."
    )
    return [Caveat(message)]


def unmatched_patterns(
    names: Collection[str], include: Sequence[str], exclude: Sequence[str]
) -> list[str]:
    """Return a caveat for each glob that matches none of `names`, since it may be mistyped."""
    notes: list[str] = []
    for verb, globs in ("include", include), ("exclude", exclude):
        for glob in dict.fromkeys(globs):
            if not any(map(matcher(glob), names)):
                near = [] if notes else near_names(glob.strip("*"), names, 1)
                hint = f" It must match a whole name, such as {near[0]!r}." if near else ""
                notes.append(Caveat(f"The {verb} pattern {glob!r} matches no variable.{hint}"))
    return notes
