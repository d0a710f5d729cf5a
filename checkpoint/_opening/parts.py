"""Notices that a file which opens by itself is one shard, or one rank's share, of a model."""

import re

from ...fs import AccessDenied, CkptlensError
from .._formats.target import Target
from .._model.listing import Listing
from .._support.file_roles import is_training_state
from .._support.notes import Membership, Part

_CLUES = ("-of-", "rank", "consolidated.", ".weights.h5", "model_states")
_KERAS_SHARD = r"(.*)_(\d{5})\.weights\.h5"
_WORLD = r"world_size_(\d{1,9})_rank_(\d{1,9})"
# Only a distributed save has these names. "rank" alone may be an adapter's, as in lora_rank_8.
_SURE_RANK = r"(?:(?:[mtp]|exp)p_rank_|consolidated\.|layer_(?=\d+-model_)|\d-model_)(\d{1,9})"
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
    from .ranks.finding import is_joined_by_folder
    from .ranks.zero_files import lost_optimizer_notes

    found = _shard(file) or _rank(file, path, listing)
    lost = lost_optimizer_notes(file, listing, lambda name: _exists(file, name))
    if found is None:
        return lost
    what, membership = found
    hint = " A folder with every rank's opens whole." * is_joined_by_folder(file.name)
    note = Part(f"{file.url}: this is {what}, so it holds only a part of the model.{hint}")
    note.membership = membership
    return [note, *lost]


def _shard(file: Target) -> tuple[str, Membership] | None:
    from .._support.shard_names import shard_name
    from .ranks.finding import DCP_SHARD

    name, folder = file.name, file.parent.url
    if match := re.match(DCP_SHARD, name):
        whole = f"{folder}/shard-#{name[match.end(1) :]}"
        return f"a file of rank {int(match[1]):,}", Membership(whole, int(match[1]) - 1, None)
    if (shard := shard_name(name)) and shard.is_one_of_several:
        number, total, whole = shard.number, shard.total, f"{folder}/{shard.sibling('#')}"
        # Some tools count their shards from 0, and then the last place is the one left free.
        return f"shard {number:,} of {total:,}", Membership(whole, (number - 1) % total, total)
    if (match := re.fullmatch(_KERAS_SHARD, name)) and _exists(file, f"{match[1]}.weights.json"):
        what = f"a shard of {match[1]}.weights.json"
        return what, Membership(f"{folder}/{match[1]}", int(match[2]), None)
    return None


def _rank(file: Target, path: str, listing: Listing) -> tuple[str, Membership] | None:
    from .._views.ranks.llama import llama_ranks
    from .ranks.zero_files import stated_ranks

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
        ranks = ranks or stated_ranks(path[: match.start(group)], rank, listing)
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
