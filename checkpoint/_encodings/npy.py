"""Reads one array as `numpy.save` writes it.

    0           6       7       8          8+w              8+w+n
    +-----------+-------+-------+----------+----------------+----------+
    | \\x93NUMPY | major | minor | n (LE)   | header, padded | elements |
    +-----------+-------+-------+----------+----------------+----------+
    w is 2 bytes in version 1 and 4 bytes in versions 2 and 3.

The header looks like a Python dict. It is parsed as a literal and never run. In place of the
elements of an array of Python objects there is a pickle of that array.
"""

from __future__ import annotations

import re
from functools import partial
from math import prod
from typing import TYPE_CHECKING, NamedTuple

from ...fs import Blob, CkptlensError, limits
from .._engine.source import unreadable
from .._model.rows import Row, TensorSpec
from .._support.errors import CorruptCheckpoint, CutShort, UnsupportedFeature

if TYPE_CHECKING:
    from .array_descr import ArrayDescr

MAGIC = b"\x93NUMPY"

_USUAL_HEADER = 128
_HEADER_COST = 512  # Python's parser takes hundreds of times a literal's size in memory.


class _Header(NamedTuple):
    spec: TensorSpec
    descr: ArrayDescr
    fortran_order: bool


class SavedArray(NamedTuple):
    """An array's header, and the offset in `blob` at which its elements start."""

    blob: Blob
    start: int
    spec: TensorSpec
    descr: ArrayDescr
    fortran_order: bool

    @property
    def end(self) -> int:
        """Where the elements end. A pickle is taken to fill the rest of the blob."""
        return self.blob.size if self.descr.is_pickled else self.start + self.spec.nbytes

    def row(self, name: str, *, is_member: bool = False) -> Row:
        blob, start, spec, descr, fortran_order = self
        if descr.is_pickled:
            error = UnsupportedFeature(
                f"{blob.url}: {name!r} is a pickle of Python objects, not values."
            )
            spec = TensorSpec(spec.shape, spec.dtype, blob.size - start)
            return Row(name, spec, unreadable(error))
        # A member is a blob of its own, so as a plain row it would share no request with the next.
        is_plain = spec.dtype._is_numeric and not (is_member or fortran_order or descr.big_endian)
        if is_plain and self.end <= blob.size:
            return Row(name, spec, blob, start)
        source = partial(descr.source, blob, start, spec.shape, fortran_order=fortran_order)
        return Row(name, spec, source)

    def problems(self, name: str | None) -> list[CkptlensError]:
        if self.end <= self.blob.size:
            return []
        what = "its last array" if name is None else repr(name)
        message = (
            f"{self.blob.url}: {what} ends at byte {self.end:,}, "
            f"but the file has only {self.blob.size:,} bytes."
        )
        return [CutShort(message)]


class Headers:
    """Reads the headers in one file. Arrays often have the same one, which is parsed once."""

    def __init__(self, file: Blob) -> None:
        self._file = file
        self._parsed: dict[tuple[int, bytes], _Header] = {}
        self._cost = 0

    def read(self, blob: Blob, offset: int = 0) -> SavedArray:
        start = blob.read(offset, min(_USUAL_HEADER, max(blob.size - offset, 12)))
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
            start = blob.read(offset, end)
        text = start[text_offset:]
        if (version, text) not in self._parsed:
            self._cost += cost
            what = f"{self._file.url}: its headers, once parsed,"
            limits.check_expansion(self._cost, self._file.size, what)
            self._parsed[version, text] = _parse(text, version, blob.url)
        return SavedArray(blob, offset + end, *self._parsed[version, text])


def _parse(text: bytes, version: int, url: str) -> _Header:
    import ast

    from .array_descr import ArrayDescr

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
            return _Header(spec, descr, fortran_order)
    raise CorruptCheckpoint(f"{url}: has a malformed header: {text[:100]!r}.")
