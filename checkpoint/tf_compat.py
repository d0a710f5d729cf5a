"""TensorFlow's checkpoint reader, without TensorFlow, for every format and every scheme.

    from ckptlens.checkpoint import tf_compat as train    # In place of tf.train.

The results, error classes and messages are TensorFlow's. Every error is a `CkptlensError` too.
"""

import os
import re
import warnings
import weakref
from functools import cache
from typing import Any

from ..fs import (
    AccessDenied,
    CkptlensError,
    InvalidArgument,
    IsAFolder,
    Location,
    UnknownScheme,
    default_registry,
)
from ..fs._internal import printable
from ._formats.target import Target
from ._formats.tensorflow import FORMAT, messages, paths, state
from ._model.rows import TensorSpec
from ._model.variable import Variable
from ._opening.checkpoint import open_checkpoint
from ._support.errors import UnknownFormat, UnsupportedFeature
from ._support.notes import Caveat
from ._tf_compat.dtype import DType
from ._tf_compat.errors import (
    DataLossError,
    InternalError,
    NotFoundError,
    OpError,
    UnimplementedError,
    locating_error,
    opening_error,
    reading_error,
)

__all__ = [
    "CheckpointReader",
    "DType",
    "DataLossError",
    "InternalError",
    "NewCheckpointReader",
    "NotFoundError",
    "OpError",
    "UnimplementedError",
    "latest_checkpoint",
    "list_variables",
    "load_checkpoint",
    "load_variable",
    "print_tensors_in_checkpoint_file",
]

_Path = str | bytes | os.PathLike[str] | Location


class CheckpointReader:
    """A reader of any path that `open_checkpoint` takes. It needs data shards only for values."""

    def __init__(self, filepattern: _Path) -> None:
        location = _locate(filepattern)
        try:
            checkpoint = self._checkpoint = open_checkpoint(location, partial=True)
            weakref.finalize(self, checkpoint.close)
            # In other formats a missing shard takes its names with it.
            if checkpoint.problems and checkpoint.format != "tensorflow":
                raise checkpoint.problems[0]
        except CkptlensError as error:
            raise opening_error(error, location.url) from error
        self.notes = checkpoint.notes
        """What a person should know about the checkpoint. Caveats are also issued as warnings."""
        for note in self.notes:
            if isinstance(note, Caveat):
                warnings.warn(str(note), stacklevel=2)
        self._is_v1 = checkpoint.format == "tensorflow-v1"
        self._slices: dict[str, int] = checkpoint.metadata.get("slices", {}) if self._is_v1 else {}

    def has_tensor(self, tensor_str: str | bytes) -> bool:
        return _text(tensor_str) in self._checkpoint

    def get_tensor(self, tensor_str: str | bytes) -> Any:
        """Read a tensor as an array, or for rank 0 as a NumPy scalar or `bytes`."""
        name = _text(tensor_str)
        if name not in self._checkpoint:
            raise NotFoundError(
                f"{name} not found in checkpoint file"
                if self._is_v1
                else f"Key {name} not found in checkpoint"
            )
        if name in self._slices:
            error = UnimplementedError("Sliced checkpoints are not supported")
            error.add_note("ckptlens.checkpoint.open_checkpoint reads them.")
            raise error
        return _values(self._checkpoint[name])

    def get_variable_to_shape_map(self) -> dict[str, list[int]]:
        return {name: list(spec.shape) for name, spec in self._specs().items()}

    def get_variable_to_dtype_map(self) -> dict[str, DType]:
        dtype_for = cache(DType)
        return {name: dtype_for(spec.dtype) for name, spec in self._specs().items()}

    def debug_string(self) -> bytes:
        return "".join(f"{line}\n" for line in self._debug_lines()).encode(errors="replace")

    def _debug_lines(self) -> list[str]:
        dtype_for = cache(DType)
        return [
            f"{name} ({dtype_for(spec.dtype)._enum_name}) [{','.join(map(str, spec.shape))}]"
            + (f", {self._slices[name]} slices" if name in self._slices else "")
            for name, spec in self._specs().items()
        ]

    def _specs(self) -> dict[str, TensorSpec]:
        """Return each tensor's shape and dtype, in TensorFlow's order of names."""
        listing = self._checkpoint._listing
        return dict(sorted(zip(listing.names, listing.specs, strict=True)))


def NewCheckpointReader(filepattern: _Path) -> CheckpointReader:
    """Open a checkpoint, as `tf.compat.v1.train.NewCheckpointReader` does."""
    return CheckpointReader(filepattern)


def load_checkpoint(ckpt_dir_or_file: _Path) -> CheckpointReader:
    """Open a checkpoint or a folder's latest, as `tf.train.load_checkpoint` does, in any format."""
    target = Target(_locate(ckpt_dir_or_file))
    if not _is_folder(target):
        return CheckpointReader(target.location)
    if latest := _latest(ckpt_dir_or_file, "checkpoint"):
        return CheckpointReader(latest[1])
    refusal = InvalidArgument(
        f"Couldn't find 'checkpoint' file or checkpoints in given directory {target.url}"
    )
    try:
        reader = CheckpointReader(target.location)
    except OpError as error:
        if isinstance(error.__cause__, UnknownFormat | UnsupportedFeature):
            raise refusal from error.__cause__
        raise
    if reader._checkpoint.format.startswith("tensorflow"):
        refusal.add_note("NewCheckpointReader opens it, without a usable state file.")
        raise refusal
    return reader


