"""Opens the parts of a checkpoint that is stored in several files: shards, splits or items."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from ...fs import CkptlensError, NotFound, StorageError
from ...fs._internal import parallel_map
from .._model.listing import Listing
from .._support.errors import CUT_SHORT, parsing
from .target import Target

Part = TypeVar("Part")


def open_parts(
    whole: Target,
    parts: Sequence[Part],
    locate: Callable[[Part], Target],
    open_part: Callable[[Part, Target], Listing],
    noun: str | None = None,
) -> list[Listing]:
    """Open each part side by side, and return listings for `Listing.join`.

    A part that is missing or damaged gives a listing with that problem and nothing else, so that
    `partial=True` sees the rest. With a `noun`, such as "shard", a missing part is called that.
    """
    opened: list[Listing] = []

    def open_one(part: Part) -> Listing:
        target = locate(part)
        try:
            with parsing(target.url):
                opened.append(listing := open_part(part, target))
        except StorageError:
            raise  # It says nothing about the checkpoint.
        except CkptlensError as error:
            if noun and isinstance(error, NotFound):
                name = part if isinstance(part, str) else target.name
                error = NotFound(f"{whole.url}: the {noun} {name!r} is missing. {CUT_SHORT}")
            return Listing(problems=[error])
        return listing

    try:
        return parallel_map(open_one, parts, whole.location._io.small_width)
    except BaseException:
        Listing.join(opened).close()
        raise
