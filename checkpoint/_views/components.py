"""Takes a view of each component of a pipeline, as the model that it is by itself."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from .._model.listing import Listing


def by_component(listing: Listing, view: Callable[[Listing, str], Listing]) -> Listing:
    """Join what `view` makes of each component's rows, without their prefix, and its name."""
    rows: dict[str, list[int]] = defaultdict(list)
    for number, name in enumerate(listing.names):
        rows[name.partition(".")[0]].append(number)
    whole_metadata = cache(listing.load_metadata)

    def metadata_of(prefix: str) -> dict[str, Any]:
        items = whole_metadata().items()
        return {key.removeprefix(prefix): value for key, value in items if key.startswith(prefix)}

    parts = [listing.take([]).replace(metadata=None)]
    for component, numbers in rows.items():
        prefix, own = f"{component}.", listing.take(numbers)
        alone = Listing(
            [name.removeprefix(prefix) for name in own.names],
            own.specs,
            own.places,
            own.offsets,
            metadata=partial(metadata_of, prefix),
            format=listing.format,
            origin=listing.origin,
        )
        viewed = view(alone, component).prefixed(prefix)
        parts.append(viewed.replace(steps=[f"{component}: {step}" for step in viewed.steps]))
    return Listing.join(parts).replace(origin=listing.origin)
