"""The names of the files that DeepSpeed's ZeRO saves, and what one of them tells of the others."""

import re
from collections.abc import Callable

from ..._formats.target import Target
from ..._model.listing import Listing
from ..._support.notes import Caveat

ZERO_OPTIMIZER = r"(?:bf16_)?zero_pp_rank_(\d{1,9})_mp_rank_00_optim_states\.pt"
ZERO_MODEL = r"zero_pp_rank_(\d{1,9})_mp_rank_00_model_states\.pt"
ZERO_WHOLE_MODEL = "mp_rank_00_model_states.pt"
DEEPSPEED = r".*(?:p_rank_\d+_|layer_\d+-(?:model_\d+-)?)(?:model|optim)_states\.pt"
_ANY_MODEL = r"(?:zero_pp_rank_(\d{1,9})_)?(mp_rank_\d+)_model_states\.pt"


def has_weights_in_state(path: str) -> bool:
    """Tell whether it is a ZeRO file, which has the weights among the optimizer's state."""
    return re.search(r"zero_pp_rank_\d+.*_optim_states", path) is not None


def lost_optimizer_notes(
    file: Target, listing: Listing, is_beside: Callable[[str], bool]
) -> list[str]:
    """Return a caveat if this is a ZeRO model file, without the file that has its true weights."""
    match = re.fullmatch(_ANY_MODEL, file.name)
    if not match or not any(key.startswith("param_shapes.") for key in listing.load_metadata()):
        return []
    name = f"zero_pp_rank_{match[1] or 0}_{match[2]}_optim_states.pt"
    if is_beside(f"bf16_{name}") or is_beside(name):
        return []
    message = (
        f"{file.url}: ZeRO keeps the float32 weights in its ranks' optimizer files, and "
        f"'*{name}' is missing. This file has at most the model's own copy, which may be rounded."
    )
    return [Caveat(message)]


def stated_ranks(before: str, rank: int, listing: Listing) -> int | None:
    """Return how many ranks a ZeRO file says there are, if they are several.

    `before` is its path up to the number `rank`.
    """
    if not before.endswith("zero_pp_rank_"):
        return None
    metadata = listing.load_metadata()
    stated = metadata.get("optimizer_state_dict.partition_count", metadata.get("dp_world_size"))
    counts = stated if isinstance(stated, list | tuple) else [stated]
    total = max((count for count in counts if type(count) is int), default=0)
    return total if total > max(rank, 1) else None
