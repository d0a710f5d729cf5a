"""How a kind of storage likes to be read. Backends, locations and blobs each state theirs."""

import os
from collections.abc import Iterable
from typing import NamedTuple

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class IoProfile(NamedTuple):
    """The widths and sizes that callers go by, so that none has to ask where a file is."""

    small_width: int
    """How many opens, listings and small reads are worth making at once."""
    bulk_width: int
    """How many large reads are worth making at once."""
    max_gap: int
    """A hole of this many bytes takes about as long to fetch as one more request does to make."""


# A small local read is all interpreter time, which threads do not share out. A large one is a copy
# from the page cache, so threads beyond the cores only compete.
LOCAL_IO = IoProfile(small_width=1, bulk_width=min(CORES, 8), max_gap=32 << 10)
# Object stores limit each connection, not each client.
REMOTE_IO = IoProfile(small_width=32, bulk_width=32, max_gap=128 << 10)


def slowest_io(profiles: Iterable[IoProfile]) -> IoProfile:
    """Return the profile to go by when several kinds of storage are read together."""
    return max(profiles, key=lambda io: io.small_width)
