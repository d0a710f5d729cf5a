"""The registry turns a URI into a location on some backend."""

import os
from collections.abc import Mapping
from functools import cache

from ._backends.local import LocalBackend
from ._blob import Blob
from ._errors import UnknownScheme
from ._location import Location


class Registry:
    def __init__(self) -> None:
        self._local = LocalBackend()

    def locate(
        self, uri: str | os.PathLike[str], storage_options: Mapping[str, object] | None = None
    ) -> Location:
        """Where `uri` points. Storage is not asked whether anything is there."""
        text = os.fspath(uri)
        if "://" in text:
            raise UnknownScheme(f"{text}: unknown scheme.")
        return Location(self._local, os.path.abspath(text), text)

    def open(self, uri: str | os.PathLike[str]) -> Blob:
        """The version of the file that is at `uri` now."""
        return self.locate(uri).open()


@cache
def default_registry() -> Registry:
    """The registry that is used wherever none is given."""
    return Registry()
