"""Lists the tensors of a model, which is one GGUF file or several splits."""

from functools import partial
from itertools import pairwise

from ....fs import Blob, NotFound, limits
from ..._engine.source import Source
from ..._model.listing import Check, Listing
from ..._model.rows import Row, TensorSpec
from ..._support.errors import CorruptCheckpoint, CutShort
from ..._support.notes import Membership, Part, unexplained_bytes
from ..._support.shard_names import ShardName
from ..parts import open_parts
from ..target import Target
from .header import Entry, Header, read_header


def open_model(target: Target, split_name: ShardName | None) -> Listing:
    """List a file, with the other splits if it is the first. `split_name` is its name, parsed."""
    header = read_header(target.blob)
    first = _list_file(target.blob, header).replace(metadata=header.metadata)
    count, number = header.metadata.get("split.count", 0), header.metadata.get("split.no", 0)
    if isinstance(count, int | float) and count <= 1:
        return first
    if not (isinstance(count, int) and isinstance(number, int)):
        raise CorruptCheckpoint(f"{target.url}: its split.no and split.count are not integers.")
    if number:
        note = Part(f"This is split {number + 1:,} of {count:,}. Opening the first gives them all.")
        note.membership = Membership(split_name.stem if split_name else target.url, number, count)
        return first.replace(notes=[*first.notes, note])
    if not split_name or (split_name.number, split_name.total) != (1, count):
        renamed = NotFound(
            f"{target.url}: is the first of {count:,} splits, but the others cannot be found, "
            f"because its name does not end in -00001-of-{count:05}.gguf."
        )
        return first.replace(problems=[*first.problems, renamed])

    def locate(number: int) -> Target:
        return target.sibling(split_name.sibling(number + 1))

    limits.check("shards", count, f"{target.url}: the number of splits")
    others = open_parts(target, range(1, count), locate, partial(_open_split, count), "split")
    joined = Listing.join([first, *others])
    promised = header.metadata.get("split.tensors.count", len(joined))
    if promised == len(joined) or joined.problems:
        return joined
    mismatch = CorruptCheckpoint(
        f"{target.url}: its splits hold {len(joined):,} tensors, not {promised!r}. "
        "The files may come from different saves."
    )
    return joined.replace(problems=[mismatch])


def _open_split(count: int, number: int, file: Target) -> Listing:
    if not file.head.startswith(b"GGUF"):
        raise CorruptCheckpoint(
            f"{file.url}: this split is not GGUF. It starts with {file.head[:24]!r}."
        )
    header = read_header(file.blob)
    place = header.metadata.get("split.no"), header.metadata.get("split.count")
    if place != (number, count):
        raise CorruptCheckpoint(
            f"{file.url}: its split.no and split.count are {place}, not {number, count}. "
            "The files may have been renamed, or come from different saves."
        )
    return _list_file(file.blob, header)


def _list_file(blob: Blob, header: Header) -> Listing:
    entries = sorted(header.entries, key=lambda entry: entry.offset)
    rows = []
    problems: list[CorruptCheckpoint] = []
    for number, entry in enumerate(entries, 1):
        name, spec, _, offset = entry
        start = header.values_start + offset
        if spec.dtype.kind == "other":  # A tensor of unknown type runs up to the next one.
            is_last = number == len(entries)
            end = blob.size if is_last else header.values_start + entries[number].offset
            spec = TensorSpec(spec.shape, spec.dtype, max(end - start, 0))
        end = start + spec.nbytes
        if spec.nbytes and end > blob.size and not problems:
            message = f"{name!r} ends at byte {end:,}, but the file has only {blob.size:,} bytes."
            problems.append(CutShort(f"{blob.url}: {message}"))
        is_plain = spec.dtype.block_elements == 1 and spec.dtype.kind != "other"
        is_sound = end <= blob.size and offset % header.alignment == 0
        place = blob if is_plain and is_sound and not header.big_endian else None
        rows.append(Row(name, spec, place or partial(_source, blob, header, entry), start))
    padded = sum(row.spec.nbytes + -row.spec.nbytes % header.alignment for row in rows)
    excess = blob.size - header.values_start - padded
    notes = unexplained_bytes(blob.url, excess, "belong to no tensor")
    listing = Listing.of(rows, files={blob.url: blob.size}, problems=problems, notes=notes)
    check = partial(_check_no_overlap, blob.url, listing, header.values_start)
    return listing.replace(checks=[Check(blob.url, check)])


def _source(blob: Blob, header: Header, entry: Entry) -> Source:
    from .values import tensor_source

    return tensor_source(blob, header, entry)


def _check_no_overlap(url: str, listing: Listing, values_start: int) -> bool:
    for row, following in pairwise(row for row in listing if row.spec.nbytes):
        if following.offset < (end := row.offset + row.spec.nbytes):
            raise CorruptCheckpoint(
                f"{url}: {following.name!r} starts at offset {following.offset - values_start:,}, "
                f"inside {row.name!r}, which ends at {end - values_start:,}."
            )
    return False
