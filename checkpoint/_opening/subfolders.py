"""Finds the subfolders that hold weights, or any checkpoint at all.

One that cannot be read counts as holding some. To pass over it could make another look like the
only one, or a verdict look complete.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress

from ...fs import CkptlensError, FailedPrecondition, NotFound, StorageError
from ...fs._internal import parallel_map
from .._formats.base import Format
from .._formats.discovery import checkpoints_in
from .._formats.target import Target
from .._support.file_roles import is_training_state

_MAX_SEARCHED = 64  # With more, it is a run or a data set, and each would cost a request.


def subfolders_with_weights(folder: Target, formats: Iterable[Format]) -> list[Target]:
    """Return those that could be opened in place of a folder that has no weights itself."""
    formats = list(formats)
    names = [name for name in _names_below(folder) if not is_training_state(name)]

    def has_weights(name: str) -> bool:
        below = folder.child(name)
        found = checkpoints_in(below, formats, by_content=len(names) == 1)
        if any(not is_training_state(each.entry.name) for each in found):
            return True
        # A Hub cache and a DeepSpeed save name the subfolder that has their weights.
        leads_on = name.startswith("models--") or "latest" in (below.entries or ())
        return bool(below.entries) and (leads_on or any(x.find(below) for x in formats))

    if len(names) > _MAX_SEARCHED:
        return []
    return [*map(folder.child, _searched(folder, names, has_weights, fatal=(StorageError,)))]


def subfolders_with_checkpoints(
    folder: Target, formats: Iterable[Format], is_wanted: Callable[[Target], bool]
) -> list[str]:
    """Name the wanted ones that hold a checkpoint at any depth, or too many folders to tell."""
    formats = list(formats)

    def has_checkpoints(name: str) -> bool:
        pending = [_apart(folder, name)]
        for _ in range(_MAX_SEARCHED):
            if not pending:
                break
            below = pending.pop()
            with suppress(FailedPrecondition, NotFound):
                if below.entries is None or checkpoints_in(below, formats, by_content=False):
                    return True
                pending += (_apart(below, each) for each in _names_below(below))
        return bool(pending)

    names = [name for name in _names_below(folder) if is_wanted(_apart(folder, name))]
    return _searched(folder, names, has_checkpoints)


def _searched(
    folder: Target,
    names: list[str],
    holds: Callable[[str], bool],
    fatal: tuple[type[CkptlensError], ...] = (),
) -> list[str]:
    def may_hold(name: str) -> bool:
        try:
            return holds(name)
        except fatal:
            raise
        except CkptlensError:
            return True

    held = parallel_map(may_hold, names, folder.location._io.small_width)
    return [name for name, has in zip(names, held, strict=True) if has]


def _names_below(folder: Target) -> list[str]:
    entries = (folder.entries or {}).items()
    return [name for name, info in entries if info.is_folder and not name.startswith(".")]


def _apart(folder: Target, name: str) -> Target:
    """Return a subfolder whose files will not count among those that the checkpoint came from."""
    return Target(folder.location._below(name))
