"""The operations that change storage.

Each checks its preconditions here, from what `stat` says, so that every backend refuses the same
things with the same errors. They are the ones that TensorFlow's filesystem suite pins.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, BinaryIO

from .._backends.base import Backend, FileInfo, read_only
from .._backends.blob import Blob
from .._scheduler.io_profile import IoProfile
from .._scheduler.parallel import parallel_each
from .._support.errors import (
    AccessDenied,
    AlreadyExists,
    CkptlensError,
    FailedPrecondition,
    InvalidArgument,
    IsAFolder,
    NotAFolder,
    NotFound,
)

if TYPE_CHECKING:
    from .location import CopyProgress, Location

_COPY_PART_BYTES = 4 << 20
_MAX_COPY_PARTS = 8
_MAX_REMOVALS = 16


def require_writable(location: Location) -> None:
    if not location._root.backend.is_writable:
        raise read_only(location.url)
    if not location.is_writable:
        raise AccessDenied(
            f"{location.url}: the mount is read-only. "
            "Mount it with writable=True, or with writable = true in the config file."
        )


@contextmanager
def _changing(location: Location) -> Iterator[Backend]:
    """Check that a location is writable, and forget cached metadata before and after a change."""
    require_writable(location)
    location._root.forget_metadata()
    try:
        yield location._root.backend
    finally:
        location._root.forget_metadata()


def _occupant(location: Location) -> FileInfo | None:
    try:
        return location._stat()
    except location._root.backend.absence_errors:
        return None


def _already_exists(location: Location) -> AlreadyExists:
    return AlreadyExists(f"{location.url}: already exists.")


def _require_file(location: Location) -> FileInfo:
    found = location._stat()
    if found.is_folder:
        raise IsAFolder(f"{location.url}: is a folder.")
    return found


def _require_parent(location: Location) -> None:
    parent = location.parent
    if location._is_top:
        return
    if location._root.auto_mkdir:
        location._root.backend.make_parents(parent._path, location.url)
    elif _occupant(parent) is None:
        raise NotFound(f"{location.url}: the folder {parent.url} does not exist.")


def _prepare_file(location: Location, overwrite: bool) -> None:
    found = _occupant(location)
    if found is None:
        _require_parent(location)
    elif found.is_folder:
        raise IsAFolder(f"{location.url}: is a folder.")
    elif not overwrite:
        raise _already_exists(location)


@contextmanager
def create(location: Location, overwrite: bool, seekable: bool) -> Iterator[BinaryIO]:
    with _changing(location) as backend:
        _prepare_file(location, overwrite)
        path, url = location._path, location.url
        with backend.create(path, url, overwrite=overwrite, seekable=seekable) as file:
            yield file


@contextmanager
def append(location: Location) -> Iterator[BinaryIO]:
    with create(location, True, False) as file:
        if location.exists():
            stream(location.open(), file)
        yield file


def copy_width(io: IoProfile) -> int:
    """Return how many parts of one file a copy reads at once."""
    return min(io.small_width, _MAX_COPY_PARTS)


def stream(blob: Blob, file: BinaryIO, progress: CopyProgress | None = None) -> None:
    """Write a blob to a file, in bounded memory. A remote one is fetched several parts at once."""
    parts = copy_width(blob._io)
    buffer = memoryview(bytearray(min(parts * _COPY_PART_BYTES, blob.size)))
    for offset in range(0, blob.size, len(buffer) or 1):
        batch = buffer[: blob.size - offset]
        reads = [
            (offset + start, batch[start : start + _COPY_PART_BYTES])
            for start in range(0, len(batch), _COPY_PART_BYTES)
        ]
        parallel_each(lambda read: blob.read_into(*read), reads, parts)
        file.write(batch)
        if progress:
            progress(len(batch))


def make_folder(location: Location, parents: bool) -> None:
    with _changing(location) as backend:
        found = _occupant(location)
        if found is not None:
            if not parents:
                raise _already_exists(location)
            if not found.is_folder:
                raise NotAFolder(f"{location.url}: is a file, not a folder.")
            return
        if parents:
            backend.make_parents(location.parent._path, location.url)
        else:
            _require_parent(location)
        try:
            backend.make_folder(location._path, location.url)
        except AlreadyExists:
            if not (parents and location.stat().is_folder):
                raise


def is_link(location: Location) -> bool:
    return location._root.backend.is_link(location._path, location.url)


def remove_file(location: Location) -> None:
    with _changing(location) as backend:
        if not is_link(location):
            _require_file(location)
        backend.remove_file(location._path, location.url)


def refuse_top(location: Location) -> None:
    if location._is_top:
        raise FailedPrecondition(f"{location.url}: the root of a mount or scheme is never removed.")


def remove_folder(location: Location) -> None:
    with _changing(location) as backend:
        refuse_top(location)
        if location.children():
            raise FailedPrecondition(f"{location.url}: the folder is not empty.")
        backend.remove_folder(location._path, location.url)


def remove_tree(location: Location) -> None:
    with _changing(location) as backend:
        if is_link(location) or not location._stat().is_folder:
            backend.remove_file(location._path, location.url)
            return
        refuse_top(location)
        files: list[Location] = []
        folders = [location]
        for below, entry in location.walk():
            (folders if entry.is_folder and not entry.is_link else files).append(below)

        failures: list[CkptlensError] = []
        files_left: list[Location] = []

        def remove(file: Location) -> None:
            try:
                backend.remove_file(file._path, file.url)
            except NotFound:
                pass
            except CkptlensError as error:
                failures.append(error)
                files_left.append(file)

        parallel_each(remove, files, min(location._io.small_width, _MAX_REMOVALS))
        folders_left = {file._parts[:n] for file in files_left for n in range(len(file._parts))}
        for folder in reversed(folders):
            try:
                if folder._parts not in folders_left:
                    backend.remove_folder(folder._path, folder.url)
            except NotFound:  # On an object store, a folder goes with its last file.
                pass
            except CkptlensError as error:
                failures.append(error)
                folders_left.update(folder._parts[: n + 1] for n in range(len(folder._parts)))
        if failures:
            count = sum(folder._parts in folders_left for folder in folders)
            raise type(failures[0])(
                f"{failures[0]} Left of {location.url}: "
                f"files {len(files_left):,}, folders {count:,}."
            )
        backend.refuse_unlisted(location._path, location.url)


def _require_distinct(source: Location, destination: Location) -> None:
    if source.is_same_file(destination):
        raise InvalidArgument(f"{source.url} and {destination.url} are the same file.")


def shares_backend(source: Location, destination: Location) -> bool:
    return source._root.unpinned is destination._root.unpinned or (
        source.is_local and destination.is_local
    )


def copy(
    source: Location, destination: Location, overwrite: bool, progress: CopyProgress | None
) -> None:
    with _changing(destination) as backend:
        blob = source.open()
        _require_distinct(source, destination)
        _prepare_file(destination, overwrite)
        path, url = destination._path, destination.url
        if (
            overwrite
            and shares_backend(source, destination)
            and backend.copy(source._path, url, path)
        ):
            if progress:
                progress(blob.size)
            return
        with backend.create(path, url, overwrite=overwrite, seekable=False) as file:
            stream(blob, file, progress)


def _state(file: Location) -> object:
    return file.stat(), file._root.backend.identity(file._path, file.url)


def rename(
    source: Location, destination: Location, overwrite: bool, progress: CopyProgress | None
) -> None:
    with _changing(source) as backend, _changing(destination):
        size = _require_file(source).size
        _require_distinct(source, destination)
        _prepare_file(destination, overwrite)
        # A relative link would dangle in its new folder, so what it points to is copied.
        if (
            shares_backend(source, destination)
            and not is_link(source)
            and backend.rename(source._path, source.url, destination._path)
        ):
            if progress:
                progress(size)
            return
        before = _state(source)
        copy(source, destination, overwrite, progress)
        copied = destination.stat().size
        # An object that storage unpacks as it serves it is listed with its packed size.
        if (copied != size and copied != source.open().size) or _state(source) != before:
            raise FailedPrecondition(
                f"{source.url}: was kept, as it or its copy {destination.url} changed meanwhile."
            )
        backend.remove_file(source._path, source.url)


def rename_folder(source: Location, destination: Location) -> bool:
    """Give a folder a name that is free, in one step, or return False if storage cannot."""
    with _changing(source) as backend, _changing(destination):
        _prepare_file(destination, overwrite=False)
        return backend.rename(source._path, source.url, destination._path)