def list_variables(ckpt_dir_or_file: _Path) -> list[tuple[str, list[int]]]:
    """Return the sorted names and shapes, as `tf.train.list_variables` does."""
    return list(load_checkpoint(ckpt_dir_or_file).get_variable_to_shape_map().items())


def load_variable(ckpt_dir_or_file: _Path, name: str) -> Any:
    """Read one tensor. A final `:0` is dropped, unless the name really has it, as in Keras HDF5."""
    reader = load_checkpoint(ckpt_dir_or_file)
    keeps_it = reader.has_tensor(name) and not reader._checkpoint.format.startswith("tensorflow")
    return reader.get_tensor(name if keeps_it else name.removesuffix(":0"))


def latest_checkpoint(checkpoint_dir: _Path, latest_filename: str | None = None) -> str | None:
    """Return the prefix that the state file names if it exists, as TensorFlow's function does.

    A state file on a mount or at a URL can only name something below its own folder.
    """
    latest = _latest(checkpoint_dir, latest_filename or "checkpoint")
    return latest[0] if latest else None


def print_tensors_in_checkpoint_file(
    file_name: _Path,
    tensor_name: str | None,
    all_tensors: bool,
    all_tensor_names: bool = False,
    count_exclude_pattern: str = "",
) -> None:
    """Print what `inspect_checkpoint` does, but raise errors and escape control characters."""
    try:
        excluding = re.compile(count_exclude_pattern)
    except re.error as error:
        raise InvalidArgument(f"{count_exclude_pattern!r} is not a pattern: {error}.") from None
    reader = CheckpointReader(file_name)
    checkpoint, specs = reader._checkpoint, reader._specs()
    if all_tensors or all_tensor_names:
        for name, spec in specs.items():
            _print_heading(name, spec)
            if all_tensors:
                opaque = _is_opaque(spec)
                print("<not convertible to a numpy dtype>" if opaque else _values(checkpoint[name]))
    elif not tensor_name:
        print(*map(printable, reader._debug_lines()), "", sep="\n")
    else:
        try:
            variable = checkpoint[tensor_name]
        except KeyError as error:
            print(printable(f"Tensor {tensor_name} not found in checkpoint"))
            raise NotFoundError(str(error)) from error
        _print_heading(tensor_name, specs[tensor_name])
        print(_values(variable))

    sizes = {name: spec.size for name, spec in specs.items()}
    if count_exclude_pattern:
        excluded = [sizes.pop(name) for name in list(sizes) if excluding.search(name)]
        print(
            f"# Excluding {len(excluded)} tensors ({sum(excluded)} params) that match "
            f"{printable(count_exclude_pattern)} when counting."
        )
    print(f"# Total number of params: {sum(sizes.values())}")
    hints = [note for note in checkpoint.notes if not isinstance(note, Caveat)]
    for note in *hints, *checkpoint.problems[:1]:
        warnings.warn(str(note), stacklevel=2)


def _print_heading(name: str, spec: TensorSpec) -> None:
    print(printable(f"tensor: {name} ({DType(spec.dtype).name}) {list(spec.shape)}"))


def _is_opaque(tensor: TensorSpec | Variable) -> bool:
    """Tell whether a tensor has no array form, as a variant has not, but records and dates have."""
    return tensor.dtype.kind == "other" and tensor.dtype.numpy.kind == "O"


def _values(variable: Variable) -> Any:
    if _is_opaque(variable):
        number = DType(variable.dtype).as_datatype_enum or variable.dtype.name
        raise InternalError(f"Tensorflow type {number} not convertible to numpy dtype.")
    try:
        values = variable.read()
    except CkptlensError as error:
        raise reading_error(error, variable) from error
    return values if values.ndim else values[()]


def _text(name: str | bytes) -> str:
    return messages.name_of(name) if isinstance(name, bytes) else name


def _locate(path: _Path) -> Location:
    if isinstance(path, Location):
        return path
    try:
        return default_registry().locate(os.fsdecode(path))
    except UnknownScheme as error:
        raise locating_error(error, os.fsdecode(path)) from error


def _is_folder(target: Target) -> bool:
    try:
        target.blob  # noqa: B018
    except CkptlensError as error:  # Opening it will report any other.
        return isinstance(error, IsAFolder)
    return False


def _latest(directory: _Path, state_name: str) -> tuple[str, Location] | None:
    """Return the latest prefix as the caller would spell it, and its location."""
    folder = Target(_locate(directory))
    given = directory.url if isinstance(directory, Location) else os.fsdecode(directory)
    try:
        file = folder.child(state_name)
        if not file.is_file:
            return None
        if state.names_nothing(file):
            raise InvalidArgument(f"Invalid checkpoint state loaded from {folder.url}")
        for recorded in state.latest_paths(file):
            if "://" in recorded or not paths.can_be_stored(recorded):
                continue
            if "://" in given:
                spelled, prefix = _joined_url(given, recorded), folder.child(recorded)
            else:
                spelled = os.path.join(given, recorded)
                prefix = Target(_locate(spelled))
            if prefix.is_file or FORMAT.redirect(prefix):
                return spelled, prefix.location
    except AccessDenied:
        return None
    except InvalidArgument:
        raise
    except CkptlensError as error:  # None would send a training job back to its first step.
        raise opening_error(error, folder.url) from error
    return None


def _joined_url(folder: str, relative: str) -> str:
    if not folder.lower().startswith(("http://", "https://")):
        return f"{folder}{'' if folder.endswith('/') else '/'}{relative}"
    from urllib.parse import quote

    path, mark, query = folder.partition("?")
    return f"{path.rstrip('/')}/{quote(relative)}{mark}{query}"
