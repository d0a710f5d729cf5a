"""What a backend must do. Everything else in the layer is derived from this."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from .._blob import Blob


class FileInfo(NamedTuple):
    """What storage says of one file or folder."""

    name: str
    is_folder: bool
    size: int
    modified: float | None = None
    """Seconds since the epoch, where storage tells."""


class Backend(ABC):
    """Storage with one set of credentials. It raises only ckptlens errors.

    `path` is the backend's own name for a file and may hold secrets. `url` is the name that the
    user knows it by, and the only one that may appear in a message.
    """

    is_local = False

    @abstractmethod
    def open(self, path: str, url: str) -> Blob:
        """The version of the file that is there now. A folder raises `IsAFolder`."""

    @abstractmethod
    def stat(self, path: str, url: str) -> FileInfo: ...

    @abstractmethod
    def children(self, path: str, url: str) -> list[FileInfo] | None:
        """The entries of a folder, or None if this kind of storage cannot list."""
