"""Turns the child's listing of one HDF5 file into variables."""

from functools import cache, partial
from math import prod
from typing import Any

from ....fs import Blob, CkptlensError, limits
from ..._engine.dtypes import DType
from ..._engine.source import Source
from ..._model.listing import Check
from ..._model.variable import Variable
from ..._support.errors import CUT_SHORT, CorruptCheckpoint
from ..base import Contents
from .element import Element
from .file import File, refusal


def open_file(whole: Blob, start: int, archive_size: int | None = None) -> Contents:
    """`start` is where the superblock is. `archive_size` is that of any zip that holds `whole`."""
    blob = whole.window(start, whole.size - start) if start else whole
    file = File(blob, archive_size or whole.size)
    superblock = file.superblock
    problems: list[CkptlensError] = []
    if superblock.size > blob.size:
        problems.append(
            CorruptCheckpoint(
                f"{blob.url}: the HDF5 superblock gives the file {start + superblock.size:,} "
                f"bytes, but it has only {whole.size:,}. {CUT_SHORT}"
            )
        )
    survey = partial(file.survey, header=superblock.root, max_depth=limits.nesting)
    try:
        (rows, described, damage, external_links), _ = survey(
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
        found: dict[str, Any] = survey("attributes", f"{blob.url}: an attribute")[0]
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
