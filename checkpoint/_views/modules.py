"""Gives the tensors of pickled modules the names that `state_dict()` gives them."""

from collections import Counter

from .._model.listing import Listing
from .context import Context


def state_dict_named(listing: Listing, context: Context) -> Listing:
    """Rename the rows whose traits say so, and drop those that no `state_dict()` has."""
    if not any(spec.traits.state_dict_name for spec in listing.spec_counts()):
        return listing
    names: list[str | None] = []
    for name, spec in zip(listing.names, listing.specs, strict=True):
        stored, own = spec.traits.state_dict_name or (name, name)
        before, _, after = name.rpartition(stored) if stored else (name, "", "")
        names.append(None if own is None else before + own + after)
    # Objects that would share a name keep their stored ones, which tell them apart.
    uses = Counter(names)
    renamed = [
        new if new is not None and uses[new] == 1 else old
        for old, new in zip(listing.names, names, strict=True)
    ]
    kept = listing.replace(names=renamed).where(name is not None for name in names)
    left_out = len(listing) - len(kept)
    step = "gave tensors their state_dict() names"
    return kept.with_step(f"{step}, and left out {left_out:,} that have none" if left_out else step)
