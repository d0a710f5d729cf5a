"""The errors of the checkpoint layer."""

import struct
import zlib
from collections.abc import Iterable
from types import TracebackType
from typing import Any

from ...fs import CkptlensError, InvalidArgument, LimitExceeded, NotFound, OutOfRange, limits
from ...fs._internal import CUT_SHORT as CUT_SHORT
from ...fs._internal import ChecksumMismatch as ChecksumMismatch
from ...fs._internal import CorruptCheckpoint as CorruptCheckpoint
from ...fs._internal import CutShort as CutShort
from ...fs._internal import UnsupportedFeature as UnsupportedFeature
from ...fs._internal import check_checksum as check_checksum
from .notes import Caveat


class UnknownFormat(CkptlensError):
    """What is at the path is not a checkpoint, or not one that can be told from its neighbours."""

    code = "unknown_format"


class NoSingleCheckpoint(UnknownFormat):
    """The path is a folder with no checkpoint in it, or with several. It is private."""


class OtherKind(UnknownFormat):
    """The file's signature names a kind that is not read, so it may be sound. It is private."""


class Incomplete(CkptlensError):
    """A strict operation met a caveat, so its result would not cover all that was asked about."""

    code = "incomplete"

    def __init__(self, notes: Iterable[str], result: Any = None) -> None:
        self.notes = list(notes)
        self.result = result
        """What the operation found in the rest, if it got that far."""
        super().__init__(self.notes)

    def __str__(self) -> str:
        caveats = [note for note in self.notes if isinstance(note, Caveat)]
        return f"Strict, and not everything was examined. {' '.join(caveats)}"


class NothingAtPath(NotFound):
    """The path that was given names nothing, as opposed to a part being missing. It is private."""


class MissingShard(NotFound):
    """The checkpoint lacks the file at `url`. It is private."""

    url = ""


class InvalidSlice(InvalidArgument, IndexError):
    """An index is malformed, or does not fit the variable's shape."""

    code = "invalid_slice"


class UnknownVariable(CkptlensError, KeyError):
    """The checkpoint has no variable of that name."""

    code = "unknown_variable"

    def __init__(self, message: str, near_names: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.near_names = list(near_names)

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would show the message's repr.


class Malformed(ValueError):
    """A check on stored bytes failed, in code that does not know which file they are from.

    Its message is only the cause. `parsing` makes it a `CorruptCheckpoint` that names the file.
    """


_BAD_BYTES = (EOFError, UnicodeError, struct.error, zlib.error)
"""How the standard library's decoders say that their input is malformed."""
_LIKELY_BUGS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
"""What a missing check leads to. The tests empty this, so that no built-in format relies on it."""


class parsing:
    """A context in which an error that malformed bytes cause becomes one of ours.

    It is a safety net for users and plugins. A built-in format checks what it reads, and raises
    an error that explains the damage.
    """

    __slots__ = ("_name", "_url")

    def __init__(self, url: str, name: str | None = None) -> None:
        self._url = url
        self._name = name

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is None:
            return
        if isinstance(error, OutOfRange):
            raise CutShort(str(error)) from error
        if isinstance(error, CkptlensError):
            return
        what = f"{self._url}: " + ("its metadata" if self._name is None else repr(self._name))
        if isinstance(error, Malformed):
            raise CorruptCheckpoint(f"{what} is malformed: {error}.") from None
        if isinstance(error, RecursionError):
            raise limits.exceeded("nesting", f"{what} is nested too deeply") from None
        if isinstance(error, MemoryError):
            raise LimitExceeded(f"{what} does not fit in memory.") from None
        if isinstance(error, _BAD_BYTES + _LIKELY_BUGS):
            symptom = f"{type(error).__name__}: {error}"[:200]
            raise CorruptCheckpoint(f"{what} is malformed ({symptom}).") from error
