"""Holds the listing of every format, plugins included, to the same rules and limits."""

from ...fs import limits
from .._model.listing import Listing
from .._support.errors import CorruptCheckpoint
from .._support.order import natural_order

_MAX_DIMENSION = 2**63 - 1
_BYTES_TO_SORT_A_CHARACTER = 32


def validated(listing: Listing) -> Listing:
    """Return the listing in natural order, or raise if it is senseless or past a limit."""
    url, names, specs = listing.origin.url, listing.names, listing.spec_counts()
    limits.check("variables", len(names), f"{url}: the number of variables")
    rank = max((len(spec.shape) for spec in specs), default=0)
    limits.check("rank", rank, f"{url}: the rank of a variable")
    for spec in specs:
        for size in spec.shape:
            if type(size) is not int or not 0 <= size <= _MAX_DIMENSION:
                name = names[listing.specs.index(spec)]
                raise CorruptCheckpoint(f"{url}: {name!r} has a dimension of {size!r}.")
    # Names that share their beginnings are stored once, and can be far longer than the files.
    sorting = _BYTES_TO_SORT_A_CHARACTER * sum(map(len, names))
    limits.check_expansion(sorting, listing.origin.stored_bytes, f"{url}: its names, once sorted,")
    if not isinstance(order := natural_order(names), range):
        listing.check_names_differ(f"{url}:")
    return listing.take(order)
