"""Reads the tree of a Flax file, with a note of where each array is in place of its values."""

from typing import Any, NamedTuple

from ....fs import Blob, CkptlensError, OutOfRange, limits
from ....fs._internal import BytesBlob
from ..._encodings import msgpack
from ..._encodings.cursor import Cursor
from ..._encodings.msgpack import Unpacker

_ARRAY, _COMPLEX, _SCALAR, _TUPLE = 1, 2, 3, 4
_MIN_TELLING_BYTES = 4
_USUAL_RANK = 8


class StoredArray(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    offset: int
    length: int
    is_scalar: bool
    """Whether it was a NumPy scalar, as opposed to an array without axes."""


class ForeignExtension(NamedTuple):
    code: int
    length: int


class _FoundArray(Exception):
    """Ends the sniffing of a file at its first array."""


def read_tree(blob: Blob) -> tuple[Any, int | None]:
    """Return the tree and where it ends. A cut file gives what precedes the cut, and None."""
    cursor = Cursor(blob)
    holder: list[Any] = []
    try:
        Unpacker(cursor, _extension).fill(holder, 1)
    except OutOfRange:
        return holder[0] if holder else {}, None
    return holder[0], cursor.position


def starts_a_tree(head: bytes, size: int, *, named: bool) -> bool:
    """Tell whether `head` starts a Flax file. Other msgpack counts only if `named` like one."""

    def stop_at_array(unpacker: Unpacker, code: int, length: int, depth: int) -> Any:
        value = _extension(unpacker, code, length, depth)
        if isinstance(value, StoredArray):
            raise _FoundArray
        return value

    cursor = Cursor(BytesBlob(head, ""))
    try:
        Unpacker(cursor, stop_at_array).value()
    except _FoundArray:
        return True
    except OutOfRange:
        # Settings can fill the head before the first array comes.
        return named or _opens_with_a_word(head)
    except (CkptlensError, RecursionError):
        return named and cursor.position >= _MIN_TELLING_BYTES
    return named and cursor.position == size


def _opens_with_a_word(head: bytes) -> bool:
    unpacker = Unpacker(Cursor(BytesBlob(head, "")), _extension)
    try:
        key = unpacker.value() if unpacker.token()[0] == msgpack.MAP else None
    except OutOfRange:
        return False
    return type(key) is str and len(key) >= _MIN_TELLING_BYTES and key.isidentifier()


def _extension(unpacker: Unpacker, code: int, length: int, depth: int) -> Any:
    if code in (_ARRAY, _SCALAR):
        return _array(unpacker, length, is_scalar=code == _SCALAR)
    if code == _TUPLE:
        return unpacker.value(depth)
    if code != _COMPLEX:
        return ForeignExtension(code, length)
    match unpacker.value(depth):
        case [float(real), float(imaginary)]:
            return complex(real, imaginary)
    raise unpacker.damaged("a complex number that is not two floats")


def _array(unpacker: Unpacker, length: int, *, is_scalar: bool) -> StoredArray:
    cursor = unpacker.cursor
    end = cursor.position + length

    def expect(wanted: int) -> int:
        kind, number = unpacker.token()
        if kind != wanted or type(number) is not int or number < 0:
            raise unpacker.damaged("an array that is not a shape, a dtype and bytes")
        return number

    parts, rank = expect(msgpack.ARRAY), expect(msgpack.ARRAY)
    if rank > _USUAL_RANK:  # Looking a limit up costs more than the rest.
        limits.check("rank", rank, f"{cursor.blob.url}: the rank of an array")
    shape = tuple([expect(msgpack.VALUE) for _ in range(rank)])
    dtype = cursor.read(min(expect(msgpack.TEXT), 64)).decode(errors="backslashreplace")
    size = expect(msgpack.BINARY)
    if parts != 3 or cursor.position + size != end:
        raise unpacker.damaged("an array whose parts do not add up to its length")
    return StoredArray(shape, dtype, cursor.position, size, is_scalar)
