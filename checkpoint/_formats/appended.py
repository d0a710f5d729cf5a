"""Lists a file to which several objects were saved, one after another, as one checkpoint."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn

from ...fs import Blob, CkptlensError, LimitExceeded, limits
from .._model.listing import Check, Listing
from .._model.rows import Row
from .._support.errors import CorruptCheckpoint, UnsupportedFeature, parsing
from .._support.names import unique_name
from .._support.notes import Caveat, Loss, unexplained_bytes


class Listed(NamedTuple):
    """One object's listing, and where in the file the object ends."""

    listing: Listing
    end: int


def list_appended(blob: Blob, first: Listed, list_at: Callable[[int], Listed | None]) -> Listing:
    """List `first` and all that follows it. `list_at` gives None where no object starts.

    A later object that cannot be read hides none before it, as a writer may still be adding it.
    """
    parts, end, most = [first.listing], first.end, limits.shards
    notes: list[str] = []
    checks = []
    while end < blob.size:
        try:
            if len(parts) >= most:
                raise limits.exceeded("shards", f"{blob.url}: has yet more objects in it")
            with parsing(blob.url):
                listed = list_at(end)
            if listed and listed.listing.problems:
                raise listed.listing.problems[0]
        except (CorruptCheckpoint, LimitExceeded, UnsupportedFeature) as error:
            if not any(parts):
                raise
            is_damage = isinstance(error, CorruptCheckpoint)
            message = f"{error} So nothing from byte {end:,} on is listed."
            notes.append(Loss(message) if is_damage else Caveat(message))
            checks += [Check(f"object {len(parts) + 1}", partial(_fail, error))] * is_damage
            break
        if listed is None:
            notes += unexplained_bytes(blob.url, blob.size - end, "follow the last object")
            break
        parts.append(listed.listing)
        end = listed.end
    if len(parts) > 1:
        notes.append(
            f"It holds {len(parts):,} objects, saved one after another. A name that comes again "
            "gets #2, #3 and so on."
        )
    whole = merged(parts)
    return whole.replace(notes=[*whole.notes, *notes], checks=[*whole.checks, *checks])


def merged(parts: Sequence[Listing]) -> Listing:
    """Join listings of one file. A name or a key that is taken gets `#2`, `#3` and so on."""
    if len(parts) == 1:
        return parts[0]
    rows: dict[str, Row] = {}
    metadata: dict[str, Any] = {}
    named: set[str] = set()
    for number, part in enumerate(parts):
        for row in part:
            name, traits = unique_name(row.name, rows), row.spec.traits
            rows[name] = row._replace(name=name)
            if traits.tie is not None:  # Two objects can use one name for different ties.
                rows[name] = rows[name].with_traits(traits._replace(tie=(number, traits.tie)))
        for key, value in part.load_metadata().items():
            if key == "pickle_globals":
                named.update(value)
            if key not in ("pickle_globals", "pytorch_layout") or key not in metadata:
                metadata[unique_name(key, metadata)] = value
    if named:
        metadata["pickle_globals"] = sorted(named)
    return Listing.join(parts).with_rows(rows.values()).replace(metadata=metadata)


def _fail(error: CkptlensError) -> NoReturn:
    raise error
