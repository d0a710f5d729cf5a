"""The key under which both tiers of the block cache keep a file's bytes."""

from typing import NamedTuple


class FileVersion(NamedTuple):
    """The identity of one version of a remote file. Equal versions have equal bytes."""

    namespace: str
    """A digest of the storage and the credentials that it is read with."""
    path: str
    signature: str
    size: int
    reusable: bool = True
    """Whether a later open can arrive at this version again. If not, it stays off the disk."""
