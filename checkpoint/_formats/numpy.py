"""Reads NumPy .npy files, and .npz archives, which are zips of them.

_encodings/npy.py has the bytes of one array. An .npz keeps no table of shapes: listing one reads
the start of every member. Equinox saves a model as .npy files end to end, and its manual puts a
line of JSON before them.
"""

from __future__ import annotations

import re
from functools import partial
from typing import TYPE_CHECKING

from ...fs import Blob, CkptlensError, LimitExceeded, StorageError
from ...fs._internal import cached_property, parallel_map
from .._encodings.npy import MAGIC, Headers, SavedArray
from .._model.listing import Check, Listing
from .._support.errors import parsing
from .._support.names import some_names
from .._support.notes import Caveat, unexplained_bytes
from .base import Format
from .hdf5.markers import KERAS_WEIGHTS
from .target import Target

if TYPE_CHECKING:
    from .._encodings.zip import ZipArchive
    from .pytorch.objects import SavedObjects


class Numpy(Format):
    name = "numpy"
    suffixes = (".npy", ".npz", ".eqx")

    def sniff(self, file: Target) -> bool:
        archive = file._zip()
        if archive is None:
            return file.head.startswith(MAGIC) or bool(_json_line(file.head))
        if KERAS_WEIGHTS in archive.members:  # A layer's assets can be .npy files.
            return False
        return not archive.members or any(map(_is_array, archive.members))

    def open(self, target: Target) -> Listing:
        blob, file = target.blob, _File(target.blob)
        if archive := target._zip():
            is_series = archive.notes and file.objects.starts_with_archive()
            listing = file.objects.listing() if is_series else file.list_npz(archive)
            return listing.replace(files={target.url: blob.size})
        line = _json_line(target.head)
        array = file.headers.read(blob, len(line))
        if array.descr.is_pickled or array.end < blob.size:
            listing = file.objects.listing(len(line))
        else:
            listing = Listing.of([array.row("tensor")], problems=array.problems("tensor"))
        metadata = {"header": line.decode(errors="replace").strip()} if line else {}
        return listing.replace(
            files={target.url: blob.size}, metadata=listing.load_metadata() | metadata
        )


def _json_line(head: bytes) -> bytes:
    """Return the line of JSON that comes before the first array, if there is one."""
    found = head.startswith(b"{") and re.match(rb"\{.*\}\r?\n(?=\x93NUMPY)", head)
    return found[0] if found else b""


class _File:
    """What the arrays and archives in one file share, so that the limits hold for all together."""

    def __init__(self, blob: Blob) -> None:
        self._blob = blob
        self.headers = Headers(blob)

    @cached_property
    def objects(self) -> SavedObjects:
        from .pytorch.objects import SavedObjects  # Most files need no unpickler.

        return SavedObjects(self._blob, self.list_npz)

    def list_npz(self, archive: ZipArchive) -> Listing:
        def read_header(member: str) -> SavedArray | CkptlensError:
            try:
                with parsing(self._blob.url, member):
                    return self.headers.read(archive.open(member))
            except (StorageError, LimitExceeded):
                raise
            except CkptlensError as error:
                return error

        members = [name for name in archive.members if _is_array(name)]
        others = [name for name in archive.members if not _is_array(name)]
        rows, problems, notes, pickled = [], [], [*archive.notes], {}
        arrays = parallel_map(read_header, members, self._blob._io.small_width)
        for member, array in zip(members, arrays, strict=True):
            name = member.removesuffix(".npy")
            if isinstance(array, CkptlensError):
                problems.append(array)
            elif array.descr.is_pickled:
                pickled[name] = array
            else:
                rows.append(array.row(name, is_member=True))
                if excess := array.blob.size - array.end:
                    problems += array.problems(name)
                    notes += unexplained_bytes(array.blob.url, excess, "follow the array")
        if others:
            kind = str if all(name.startswith("__MACOSX/") for name in others) else Caveat
            notes.append(kind(f"The archive also holds {some_names(others)}, which is not listed."))
        listing = Listing.of(
            rows,
            metadata={"other_members": others} if others else None,
            problems=problems,
            notes=notes,
            checks=[Check(name, partial(archive.verify, name)) for name in others],
        )
        return self.objects.with_members(listing, pickled) if pickled else listing


def _is_array(member: str) -> bool:
    return member.endswith(".npy") and not member.startswith("__MACOSX/")


FORMAT = Numpy()
