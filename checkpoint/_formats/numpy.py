"""NumPy .npy files, and .npz archives, which are zips of them.

    0           6       7       8          8+w              8+w+n
    +-----------+-------+-------+----------+----------------+----------+
    | \\x93NUMPY | major | minor | n (LE)   | header, padded | elements |
    +-----------+-------+-------+----------+----------------+----------+
    w is 2 bytes in version 1 and 4 bytes in versions 2 and 3.

The header looks like a Python dict. It is parsed as a literal and never run. Object arrays are
pickles, so they are listed and not read. An .npz keeps no table of shapes: listing one reads the
start of every member.
"""

import re
from functools import partial
from math import prod
from typing import Any, NamedTuple

from ...fs import Blob, CkptlensError, LimitExceeded, StorageError, limits
from ...fs._internal import parallel_map
from .._engine.source import LazySource, unreadable
from .._model.listing import Check
from .._model.variable import Variable
from .._support.errors import CUT_SHORT, CorruptCheckpoint, UnsupportedFeature, parsing
from .._support.names import some_names
from .base import Contents, Format
from .hdf5 import KERAS_WEIGHTS
from .target import Target

MAGIC = b"\x93NUMPY"

_USUAL_HEADER = 128
_HEADER_COST = 512  # Python's parser takes hundreds of times a literal's size in memory.


class _Header(NamedTuple):
    shape: tuple[int, ...]
    descr: Any
    fortran_order: bool
    data_offset: int


class _Headers:
    """The headers of one file. Members often have the same one, and it is parsed once."""

    def __init__(self, file: Blob) -> None:
        self._file = file
        self._parsed: dict[tuple[int, bytes], _Header] = {}
        self._cost = 0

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

    def open(self, target: Target) -> Contents:
        files = {target.url: target.blob.size}
        headers = _Headers(target.blob)
        archive = target._zip()
        if archive is None:
            variable, problem = _variable("tensor", target.blob, headers)
            return Contents([variable], files, problems=[problem] if problem else [])

        def list_member(name: str) -> tuple[Variable | None, CkptlensError | None]:
            try:
                with parsing(target.url, name):
                    return _variable(name.removesuffix(".npy"), archive.open(name), headers)
            except (StorageError, LimitExceeded):
                raise
            except CkptlensError as error:
                return None, error

        arrays = [name for name in archive.members if _is_array(name)]
        width = target.blob._io.small_width
        listed = parallel_map(list_member, arrays, width)
        others = [name for name in archive.members if not _is_array(name)]
        return Contents(
            [variable for variable, _ in listed if variable],
            files,
            {"other_members": others} if others else None,
            [problem for _, problem in listed if problem],
            [f"The archive also holds {some_names(others)}, which is not listed."]
            if others
            else [],
            [Check(name, partial(archive.verify, name)) for name in others],
        )


def _is_array(member: str) -> bool:
    return member.endswith(".npy") and not member.startswith("__MACOSX/")


def _variable(name: str, blob: Blob, headers: _Headers) -> tuple[Variable, CkptlensError | None]:
    from .._encodings.array_descr import ArrayDescr

    header = headers.read(blob)
    descr = ArrayDescr(header.descr)
    nbytes = prod(header.shape) * descr.itemsize
    source: LazySource = partial(
        descr.source, blob, header.data_offset, header.shape, fortran_order=header.fortran_order
    )
    if descr.is_pickled:
        nbytes = blob.size - header.data_offset
        source = unreadable(
            UnsupportedFeature(f"{blob.url}: {name!r} is a pickle of Python objects, not values.")
        )
    problem = None
    if header.data_offset + nbytes > blob.size:
        problem = CorruptCheckpoint(
            f"{blob.url}: {name!r} ends at byte {header.data_offset + nbytes:,}, "
            f"but the file has only {blob.size:,} bytes. {CUT_SHORT}"
        )
    return Variable(name, header.shape, descr.dtype, source, nbytes), problem


def _parse(text: bytes, version: int, data_offset: int, url: str) -> _Header:
    import ast

    try:
        literal = text.decode("utf-8" if version == 3 else "latin-1").strip()
        fields = ast.literal_eval(re.sub(r"(?<=\d)L(?=[,)])", "", literal))  # Python 2's (3L, 4L).
        header = _Header(fields["shape"], fields["descr"], fields["fortran_order"], data_offset)
        if type(header.fortran_order) is not bool or type(header.shape) is not tuple:
            raise ValueError
        if not all(type(size) is int and size >= 0 for size in header.shape):
            raise ValueError
    except (KeyError, SyntaxError, TypeError, ValueError):
        raise CorruptCheckpoint(f"{url}: has a malformed header: {text[:100]!r}.") from None
    limits.check("rank", len(header.shape), f"{url}: its rank")
    return header


FORMAT = Numpy()
