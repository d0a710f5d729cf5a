"""Reads NumPy .npy files, and .npz archives, which are zips of them.

    0           6       7       8          8+w              8+w+n
    +-----------+-------+-------+----------+----------------+----------+
    | \\x93NUMPY | major | minor | n (LE)   | header, padded | elements |
    +-----------+-------+-------+----------+----------------+----------+
    w is 2 bytes in version 1 and 4 bytes in versions 2 and 3.

The header looks like a Python dict. It is parsed as a literal and never run. Object arrays are
pickles, so they are listed and not read. An .npz keeps no table of shapes: listing one reads the
start of every member.
"""

from __future__ import annotations

import re
from functools import partial
from math import prod
from typing import TYPE_CHECKING, NamedTuple

from ...fs import Blob, CkptlensError, LimitExceeded, StorageError, limits
from ...fs._internal import parallel_map
from .._engine.source import unreadable
from .._model.listing import Check, Listing
from .._model.rows import Row, TensorSpec
from .._support.errors import CorruptCheckpoint, CutShort, UnsupportedFeature, parsing
from .._support.names import some_names
from .._support.notes import Caveat, unexplained_bytes
from .base import Format
from .hdf5.markers import KERAS_WEIGHTS
from .target import Target

if TYPE_CHECKING:
    from .._encodings.array_descr import ArrayDescr

MAGIC = b"\x93NUMPY"

_USUAL_HEADER = 128
_HEADER_COST = 512  # Python's parser takes hundreds of times a literal's size in memory.


class _Header(NamedTuple):
    spec: TensorSpec
    descr: ArrayDescr
    fortran_order: bool
    data_offset: int


class _Headers:
    """Reads the headers in one file. Members often have the same one, which is parsed once."""

    def __init__(self, file: Blob) -> None:
        self._file = file
        self._parsed: dict[tuple[int, bytes], _Header] = {}
        self._cost = 0
        self.notes: list[str] = []

    def read(self, blob: Blob) -> _Header:
        start = blob.read(0, min(_USUAL_HEADER, max(blob.size, 12)))
        if not start.startswith(MAGIC):
            raise CorruptCheckpoint(f"{blob.url}: does not start as an .npy file does.")
        version = start[len(MAGIC)]
        if version not in (1, 2, 3):
            raise UnsupportedFeature(
                f"{blob.url}: is in .npy version {version}; 1 to 3 can be read."
            )
        text_offset = 10 if version == 1 else 12
        end = text_offset + int.from_bytes(start[8:text_offset], "little")
        cost = end * _HEADER_COST
        if end != len(start):
            limits.check("header_bytes", cost, f"{blob.url}: the memory to parse its header")
            # A member's CRC is checked only if this read ends just where those of values start.
            start = blob.read(0, end)
        text = start[text_offset:]
        if (version, text) not in self._parsed:
            self._cost += cost
            what = f"{self._file.url}: its headers, once parsed,"
            limits.check_expansion(self._cost, self._file.size, what)
            self._parsed[version, text] = _parse(text, version, end, blob.url)
        return self._parsed[version, text]


class Numpy(Format):
    name = "numpy"
    suffixes = (".npy", ".npz")

    def sniff(self, file: Target) -> bool:
        archive = file._zip()
        if archive is None:
            return file.head.startswith(MAGIC)
        if KERAS_WEIGHTS in archive.members:  # A layer's assets can be .npy files.
            return False
        return not archive.members or any(map(_is_array, archive.members))

    def open(self, target: Target) -> Listing:
        files = {target.url: target.blob.size}
        headers = _Headers(target.blob)
        archive = target._zip()
        if archive is None:
            row, problem = _row("tensor", target.blob, headers, is_member=False)
            problems = [problem] if problem else []
            return Listing.of([row], files=files, problems=problems, notes=headers.notes)

        def list_member(name: str) -> tuple[Row | None, CkptlensError | None]:
            try:
                with parsing(target.url, name):
                    return _row(name.removesuffix(".npy"), archive.open(name), headers)
            except (StorageError, LimitExceeded):
                raise
            except CkptlensError as error:
                return None, error

        arrays = [name for name in archive.members if _is_array(name)]
        others = [name for name in archive.members if not _is_array(name)]
        listed = parallel_map(list_member, arrays, target.blob._io.small_width)
        kind = str if all(name.startswith("__MACOSX/") for name in others) else Caveat
        note = kind(f"The archive also holds {some_names(others)}, which is not listed.")
        return Listing.of(
            (row for row, _ in listed if row),
            files=files,
            metadata={"other_members": others} if others else None,
            problems=[problem for _, problem in listed if problem],
            notes=[*archive.notes, *sorted(headers.notes), *([note] if others else [])],
            checks=[Check(name, partial(archive.verify, name)) for name in others],
        )


def _is_array(member: str) -> bool:
    return member.endswith(".npy") and not member.startswith("__MACOSX/")


def _row(
    name: str, blob: Blob, headers: _Headers, *, is_member: bool = True
) -> tuple[Row, CkptlensError | None]:
    """Describe the array in `blob`, and return the problem too if it is cut short."""
    spec, descr, fortran_order, offset = headers.read(blob)
    if descr.is_pickled:
        error = UnsupportedFeature(
            f"{blob.url}: {name!r} is a pickle of Python objects, not values."
        )
        spec = TensorSpec(spec.shape, spec.dtype, blob.size - offset)
        return Row(name, spec, unreadable(error)), None
    row = Row(
        name, spec, partial(descr.source, blob, offset, spec.shape, fortran_order=fortran_order)
    )
    if offset + spec.nbytes > blob.size:
        return row, CutShort(
            f"{blob.url}: {name!r} ends at byte {offset + spec.nbytes:,}, "
            f"but the file has only {blob.size:,} bytes."
        )
    excess = blob.size - offset - spec.nbytes
    headers.notes += unexplained_bytes(blob.url, excess, "follow the array")
    # A member is a blob of its own, so as a plain row it would share no request with the next.
    is_plain = spec.dtype._is_numeric and not (is_member or fortran_order or descr.big_endian)
    return Row(name, spec, blob, offset) if is_plain else row, None


def _parse(text: bytes, version: int, data_offset: int, url: str) -> _Header:
    import ast

    from .._encodings.array_descr import ArrayDescr

    try:
        literal = text.decode("utf-8" if version == 3 else "latin-1").strip()
        fields = ast.literal_eval(re.sub(r"(?<=\d)L(?=[,)])", "", literal))  # Python 2's (3L, 4L).
    except (OverflowError, SyntaxError, TypeError, ValueError):
        fields = None
    match fields:
        case {"shape": tuple(shape), "descr": spelled, "fortran_order": bool(fortran_order)} if all(
            type(size) is int and size >= 0 for size in shape
        ):
            limits.check("rank", len(shape), f"{url}: its rank")
            descr = ArrayDescr(spelled)
            spec = TensorSpec(shape, descr.dtype, prod(shape) * descr.itemsize)
            return _Header(spec, descr, fortran_order, data_offset)
    raise CorruptCheckpoint(f"{url}: has a malformed header: {text[:100]!r}.")


FORMAT = Numpy()
