"""Finds the config and the tokenizer that were saved with a checkpoint's weights."""

from collections.abc import Mapping
from typing import Any

from ...fs import CkptlensError
from .._encodings.json_text import read_json
from .._formats.target import Target
from .provenance import Opening

CONFIG = "config.json"


def folder_of(opening: Opening) -> Target:
    """Return the folder of the weights as it is now, since opening did not watch these files."""
    entry = opening.entry
    folder = Target((entry.parent if entry.is_file else entry).location)
    # DeepSpeed and FSDP save into a subfolder of the one that the Trainer writes the config to.
    is_below = folder.name.startswith(("global_step", "pytorch_model_fsdp"))
    return folder.parent if is_below and folder.location != opening.target.location else folder


def config_in(folder: Target) -> Mapping[str, Any]:
    """Return the folder's config.json, which is empty if it has none."""
    file = file_in(folder, CONFIG)
    config = read_json(file.blob) if file else None
    return config if isinstance(config, dict) else {}


def config_version(opening: Opening) -> str | None:
    """Return a text that changes when config.json does, or None if storage cannot give one."""
    try:
        folder = folder_of(opening.base or opening)
        # In an archive, the version of the weights covers it.
        file = None if folder.location._archives() else file_in(folder, CONFIG)
    except CkptlensError:
        return None
    version = file.blob.signature if file else ""
    return None if version.startswith("unversioned-") else version


def file_in(folder: Target, name: str) -> Target | None:
    """Try a name, without the cost of listing the folder."""
    try:
        return file if (file := folder.child(name)).is_file else None
    except PermissionError:
        return None  # A bucket that hides its listing says so of what is not there.
