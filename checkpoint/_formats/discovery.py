"""Finds the checkpoints in a folder, each once however many files it has."""

from collections.abc import Iterable
from typing import NamedTuple

from ...fs import CkptlensError, StorageError
from ...fs._internal import parallel_each
from .._support.errors import parsing
from .._support.order import natural_sorted
from .base import Format
from .sniffing import sniff
from .target import Target

# What lies beside checkpoints in numbers, and is not worth a request each to rule out.
_NEVER_CHECKPOINTS = (
    *(".csv", ".json", ".jsonl", ".log", ".md", ".py", ".toml", ".txt", ".yaml", ".yml"),
    *(".gif", ".jpeg", ".jpg", ".png", ".wav"),
)


class Found(NamedTuple):
    format: Format
    """The likely format. Opening `entry` settles it."""
    entry: Target


def checkpoints_in(folder: Target, formats: Iterable[Format], *, by_content: bool) -> list[Found]:
    """List the checkpoints directly in `folder`, in natural order, or the folder if it is one.

    A file with a checkpoint's usual ending counts unread, so that damaged ones are not passed
    over. With `by_content`, the other files are sniffed.
    """
    formats = list(formats)
    found: dict[str, Found] = {}
    covered: set[str] = set()
    for candidate in formats:
        with parsing(folder.url):
            groups = list(candidate.groups(folder))
        for group in groups:
            if group.entry is folder:
                return [Found(candidate, folder)]
            if group.entry.name not in covered:
                found[group.entry.name] = Found(candidate, group.entry)
                covered.update(group.names, [group.entry.name])

    def classify(name: str) -> None:
        likely = next((each for each in formats if name.endswith(each.suffixes)), None)
        if likely is None and by_content and not name.endswith(_NEVER_CHECKPOINTS):
            likely = _sniff_quietly(folder, name, formats)
        if likely is not None:
            found[name] = Found(likely, folder.child(name))

    entries = folder.entries or {}
    names = [
        name
        for name, entry in entries.items()
        if not (entry.is_folder or name in covered or name.startswith("."))
    ]
    parallel_each(classify, names, folder.location._io.small_width)
    return [found[name] for name in natural_sorted(found)]


def _sniff_quietly(folder: Target, name: str, formats: list[Format]) -> Format | None:
    try:
        with parsing(folder.url):
            return sniff(folder.child(name), formats)
    except StorageError:
        raise  # Passing over it could make another checkpoint look like the only one.
    except CkptlensError:
        return None
