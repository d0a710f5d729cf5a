"""Tells an item, a step and a manager's folder from one another and from other folders."""

import re
from typing import Any

from ..._support.errors import CorruptCheckpoint
from ..flax import FORMAT as FLAX
from ..target import Target

STEP_METADATA = "_CHECKPOINT_METADATA"
TREE_METADATA = "_METADATA"
MANIFEST = "manifest.ocdbt"
AGGREGATE = "checkpoint"
MARKERS = (STEP_METADATA, TREE_METADATA, MANIFEST, AGGREGATE)
PLACEHOLDER = "PLACEHOLDER://"
DEFAULT_ITEM = "default"

_COMMITTED = "commit_success.txt"
_TEMPORARY = ".orbax-checkpoint-tmp"
_STEP_NAME = r"(.*_)?([0-9]{1,20})"
_MAX_STRANGERS = 3  # Numbered folders to look into before deciding that they are not Orbax's.


def is_marker(file: Target) -> bool:
    """Tell whether opening `file` means opening the Orbax folder that it is in."""
    if file.name == AGGREGATE:  # So is TensorFlow's state file, and so could any Flax file be.
        return FLAX.sniff(file) and (
            PLACEHOLDER.encode() in file.head
            or file.parent.has_file(TREE_METADATA)
            or any(file.parent.has_file(f"{name}/.zarray") for name in subfolders(file.parent)[:3])
        )
    return file.name in MARKERS and file.head.startswith((b"{", b"\x0c\xdb"))


def subfolders(folder: Target) -> list[str]:
    return [name for name, entry in (folder.entries or {}).items() if entry.is_folder]


def has_aggregate(folder: Target) -> bool:
    if not folder.has_file(AGGREGATE):
        return False
    file = folder.child(AGGREGATE)
    # A tree of placeholders has no array for Flax to know it by.
    return FLAX.sniff(file) or (file.head >= b"\x81" and PLACEHOLDER.encode() in file.head)


def is_item(folder: Target) -> bool:
    return folder.has_file(TREE_METADATA) or folder.has_file(MANIFEST) or has_aggregate(folder)


def is_checkpoint(folder: Target) -> bool:
    """Tell whether `folder` is an item or a step."""
    if folder.has_file(STEP_METADATA) or is_item(folder):
        return True
    # Nothing marks the steps of old versions but their names, and that they hold items.
    names = [name for name in subfolders(folder) if not re.fullmatch(_STEP_NAME, name)]
    if not re.fullmatch(_STEP_NAME, folder.name):
        names = [name for name in names if name == DEFAULT_ITEM]
    items = map(folder.child, names[:_MAX_STRANGERS])
    return any(is_item(item) and not item.has_file(STEP_METADATA) for item in items)


def read_document(folder: Target, name: str) -> dict[str, Any]:
    """Return the JSON object in that file, or an empty one if there is no such file."""
    from ..._encodings.json_text import read_json

    if not folder.has_file(name):
        return {}
    document = read_json(folder.child(name).blob)
    if not isinstance(document, dict):
        raise CorruptCheckpoint(f"{folder.child(name).url}: is not a JSON object.")
    return document


def file_sizes(folder: Target, name: str) -> dict[str, int]:
    """Return one file's entry for `Listing.files`."""
    blob = folder.child(name).blob
    return {blob.url: blob.size}


def is_finished(step: Target, previous: Target | None = None) -> bool:
    """Tell whether a step was committed: by a rename or, where that is not atomic, by a file."""
    if _TEMPORARY in step.name:
        return False
    if step.has_file(_COMMITTED):
        return True
    metadata = read_document(step, STEP_METADATA)
    if "commit_timestamp_nsecs" in metadata:
        return metadata["commit_timestamp_nsecs"] is not None
    return previous is None or not previous.has_file(_COMMITTED)


def latest_step(manager: Target) -> Target | None:
    """Return the finished step with the highest number or, if none is finished, the highest."""
    series: dict[str, list[tuple[int, str]]] = {}
    for name in subfolders(manager):
        if match := re.fullmatch(_STEP_NAME, name):
            series.setdefault(match[1] or "", []).append((int(match[2]), name))
    if len(series) != 1 and "" not in series:
        return None
    steps = [manager.child(name) for _, name in sorted(series[min(series)])]
    unfinished, strangers = None, 0
    while steps and strangers < _MAX_STRANGERS:
        step = steps.pop()
        if not is_checkpoint(step):
            strangers += 1
        elif is_finished(step, steps[-1] if steps else None):
            return step
        else:
            unfinished = unfinished or step
    return unfinished
