"""Defines the digests that docs/trust.md specifies. Lock files keep them, so they never change.

variable   BLAKE3 of "float32 2,3\\n", then the values: in C order, and little-endian
whole      BLAKE3 of each name's digest and then its variable's, in hex, in the order of the names
"""

from collections.abc import Iterable, Sequence

from blake3 import blake3

from ..._documents.trust import VariableDigest
from ..._engine.dtypes import DType
from ..._model.listing import Listing
from ..._support.names import some_names
from ..._support.notes import Caveat

ALGORITHM = "blake3"
WIDENED = {"int2": "i1", "int4": "i1", "uint2": "u1", "uint4": "u1"}
"""The types that are hashed as wider ones."""

_UNREAD = "0" * 64


def uncovered_scales(listing: Listing) -> list[str]:
    """Return a caveat if tensors have scales that no variable holds, and so no digest covers."""
    if not (scaled := listing.where(bool(x.traits.quantization) for x in listing.specs)):
        return []
    message = (
        f"No digest covers the scales and zero points of {some_names(scaled.names)}, only the "
        "stored integers. Hash with --view model, which applies them."
    )
    return [Caveat(message)]


def digest_of_whole(variables: Iterable[VariableDigest]) -> str:
    whole = blake3()
    for each in sorted(variables, key=lambda each: each.name):
        name = blake3(each.name.encode(errors="surrogatepass")).hexdigest()
        whole.update((name + (each.digest or _UNREAD)).encode())
    return whole.hexdigest()


def heading(dtype: DType, shape: Sequence[int]) -> bytes:
    return f"{dtype.name} {','.join(map(str, shape))}\n".encode()
