"""How the setting `memory` is shared out among a worker's caches and budgets."""

from typing import NamedTuple

DEFAULT_MEMORY = 1 << 30
LEAST_MEMORY = 64 << 20
DOWNLOAD_BYTES = 8 << 20
"""What one download holds: the chunk that it is sending."""


class Shares(NamedTuple):
    """What each use of memory gets, under the name that it has in the metrics."""

    blocks: int
    checkpoints: int
    decoded: int
    replies: int
    folders: int
    in_flight: int
    sending: int
    downloads: int


# In 32nds. The other seven are for temporaries, and for memory that is freed but not returned.
_PARTS = Shares(
    blocks=8, checkpoints=4, decoded=3, replies=1, folders=1, in_flight=2, sending=2, downloads=4
)


def shares_of(memory: int) -> Shares:
    return Shares(*(memory * parts // 32 for parts in _PARTS))
