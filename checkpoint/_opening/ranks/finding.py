"""Tells from their names which files of a folder are the ranks of one save."""

import re
from collections.abc import Collection, Iterator
from typing import Literal, NamedTuple

from ....fs import AccessDenied, InvalidArgument, IsAFolder, NotFound, limits
from ....fs._internal import parallel_map
from ..._formats.target import Target
from ..._support.file_roles import is_training_state
from .zero_files import DEEPSPEED, ZERO_WHOLE_MODEL

LLAMA = r"consolidated\.(\d{2,9})\.pth"
DCP_SHARD = r"shard-(\d{1,9})-model-(\d{1,9})-of-(\d{1,9})\.safetensors"
NUMBERED = r"(?s)(.*?)(?:world_size_(\d{1,9})_)?rank[-_]?(\d{1,9})(\D*\.(?:pth?|bin|ckpt))"
MEGATRON_FOLDER = r"mp_rank_\d+(_\d+)*"
_MAX_TAG_BYTES = 1024
_PROBED_AT_ONCE = 4

# The usual names, for storage that does not list folders, and the first number of each.
_USUAL_NAMES = (
    ("bf16_zero_pp_rank_{}_mp_rank_00_optim_states.pt", 0),
    ("zero_pp_rank_{}_mp_rank_00_optim_states.pt", 0),
    ("zero_pp_rank_{}_mp_rank_00_model_states.pt", 0),
    (ZERO_WHOLE_MODEL, 0),
    ("consolidated.{:02}.pth", 0),
    ("shard-{:05}-model-00001-of-00001.safetensors", 1),
)


class FoundSave(NamedTuple):
    layout: Literal["zero", "llama", "dcp", "numbered", "megatron"]
    folder: Target
    names: list[str]
    """The entries of the folder that hold the weights."""
    is_sure: bool = True
    """If not, the names could also be those of whole models, and the first file decides."""
    companions: Collection[str] = ()
    """The per-rank files of the same save that hold only training state."""


def find_save(folder: Target) -> FoundSave | None:
    if found := _save_in(folder):
        return found
    tagged = latest_of(folder)
    found = _save_in(tagged) if tagged else None
    return found if found and found.layout == "zero" else None


def is_joined_by_folder(name: str) -> bool:
    """Tell whether a rank's file is named as those are that open whole from their folder."""
    return (
        re.search(r"world_size_\d+_rank_\d|zero_pp_rank_|^consolidated\.|^shard-", name) is not None
    )


def _save_in(folder: Target) -> FoundSave | None:
    entries = folder.entries
    names = _probed(folder) if entries is None else [*entries]
    names = [name for name in names if not name.startswith(".")]

    def matching(pattern: str) -> list[str]:
        return [name for name in names if re.fullmatch(pattern, name)]

    if (found := matching(DEEPSPEED)) and found != [ZERO_WHOLE_MODEL]:
        return FoundSave("zero", folder, found)
    if found := matching(LLAMA):
        return FoundSave("llama", folder, found, found != ["consolidated.00.pth"])
    if found := matching(DCP_SHARD):
        return FoundSave("dcp", folder, found)
    if len(found := matching(MEGATRON_FOLDER)) > 1:
        return FoundSave("megatron", folder, found)
    series: dict[str, list[re.Match[str]]] = {}
    for name in names:
        if "rank" in name and (match := re.fullmatch(NUMBERED, name)):
            series.setdefault(f"{match[1]}#{match[4]}", []).append(match)
    state = [key for key in series if is_training_state(key)]
    weights = [key for key in series if key not in state]
    weights = ["model_#.pt"] if "model_#.pt" in weights else weights
    if len(weights) != 1:
        return None
    matches, companions = series[weights[0]], [x[0] for key in state for x in series[key]]
    is_sure = any(match[2] for match in matches)
    return FoundSave("numbered", folder, [x[0] for x in matches], is_sure, companions)


def latest_of(folder: Target) -> Target | None:
    """Return the subfolder that DeepSpeed's file `latest` names."""
    try:
        blob = folder.child("latest").blob if folder.has_file("latest") else None
        if blob is None or blob.size > _MAX_TAG_BYTES:
            return None
        tag = blob.read().decode("utf-8-sig", "replace").strip()
        return folder.child(tag) if tag and tag.isprintable() else None
    except (AccessDenied, InvalidArgument, IsAFolder, NotFound):
        return None


def _probed(folder: Target) -> list[str]:
    width = folder.location._io.small_width
    found = parallel_map(lambda usual: [*_series(folder, *usual)], _USUAL_NAMES, width)
    return [name for names in found for name in names]


def _series(folder: Target, template: str, first: int) -> Iterator[str]:
    """Try ever more names side by side, until a whole round finds none."""
    numbers = range(first, first + 1)
    while names := [*dict.fromkeys(map(template.format, numbers))]:
        limits.check("shards", numbers.start, f"{folder.url}: the number of ranks")
        width = folder.location._io.small_width
        present = parallel_map(folder.has_file, names, width)
        yield from (name for name, is_there in zip(names, present, strict=True) if is_there)
        if not any(present) or "{" not in template:
            return
        count = min(max(numbers.stop, _PROBED_AT_ONCE), 4 * width) if present[-1] else 1
        numbers = range(numbers.stop, numbers.stop + count)
