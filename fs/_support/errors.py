"""The errors of the storage layer. The class is for programs, the message for people."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar

CUT_SHORT = "An upload or download may have stopped early."


class CkptlensError(Exception):
    """The base of every error that ckptlens raises on purpose."""

    code: ClassVar[str] = "error"
    """A stable name for the kind of error, as it appears in JSON."""


class InvalidArgument(CkptlensError, ValueError):
    """The request itself makes no sense, whatever is in storage."""

    code = "invalid_argument"


class UnknownScheme(CkptlensError, ValueError):
    """No mount or backend answers to the scheme of a URI."""

    code = "unknown_scheme"


class NotFound(CkptlensError, FileNotFoundError):
    """Storage says that nothing is there."""

    code = "not_found"


class AccessDenied(CkptlensError, PermissionError):
    """Storage refused, the mount is read-only, or the path leaves its mount."""

    code = "access_denied"


class AlreadyExists(CkptlensError, FileExistsError):
    """Something is already at the path that was to be created."""

    code = "already_exists"


class FailedPrecondition(CkptlensError, OSError):
    """The path is not in the state that the operation needs, such as an empty folder."""

    code = "failed_precondition"


class IsAFolder(FailedPrecondition, IsADirectoryError):
    """A file was wanted and a folder is there."""

    code = "is_a_folder"


class NotAFolder(FailedPrecondition, NotADirectoryError):
    """A folder was wanted, perhaps midway along the path, and a file is there."""

    code = "not_a_folder"


class OutOfRange(CkptlensError, EOFError):
    """A read asked for bytes that the file does not have."""

    code = "out_of_range"


class StorageError(CkptlensError, OSError):
    """Storage failed, or gave an answer that cannot be trusted."""

    code = "storage_error"


class FileChanged(StorageError):
    """The file was replaced or removed while open. Opening it again reads the new version."""

    code = "file_changed"


class NoRoom(StorageError):
    """A temporary copy could not be written, which says nothing of the source. It is private."""


class LimitExceeded(CkptlensError):
    """The input is past one of the adjustable limits, which the message names."""

    code = "limit_exceeded"


class CorruptCheckpoint(CkptlensError):
    """The checkpoint contradicts itself or its format."""

    code = "corrupt_checkpoint"


class CutShort(CorruptCheckpoint):
    """A file ends before something that it should hold. It is private."""

    def __str__(self) -> str:
        return f"{self.args[0]} {CUT_SHORT}"


class ChecksumMismatch(CorruptCheckpoint):
    """A checksum failed. It is private, and keeps the facts for `tf_compat` to word."""

    def __init__(self, message: str, url: str = "", stored: int = 0, computed: int = 0) -> None:
        super().__init__(message)
        self.url, self.stored, self.computed = url, stored, computed


class UnsupportedFeature(CkptlensError):
    """The checkpoint may be sound, but uses something that ckptlens does not read."""

    code = "unsupported_feature"


def check_checksum(stored: int, computed: int, algorithm: str, what: str, url: str = "") -> None:
    """Raise if two checksums differ. `what` names the file and the thing that they are of."""
    if stored != computed:
        message = (
            f"{what} fails its {algorithm} checksum: stored {stored:#010x}, "
            f"computed {computed:#010x}. The bytes are damaged."
        )
        raise ChecksumMismatch(message, url, stored, computed)


def file_changed(url: str) -> FileChanged:
    return FileChanged(f"{url}: the file changed while it was open. Open it again.")


def local_error(error: OSError, url: str) -> CkptlensError:
    """Return our error for one from the operating system, without the path that it names."""
    # Windows calls a name with `*` or `?` invalid (123), where others say that it is not there.
    if isinstance(error, FileNotFoundError) or getattr(error, "winerror", None) == 123:
        return NotFound(f"{url}: no such file or folder.")
    if isinstance(error, NotADirectoryError):
        return NotAFolder(f"{url}: a file is where a folder is needed.")
    if isinstance(error, IsADirectoryError):
        return IsAFolder(f"{url}: is a folder.")
    if isinstance(error, FileExistsError):
        return AlreadyExists(f"{url}: already exists.")
    if isinstance(error, PermissionError) or error.errno == errno.EROFS:
        return AccessDenied(f"{url}: permission denied.")
    if error.errno == errno.ENOTEMPTY:
        return FailedPrecondition(f"{url}: the folder is not empty.")
    if error.errno == errno.ELOOP:
        return FailedPrecondition(f"{url}: its symbolic links form a loop.")
    if error.errno == errno.ENAMETOOLONG:
        return InvalidArgument(f"{url}: the name is too long.")
    return StorageError(f"{url}: {error.strerror or type(error).__name__}.")


@contextmanager
def translated(url: str) -> Iterator[None]:
    try:
        yield
    except CkptlensError:
        raise
    except OSError as error:
        raise local_error(error, url) from None
    except ValueError:
        raise InvalidArgument(f"{url!r} is not a valid path.") from None
