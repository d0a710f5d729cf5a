"""Chooses the checkpoint that a folder stands for."""

from collections.abc import Callable, Iterable

from .._formats.base import Format
from .._formats.packed import PACKED
from .._formats.sniffing import diagnosis, last_resort, sniff, unrecognised
from .._formats.target import Target
from .._support.errors import CUT_SHORT, CorruptCheckpoint, NoSingleCheckpoint
from .._support.file_roles import is_training_state
from .._support.names import some_names

Formats = Callable[[], Iterable[Format]]

_INDEXED_ENDINGS = (".safetensors", ".bin", ".h5", ".msgpack")
_EXPORTS = ("tflite", "graphdef", "openvino")
"""Formats that a model is converted to. Beside the checkpoint that it came from, that one opens."""


def find_by_name(folder: Target, formats: Formats) -> tuple[Format, Target] | None:
    from .._formats.shard_index.spare import is_spare_index
    from .hub_cache import snapshot_of

    candidates = formats()
    if "model_index.json" in (folder.entries or ()):  # What else its root holds is not the model.
        candidates = sorted(candidates, key=lambda candidate: candidate.name != "diffusers")
    for candidate in candidates:
        if (entry := candidate.find(folder)) and not is_spare_index(entry):
            return confirm(candidate, entry, formats)
    if snapshot := snapshot_of(folder):
        return _checkpoint_of(snapshot, formats)
    return None


def find_ranks(folder: Target, formats: Formats) -> tuple[Format, Target] | None:
    from .ranks import joined_ranks

    return joined_ranks(folder, formats)


def _checkpoint_of(folder: Target, formats: Formats) -> tuple[Format, Target]:
    return find_by_name(folder, formats) or only_checkpoint(folder, formats, None)


def only_checkpoint(
    folder: Target, formats: Formats, format_name: str | None
) -> tuple[Format, Target]:
    from .._formats.discovery import checkpoints_in

    candidates = checkpoints_in(folder, formats(), by_content=True)
    names = [candidate.entry.name for candidate in candidates]
    if len(candidates) != 1 and (joined := find_ranks(folder, formats)):
        return joined
    if names and all(map(_needs_an_index, names)):
        # Even a lone one is not opened: it would pass for the whole model.
        raise NoSingleCheckpoint(
            f"{folder.url}: holds shards, but not the index that joins them. {CUT_SHORT} "
            f"A shard can be opened by itself: {some_names(names)}."
        )
    main = [each for each in candidates if not each.format._is_companion(each.entry)]
    originals = [each for each in main if each.format.name not in _EXPORTS]
    if len(only := originals or main or candidates) == 1:
        return confirm(only[0].format, only[0].entry, formats)
    if all(map(is_training_state, names)) and (below := _saves_below(folder, formats)):
        if len(below) == 1:
            return _checkpoint_of(below[0], formats)
        raise NoSingleCheckpoint(
            f"{folder.url}: holds no weights itself, and {len(below):,} subfolders that do. Name "
            f"one of them: {some_names([x.name for x in below])}. `ckptlens scan` lists them all."
        )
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
        raise NoSingleCheckpoint(f"{folder.url}: the {folder._noun} is empty.")
    wanted = f"{format_name} checkpoint" if format_name else "checkpoint"
    hint = " `ckptlens scan` looks in subfolders."
    raise NoSingleCheckpoint(
        f"{folder.url}: the {folder._noun} holds no {wanted}, "
        f"only {some_names(list(folder.entries))}."
        + (hint if any(entry.is_folder for entry in folder.entries.values()) else "")
    )


def _needs_an_index(name: str) -> bool:
    from .._support.shard_names import shard_name

    shard = shard_name(name)
    return shard is not None and shard.total > 1 and shard.ending in _INDEXED_ENDINGS


def _saves_below(folder: Target, formats: Formats) -> list[Target]:
    """Return the subfolders with weights, unless the one that a file `latest` names is lost."""
    from .ranks.finding import latest_of
    from .subfolders import subfolders_with_weights

    below = subfolders_with_weights(folder, formats())
    if folder.entries and (latest := latest_of(folder)) and not latest.is_file:
        is_another = len(below) == 1 and not f"{latest.url}/".startswith(f"{below[0].url}/")
        if is_another or not latest.entries:
            hint = f" Another save opens by its name: {some_names([x.name for x in below])}."
            raise CorruptCheckpoint(
                f"{folder.url}: its file 'latest' names the save {latest.name!r}, which is "
                f"missing or has no weights.{hint if below else ''}"
            )
    return below


def confirm(named: Format, entry: Target, formats: Formats) -> tuple[Format, Target]:
    """Check the format that a name suggested for `entry` against its content."""
    if not entry.is_file:
        return named, entry
    found = sniff(entry, [named]) or sniff(entry, formats()) or last_resort(entry, formats())
    if found is None and PACKED.sniff(entry):
        return PACKED, entry
    if found is None and diagnosis(entry):
        raise unrecognised(entry, None)
    return found or named, entry  # The expected format can best say what is wrong with it.
