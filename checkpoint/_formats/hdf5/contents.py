"""Turns the child's listing of one HDF5 file into variables."""

from functools import cache, partial
from math import prod
from typing import Any

from ....fs import Blob, CkptlensError, limits
from ..._dtypes import DType
from ..._engine.source import Source
from ..._errors import CUT_SHORT, CorruptCheckpoint
from ..._format import Check, Contents
from ..._variable import Variable
from .element import Element
from .file import File, Read, refusal
from .superblock import Superblock, read_superblock


def open_file(whole: Blob, start: int) -> Contents:
    """`start` is where the superblock is."""
    blob = whole.window(start, whole.size - start) if start else whole
    superblock = read_superblock(blob)
    file = File(blob, superblock.size)
    problems: list[CkptlensError] = []
    if superblock.size > blob.size:
        problems.append(
            CorruptCheckpoint(
                f"{blob.url}: the HDF5 superblock gives the file {start + superblock.size:,} "
                f"bytes, but it has only {whole.size:,}. {CUT_SHORT}"
            )
        )
    survey = partial(_survey, file, superblock)
    try:
        rows, described, damage, external_links = survey(
            "list", f"{blob.url}: the HDF5 file", max_count=limits.variables
        )
    except CorruptCheckpoint as error:
        raise (problems[0] if problems else error) from None
    problems += [refusal(f"{blob.url}: {name!r}", "damaged", detail) for name, detail in damage]

    elements = [Element(**fields) for fields in described]
    dtypes = [element.dtype() for element in elements]
    variables = []
    for name, outer_shape, number, storage in rows:
        element, dtype = elements[number], dtypes[number]
        shape = () if storage == "null" else (*outer_shape, *element.axes)
        nbytes = 0 if storage == "null" else prod(shape) * element.stored_bytes
        source = partial(_source, file, name, shape, dtype, element, storage)
        variables.append(Variable(name, shape, dtype, source, nbytes))

    @cache
    def attributes() -> dict[str, Any]:
        found: dict[str, Any] = survey("attributes", f"{blob.url}: an attribute")
        return found

    def check_attributes() -> bool:
        attributes()
        return False

    return Contents(
        variables,
        {whole.url: whole.size},
        attributes,
        problems,
        _notes(external_links),
        [Check(f"{blob.url} (attributes)", check_attributes)],
    )


def _survey(file: File, superblock: Superblock, job: str, what: str, **arguments: Any) -> Any:
    read: Read = file.blob.read
    if not file.blob.is_local or file.blob._in_turn:  # A deflated member is best read in order.
        from .prefetch import prefetch_tree

        read = prefetch_tree(file.blob, superblock).read
    return file.survey(job, what, read, max_depth=limits.nesting, **arguments)


def _notes(external_links: list[str]) -> list[str]:
    if not external_links:
        return []
    more = f" and {len(external_links) - 1:,} more" if len(external_links) > 1 else ""
    return [f"Links to other files are not followed: {external_links[0]!r}{more}."]


def _source(
    file: File,
    name: str,
    shape: tuple[int, ...],
    dtype: DType,
    element: Element,
    storage: int | str,
) -> Source:
    from .dataset import Dataset
    from .sources import source_for

    return source_for(Dataset(file, name, shape, element), dtype, storage)
