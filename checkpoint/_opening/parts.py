"""Notices that a file which opens by itself is one shard, or one rank's share, of a model."""

import re

from ...fs import AccessDenied, CkptlensError
from .._formats.target import Target
from .._model.listing import Listing
from .._support.file_roles import is_training_state
from .._support.notes import Caveat, Membership, Part
from .._support.shard_names import shard_name

_CLUES = ("-of-", "rank", "consolidated.", ".weights.h5", "model_states")
_DCP_SHARD = r"shard-(\d{1,9})-model\.safetensors"
_KERAS_SHARD = r"(.*)_(\d{5})\.weights\.h5"
_WORLD = r"world_size_(\d{1,9})_rank_(\d{1,9})"
# Only a distributed save has these names. "rank" alone may be an adapter's, as in lora_rank_8.
_SURE_RANK = r"(?:(?:[mtp]|exp)p_rank_|consolidated\.|layer_(?=\d+-model_)|\d-model_)(\d{1,9})"
_JOINED = rf"{_WORLD}|zero_pp_rank_|^consolidated\.|^shard-"
_ZERO_MODEL = r"(?:zero_pp_rank_(\d{1,9})_)?(mp_rank_\d+)_model_states\.pt"
_LATER_RANKS = (1, 2, 3, 7)
_ANY_RANK = rf"{_SURE_RANK}|rank[-_]?(\d{{1,9}})"


def is_of_a_rank(name: str) -> bool:
    """Tell whether a file is named as a rank's is, or as the training state beside them is."""
    return bool(re.search(r"(rank[-_]?|consolidated\.|shard-)\d", name)) or is_training_state(name)


def part_notes(file: Target, listing: Listing) -> list[str]:
    """Return a caveat if `listing`, which was read from `file` alone, is only a part."""
    if len(listing.files) != 1 or any(getattr(x, "membership", None) for x in listing.notes):
        return []
    path = f"{file.parent.name}/{file.name}"
    if not any(map(path.__contains__, _CLUES)) or not file.is_file:  # Most need no patterns.
        return []
    found = _shard(file) or _rank(file, path, listing)
    lost = _lost_optimizer_notes(file, listing)
    if found is None:
        return lost
    what, membership = found
    hint = " A folder with every rank's opens whole." * bool(re.search(_JOINED, file.name))
    note = Part(f"{file.url}: this is {what}, so it holds only a part of the model.{hint}")
    note.membership = membership
    return [note, *lost]


def _lost_optimizer_notes(file: Target, listing: Listing) -> list[str]:
    """Return a caveat if this is a ZeRO model file, without the file that has its true weights."""
    match = re.fullmatch(_ZERO_MODEL, file.name)
    if not match or not any(key.startswith("param_shapes.") for key in listing.load_metadata()):
        return []
    name = f"zero_pp_rank_{match[1] or 0}_{match[2]}_optim_states.pt"
    if _exists(file, f"bf16_{name}") or _exists(file, name):
        return []
    message = (
        f"{file.url}: ZeRO keeps the float32 weights in its ranks' optimizer files, and "
        f"'*{name}' is missing. This file has at most the model's own copy, which may be rounded."
    )
    return [Caveat(message)]


def _zero_ranks(listing: Listing, rank: int) -> int | None:
    """Return how many ranks a ZeRO file says there are, if they are several."""
    metadata = listing.load_metadata()
    stated = metadata.get("optimizer_state_dict.partition_count", metadata.get("dp_world_size"))
    counts = stated if isinstance(stated, list | tuple) else [stated]
    total = max((count for count in counts if type(count) is int), default=0)
    return total if total > max(rank, 1) else None


def _shard(file: Target) -> tuple[str, Membership] | None:
    name, folder = file.name, file.parent.url
    shard = shard_name(name)
    if shard and (match := re.match(_DCP_SHARD, shard.stem + shard.ending)):
        whole = f"{folder}/shard-#{name[match.end(1) :]}"
        return f"a file of rank {int(match[1]):,}", Membership(whole, int(match[1]) - 1, None)
    if shard and shard.is_one_of_several:
        number, total, whole = shard.number, shard.total, f"{folder}/{shard.sibling('#')}"
        # Some tools count their shards from 0, and then the last place is the one left free.
        return f"shard {number:,} of {total:,}", Membership(whole, (number - 1) % total, total)
    if (match := re.fullmatch(_KERAS_SHARD, name)) and _exists(file, f"{match[1]}.weights.json"):
        what = f"a shard of {match[1]}.weights.json"
        return what, Membership(f"{folder}/{match[1]}", int(match[2]), None)
    return None


def _rank(file: Target, path: str, listing: Listing) -> tuple[str, Membership] | None:
    from .._views.ranks.llama import llama_ranks

    def whole(match: re.Match[str], group: int) -> str:
        return f"{file.parent.parent.url}/{path[: match.start(group)]}#{path[match.end(group) :]}"

    if match := re.search(_WORLD, path):
        total, rank = map(int, match.groups())
        what = f"the file of rank {rank:,} of {total:,}"
        return (what, Membership(whole(match, 2), rank, total)) if total > 1 else None
    for match in re.finditer(_ANY_RANK, path):
        group = 1 if match[1] else 2
        rank = int(match[group])
        ranks = llama_ranks(listing) if "consolidated." in match[0] else None
        if path[: match.start(group)].endswith("zero_pp_rank_"):
            ranks = _zero_ranks(listing, rank)
        if (rank and match[1]) or ranks or _has_peer(file, path, match.span(group), bool(match[1])):
            what = f"the file of rank {rank:,} of {ranks or 'several'}"
            return what, Membership(whole(match, group), rank, ranks)
    return None


def _has_peer(file: Target, path: str, span: tuple[int, int], is_sure: bool) -> bool:
    """Tell whether another rank's file is there, whose path differs in the number at `span`."""
    before, digits, after = path[: span[0]], path[slice(*span)], path[span[1] :]
    width = len(digits) if digits.startswith("0") else 1
    # Rank 0 is known by a later rank, of which some may be lost, and any other by rank 0.
    peers = [0] if int(digits) else _LATER_RANKS if is_sure else [1]
    return any(_exists(file, f"{before}{rank:0{width}}{after}") for rank in peers)


def _exists(file: Target, path: str) -> bool:
    """Tell whether there is a file beside `file`, or at `folder/name` beside its folder."""
    folder, _, name = path.rpartition("/")
    try:
        parent = file.parent if folder in ("", file.parent.name) else file.parent.sibling(folder)
        return parent.child(name).is_file
    except AccessDenied:  # So says a bucket that hides its listing, or a signed address.
        return False
    except CkptlensError:
        return True  # Storage would not say, so the file must not pass for the whole.
