"""Interprets NumPy's descriptions of stored elements, such as `<f4`, `|S10` or a list of fields.

They occur in .npy headers and in pickled arrays. The common ones are understood without NumPy.
"""

import re
from collections.abc import Sequence
from typing import Any

from ...fs import Blob
from .._engine.dtypes import DType
from .._engine.source import Array, Source
from .._engine.strided import Strided, c_strides
from .._engine.wrappers import Converted
from .._support.errors import Malformed

_POINTER_BYTES = 8
_NUMBERS = {
    "b1": "bool",
    **{f"i{size}": f"int{8 * size}" for size in (1, 2, 4, 8)},
    **{f"u{size}": f"uint{8 * size}" for size in (1, 2, 4, 8)},
    **{f"f{size}": f"float{8 * size}" for size in (2, 4, 8)},
    **{f"c{size}": f"complex{8 * size}" for size in (8, 16)},
}


class ArrayDescr:
    """An element type as NumPy describes it. A senseless description raises `Malformed`."""

    def __init__(self, descr: Any) -> None:
        self._descr = descr
        self.is_pickled = False
        """Whether the elements are Python objects, which have no layout to read."""
        order, code = "", ""
        if isinstance(descr, str):
            order, code = (descr[0], descr[1:]) if descr.startswith(tuple("<>|=")) else ("", descr)
        self.big_endian = order == ">"
        if code in _NUMBERS:
            self.dtype = DType.named(_NUMBERS[code])
            self.itemsize = self.dtype.block_bytes
        elif re.fullmatch("[SU][0-9]{1,9}", code):
            self.dtype = DType.named("string")
            self.itemsize = int(code[1:]) * (4 if code[0] == "U" else 1)
        elif code == "O":
            self.dtype = DType("object", "other", _POINTER_BYTES, read_as="O")
            self.itemsize, self.is_pickled = _POINTER_BYTES, True
        else:
            stored = self._stored_dtype()
            self.itemsize = stored.itemsize
            self.is_pickled = stored.hasobject
            # Extended precision is laid out differently on each processor, so it stays bytes.
            read_as = f"V{stored.itemsize}" if stored.kind in "fc" else stored
            self.dtype = DType(stored.name, "other", stored.itemsize, read_as=read_as)

    def source(
        self, blob: Blob, offset: int, shape: Sequence[int], *, fortran_order: bool
    ) -> Source:
        """Return the array of these elements that starts at `offset`."""
        strides = c_strides(shape[::-1], self.itemsize)[::-1] if fortran_order else None
        if self.dtype.kind not in ("string", "other"):
            return Strided(
                blob, offset, shape, self.dtype, strides=strides, big_endian=self.big_endian
            )
        raw = DType("bytes", "other", self.itemsize, read_as=f"V{self.itemsize}")
        stored = Strided(blob, offset, shape, raw, strides=strides)
        return Converted(stored, self.dtype, self._decode)

    def _decode(self, raw: Array) -> Array:
        import numpy as np

        stored = self._stored_dtype()
        if stored.kind in "fc":
            return raw
        if not stored.itemsize:
            return np.zeros(raw.shape, "S1" if self.dtype.kind == "string" else stored)
        values: Array = raw.view(stored)
        if stored.kind != "U":
            return values
        codec = "utf-32-be" if self.big_endian else "utf-32-le"
        texts = (item.decode(codec, "surrogatepass").rstrip("\0") for item in raw.ravel().tolist())
        encoded = [text.encode(errors="surrogatepass") for text in texts]
        return np.array(encoded, object).reshape(raw.shape)

    def _stored_dtype(self) -> Any:
        from numpy.lib.format import descr_to_dtype

        try:
            stored = descr_to_dtype(self._descr)
        except (LookupError, OverflowError, SyntaxError, TypeError, ValueError):
            stored = None
        if stored is None or stored.shape or stored.kind == "T":
            raise Malformed(f"{self._descr!r:.100} is not the dtype of a stored array")
        return stored
