"""Notices the weights in a folder that opening it passed over."""

import re

from .._formats.target import Target
from .._model.listing import Listing
from .._support.file_roles import has_tensor_ending, is_training_state
from .._support.names import some_names
from .._support.notes import OtherWeights

_INDEX = r"\.index((?:\.\w+)?)\.json$"
_SHARD_NUMBER = r"-\d+-of-\d+"


def other_weights_notes(folder: Target, entry: Target, listing: Listing) -> list[str]:
    """Name the weights in `folder` besides those that `entry`, its checkpoint, has listed.

    Another save under the same name is a caveat, as either could be the model. Another format or
    variant is a hint, since repositories offer those on purpose.
    """
    others = [
        name
        for name, info in (folder.entries or {}).items()
        if not info.is_folder and not name.startswith(".")
        if has_tensor_ending(name) or re.search(_INDEX, name)
        if not is_training_state(name) and folder._url_of(name) not in listing.files
    ]
    indexed = {_set_of(name) for name in others if re.search(_INDEX, name)}
    others = [x for x in others if not (re.search(_SHARD_NUMBER, x) and _set_of(x) in indexed)]
    rivals = [name for name in others if _set_of(name) == _set_of(entry.name)]
    notes: list[str] = []
    if rivals:
        message = (
            f"{folder.url}: holds two sets of weights, as if it was saved to twice. "
            f"{entry.name!r} was opened, and not {some_names(rivals)}."
        )
        notes.append(OtherWeights(message))
    if rest := [name for name in others if name not in rivals]:
        notes.append(f"{folder.url}: also holds {some_names(rest)}.")
    return notes


def _set_of(name: str) -> frozenset[str]:
    """Return what a file's name shares with its shards' and its index's, in any order."""
    return frozenset(re.sub(_SHARD_NUMBER, "", re.sub(_INDEX, r"\1", name)).split("."))
