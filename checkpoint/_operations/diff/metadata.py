"""Finds the entries of the metadata in which two checkpoints differ."""

from ....fs import CkptlensError, StorageError
from ..._model.metadata import Elided, to_json
from ..._opening.checkpoint import Checkpoint
from ..._support.names import some_names
from ..._support.notes import Caveat

# These say how the files are laid out, and nothing about the model.
_LAYOUT = ("pytorch_layout", "total_size", "shards", "split.no", "split.count")


def differing_metadata(a: Checkpoint, b: Checkpoint) -> tuple[list[str], list[str]]:
    """Return the keys that differ, and a note that names them.

    Each format has keys of its own, so between two formats only those that both have are compared.
    """
    try:
        first, second = a.metadata, b.metadata
        keys = first | second if a.format == b.format else [key for key in first if key in second]
        differing = [
            str(key)
            for key in keys
            if key not in _LAYOUT
            if (key in first) != (key in second)
            or to_json(first[key], expand=True) != to_json(second[key], expand=True)
        ]
    except StorageError:
        raise
    except CkptlensError as error:
        return [], [f"The metadata was not compared. {error}"]
    notes = [f"The metadata differs in {some_names(differing)}."] if differing else []
    if elided := [key for key in keys if key not in differing and _is_elided(first.get(key))]:
        notes.append(Caveat(f"Only the size of {some_names(elided)} was compared."))
    return differing, notes


def _is_elided(value: object) -> bool:
    return any(isinstance(x, Elided) for x in (value if isinstance(value, list) else [value]))
