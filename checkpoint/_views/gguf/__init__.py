"""Gives GGUF's tensors the names and the layout that they had in the model that was converted."""

from ..._model.listing import Listing
from ..context import Context


def as_source_model(listing: Listing, context: Context) -> Listing:
    if listing.format != "gguf":
        return listing
    from .restoring import restored

    return restored(listing, context.url)
