"""Chooses the checkpoint that a folder stands for."""

import re
from collections.abc import Callable, Iterable

from .._formats.base import Format
from .._formats.discovery import checkpoints_in
from .._formats.sniffing import diagnosis, sniff, unrecognised
from .._formats.target import Target
from .._support.errors import CUT_SHORT, NoSingleCheckpoint
from .._support.names import some_names

Formats = Callable[[], Iterable[Format]]

_NUMBERED_SHARD = r"-\d+-of-0*([2-9]|[1-9]\d+)\.(safetensors|bin|h5|msgpack)$"


def find_by_name(folder: Target, formats: Formats) -> tuple[Format, Target] | None:
    for candidate in formats():
        if entry := candidate.find(folder):
            return confirm(candidate, entry, formats)
    return None


def only_checkpoint(
    folder: Target, formats: Formats, format_name: str | None
) -> tuple[Format, Target]:
    candidates = checkpoints_in(folder, formats(), by_content=True)
    names = [candidate.entry.name for candidate in candidates]
    if names and all(re.search(_NUMBERED_SHARD, name) for name in names):
        # Even a lone one is not opened: it would pass for the whole model.
        raise NoSingleCheckpoint(
            f"{folder.url}: holds shards, but not the index that joins them. {CUT_SHORT} "
            f"A shard can be opened by itself: {some_names(names)}."
        )
    if len(candidates) == 1:
        return confirm(candidates[0].format, candidates[0].entry, formats)
    if candidates:
        raise NoSingleCheckpoint(
            f"{folder.url}: holds {len(candidates):,} checkpoints. Name one of them: "
            f"{some_names(names)}."
        )
    if folder.entries is None:
        raise NoSingleCheckpoint(
            f"{folder.url}: the folder cannot be listed, and has no checkpoint under a usual name. "
            "Give the URL of a file."
        )
    if not folder.entries:
        raise NoSingleCheckpoint(f"{folder.url}: the folder is empty.")
    wanted = f"{format_name} checkpoint" if format_name else "checkpoint"
    hint = " `ckptlens scan` looks in subfolders."
    raise NoSingleCheckpoint(
        f"{folder.url}: the folder holds no {wanted}, only {some_names(list(folder.entries))}."
        + (hint if any(entry.is_folder for entry in folder.entries.values()) else "")
    )


def confirm(named: Format, entry: Target, formats: Formats) -> tuple[Format, Target]:
    """Check the format that a name suggested for `entry` against its content."""
    if not entry.is_file:
        return named, entry
    found = sniff(entry, [named]) or sniff(entry, formats())
    if found is None and diagnosis(entry):
        raise unrecognised(entry, None)
    return found or named, entry  # The expected format can best say what is wrong with it.
