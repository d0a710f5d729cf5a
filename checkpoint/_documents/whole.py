"""Says where the whole model is, for a file that is one shard or one rank's share of it."""

from .._opening.checkpoint import Checkpoint
from .._support.notes import Part
from .._support.shard_names import shard_name


def whole_of(checkpoint: Checkpoint) -> str | None:
    """Return the path that would open all the parts, going by names. It is not looked at."""
    memberships = (note.membership for note in checkpoint.notes if isinstance(note, Part))
    if not (membership := next(filter(None, memberships), None)):
        return None
    file = checkpoint._opening.entry
    if checkpoint.format == "gguf":
        split = shard_name(file.name)
        return file.sibling(split.sibling(1)).url if split and split.number != 1 else None
    folder = membership.whole.split("/")[-2]
    has_a_folder_each = "#" in folder and folder != file.parent.name  # As `mp_rank_#` does.
    return (file.parent.parent if has_a_folder_each else file.parent).url
