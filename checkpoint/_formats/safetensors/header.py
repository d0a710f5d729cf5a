"""Turns a header into a listing, a column at a time, with no Python call for each tensor."""

from array import array
from collections.abc import Collection, Sequence
from functools import lru_cache, partial
from itertools import accumulate, chain
from math import prod
from operator import attrgetter, eq, itemgetter, sub
from typing import Any, TypeAlias

from ....fs import Blob, limits
from ..._encodings.json_text import read_object_in_pieces, repeated_key
from ..._engine.dtypes import DType
from ..._engine.source import Source
from ..._model.listing import Check, Listing
from ..._model.rows import Row, TensorSpec
from ..._support.errors import CorruptCheckpoint, CutShort, UnsupportedFeature
from ..._support.notes import unexplained_bytes
from .dtypes import DTYPES

Offsets: TypeAlias = "array[int]"

_METADATA = "__metadata__"
_FIELDS = ("dtype", "shape", "data_offsets")
_DTYPE, _SHAPE, _OFFSETS = map(itemgetter, _FIELDS)


class _BadEntry(Exception):
    """An entry is malformed, or else wrong in the way that the message says."""


def read_listing(blob: Blob) -> Listing:
    start, what = 8 + _header_length(blob), f"{blob.url} (header)"
    names: list[str] = []
    specs: list[TensorSpec] = []
    offsets, metadata = array("q"), list[object]()
    text = blob.window(8, start - 8)
    for entries in read_object_in_pieces(text, what, len(_FIELDS), _METADATA):
        if _METADATA in entries:
            metadata.append(entries.pop(_METADATA))
        names += entries
        limits.check("variables", len(names), f"{blob.url}: the number of variables")
        more_specs, more_offsets = _columns(entries, start, blob.url)
        specs += more_specs
        offsets += more_offsets
    if len(metadata) > 1:
        raise repeated_key(_METADATA, what)

    end = _end_of_tensors(names, specs, offsets, start, blob.url)
    listing = Listing(names, specs, [blob] * len(names), offsets)
    if not all(_is_plain(spec.dtype) for spec in set(specs)):
        listing = listing.replace(
            places=[
                blob if _is_plain(row.spec.dtype) else partial(_unusual_source, blob, row)
                for row in listing
            ]
        )
    return listing.replace(
        files={blob.url: blob.size},
        metadata=next((each for each in metadata if isinstance(each, dict)), None),
        problems=[_cut_short(listing, blob, end)] if end > blob.size else [],
        notes=unexplained_bytes(blob.url, blob.size - end, "follow the last tensor"),
        checks=[Check(blob.url, partial(_check_no_excess, blob, end))],
    )


def _header_length(blob: Blob) -> int:
    length = int.from_bytes(blob.read(0, 8), "little")
    if 8 + length > blob.size:
        raise CutShort(
            f"{blob.url}: the safetensors header ends at byte {8 + length:,}, "
            f"but the file has only {blob.size:,} bytes."
        )
    limits.check("header_bytes", length, f"{blob.url}: the size of the header")
    return length


def _columns(entries: dict[str, Any], start: int, url: str) -> tuple[list[TensorSpec], Offsets]:
    """Return the entries' specs and their offsets in the file, or raise naming a bad entry."""
    try:
        return _unpacked(entries.values(), start)
    except _BadEntry as error:
        for name in entries if len(entries) > 1 else ():
            _columns({name: entries[name]}, start, url)
        [(name, entry)] = entries.items()
        if isinstance(entry, dict) and isinstance(shape := entry.get("shape"), list):
            limits.check("rank", len(shape), f"{url}: the rank of {name!r}")
        if error.args:
            raise CorruptCheckpoint(f"{url}: {name!r} {error}") from None
        raise CorruptCheckpoint(
            f"{url}: the entry for {name!r} needs a dtype, a shape and two data_offsets, "
            f"but it is {str(entry)[:100]}."
        ) from None


def _unpacked(entries: Collection[Any], start: int) -> tuple[list[TensorSpec], Offsets]:
    try:
        shapes = list(map(_SHAPE, entries))
        begins, ends = zip(*map(_OFFSETS, entries), strict=True) if entries else ((), ())
        offsets = array("q", [begin + start for begin in begins])
        sizes = array("q", list(map(sub, ends, begins)))
        if max(map(list.__len__, shapes), default=0) > limits.rank:
            raise _BadEntry
        # The cache would take 4.0 for 4, and true for 1.
        spec = _shared_spec if set(map(type, chain(*shapes))) <= {int} else _spec
        return list(map(spec, map(_DTYPE, entries), map(tuple, shapes), sizes)), offsets
    except (KeyError, OverflowError, TypeError, ValueError):
        raise _BadEntry from None


def _spec(code: str, shape: tuple[int, ...], nbytes: int) -> TensorSpec:
    if type(code) is not str or nbytes < 0:
        raise _BadEntry
    dtype = DTYPES.get(code) or DType.opaque(code.lower())
    elements = prod(shape) if type(sum(shape)) is int else -1
    if code in DTYPES and elements * dtype.block_bytes != nbytes * dtype.block_elements:
        raise _BadEntry(
            f"is {dtype} {list(shape)}, which does not fit the {nbytes:,} bytes that it is given."
        )
    return TensorSpec(shape, dtype, nbytes)


_shared_spec = lru_cache(maxsize=1024)(_spec)  # Small, since crafted shapes could share a hash.


def _end_of_tensors(
    names: Sequence[str], specs: Sequence[TensorSpec], offsets: Sequence[int], start: int, url: str
) -> int:
    """Check that the tensors lie end to end from `start`, and return where the last one ends."""
    sizes = list(map(attrgetter("nbytes"), specs))
    if all(map(eq, offsets, accumulate(sizes, initial=start))):
        return start + sum(sizes)
    position = start
    for offset, nbytes, name in sorted(zip(offsets, sizes, names, strict=True)):
        if offset != position:
            raise CorruptCheckpoint(
                f"{url}: {name!r} starts at offset {offset - start:,}, but the tensor before it "
                f"ends at {position - start:,}. safetensors allows no gap or overlap."
            )
        position += nbytes
    return position


def _is_plain(dtype: DType) -> bool:
    return dtype.kind != "other" and dtype.block_elements == 1


def _unusual_source(blob: Blob, row: Row) -> Source:
    from ..._engine.packed import Packed, low_bits_first

    dtype = row.spec.dtype
    if dtype.block_elements != 2:
        raise UnsupportedFeature(
            f"{blob.url}: {row.name!r} has the dtype {dtype}, whose layout ckptlens does not know."
        )
    return Packed(blob, row.offset, row.spec.shape, dtype, low_bits_first(dtype))


def _cut_short(listing: Listing, blob: Blob, end: int) -> CorruptCheckpoint:
    ends = ((row.offset + row.spec.nbytes, row.offset, row.name) for row in listing)
    stop, _, name = min(each for each in ends if each[0] > blob.size)
    return CutShort(
        f"{blob.url}: {name!r} ends at byte {stop:,}, "
        f"but the file has only {blob.size:,} of {end:,} bytes."
    )


def _check_no_excess(blob: Blob, end: int) -> bool:
    if blob.size > end:
        raise CorruptCheckpoint(
            f"{blob.url}: {blob.size - end:,} bytes follow the last tensor. "
            "The values can be read, but the safetensors library refuses such a file."
        )
    return False
