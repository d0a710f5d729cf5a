"""Finds the subfolders that hold weights, for a folder that has none itself."""

from collections.abc import Iterable

from ...fs import CkptlensError, StorageError
from ...fs._internal import parallel_map
from .._formats.base import Format
from .._formats.discovery import checkpoints_in
from .._formats.target import Target
from .._support.file_roles import is_training_state

_MAX_SUBFOLDERS = 64  # With more, it is a run or a data set, and each would cost a request.


def subfolders_with_weights(folder: Target, formats: Iterable[Format]) -> list[Target]:
    formats = list(formats)
    names = [
        name
        for name, entry in (folder.entries or {}).items()
        if entry.is_folder and not name.startswith(".") and not is_training_state(name)
    ]
    if len(names) > _MAX_SUBFOLDERS:
        return []

    def has_weights(name: str) -> bool:
        try:
            below = folder.child(name)
            found = checkpoints_in(below, formats, by_content=len(names) == 1)
            if any(not is_training_state(each.entry.name) for each in found):
                return True
            # A Hub cache and a DeepSpeed save name the subfolder that has their weights.
            leads_on = name.startswith("models--") or "latest" in (below.entries or ())
            return bool(below.entries) and (leads_on or any(x.find(below) for x in formats))
        except StorageError:
            raise
        except CkptlensError:
            return True  # Passing over a damaged one could make another look like the only one.

    held = parallel_map(has_weights, names, folder.location._io.small_width)
    return [folder.child(name) for name, has in zip(names, held, strict=True) if has]
