"""What a view may know of a checkpoint besides its listing."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from ...fs._internal import cached_property
from .._model.listing import Listing


class Context:
    """The documents that lie beside a checkpoint's weights. Each is read when first asked for."""

    def __init__(self, url: str, read_json: Callable[[str], Any]) -> None:
        self.url = url
        self.read_json = cache(read_json)
        """Return the JSON file of that name beside the weights, or None if there is none."""

    @cached_property
    def config(self) -> Mapping[str, Any]:
        """The model's config.json, which is empty if it has none."""
        config = self.read_json("config.json")
        return config if isinstance(config, dict) else {}


class GaveStateDict(str):
    """A step after which the rows are a state dict, whatever the metadata says of training."""


View = Callable[[Listing, Context], Listing]
"""A function that rewrites the rows that it recognises, and otherwise returns the listing itself.

One that changes anything says so with `Listing.with_step`. One that recognises a layout which it
cannot interpret raises `UnsupportedFeature`, and never guesses.
"""
