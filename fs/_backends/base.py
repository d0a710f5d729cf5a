"""The interface that every storage backend implements."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from .._scheduler.io_profile import REMOTE_IO
from .._support.errors import AccessDenied, NotFound
from .blob import Blob

if TYPE_CHECKING:
    from .remote import Remote


class FileInfo(NamedTuple):
    """The name, kind, size and time of one file or folder."""

    name: str
    is_folder: bool
    size: int
    modified: float | None = None
    """The time of the last change in seconds since the epoch, if storage tells."""
    is_link: bool = False
    """Whether a listed entry is a symbolic link. The other fields describe what it points to."""


def read_only(url: str) -> AccessDenied:
    return AccessDenied(f"{url}: this kind of storage is read-only.")


class Backend(ABC):
    """A kind of storage, reached with one set of credentials. It raises only ckptlens errors.

    `path` is the backend's own name for a file and may hold secrets. `url` is the name that the
    user knows it by, and the only one that may appear in a message.

    The methods that write are called only once their preconditions have been checked, which is
    how every backend comes to give the same errors.
    """

    remote: "Remote | None" = None
    is_local = False
    io = REMOTE_IO
    is_writable = False
    has_links = False
    makes_parents = False
    """Whether writing below a missing folder succeeds, unless `auto_mkdir` says otherwise."""
    absence_errors: tuple[type[Exception], ...] = (NotFound,)
    """The errors of `stat` that a writer may take for a free name."""

    @abstractmethod
    def open(self, path: str, url: str, header_hint: int = 0) -> Blob:
        """Open the version of the file that is there now. A folder raises `IsAFolder`.

        `header_hint` is about how long the file's header is, so that one request can bring it.
        """

    @abstractmethod
    def stat(self, path: str, url: str) -> FileInfo: ...

    @abstractmethod
    def children(self, path: str, url: str) -> list[FileInfo] | None:
        """Return the entries of a folder, or None if this kind of storage cannot list."""

    def pinned(self) -> "Backend":
        """Return a view in which a name that moves, such as a branch, keeps its first meaning."""
        return self

    def real_path(self, path: str, url: str) -> str:
        """Return `path` with its symbolic links resolved, whether or not it exists."""
        return path

    def open_real(self, path: str, url: str) -> Blob:
        """Open a result of `real_path`, refusing a link that has appeared in it since."""
        return self.open(path, url)

    def is_root(self, path: str) -> bool:
        """Tell whether `path` is a whole bucket or repository, which nothing lies beside."""
        return False

    def published_sha256(self, path: str, url: str) -> str | None:
        """Return the digest that storage vouches for. An ETag is not one."""
        return None

    def refuse_unlisted(self, path: str, url: str) -> None:  # noqa: B027
        """Raise if anything lies below `path` that a walk through its listings would miss."""

    def is_link(self, path: str, url: str) -> bool:
        return False

    def identity(self, path: str, url: str) -> Hashable:
        """Return a value that is equal for all the names of one file, whatever the credentials."""
        return type(self), path

    def map(self, path: str, url: str) -> memoryview:
        return memoryview(self.open(path, url).read())

    def flush(self) -> None:  # noqa: B027
        """Forget whatever is remembered about storage."""

    def create(
        self, path: str, url: str, *, overwrite: bool, seekable: bool
    ) -> AbstractContextManager[BinaryIO]:
        """Return a file that appears at `path` only once the `with` block ends without error."""
        raise read_only(url)

    def make_folder(self, path: str, url: str) -> None:
        raise read_only(url)

    def make_parents(self, path: str, url: str) -> None:
        """Make the folder `path` and those above it, as far as a file in it needs them."""
        raise read_only(url)

    def remove_file(self, path: str, url: str) -> None:
        raise read_only(url)

    def remove_folder(self, path: str, url: str) -> None:
        """Remove a folder that was just seen to be empty."""
        raise read_only(url)

    def rename(self, path: str, url: str, new_path: str) -> bool:
        """Move a file over `new_path` in one step, or return False if that takes a copy."""
        return False

    def copy(self, path: str, url: str, new_path: str) -> bool:
        """Have storage copy a file over `new_path` in one step, or return False if it cannot."""
        return False
