"""What joining knows of a save, and of each rank's file."""

from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from ..._model.listing import Listing
from ..._model.rows import Row
from ..._support.errors import CUT_SHORT, CorruptCheckpoint, MissingShard, UnsupportedFeature

_MAX_NAMED = 8


class Rank(NamedTuple):
    number: int
    """The number in its file's name."""
    file: str
    listing: Listing


class Save(NamedTuple):
    """The folder that the ranks are in. It words the errors that all layouts share."""

    url: str
    is_local: bool
    checksum: Callable[[Row], int | None]
    """Return a checksum of a row's values, if that is known without reading them."""

    def foreign(self, rank: Rank, cause: str) -> CorruptCheckpoint:
        return CorruptCheckpoint(
            f"{self.url}: {rank.file!r} does not fit as rank {rank.number}: {cause}. "
            "It may be from another save."
        )

    def unsupported(self, what: str) -> UnsupportedFeature:
        return UnsupportedFeature(
            f"{self.url}: holds {what}, which cannot be joined. Each file can be opened by itself."
        )

    def check_present(
        self, numbers: Collection[int], wanted: range, name_of: Callable[[int], str]
    ) -> None:
        """Raise if a rank in `wanted` is not among `numbers`, and name its file."""
        if absent := [*islice((n for n in wanted if n not in numbers), _MAX_NAMED + 1)]:
            listed = ", ".join(map(str, absent[:_MAX_NAMED])) + " and more" * (
                len(absent) > _MAX_NAMED
            )
            which = f"rank {listed} is" if len(absent) == 1 else f"ranks {listed} are"
            raise MissingShard(
                f"{self.url}: {which} missing: there is no {name_of(absent[0])!r}. {CUT_SHORT}"
            )

    def check_agree(self, what: str, facts: Iterable[tuple[Rank, object]]) -> None:
        """Raise if the ranks differ in a fact, and blame one that differs from most."""
        alike: dict[str, list[Rank]] = {}
        for rank, fact in facts:
            alike.setdefault(str(fact), []).append(rank)
        if len(alike) > 1:
            usual, odd, *_ = sorted(alike, key=lambda fact: -len(alike[fact]))
            cause = f"{what} is {odd[:200]}, but {usual[:200]} in {alike[usual][0].file!r}"
            raise self.foreign(alike[odd][0], cause)

    def copies_differ(self, rows: Sequence[Row]) -> bool | None:
        """Tell whether rows that should be copies hold other values, or None if nothing tells."""
        checksums = set(map(self.checksum, rows))
        return None if None in checksums else len(checksums) > 1


def described(row: Row) -> str:
    return f"{row.spec.dtype} {list(row.spec.shape)}"
