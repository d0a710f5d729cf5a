"""Reads the arrays of joblib's pickles, whose elements lie between the opcodes.

    | NumpyArrayWrapper, its state, BUILD | n | n bytes of padding | elements | more opcodes |

The state gives the shape, order and dtype. There is no `n` before joblib 1.2. In place of the
elements of an array of Python objects there is a whole pickle of that array.
"""

import re
from collections.abc import Callable
from math import prod
from typing import Any

from ....fs import limits
from ..._support.errors import Malformed, UnsupportedFeature
from ..cursor import Cursor
from .budget import Budget
from .objects import Global, Record, Span, fields_of, items_of, unpack

WRAPPERS = ("joblib.numpy_pickle.NumpyArrayWrapper", "joblib.numpy_pickle.NDArrayWrapper")
"""How the classes' names end. Old scikit-learn has them in a package of its own."""

_RECONSTRUCT = Global("numpy.core.multiarray._reconstruct")
_HAS_OBJECTS = 1


def is_wrapper(record: Record) -> bool:
    kind = record.maker
    if record.kind == "copyreg._reconstructor" and record.args:  # Before protocol 2.
        kind = record.args[0]
    return type(kind) is Global and kind.name.endswith(WRAPPERS)


def wrapped_array(wrapper: Record, cursor: Cursor, budget: Budget, load: Callable[[], Any]) -> Any:
    """Step over the array that follows `wrapper`, and return it as NumPy would have pickled it."""
    url, fields = cursor.blob.url, fields_of(wrapper.state, budget)
    if "filename" in fields:
        raise UnsupportedFeature(
            f"{url}: was written by joblib before 0.10, which kept each array in a file beside it. "
            "Open those .npy files."
        )
    shape, dtype = items_of(fields.get("shape")), fields.get("dtype")
    limits.check("rank", len(shape), f"{url}: the rank of an array")
    if not all(type(size) is int and 0 <= size < 2**63 for size in shape):
        raise Malformed("an array's shape is not of natural numbers")
    if not isinstance(dtype, Record) or fields.get("order") not in ("C", "F"):
        raise Malformed("an array has no dtype or no order")
    itemsize = _itemsize(dtype)
    if itemsize is None:
        return load()
    if fields.get("numpy_array_alignment_bytes") is not None:
        cursor.skip(cursor.read(1)[0])
    start, nbytes = cursor.position, prod(shape) * itemsize
    cursor.skip(nbytes)
    elements = Span(cursor.blob.window(start, nbytes), is_text=False)
    array = Record(_RECONSTRUCT, ())
    array.state = shape, dtype, fields["order"] == "F", elements
    return array


def _itemsize(dtype: Record) -> int | None:
    """Return the bytes of one element, or None if the elements hold Python objects."""
    [code] = unpack(dtype.args, 1)
    size, _, flags = unpack(dtype.state or (), 0, 8)[5:]
    if not dtype.kind.endswith(".dtype") or (type(flags) is int and flags & _HAS_OBJECTS):
        return None
    if type(size) is int and size >= 0:
        return size
    if type(code) is not str or not re.fullmatch("[a-zA-Z][0-9]{1,2}", code):
        raise Malformed("an array's dtype has no size")
    return int(code[1:])
