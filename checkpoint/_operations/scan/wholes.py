"""Finds the files that a pipeline or an Ollama manifest names, so that a scan counts them once."""

from collections.abc import Iterable

from ....fs import CkptlensError, Location, StorageError
from ..._formats.base import list_with
from ..._formats.catalog import format_named
from ..._formats.target import Target
from ..._support.errors import parsing


def parts_of(location: Location, format: str | None) -> Iterable[str]:
    """Return the URLs of the files in other folders that this checkpoint is made of, if whole."""
    if format not in ("diffusers", "ollama"):
        return ()
    try:
        with parsing(location.url):
            listing = list_with(format_named(format), Target(location))
    except StorageError:
        raise
    except CkptlensError:
        return ()  # Its own row will say what is wrong, and its parts keep theirs.
    listing.close()
    return () if listing.problems else listing.files.keys() - {location.url}
