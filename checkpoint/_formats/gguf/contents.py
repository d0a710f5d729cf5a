"""From the headers of a model's files to variables."""

from functools import partial
from itertools import pairwise

from ....fs import Blob, CkptlensError, NotFound, StorageError, limits
from ....fs._internal import parallel_map
from ..._engine.dtypes import DType
from ..._engine.source import Source
from ..._model.listing import Check
from ..._model.variable import Variable
from ..._support.errors import CUT_SHORT, CorruptCheckpoint, parsing
from ..base import Contents
from ..target import Target
from . import FORMAT, SPLIT_NAME
from .dtypes import DTYPES
from .header import Entry, Header, read_header


def read_contents(target: Target) -> Contents:
    header = read_header(target.blob)
    first = _one_file(target.blob, header)
    count, number = header.metadata.get("split.count", 0), header.metadata.get("split.no", 0)
    if count <= 1:
        return first
    if number:
        note = f"This is split {number + 1:,} of {count:,}. Opening the first gives them all."
        return first._replace(notes=[note])
    match = SPLIT_NAME.fullmatch(target.name)
    if not match or (int(match[2]), int(match[3])) != (1, count):
        renamed = NotFound(
            f"{target.url}: is the first of {count:,} splits, but the others cannot be found, "
            f"because its name does not end in -00001-of-{count:05}.gguf."
        )
        return first._replace(problems=[*first.problems, renamed])

    limits.check("shards", count, f"{target.url}: the number of splits")
    width = target.location._io.small_width
    opened = parallel_map(partial(_later_split, target, match[1], count), range(1, count), width)
    splits = [first, *opened]
    variables = [variable for split in splits for variable in split.variables]
    problems = [problem for split in splits for problem in split.problems]
    promised = header.metadata.get("split.tensors.count", len(variables))
    if promised != len(variables) and not problems:
        problems.append(
            CorruptCheckpoint(
                f"{target.url}: its splits hold {len(variables):,} tensors, not {promised!r}. "
                "The files may come from different saves."
            )
        )
    return first._replace(
        variables=variables,
        files={url: size for split in splits for url, size in split.files.items()},
        problems=problems,
        checks=[check for split in splits for check in split.checks],
    )


def _later_split(first: Target, stem: str, count: int, number: int) -> Contents:
    file = first.sibling(f"{stem}-{number + 1:05}-of-{count:05}.gguf")
    problem: CkptlensError
    try:
        with parsing(file.url):
            if not FORMAT.sniff(file):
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
            return _one_file(file.blob, header)
    except NotFound:
        problem = NotFound(f"{first.url}: the split {file.name!r} is missing. {CUT_SHORT}")
    except StorageError:
        raise  # It says nothing about the checkpoint.
    except CkptlensError as error:
        problem = error
    return Contents([], {}, problems=[problem])


def _one_file(blob: Blob, header: Header) -> Contents:
    entries = sorted(header.entries, key=lambda entry: entry.offset)
    available = blob.size - header.values_start
    variables = []
    problems: list[CkptlensError] = []
    for number, entry in enumerate(entries, 1):
        dtype, nbytes = DTYPES.get(entry.code), None
        if dtype is None:  # Forks of ggml add types. Such a tensor runs up to the next one.
            dtype = DType.opaque(f"ggml_type_{entry.code}")
            following = entries[number].offset if number < len(entries) else available
            nbytes = max(following - entry.offset, 0)
        source = partial(_source, blob, header, entry, dtype)
        variable = Variable(entry.name, entry.shape, dtype, source, nbytes)
        variables.append(variable)
        if variable.nbytes and entry.offset + variable.nbytes > available and not problems:
            end = header.values_start + entry.offset + variable.nbytes
            problems.append(
                CorruptCheckpoint(
                    f"{blob.url}: {entry.name!r} ends at byte {end:,}, "
                    f"but the file has only {blob.size:,} bytes. {CUT_SHORT}"
                )
            )
    check = Check(blob.url, partial(_check_no_overlap, blob.url, entries, variables))
    return Contents(variables, {blob.url: blob.size}, header.metadata, problems, checks=[check])


def _source(blob: Blob, header: Header, entry: Entry, dtype: DType) -> Source:
    from .values import tensor_source

    return tensor_source(blob, header, entry, dtype)


def _check_no_overlap(url: str, entries: list[Entry], variables: list[Variable]) -> bool:
    spans = [
        (entry.offset, entry.offset + variable.nbytes, entry.name)
        for entry, variable in zip(entries, variables, strict=True)
        if variable.nbytes
    ]
    for (_, end, name), (start, _, following) in pairwise(spans):
        if start < end:
            raise CorruptCheckpoint(
                f"{url}: {following!r} starts at offset {start:,}, "
                f"inside {name!r}, which ends at {end:,}."
            )
    return False
