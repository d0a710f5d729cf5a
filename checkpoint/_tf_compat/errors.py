"""TensorFlow's error classes and wording, for programs that catch the one or match the other.

Each error is raised from the one of ours that it stands for, which has the fuller story.
"""

import re
from typing import ClassVar

from ...fs import CkptlensError, NotFound, UnknownScheme
from ...fs._internal import redact, split_scheme
from .._model.variable import Variable
from .._support.errors import (
    ChecksumMismatch,
    CorruptCheckpoint,
    MissingShard,
    NothingAtPath,
    UnknownFormat,
    UnsupportedFeature,
)

_NO_READER = "Unsuccessful TensorSliceReader constructor: Failed to"
_DATA_SHARD = r"(?s)(.*)\.data-(\d+)-of-\d+"


class OpError(CkptlensError):
    """The base of the errors that TensorFlow's reader raises, like `tf.errors.OpError`."""

    error_code: ClassVar[int] = 2
    node_def = op = None

    @property
    def message(self) -> str:
        return str(self)


class NotFoundError(OpError):
    """There is no such checkpoint, or no such tensor in it."""

    code, error_code = NotFound.code, 5


class UnimplementedError(OpError):
    """The checkpoint uses something that the reader does not support."""

    code, error_code = UnsupportedFeature.code, 12


class InternalError(OpError):
    """The tensor has no array form."""

    code, error_code = UnsupportedFeature.code, 13


class DataLossError(OpError):
    """The file is damaged, or is not a checkpoint."""

    code, error_code = CorruptCheckpoint.code, 15


def locating_error(error: UnknownScheme, uri: str) -> UnknownScheme:
    shown = redact(uri)
    return UnknownScheme(
        f"{_NO_READER} get matching files on {shown}: UNIMPLEMENTED: File system scheme "
        f"{split_scheme(uri)[0]!r} not implemented (file: {shown!r}). {error}"
    )


def opening_error(error: CkptlensError, url: str) -> OpError:
    if isinstance(error, NotFound):
        cause = "" if isinstance(error, NothingAtPath) else f" ({error})"
        return NotFoundError(f"{_NO_READER} find any matching files for {url}{cause}")
    if isinstance(error, UnknownFormat | CorruptCheckpoint):
        kind = "not an sstable (bad magic number): " if isinstance(error, UnknownFormat) else ""
        return DataLossError(f"Unable to open table file {url}: DATA_LOSS: {kind}{error}")
    return _general(error)


def reading_error(error: CkptlensError, variable: Variable) -> OpError:
    if isinstance(error, MissingShard):
        return OpError(f"{error.url}; No such file or directory")
    if isinstance(error, ChecksumMismatch) and (shard := re.match(_DATA_SHARD, error.url)):
        return OpError(
            f"TensorBundle at {shard[1]} shard {int(shard[2])} ({variable.nbytes} bytes): "
            f"Checksum does not match: stored {error.stored:08} vs. calculated on the "
            f"restored bytes {error.computed:08}"
        )
    return _general(error)


def _general(error: CkptlensError) -> OpError:
    return (UnimplementedError if isinstance(error, UnsupportedFeature) else OpError)(str(error))
