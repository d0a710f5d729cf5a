"""Hashes a local file's bytes where they are the values already, as in most safetensors files.

It needs no NumPy, whose import takes a sixth of the time that hashing 668 MB does.
"""

from blake3 import blake3

from ....fs import Blob
from ....fs._internal import (
    LOCAL_IO,
    add_progress,
    computing,
    expect_progress,
    holding,
    parallel_map,
)
from ..._model.listing import Listing
from ..._model.rows import Row, TensorSpec
from ..._support.errors import parsing
from .digests import WIDENED, heading

_MAX_ROWS = 5000  # More are likely small, and quicker to read in batches.
_READ_BYTES = 1 << 20


def is_plain(listing: Listing) -> bool:
    """Tell whether `plain_digests` can serve."""
    return (
        len(listing) <= _MAX_ROWS
        and not listing.problems
        and listing.totals().nbytes <= listing.origin.stored_bytes  # So no limit can be passed.
        and all(isinstance(x, Blob) and x._io is LOCAL_IO for x in listing.places)
        and all(map(_is_hashed_as_stored, listing.spec_counts()))
    )


def _is_hashed_as_stored(spec: TensorSpec) -> bool:
    dtype = spec.dtype
    is_number = dtype.kind in ("float", "complex", "int", "uint")
    return is_number and dtype.block_elements == 1 and dtype.name not in WIDENED


def plain_digests(listing: Listing) -> dict[str, str]:
    def digest(row: Row) -> str:
        blob, spec = row.place, row.spec
        assert isinstance(blob, Blob)
        nbytes = spec.dtype.stored_bytes(spec.size)
        hasher = blake3(heading(spec.dtype, spec.shape))
        with holding(room := min(nbytes, _READ_BYTES)), parsing(listing.origin.url, row.name):
            buffer = memoryview(bytearray(room))
            for start in range(0, nbytes, _READ_BYTES):
                blob.read_into(row.offset + start, part := buffer[: nbytes - start])
                with computing():
                    hasher.update(part)
                add_progress(len(part))
        return hasher.hexdigest()

    expect_progress(listing.totals().nbytes)
    return dict(zip(listing.names, parallel_map(digest, listing, LOCAL_IO.bulk_width), strict=True))
