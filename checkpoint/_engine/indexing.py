"""Reduces NumPy's basic indexing, as text or as objects, to one range for each axis."""

import operator
import re
from types import EllipsisType
from typing import NamedTuple, SupportsIndex

from .._support.errors import InvalidSlice

IndexPart = SupportsIndex | slice | EllipsisType | None
Index = IndexPart | tuple[IndexPart, ...]

_NUMBER = r"\s*([+-]?[0-9]{1,19})?\s*"


class Selection(NamedTuple):
    ranges: tuple[range, ...]
    """What is taken from each axis of the variable. Steps may be negative."""
    shape: tuple[int, ...]
    """The result's shape: integers drop an axis and None adds one."""
    is_scalar: bool
    """Whether NumPy would give a scalar, not an array."""


def parse_slice(text: str) -> tuple[IndexPart, ...]:
    """Parse text such as `0:2, ..., ::4` into an index."""
    inner = text.strip()
    if inner.startswith("[") and inner.endswith("]"):
        inner = inner[1:-1].strip()
    parts: list[IndexPart] = []
    for piece in inner.removesuffix(",").split(",") if inner else []:
        if piece.strip() == "...":
            parts.append(...)
        elif match := re.fullmatch(f"{_NUMBER}:{_NUMBER}(?::{_NUMBER})?", piece):
            parts.append(slice(*(bound and int(bound) for bound in match.groups())))
        elif piece.strip() and re.fullmatch(_NUMBER, piece):
            parts.append(int(piece))
        else:
            raise InvalidSlice(
                f"The slice {text!r} has the part {piece.strip()!r}, which is not a number, "
                "start:stop:step or '...'. An example: 0:2,::4"
            )
    return (*parts, ...) if ... not in parts else tuple(parts)


def select(index: Index, shape: tuple[int, ...], what: str) -> Selection:
    """Apply `index` to `shape`. `what` names the variable in errors."""

    def refuse(cause: str) -> InvalidSlice:
        return InvalidSlice(f"{what} has shape {list(shape)}: {cause}.")

    parts = list(index) if isinstance(index, tuple) else [index]
    ellipses = [position for position, part in enumerate(parts) if part is ...]
    indexed = sum(part is not None for part in parts) - len(ellipses)
    if len(ellipses) > 1:
        raise refuse("a slice can have only one '...'")
    if indexed > len(shape):
        raise refuse(f"the slice has {indexed} parts, which is too many")
    at = ellipses[0] if ellipses else len(parts)
    parts[at : at + 1] = [slice(None)] * (len(shape) - indexed)

    ranges: list[range] = []
    result: list[int] = []
    for part in parts:
        if part is None:
            result.append(1)
            continue
        axis = range(shape[len(ranges)])
        try:
            if isinstance(part, slice):
                ranges.append(axis[part])
                result.append(len(ranges[-1]))
            elif isinstance(part, bool | EllipsisType):
                raise TypeError
            else:
                position = axis[operator.index(part)]
                ranges.append(range(position, position + 1))
        except IndexError:
            raise refuse(f"index {part} is out of range for axis {len(ranges)}") from None
        except ValueError:
            raise refuse("a slice's step cannot be zero") from None
        except TypeError:
            raise refuse(
                "only integers, slices, None and '...' can index it. For more, index read()"
            ) from None
    return Selection(tuple(ranges), tuple(result), not result and not ellipses)
